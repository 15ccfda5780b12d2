/*
 * Follows tasks through the scheduler's events, and tells of each slice of CPU time and of what led
 * up to it. `sched`, `replay` and trace-json all see the same slices.
 */
#pragma once

#include "client/sched/events.h"

#define NO_TASK UINT32_MAX
#define TASK_COMM_SIZE 64

/* Why a task is off its CPU. */
enum task_state {
    TASK_UNKNOWN, /* it was not seen before; or the recording ends while it runs */
    TASK_NEW,
    TASK_PREEMPTED,
    TASK_SLEEPING,
    TASK_UNINTERRUPTIBLE,
    TASK_EXITED,
};

/* A thread from its birth to its exit: a tid that is used again is another task. */
struct task {
    uint32_t index; /* from 0, without holes */
    int32_t tid;
    int32_t pid; /* or NO_PID */
    char comm[TASK_COMM_SIZE];
    const struct source *source;
};

/* A moment, how far off it can be, and its place among the events. */
struct moment {
    uint64_t time;
    uint64_t error;
    uint64_t order;
};

struct wakeup {
    struct moment at;        /* its time is 0 if none was seen */
    uint32_t waker;          /* NO_TASK for an interrupt, such as a timer's */
    uint64_t waker_run_time; /* all that the waker had run by then */
};

struct slice {
    const struct task *task; /* valid during the call */
    int32_t cpu;
    int64_t wall_offset;
    struct moment from;
    struct moment until;
    enum task_state state; /* after it */
    bool is_cut;           /* the recording holds only a part of it */
    bool is_selected;
    uint64_t run_time_before;

    /* Before it. The task slept from `left` to `ready`, and waited from then to `from`. */
    enum task_state earlier_state;
    struct moment left;
    struct moment ready;
    struct wakeup wakeup;
    bool is_sleep_known;
    bool is_wait_known;
};

typedef int slice_visitor(void *context, const struct slice *slice, struct error *error);

struct tracker;

int tracker_new(struct reader *reader, bool needs_wakeups, slice_visitor *visit, void *context,
                struct tracker **tracker, struct error *error);
void tracker_free(struct tracker *tracker);

/* Takes unfiltered samples, ordered within each boot. 1 for a switch, else 0. */
int tracker_add_sample(struct tracker *tracker, const struct sample *sample, struct error *error);
/* Ends the slices that are still running. */
int tracker_finish(struct tracker *tracker, struct error *error);
/* Both, in one pass over the reader; then warns of whatever makes the answer less than exact. */
int tracker_read(struct tracker *tracker, struct error *error);

const struct task *tracker_task(const struct tracker *tracker, uint32_t index);
const struct sched_events *tracker_events(const struct tracker *tracker);
/* Slices that were left out because an end of them is missing. */
uint64_t tracker_broken_slices(const struct tracker *tracker);

/* Adds the members that say which task it is. */
void task_put_json(struct json_writer *json, const struct task *task);
const char *task_state_name(enum task_state state);

static inline bool task_state_is_sleep(enum task_state state)
{
    return state == TASK_SLEEPING || state == TASK_UNINTERRUPTIBLE;
}

static inline void tracker_free_pointer(struct tracker **tracker)
{
    tracker_free(*tracker);
}
