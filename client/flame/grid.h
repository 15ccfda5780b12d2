/* Sums a profile by stack and by slice of time, and coarsens the sums until they fit in a page. */
#pragma once

#include "client/report/profile.h"

struct grid_cell {
    uint32_t event;
    uint32_t tuple;
    uint32_t node;
    uint32_t slice;
    uint64_t weight;
    uint64_t samples;
};

/* Zeroed but for the profile. */
struct grid {
    struct profile *profile;
    int64_t start;     /* wall time */
    uint64_t duration; /* a multiple of the slices */
    uint32_t slices;
    ARRAY(struct grid_cell) cells;
    struct map by_place;
    uint64_t least_samples; /* frames with fewer were merged into their callers */
};

void grid_release(struct grid *grid);

/* Cuts the window of the reader into slices. Call it first. */
void grid_lay_out(struct grid *grid);

/* A profile_observer, whose context is the grid. */
int grid_observe(void *context, const struct observation *observation, struct error *error);

/* Prunes the rarest frames if there are too many, and sorts by event, tuple, node and slice. */
int grid_finish(struct grid *grid);
