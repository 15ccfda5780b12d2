#include "lib/format/hints.h"

enum {
    LIST_COUNT = 1024,
    LIST_MAX_HINTS = 64,
};

void hints_release(struct hint_table *table)
{
    for (size_t i = 0; table->lists && i < LIST_COUNT; i++)
        ARRAY_FREE(&table->lists[i].hints);
    free(table->lists);
    table->lists = NULL;
}

struct hint_list *hints_of(const struct hint_table *table, int32_t pid)
{
    struct hint_list *list = table->lists ? &table->lists[(uint32_t)pid % LIST_COUNT] : NULL;
    return list && list->pid == pid ? list : NULL;
}

/* The process's list, to be changed. It may be taken from another. NULL without memory. */
static struct hint_list *claim(struct hint_table *table, int32_t pid)
{
    if (!table->lists && !(table->lists = calloc(LIST_COUNT, sizeof *table->lists)))
        return NULL;
    struct hint_list *list = &table->lists[(uint32_t)pid % LIST_COUNT];
    if (list->pid != pid)
        ARRAY_FREE(&list->hints);
    list->pid = pid;
    list->stamp = ++table->stamp;
    return list;
}

void hints_add_mapping(struct hint_table *table, int32_t pid, uint64_t start, uint64_t size,
                       uint64_t offset, uint64_t file)
{
    const struct hint added = {.start = start, .size = size, .bias = start - offset, .file = file};
    if (added.bias % (1U << HINT_PAGE_BITS) ||
        (offset | size | (offset + size)) >> HINT_OFFSET_BITS)
        return;
    struct hint_list *list = claim(table, pid);
    if (!list)
        return;
    size_t kept = 0;
    ARRAY_FOR_EACH(hint, &list->hints) {
        const bool overlaps = hint->start - start < size || start - hint->start < hint->size;
        if (!overlaps && (hint->file != file || hint->bias == added.bias))
            list->hints.items[kept++] = *hint;
    }
    list->hints.count = kept;
    if (kept < LIST_MAX_HINTS)
        (void)ARRAY_PUSH(&list->hints, added);
}

void hints_add_fork(struct hint_table *table, int32_t pid, int32_t parent)
{
    /* If the child's CPU was drained first, the child has hints already, and those are newer. */
    if (hints_of(table, pid) || !hints_of(table, parent))
        return;
    struct hint_list *list = claim(table, pid);
    const struct hint_list *inherited = hints_of(table, parent);
    if (!list || !inherited)
        return;
    ARRAY_FOR_EACH(hint, &inherited->hints) {
        struct hint copy = *hint;
        copy.bound_in = 0;
        (void)ARRAY_PUSH(&list->hints, copy);
    }
}

void hints_add_exec(struct hint_table *table, int32_t pid)
{
    struct hint_list *list = claim(table, pid);
    if (list)
        list->hints.count = 0;
}
