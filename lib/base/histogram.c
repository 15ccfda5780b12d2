#include "lib/base/histogram.h"

#include "lib/base/array.h"

/* The first octave counts 0 to 63 exactly, and each later one cuts a power of two into 64. */
#define BUCKET_BITS 6
#define BUCKETS (1U << BUCKET_BITS)

bool histogram_add(struct histogram *histogram, uint64_t value)
{
    const unsigned octave = value < BUCKETS ? 0 : 64 - BUCKET_BITS - __builtin_clzll(value);
    uint64_t **const counts = &histogram->octaves[octave];
    if (!*counts && !(*counts = calloc(BUCKETS, sizeof **counts)))
        return false;
    (*counts)[(octave ? value >> (octave - 1) : value) % BUCKETS]++;
    histogram->min = histogram->count++ ? MIN(histogram->min, value) : value;
    histogram->max = MAX(histogram->max, value);
    return true;
}

static uint64_t bucket_middle(unsigned octave, unsigned bucket)
{
    if (octave == 0)
        return bucket;
    const uint64_t width = UINT64_C(1) << (octave - 1);
    return (BUCKETS + bucket) * width + width / 2;
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    const uint64_t rank = (histogram->count * percent + 99) / 100;
    uint64_t seen = 0;
    for (unsigned octave = 0; rank < histogram->count && octave < HISTOGRAM_OCTAVES; octave++)
        for (unsigned bucket = 0; histogram->octaves[octave] && bucket < BUCKETS; bucket++) {
            seen += histogram->octaves[octave][bucket];
            if (seen >= rank)
                return MIN(MAX(bucket_middle(octave, bucket), histogram->min), histogram->max);
        }
    return histogram->max;
}

void histogram_free(struct histogram *histogram)
{
    for (unsigned octave = 0; octave < HISTOGRAM_OCTAVES; octave++)
        free(histogram->octaves[octave]);
    *histogram = (struct histogram){0};
}
