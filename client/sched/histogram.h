/* Percentiles of durations in little memory, at most 0.4% off. A zeroed histogram is empty. */
#pragma once

#include <stdint.h>

#include "lib/base/array.h"

struct histogram_bucket {
    uint32_t number;
    uint64_t count;
};

struct histogram {
    uint64_t count;
    uint64_t total;
    uint64_t least;
    uint64_t most;
    ARRAY(struct histogram_bucket) buckets; /* sorted, and only those in use */
};

void histogram_release(struct histogram *histogram);

/* False without memory, and the histogram is unchanged. */
bool histogram_add(struct histogram *histogram, uint64_t value);
/* The least value that this many hundredths of all do not exceed; 0 if there is none. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);
