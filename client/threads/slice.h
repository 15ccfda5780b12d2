/*
 * What the thread model finds. A thread's life is a series of slices: time on a CPU, each with the
 * pause that came before it. A pause is a sleep until the thread is woken, and then a wait for a
 * CPU; a thread that was preempted only waits.
 *
 *     left ---- sleep ---- ready ---- wait ---- from ---- run ---- until
 *
 * All four moments are clipped to the window that is being read, and no part crosses a gap.
 */
#pragma once

#include "client/read/sample.h"

#define NO_THREAD UINT32_MAX
#define THREAD_COMM_SIZE 64

/* Why a thread is off its CPU. */
enum thread_state {
    THREAD_UNKNOWN,
    THREAD_NEW,
    THREAD_PREEMPTED,
    THREAD_EXITED,
    /* The rest are sleeps. */
    THREAD_SLEEPING,
    THREAD_UNINTERRUPTIBLE,
    THREAD_STOPPED,
    THREAD_IDLE, /* a kernel thread without work */
};

/* A thread from its birth to its exit: a tid that is used again is another thread. */
struct sched_thread {
    uint32_t index; /* from 0, without holes */
    int32_t tid;
    int32_t pid; /* or NO_PID */
    char comm[THREAD_COMM_SIZE];
    const struct origin *origin;
};

/* A moment, how far off it can be, and its place among the events. */
struct moment {
    uint64_t time;
    uint64_t error;
    uint64_t order;
};

struct wakeup {
    /*
     * Its time is 0 if none was seen. A wakeup without an exact time counts as late as it can have
     * been, so that a wait is never longer than it really was; `error` reaches back from there.
     */
    struct moment at;
    bool is_from_interrupt;
    uint32_t waker;          /* or NO_THREAD */
    const char *waker_comm;  /* lasting; or NULL */
    uint64_t waker_run_time; /* all that the waker had run by then */
    int32_t target_cpu;      /* or NO_CPU */
};

struct pause {
    enum thread_state state;
    struct moment left;
    struct moment ready;
    struct wakeup wakeup;
    bool has_sleep; /* `left` and `ready` are known */
    bool has_wait;  /* `ready` and the slice's `from` are known */
    bool is_open;   /* it was still going on when the window ended, or a gap began */
    /* Their lengths with what came before the window. */
    uint64_t whole_sleep;
    uint64_t whole_wait;
};

struct slice {
    const struct sched_thread *thread; /* valid during the call */
    int64_t wall_offset;
    bool is_selected; /* by --cpu, --pid, --comm and --where */
    struct pause pause;

    /* False for a pause after which the thread was not seen to run; `from` is then its end. */
    bool has_run;
    int32_t cpu;
    struct moment from;
    struct moment until;
    enum thread_state state; /* after it; THREAD_UNKNOWN unless a switch ended it */
    bool is_cut;             /* it began earlier or went on longer */
    uint64_t run_time_before;
};

static inline bool thread_state_is_sleep(enum thread_state state)
{
    return state >= THREAD_SLEEPING;
}
