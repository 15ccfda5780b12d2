/*
 * A module is a file or anything else that holds code. All its mappings share it, with what has
 * been found of its functions.
 */
#pragma once

#include "lib/symbols/source_cache.h"
#include "lib/symbols/symbol_cache.h"

#define ANONYMOUS_PATH "//anon"

/* A mapping as a record or /proc/PID/maps gives it. */
struct mapped_code {
    uint64_t start;
    uint64_t size;
    uint64_t offset;
    struct file_identity identity;
    const char *path; /* borrowed; "" for anonymous memory */
    bool is_shared;
    bool is_data;
};

struct module_table {
    void *tree;
};

struct module {
    struct module_table *table;
    unsigned references;
    struct code_file file;
    bool is_data;             /* anonymous memory that holds no code, such as a heap */
    struct file_user maker;   /* an ancestor whose JIT map names it too; or no pid */
    struct build_id build_id; /* a record's, or else the symbolizer's */
    bool is_named_by_record;  /* a kernel record named it, so no job is needed */

    uint64_t noted_in; /* the segment in which it has `id` */
    uint32_t id;
    uint64_t copied_in; /* the last segment that asked for all its code */

    struct symbol_cache cache;
    struct source_cache sources;
    ARRAY(uint64_t) wanted; /* offsets that are not in the cache, maybe repeated */
    uint64_t wanted_from;   /* the earliest time of their samples */
    bool has_symbols;       /* the symbolizer has named something in it */
    bool is_listed;         /* it is on the list of modules that need a job */
    bool is_asking;         /* the symbolizer has a job for it */
    uint64_t next_ask;      /* large files are searched less often */
};

/*
 * A reference to the module with that kind, path and identity; NULL without memory. `instance`
 * keeps apart those that are otherwise alike.
 */
struct module *module_get(struct module_table *table, enum module_kind kind, const char *path,
                          const struct file_identity *identity, uint64_t instance);
/* The same, for what a process has mapped under the name that the kernel gives it. */
struct module *module_get_mapped(struct module_table *table, const struct mapped_code *line,
                                 uint64_t instance);

bool module_is_anonymous(const struct mapped_code *line);

/* Both take NULL. */
struct module *module_hold(struct module *module);
void module_drop(struct module *module);
DEFINE_CLEANUP(struct module *, module_drop)

/* Frees the modules that are still held. */
void module_table_free(struct module_table *table);
