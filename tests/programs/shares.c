/*
 * Works in rounds of 10 ms, whose CPU time is split 60/30/10 among three functions, and prints what
 * each really took.
 *
 *   shares ROUNDS [MIDDLE_PERCENT [NAME]]
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

#define ROUND 10000000
#define SHARE 50000 /* nanoseconds for each percent */
#define FUNCTION __attribute__((noipa)) static

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* A macro, since a function would get the samples even if it were inlined. */
#define BURN(nanoseconds)                                                                          \
    __extension__({                                                                                \
        const uint64_t start = read_clock(CLOCK_THREAD_CPUTIME_ID);                                \
        uint64_t taken;                                                                            \
        while ((taken = read_clock(CLOCK_THREAD_CPUTIME_ID) - start) < (nanoseconds))              \
            for (volatile int i = 0; i < 60000; i++)                                               \
                continue;                                                                          \
        taken;                                                                                     \
    })

FUNCTION uint64_t largest(void)
{
    return BURN(60 * SHARE);
}

FUNCTION uint64_t middle(uint64_t percent)
{
    return BURN(30 * SHARE * percent / 100);
}

FUNCTION uint64_t smallest(void)
{
    return BURN(10 * SHARE);
}

/* It recurses, so that a total which counts it twice would show. */
FUNCTION void lesser_two(int depth, uint64_t percent, uint64_t *taken)
{
    if (depth > 0) {
        lesser_two(depth - 1, percent, taken);
        return;
    }
    taken[1] += middle(percent);
    taken[2] += smallest();
}

int main(int argc, char **argv)
{
    const uint64_t percent = argc > 2 ? strtoull(argv[2], NULL, 10) : 100;
    if (argc > 3)
        prctl(PR_SET_NAME, argv[3]);
    uint64_t taken[3] = {0};
    const uint64_t began = read_clock(CLOCK_REALTIME);
    uint64_t due = began;
    for (int rounds = atoi(argv[1]); rounds > 0; rounds--) {
        taken[0] += largest();
        lesser_two(2, percent, taken);
        due += ROUND;
        const struct timespec until = {(time_t)(due / 1000000000), (long)(due % 1000000000)};
        clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &until, NULL);
    }
    printf("{\"largest\":%ju,\"middle\":%ju,\"smallest\":%ju,\"began\":%ju,\"ended\":%ju}\n",
           (uintmax_t)taken[0], (uintmax_t)taken[1], (uintmax_t)taken[2], (uintmax_t)began,
           (uintmax_t)read_clock(CLOCK_REALTIME));
    return 0;
}
