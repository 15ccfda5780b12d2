/*
 * The source lines and inlined calls of the places in one module that samples have hit, in the form
 * that notes have: each text is kept once, and a chain refers to texts by number. Zeroed, it is
 * empty.
 */
#pragma once

#include "lib/base/dictionary.h"
#include "lib/symbols/job.h"

struct source_cache {
    ARRAY(struct cached_source) sources; /* by offset, without overlaps */
    struct dictionary chains;
    struct dictionary texts;
    ARRAY(uint64_t) texts_noted_in; /* for each of `texts`, the last segment that has it */
    uint64_t segment;               /* the last that used it */
    uint64_t expires;
};

/* Where the notes of one module in one segment go. */
struct source_sink {
    uint64_t segment;
    uint32_t module;
    void (*write)(void *context, const struct note *note);
    void *context;
};

/* Writes what the segment still lacks for the offset. False if the cache does not know it. */
bool source_cache_note(struct source_cache *cache, uint64_t offset, const struct source_sink *sink);
/* Without memory, or once the cache is full, it is left out. */
void source_cache_put(struct source_cache *cache, const struct found_source *found,
                      uint64_t segment);
void source_cache_free(struct source_cache *cache);
