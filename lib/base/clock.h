/*
 * Time in nanoseconds. Unless a name says "wall", it is the host's CLOCK_MONOTONIC, by which the
 * kernel dates its records whatever the time namespace.
 */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

/* The end of something that has not ended. */
#define TIME_NEVER UINT64_MAX

static inline uint64_t clock_nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return clock_nanoseconds(now);
}

/* How far this time namespace's clock is ahead of the host's, modulo 2 to the 64. */
extern uint64_t clock_namespace_offset;

/* A program that compares clock_now with the kernel's records calls this before it has threads. */
void clock_find_namespace_offset(void);

static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC) - clock_namespace_offset;
}

static inline struct timeval clock_timeval(uint64_t duration)
{
    return (struct timeval){(time_t)(duration / SECOND),
                            (suseconds_t)(duration % SECOND / MICROSECOND)};
}

static inline struct timespec clock_timespec(uint64_t time)
{
    return (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND)};
}

/* A time of clock_now, for a call that waits on CLOCK_MONOTONIC. */
static inline struct timespec clock_deadline(uint64_t time)
{
    return clock_timespec(time + clock_namespace_offset);
}

static inline uint64_t time_subtract(uint64_t time, uint64_t duration)
{
    return time > duration ? time - duration : 0;
}

static inline uint64_t time_add(uint64_t time, uint64_t duration)
{
    return time < TIME_NEVER - duration ? time + duration : TIME_NEVER;
}

/*
 * Wall time less monotonic time. It changes only when the wall clock is stepped or the host sleeps,
 * so `previous` is returned unless it is off by more than the measurement can be.
 */
int64_t clock_wall_offset(int64_t previous);
