/* Sums a profile by stack and by slice of time, and coarsens the sums until they fit in a page. */
#pragma once

#include "client/report/profile.h"

/* The samples of one stack in one slice, or its waits that begin and end in the same slices. */
struct grid_cell {
    uint32_t event;
    uint32_t tuple;
    uint32_t node;
    uint32_t slice;
    uint32_t last_slice;
    bool is_pruned; /* the stack went on below the node */
    uint64_t weight;
    uint64_t samples;
    uint64_t lead; /* summed over waits, how far into the slice each began: it lets one clip them */
    uint64_t longest;
};

/* Zeroed but for the profile. */
struct grid {
    struct profile *profile;
    int64_t start; /* wall time: a whole second, so that slices begin at round times */
    uint64_t from; /* the window, in nanoseconds after the start */
    uint64_t until;
    uint64_t slice_width;
    ARRAY(struct grid_cell) cells;
    size_t most_cells;      /* past this, slices are widened */
    size_t merged_count;    /* how many cells the last merge left */
    uint64_t least_samples; /* frames with fewer were merged into their callers */
};

/* Orders cells by all but their slices. */
int grid_compare_stacks(const struct grid_cell *first, const struct grid_cell *second);

void grid_release(struct grid *grid);

/* Cuts the window of the reader into slices. Call it first. `max_memory` may be 0. */
void grid_lay_out(struct grid *grid, uint64_t max_memory);

/* A profile_observer, whose context is the grid. */
int grid_observe(void *context, const struct observation *observation, struct error *error);

/* Prunes the rarest frames if there are too many, and sorts by stack and slice. */
int grid_finish(struct grid *grid);
