/* Sums one event by stack and by slice of time, and coarsens the sums until they fit in a page. */
#pragma once

#include "client/report/profile.h"

/* The samples of one stack in one slice, or its waits that begin and end in the same slices. */
struct grid_cell {
    uint32_t tuple;
    uint32_t node : 31;
    uint32_t is_pruned : 1; /* the stack went on below the node */
    uint32_t slice;
    uint32_t last_slice;
    uint64_t weight;
    uint64_t samples;

    /* Of waits. The lead is their sum of how far into the slice each began: it lets one clip them.
     */
    double waits; /* how many the samples stand for */
    uint64_t lead;
    uint64_t longest;
};

/* The time that a grid covers. Zeroed, it has one slice for all. */
struct grid_window {
    int64_t start; /* wall time: a whole second, so that slices begin at round times */
    uint64_t from; /* in nanoseconds after the start */
    uint64_t until;
};

/* Zeroed, it is empty, and takes nothing. */
struct grid {
    const struct layout *layout; /* of its tuples */
    struct grid_window window;
    uint64_t slice_width;
    ARRAY(struct grid_cell) cells;
    size_t most_cells;   /* past this, slices are widened */
    size_t merged_count; /* how many cells the last merge left */
};

struct grid grid_make(const struct layout *layout, struct grid_window window, size_t most_cells);
void grid_release(struct grid *grid);

/* Keeps the profile's `observer_weight` up to date. */
int grid_add(struct grid *grid, struct profile *profile, const struct observation *observation);

/* Orders cells by all but their slices. */
int grid_compare_stacks(const struct grid_cell *first, const struct grid_cell *second);

/* Adds to the count of each node what its own cells are worth, in samples, if some must go. */
void grid_count_nodes(const struct grid *grid, bool is_precious, uint64_t *counts);

/* Adds each node's count to its callers', and finds the least count that at most so many have. */
uint64_t grid_find_least_count(const struct call_tree *tree, uint64_t *counts, size_t most_nodes);

/* Merges each frame that counts for less than `least` into its caller, and sorts the cells. */
void grid_finish(struct grid *grid, const struct call_tree *tree, const uint64_t *counts,
                 uint64_t least);
