/*
 * Places a run's samples in time. Bounds come from the anchors around a sample in its ring. The
 * estimate is spread evenly between them, within what its thread's life allows. All of it is
 * integer arithmetic on one segment, so every reader agrees, whatever else it reads.
 */
#pragma once

#include "lib/format/decoder.h"

/* Both ends are included. */
struct bounds {
    uint64_t min;
    uint64_t max;
};

struct placement {
    uint64_t time;
    uint64_t order; /* for a merge: the latest time so far in its ring */
    struct bounds bounds;
    struct bounds likely; /* the same without allowances, and narrowed by its thread's life */
    bool is_exact;
    bool is_ambiguous;
    bool follows_loss;
};

/* What a segment's notes add to the order of its rings. Either function may be NULL. */
struct placement_notes {
    void *context;
    /* Narrows an untimed sample's bounds. True if its process or file is still in doubt. */
    bool (*narrow)(void *context, const struct event_description *event,
                   const struct stored_sample *sample, struct bounds *bounds);
    /* Replaces the estimates that the notes of a trimmed segment give for this run. */
    void (*correct)(void *context, const struct run *run, struct placement *placements);
};

/* Remembers what each CPU's runs hand on to the next, within one segment. */
struct placer;

/* The stream must outlive it. NULL without memory. */
struct placer *placer_new(const struct stream *stream, struct placement_notes notes);
void placer_free(struct placer *placer);
uint64_t placer_weight(const struct placer *placer);

/* Fills a placement for each entry of the run; those of anchors and losses mean nothing. */
int placer_place_run(struct placer *placer, const struct run *run, struct placement *placements);

/* The anchors that the entries outside [begin, end) set to those inside; 0 or TIME_NEVER if none.
 */
struct bounds placement_anchors_around(const struct stream *stream, const struct run *run,
                                       size_t begin, size_t end);

static inline bool bounds_overlap(struct bounds left, struct bounds right)
{
    return left.min <= right.max && right.min <= left.max;
}
