/*
 * Divides the time of threads into parts, each in one state and on one stack, for --off-cpu and
 * --wall. A wait is blocked until it is woken, and runnable from then until it runs; both parts are
 * on the stack that it waited with. For wall time, each sample of a clock is a running part.
 */
#pragma once

#include "client/threads/waits.h"

#define STATE_RUNNING "running"
#define STILL_WAITING "[still waiting]"

#define OFF_CPU_OR_WALL "--wall has all that --off-cpu has: give only one"
#define WALL_NEEDS_A_CLOCK                                                                         \
    "wall time needs samples of cpu-clock or task-clock, and the recording has neither; "          \
    "--off-cpu "                                                                                   \
    "shows the waits alone"

struct time_part {
    const struct sample *sample; /* its thread and stack */
    const struct wait *wait;     /* NULL while it was running */
    bool is_blocked;

    /* Texts are lasting. The waker is a thread's name, or a cause such as "[timer]"; or NULL. */
    const char *state;
    const char *waker;
    int32_t waker_pid; /* or NO_PID */

    int64_t wall;    /* where it begins, within the window */
    uint64_t length; /* within the window; 0 for a sample of a clock */
    uint64_t weight; /* the time that it stands for */
};

/* The part that a sample of a clock stands for. */
struct time_part thread_time_running(const struct sample *sample);

/* Returns 0, or a negative errno with `error` set. */
typedef int time_part_visitor(void *context, const struct time_part *part, struct error *error);

struct thread_time_request {
    bool with_running;
    bool with_idle; /* the waits of kernel threads without work */
    unsigned flags; /* enum read_flag, for the stacks */
    time_part_visitor *visit;
    void *context;
};

/*
 * Chooses the reader's events, and visits the parts that pass its filters. `evidence` has its event
 * before the first visit. Fails with -ENODATA if the recordings lack what is asked for.
 */
int thread_time_read(struct reader *reader, const struct thread_time_request *request,
                     struct wait_evidence *evidence, struct error *error);

/* Whether that result says only that the recordings, or the window, hold no waits. */
static inline bool thread_time_is_absent(int result)
{
    return result == -ENODATA || result == -ENOENT;
}

/* Appends a line for each thing that limits what those waits can tell. */
void thread_time_describe_doubts(const struct wait_evidence *evidence, struct buffer *lines);
