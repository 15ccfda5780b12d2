/*
 * Places a run's samples in time. Bounds come from the anchors around a sample in its ring. The
 * estimate is spread evenly between them, within what its thread's life allows. All of it is
 * integer arithmetic on one segment, so every reader agrees, whatever else it reads.
 */
#pragma once

#include "client/read/attribution.h"
#include "lib/format/decoder.h"

struct placement {
    uint64_t time;
    uint64_t order; /* for the merge: the latest time so far in its ring */
    struct bounds bounds;
    struct bounds likely; /* the same without allowances, and narrowed by attribution */
    bool is_exact;
    bool is_ambiguous;
    bool follows_loss;
};

/* What one CPU's runs hand on to the next. Zeroed at the start of a segment. */
struct cpu_history {
    uint64_t last_time;
    uint64_t pace; /* nanoseconds a sample, where that was last known */
    bool is_after_loss;
};

/* Fills a placement for each entry of the run; those of anchors and losses mean nothing. */
void placement_place_run(const struct segment *segment, const struct run *run,
                         struct cpu_history *history, struct placement *placements);
