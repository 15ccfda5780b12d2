/*
 * Gives each wait that overlaps the window, once: those that began before it, that end after it and
 * that never end too. In each boot they come from a `waits` event, or else from the scheduler's
 * events. Memory grows with the number of threads, and not with the number of waits.
 *
 *     began ---- blocked ---- woken ---- runnable ---- ran
 *
 * A `waits` event keeps a thread's long and unusual waits, and a sample of the rest. Sums of
 * `blocked`, `runnable` and `count` are unbiased; for how long one wait took, use its moments.
 */
#pragma once

#include "client/threads/model.h"
#include "lib/base/cleanup.h"
#include "lib/sched/waits.h"

struct wait {
    /*
     * The thread that waited: its origin, pid, tid, comm, process with its unit, and with
     * READ_STACKS its stack, which may be NULL. `cpu` is where it ran next. Its time is `until`,
     * and its period `blocked + runnable`. Never NULL, and valid only during the call. Its
     * segment gives the wall offset; for an open wait, or one from switches, it has no notes.
     */
    const struct sample *sample;

    /* Not clipped. The last two are TIME_NEVER if they were not seen. */
    uint64_t began;
    uint64_t woken; /* `began` if it only waited for a CPU */
    uint64_t ran;
    bool is_open;  /* its end was not seen, so it lasted at least until `until` */
    bool is_older; /* its beginning was not seen, and `began` is the latest that it can be */

    /* The part of it that lies in the window, and the time that this stands for. */
    uint64_t from;
    uint64_t until;
    uint64_t blocked;
    uint64_t runnable;
    double count; /* how many such waits it stands for: 1 unless it was sampled */

    enum wait_state state;
    enum woken_by woken_by;

    /* With WOKEN_BY_THREAD; otherwise NO_PID and NULL. The ids are NO_PID too for a waker outside
     * the daemon's PID namespace. Pointers are lasting. */
    int32_t waker_pid;
    int32_t waker_tid;
    const char *waker_comm;
    const struct process_info *waker_process; /* never NULL */

    /* The thread that had the CPU just before it ran: 0 if the CPU was idle, NO_PID if unknown. */
    int32_t previous_pid;
    int32_t previous_tid;

    /* The thread of its own process that held the mutex of an open wait, or the GIL; or 0. */
    int32_t holder_tid;

    bool is_from_switches; /* so woken_by is only WOKEN_BY_THREAD or WOKEN_BY_INTERRUPT */
};

/* Waits come roughly in the order of their ends. Returns 0, or a negative errno with `error`. */
struct wait_visitor {
    void *context;
    int (*wait)(void *context, const struct wait *wait, struct error *error);
};

/* Where the waits come from. Texts are lasting. */
struct wait_evidence {
    const struct event *event;  /* the `waits` event, or else the switches */
    bool has_waits;             /* some boot has a `waits` event */
    bool has_switches;          /* some boot has none, and the scheduler's events stand in */
    const char *other_recorder; /* one that has `waits` too, and is not used; or NULL */
    const char *why_missing;    /* what a daemon that could not record `waits` said; or NULL */
    /* With `has_switches`. The counts are valid after reading. */
    struct thread_evidence switches;
    struct thread_counts counts;
};

struct waits;

/* Whether the inputs hold a `waits` event that is selected. */
bool waits_are_recorded(const struct reader *reader);

/*
 * `flags` are READ_STACKS, and READ_UNFILTERED to get the waits of threads that --pid, --comm,
 * --cpu and --where leave out: reader_selects(wait->sample) then tells them apart. What --where
 * says of `state` and `waker` is left to the caller. Fails with -ENODATA, and names what to record,
 * if the recordings have neither source.
 */
int waits_new(struct reader *reader, unsigned flags, struct wait_visitor visitor,
              struct waits **waits, struct error *error);
void waits_free(struct waits *waits);
DEFINE_CLEANUP(struct waits *, waits_free)

/* Tells the visitor of all the window's waits. A second pass needs a new `struct waits`. */
int waits_read(struct waits *waits, struct error *error);

/*
 * The same, with another consumer in the same pass. That one gets its notes, and the samples of the
 * window that are not of a `waits` event. Its flags are honoured, but it cannot stop the pass.
 * Clear `is_selected` of the events that it does not need: their recorders are then not decoded.
 */
int waits_read_with(struct waits *waits, const struct consumer *other, struct error *error);

const struct wait_evidence *waits_evidence(const struct waits *waits);
