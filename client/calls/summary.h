/* Sums the count and the times of each function, for `calls --summary`. */
#pragma once

#include "client/calls/flow.h"
#include "client/read/reader.h"
#include "lib/base/histogram.h"
#include "lib/base/map.h"

struct summary_row {
    const char *name;
    uint64_t calls;
    uint64_t total;
    uint64_t self;
    struct histogram durations; /* of the calls that were seen whole */
};

/* Set `max_depth` in a zeroed one. It borrows from the flow. */
struct summary {
    uint64_t max_depth;
    ARRAY(struct summary_row) rows;
    struct map row_by_name;
    const struct flow_thread *first;
    const struct flow_thread *stranger; /* one that was recorded apart from the first */
    uint64_t gaps;
    bool has_estimates;
    bool failed;
};

/* A flow's consumer. */
void summary_add(void *context, const struct step *step);
int summary_print(struct summary *summary, const struct reader *reader, bool json,
                  struct error *error);
void summary_release(struct summary *summary);
