/* Defines the state that the stages of a reader share. Nothing outside client/read includes it. */
#pragma once

#include "client/read/catalog.h"
#include "client/read/filter.h"
#include "client/read/overlaps.h"
#include "client/read/reader.h"

/* What reader_read_earlier reads in place of the window. */
struct earlier_read {
    const struct origin *origin;
    uint64_t time;
    const struct catalog_entry *first;
    const struct segment_copy *first_copy; /* of that entry; its checkpoint is read too */
};

struct reader {
    struct invocation *invocation;
    struct budget budget;
    struct inputs inputs;
    struct names names;
    struct symbol_files symbol_files;
    struct segment_catalog catalog;
    struct overlaps *overlaps;
    uint64_t charged;     /* for names and coverage */
    uint64_t stack_bytes; /* in the caches of all open segments */

    const struct selection *selection;
    struct window window;
    struct filter *filter;
    bool filters_samples; /* spares a call for each sample */

    /* Of the read in progress. A stage may leave the message for a lack of memory to the top. */
    const struct consumer *consumer;
    struct error *error;
    struct coverage coverage;
    const struct earlier_read *earlier; /* or NULL */
};

/* Gives a stage's failure a message, if it has none. */
int pipeline_explain(const struct reader *reader, int result, struct error *error);

/* The part of a segment that is selected, for `index` below its `part_count`; false if none is. */
static inline bool pipeline_selected_part(const struct reader *reader,
                                          const struct catalog_entry *entry, size_t index,
                                          struct bounds *part)
{
    const struct earlier_read *earlier = reader->earlier;
    if (earlier) {
        *part = (struct bounds){0, earlier->time - 1};
        return strcmp(entry->origin->stream->recorder, earlier->origin->stream->recorder) == 0;
    }
    const struct bounds fetched = reader->catalog.parts.items[entry->first_part + index];
    if (!entry->origin->is_selected ||
        !window_to_bounds(reader->window, entry->extent.start.wall_offset, part))
        return false;
    *part = (struct bounds){MAX(part->min, fetched.min), MIN(part->max, fetched.max)};
    return part->min <= part->max;
}

/* Whether any selected part of a segment lies within these times. */
static inline bool pipeline_selects_time(const struct reader *reader,
                                         const struct catalog_entry *entry, struct bounds times)
{
    struct bounds part;
    for (size_t i = 0; i < entry->part_count; i++)
        if (pipeline_selected_part(reader, entry, i, &part) && bounds_overlap(part, times))
            return true;
    return false;
}

static inline int pipeline_charge(struct reader *reader)
{
    const struct coverage *coverage = &reader->coverage;
    return budget_charge(&reader->budget, &reader->charged,
                         names_weight(&reader->names) + ARRAY_WEIGHT(&coverage->gaps) +
                             ARRAY_WEIGHT(&coverage->marks) + ARRAY_WEIGHT(&coverage->spans));
}
