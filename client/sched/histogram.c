#include "client/sched/histogram.h"

#include <string.h>

enum {
    PRECISION_BITS = 7, /* kept below a value's highest */
};

void histogram_release(struct histogram *histogram)
{
    ARRAY_FREE(&histogram->buckets);
}

static uint32_t bucket_of(uint64_t value)
{
    const int shift = MAX(63 - __builtin_clzll(value | 1) - PRECISION_BITS, 0);
    return ((uint32_t)shift << PRECISION_BITS) + (uint32_t)(value >> shift);
}

static uint64_t middle_of(uint32_t number)
{
    const uint32_t shift = MAX(number >> PRECISION_BITS, 1) - 1;
    return ((uint64_t)(number - (shift << PRECISION_BITS)) << shift) + (UINT64_C(1) << shift) / 2;
}

bool histogram_add(struct histogram *histogram, uint64_t value)
{
    const uint32_t number = bucket_of(value);
    size_t low = 0;
    for (size_t high = histogram->buckets.count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (histogram->buckets.items[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == histogram->buckets.count || histogram->buckets.items[low].number != number) {
        if (!ARRAY_RESERVE(&histogram->buckets, 1))
            return false;
        struct histogram_bucket *place = histogram->buckets.items + low;
        memmove(place + 1, place, (histogram->buckets.count++ - low) * sizeof *place);
        *place = (struct histogram_bucket){number, 0};
    }
    histogram->buckets.items[low].count++;
    histogram->least = histogram->count++ ? MIN(histogram->least, value) : value;
    histogram->most = MAX(histogram->most, value);
    histogram->total += value;
    return true;
}

uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
    const uint64_t rank = (histogram->count * percent + 99) / 100;
    uint64_t seen = 0;
    ARRAY_FOR_EACH(bucket, &histogram->buckets)
        if (rank < histogram->count && (seen += bucket->count) >= rank)
            return MAX(histogram->least, MIN(middle_of(bucket->number), histogram->most));
    return histogram->most;
}
