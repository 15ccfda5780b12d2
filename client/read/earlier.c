#include "client/read/earlier.h"

#include "client/read/merge.h"

static const struct segment_copy *copy_at(const struct segment_catalog *catalog,
                                          const struct catalog_entry *entry, uint64_t time)
{
    const struct segment_copy *copies = &catalog->copies.items[entry->first_copy];
    for (size_t i = 0; i < entry->copy_count; i++)
        if (bounds_overlap(copies[i].holds, (struct bounds){time, time}))
            return &copies[i];
    return NULL;
}

/* Goes back to a checkpoint; without one, to where the stream's segments stop following on. */
static void find_start(const struct segment_catalog *catalog, struct earlier_read *earlier)
{
    for (size_t i = catalog->entries.count; i-- > 0;) {
        const struct catalog_entry *entry = &catalog->entries.items[i];
        if (entry->origin != earlier->origin || entry->extent.start.time > earlier->time)
            continue;
        const struct segment_copy *copy = copy_at(catalog, entry, earlier->time);
        if (earlier->first && (entry->is_trimmed || !entry->extent.is_finished ||
                               entry->extent.ended < earlier->first->extent.start.time))
            return;
        if (!copy)
            continue;
        earlier->first = entry;
        earlier->first_copy = copy;
        if (copy->is_self_contained)
            return;
    }
}

int earlier_read(struct read_pass pass, const struct origin *origin, uint64_t time)
{
    const struct segment_catalog *catalog = pass.catalog;
    struct earlier_read earlier = {.origin = origin, .time = time};
    find_start(catalog, &earlier);
    if (!earlier.first || time == 0)
        return 0;
    const struct catalog_entry *end = earlier.first;
    while (end < catalog->entries.items + catalog->entries.count &&
           end->origin->boot == origin->boot)
        end++;

    pass.earlier = &earlier;
    return merge_read(&pass, earlier.first, (size_t)(end - earlier.first));
}
