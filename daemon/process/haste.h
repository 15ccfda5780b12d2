/*
 * A JVM's methods are read from its memory, so code that is first sampled after its last flush has
 * no name. While such a process is young, rings are therefore flushed more often: at intervals of a
 * fixed share of its age, which bounds the share of its life that can be lost, and costs a process
 * that runs for hours nothing.
 */
#pragma once

#include "lib/base/clock.h"

#define HASTE_SHARE 25
#define HASTE_LEAST_INTERVAL (100 * MILLISECOND)
#define HASTE_LASTS (2 * MINUTE)
/* Reading a file's names can keep the sandbox busy for a second, so that is not hastened. */
#define HASTE_HOLDS_NAMES_FOR (4 * SECOND)
/* A process that was found running, or whose code is changing, is treated as this old. */
#define HASTE_MIDDLE_AGE (8 * SECOND)

/* When to flush next, for a process that was born at that time. */
static inline uint64_t haste_next_flush(uint64_t born, uint64_t flushed)
{
    const uint64_t age = time_subtract(flushed, born), interval = age / HASTE_SHARE;
    if (born == 0 || age > HASTE_LASTS)
        return TIME_NEVER;
    return born + age + (interval > HASTE_LEAST_INTERVAL ? interval : HASTE_LEAST_INTERVAL);
}
