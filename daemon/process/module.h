/* Things that hold code, shared by all their mappings. They belong to the annotator's thread. */
#pragma once

#include "daemon/process/procfs.h"
#include "daemon/process/source_cache.h"
#include "daemon/process/symbol_cache.h"

#define ANONYMOUS_PATH "//anon"

struct module_table {
    void *tree;
};

struct module {
    struct module_table *table;
    unsigned references;
    struct code_file file;
    struct build_id build_id; /* the kernel's word, or else the symbolizer's */

    uint64_t noted_in; /* the segment in which it has `id` */
    uint32_t id;
    uint64_t copied_in; /* the last segment that asked for all its code */

    struct symbol_cache cache;
    struct source_cache sources;
    ARRAY(uint64_t) wanted; /* offsets that are not in the cache, maybe repeated */
    uint64_t wanted_from;   /* the earliest time of their samples */
    bool has_symbols;       /* the symbolizer has named something in it */
    bool is_listed;         /* among those with a question to ask */
    bool is_asking;         /* the symbolizer has one */
    uint64_t next_ask;      /* large files are searched less often */
};

/*
 * A reference to the module with that kind, path and identity; NULL without memory. `instance`
 * keeps apart those that are otherwise alike.
 */
struct module *module_get(struct module_table *table, enum module_kind kind, const char *path,
                          const struct file_identity *identity, uint64_t instance);
/* The same, for what a process has mapped under the name that the kernel gives it. */
struct module *module_get_mapped(struct module_table *table, const struct maps_line *line,
                                 uint64_t instance);

/* Both take NULL. */
struct module *module_hold(struct module *module);
void module_drop(struct module *module);
DEFINE_CLEANUP(struct module *, module_drop)

/* Frees the modules that are still held. */
void module_table_free(struct module_table *table);
