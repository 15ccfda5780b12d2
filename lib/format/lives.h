/*
 * When a segment's threads lived and its code was mapped. That narrows the time of an untimed
 * sample, since a thread runs only while it lives, and only in code that is mapped.
 */
#pragma once

#include "lib/base/range_index.h"
#include "lib/format/note.h"
#include "lib/format/placement.h"

/* With more changes than this inside its bounds, a sample is ambiguous without a closer look. */
#define LIVES_MAX_CHANGES 32

/* Zeroed, it is empty. A range's item is the index of its note. */
struct lives {
    ARRAY(struct thread_note) threads;
    ARRAY(struct mapping_note) mappings;
    struct range_index thread_index; /* by tid; a range starts at its time */
    struct range_index mapping_index;
};

void lives_release(struct lives *lives);
uint64_t lives_weight(const struct lives *lives);

/* Texts are borrowed. Call lives_finish after the last is added. */
int lives_add_thread(struct lives *lives, const struct thread_note *thread);
int lives_add_mapping(struct lives *lives, const struct mapping_note *mapping);
int lives_finish(struct lives *lives);

void lives_narrow_to_thread(const struct lives *lives, int32_t tid, struct bounds *bounds);
/* True if the file that the sample ran in still depends on where in the bounds it falls. */
bool lives_narrow_to_code(const struct lives *lives, const struct event_description *event,
                          const struct stored_sample *sample, struct bounds *bounds);
