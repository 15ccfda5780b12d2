/*
 * Hints tell an encoder where processes have mapped their files. The table is a bounded cache: a
 * hint that is missing or stale costs only size. A zeroed table is empty.
 */
#pragma once

#include <stdint.h>

#include "lib/base/array.h"

#define HINT_PAGE_BITS 12   /* a hint is kept only if its bias is page-aligned, */
#define HINT_OFFSET_BITS 40 /* and its file offsets fit in this many bits */

struct hint {
    uint64_t start;
    uint64_t size;
    uint64_t bias; /* address less offset; all of a process's hints for one file share it */
    uint64_t file;
    /* The encoder's: the segment in which it last stored this bias, and the file's number there. */
    uint32_t bound_in;
    uint32_t number;
};

struct hint_list {
    int32_t pid;
    uint32_t stamp; /* the table's, at the list's last change */
    ARRAY(struct hint) hints;
};

struct hint_table {
    struct hint_list *lists;
    uint32_t stamp; /* rises with each change */
};

void hints_release(struct hint_table *table);

void hints_add_mapping(struct hint_table *table, int32_t pid, uint64_t start, uint64_t size,
                       uint64_t offset, uint64_t file);
void hints_add_fork(struct hint_table *table, int32_t pid, int32_t parent);
void hints_add_exec(struct hint_table *table, int32_t pid);

/* NULL if it has none. */
struct hint_list *hints_of(const struct hint_table *table, int32_t pid);

static inline struct hint *hints_find(const struct hint_list *list, uint64_t address)
{
    for (size_t i = list ? list->hints.count : 0; i-- > 0;)
        if (address - list->hints.items[i].start < list->hints.items[i].size)
            return &list->hints.items[i];
    return NULL;
}
