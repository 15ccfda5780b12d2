/* What the two halves of a series share: series.c fills cells, and series_rows.c sums them. */
#pragma once

#include "client/stat/series.h"

#define NO_COLUMN UINT32_MAX

/* One stream in one interval, on one CPU or on all. */
struct cell {
    const struct source *source;
    int64_t interval;
    int32_t cpu;
    int64_t wall_from;
    int64_t wall_until;
    int64_t wall_offset;
    uint64_t sampled_time; /* for which its stream was recording */
    struct covered_time read_time;
    uint64_t segment; /* of the last reading */
    struct series_count counts[];
};

/* The time of some cells: it adds up on a host, and hosts run side by side. */
struct extent {
    uint32_t host;
    size_t hosts;
    uint64_t host_time;
    uint64_t longest;
    double cpu_time;
};

struct set_sum {
    struct extent extent;
    struct count counts[FORMULA_MAX_EVENTS];
};

struct series {
    struct reader *reader;
    struct series_options options;
    struct catalog catalog;
    ARRAY(const struct event *) columns;
    uint32_t *column_of; /* by event */
    bool has_sampled;
    bool *is_wanted; /* by source */

    ARRAY(struct cell *) cells;
    struct map cell_numbers;
    struct cell *recent; /* that the last sample went to */

    size_t next_cell;
    struct series_row row;
    struct series_count *row_counts;
    struct series_value *row_formulas;
    struct set_sum *set_sums;
};

void series_sort_cells(struct series *series);
