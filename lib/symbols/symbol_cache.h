/* The functions of one module that samples have hit, without overlaps. Zeroed when empty. */
#pragma once

#include "lib/symbols/job.h"

struct cached_symbol {
    uint64_t offset;
    uint64_t size;
    uint64_t from;     /* when it took the place of another, or 0 */
    uint64_t expires;  /* samples after this must ask again */
    uint64_t noted_in; /* the last segment that used it */
    char *name;        /* NULL where there is no function, or it has no name */
    const char *owner; /* in the memory of `name` */
    bool has_only_bounds;
};

struct symbol_cache {
    ARRAY(struct cached_symbol) symbols; /* by offset */
};

/* Each result is valid until the cache changes. */
struct cached_symbol *symbol_cache_find(const struct symbol_cache *cache, uint64_t offset);
/* The equal symbol that it has; or a new one, which at `time` replaces those in its way. */
struct cached_symbol *symbol_cache_put(struct symbol_cache *cache, const struct found_symbol *found,
                                       uint64_t time);
/* Forgets what that segment did not use. */
void symbol_cache_trim(struct symbol_cache *cache, uint64_t segment);
void symbol_cache_free(struct symbol_cache *cache);
