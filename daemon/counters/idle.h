/*
 * How long each CPU has been idle. The kernel's clocks count idle time on a CPU even with `:I`, so
 * it is taken off afterwards.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"

/* Zeroed at first. */
struct idle_times {
    ARRAY(uint64_t) by_cpu;
    struct buffer text;
};

/* On failure the times stay as they were. */
int idle_times_update(struct idle_times *times);
void idle_times_release(struct idle_times *times);

/* Nanoseconds since boot, in steps of a clock tick. */
static inline uint64_t idle_time(const struct idle_times *times, int cpu)
{
    return (size_t)cpu < times->by_cpu.count ? times->by_cpu.items[cpu] : 0;
}
