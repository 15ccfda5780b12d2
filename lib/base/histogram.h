/* Percentiles of any number of values, within 1%, in bounded memory. A zeroed one is empty. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define HISTOGRAM_OCTAVES 59

struct histogram {
    uint64_t count;
    uint64_t min; /* both exact */
    uint64_t max;
    uint64_t *octaves[HISTOGRAM_OCTAVES];
};

/* False without memory. */
bool histogram_add(struct histogram *histogram, uint64_t value);
/* The least value that `percent` of them do not exceed; 0 if there are none. */
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);
void histogram_free(struct histogram *histogram);
