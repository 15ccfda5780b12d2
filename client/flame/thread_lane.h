/*
 * What one thread is known to have been doing over a short time, for the page to draw as a lane.
 * Its recorded waits come first, and the scheduler's switches fill in between them. Whatever
 * neither shows is left empty. If there are too many stretches to draw, the short ones are joined.
 */
#pragma once

#include <stdint.h>

#include "lib/base/array.h"

enum lane_state {
    LANE_RUNNING,
    LANE_RUNNABLE,
    LANE_BLOCKED,
    LANE_STATES,
};

/* Texts are lasting. */
struct stretch {
    int64_t from; /* wall times */
    int64_t until;
    uint64_t times[LANE_STATES]; /* in a joined one, they may come to less than its length */
    const char *state;           /* NULL in a joined one */
    const char *waker;           /* that ended it; or NULL */
    int32_t waker_tid;           /* 0 or less if it was no thread */
};

/* Zeroed but for its first part. */
struct thread_lane {
    const char *name; /* lasting */
    const char *role;
    int32_t tid;
    int64_t from;
    int64_t until;

    ARRAY(struct stretch) waits;
    bool are_waits_sorted;
    ARRAY(struct stretch) stretches; /* once it is finished, all of them, in order */
};

void thread_lane_release(struct thread_lane *lane);

/* These clip the stretch to the lane and fill in its `times`. They are false without memory. */
bool thread_lane_add_wait(struct thread_lane *lane, struct stretch stretch, enum lane_state state);
bool thread_lane_add_switched(struct thread_lane *lane, struct stretch stretch,
                              enum lane_state state);

bool thread_lane_finish(struct thread_lane *lane);
