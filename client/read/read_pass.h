/* What one pass over the recordings reads, and for whom. The reader lends it all that it has. */
#pragma once

#include "client/read/catalog.h"
#include "client/read/filter.h"
#include "client/read/overlaps.h"
#include "client/read/reader.h"
#include "client/read/symbol_files.h"

/* What reader_read_earlier reads in place of the window. */
struct earlier_read {
    const struct origin *origin;
    uint64_t time;
    const struct catalog_entry *first;
    const struct segment_copy *first_copy; /* of that entry; its checkpoint is read too */
};

/* A step that fails may leave the message for a lack of memory to the reader. */
struct read_pass {
    const struct segment_catalog *catalog;
    struct budget *budget;
    struct symbol_files *symbol_files;
    const struct overlaps *overlaps;
    struct window window;
    struct filter *filter;
    bool filters_samples;               /* spares a call for each sample */
    const struct earlier_read *earlier; /* or NULL */

    const struct consumer *consumer;
    struct error *error;
    struct coverage *coverage;
    uint64_t *lasting_bytes; /* what the budget has been charged for names and coverage */
    uint64_t stack_bytes;    /* in the caches of all open segments */
};

/* The part of a segment that is selected, for `index` below its `part_count`; false if none is. */
static inline bool read_pass_selected_part(const struct read_pass *pass,
                                           const struct catalog_entry *entry, size_t index,
                                           struct bounds *part)
{
    const struct earlier_read *earlier = pass->earlier;
    if (earlier) {
        *part = (struct bounds){0, earlier->time - 1};
        return strcmp(entry->origin->stream->recorder, earlier->origin->stream->recorder) == 0;
    }
    const struct bounds fetched = pass->catalog->parts.items[entry->first_part + index];
    if (!entry->origin->is_selected ||
        !window_to_bounds(pass->window, entry->extent.start.wall_offset, part))
        return false;
    *part = (struct bounds){MAX(part->min, fetched.min), MIN(part->max, fetched.max)};
    return part->min <= part->max;
}

/* Whether any selected part of a segment lies within these times. */
static inline bool read_pass_selects_time(const struct read_pass *pass,
                                          const struct catalog_entry *entry, struct bounds times)
{
    struct bounds part;
    for (size_t i = 0; i < entry->part_count; i++)
        if (read_pass_selected_part(pass, entry, i, &part) && bounds_overlap(part, times))
            return true;
    return false;
}

static inline int read_pass_charge(const struct read_pass *pass)
{
    const struct coverage *coverage = pass->coverage;
    return budget_charge(pass->budget, pass->lasting_bytes,
                         names_weight(pass->catalog->names) + ARRAY_WEIGHT(&coverage->gaps) +
                             ARRAY_WEIGHT(&coverage->marks) + ARRAY_WEIGHT(&coverage->spans));
}
