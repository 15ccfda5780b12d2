#include "client/read/copies.h"

static struct bounds window_of(const struct catalog_entry *entry)
{
    return (struct bounds){entry->extent.window_from, entry->extent.window_until};
}

static bool join_windows(struct segment_catalog *catalog, const struct catalog_entry *entries,
                         size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct bounds part = window_of(&entries[i]);
        struct bounds *last = i > 0 ? &catalog->parts.items[catalog->parts.count - 1] : NULL;
        if (last && part.min <= last->max)
            last->max = MAX(last->max, part.max);
        else if (!ARRAY_PUSH(&catalog->parts, part))
            return false;
    }
    return true;
}

static const struct catalog_entry *find_longest_whole(const struct catalog_entry *entries,
                                                      size_t count)
{
    const struct catalog_entry *best = NULL;
    for (const struct catalog_entry *entry = entries; entry < entries + count; entry++)
        if (!entry->is_trimmed && (!best || entry->extent.blocks > best->extent.blocks ||
                                   (entry->extent.blocks == best->extent.blocks &&
                                    !entry->lost_after.until && !entry->lost_before.until)))
            best = entry;
    return best;
}

/* Leaves out a copy that adds nothing. */
static bool add_copy(struct segment_catalog *catalog, const struct catalog_entry *entry,
                     struct catalog_entry *joined)
{
    const struct segment_extent *extent = &entry->extent;
    const struct segment_copy copy = {
        .file = entry->file,
        .offset = extent->offset,
        .end = extent->end,
        .holds = entry->is_trimmed ? window_of(entry) : (struct bounds){0, TIME_NEVER},
        .is_self_contained = entry->is_trimmed || extent->has_checkpoint};
    for (size_t i = catalog->copies.count - joined->copy_count; i < catalog->copies.count; i++)
        if (catalog->copies.items[i].holds.min <= copy.holds.min &&
            catalog->copies.items[i].holds.max >= copy.holds.max)
            return true;
    if (joined->copy_count == 0) {
        *joined = *entry;
    } else if (!extent->is_finished) {
        joined->extent.is_finished = false;
        joined->lost_after = entry->lost_after;
    }
    joined->extent.time_min = MIN(joined->extent.time_min, extent->time_min);
    joined->extent.time_max = MAX(joined->extent.time_max, extent->time_max);
    joined->copy_count++;
    return ARRAY_PUSH(&catalog->copies, copy);
}

static bool add_trimmed(struct segment_catalog *catalog, const struct catalog_entry *entries,
                        size_t count, bool are_finished, struct catalog_entry *joined)
{
    for (const struct catalog_entry *entry = entries; entry < entries + count; entry++)
        if (entry->is_trimmed && entry->extent.is_finished == are_finished &&
            !add_copy(catalog, entry, joined))
            return false;
    return true;
}

int copies_join(struct segment_catalog *catalog, const struct catalog_entry *entries, size_t count,
                struct catalog_entry *joined)
{
    const size_t first_part = catalog->parts.count, first_copy = catalog->copies.count;
    const struct catalog_entry *whole = find_longest_whole(entries, count);
    const bool is_whole_enough = whole && whole->extent.is_finished;
    *joined = (struct catalog_entry){0};
    if (!join_windows(catalog, entries, count) ||
        (!is_whole_enough && !add_trimmed(catalog, entries, count, true, joined)) ||
        (whole && !add_copy(catalog, whole, joined)) ||
        !add_trimmed(catalog, entries, count, false, joined))
        return -ENOMEM;
    joined->first_part = first_part;
    joined->part_count = catalog->parts.count - first_part;
    joined->first_copy = first_copy;
    return 0;
}
