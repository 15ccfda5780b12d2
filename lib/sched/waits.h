/*
 * The `waits` event as a recording holds it. Each sample is one wait of a thread, taken when that
 * thread runs again:
 *
 *     began ---- blocked ---- woken ---- runnable ---- the sample's time
 *
 * Its period is the time that it stands for, which is more than its length if it was sampled.
 */
#pragma once

#include "lib/format/stream.h"

#define WAITS_EVENT "waits"

/* Why a thread left its CPU. */
enum wait_state {
    WAIT_SLEEPING,
    WAIT_UNINTERRUPTIBLE,
    WAIT_RUNNABLE, /* it was preempted, yielded or is new, so it only waited for a CPU */
    WAIT_STOPPED,  /* by a signal or a debugger */
    WAIT_FROZEN,
    WAIT_IDLE, /* a kernel thread without work */
    WAIT_STATES,
};

enum woken_by {
    WOKEN_BY_NOTHING, /* it was not asleep, still is, or its wakeup was not seen */
    WOKEN_BY_THREAD,  /* on this host, also through a local socket */
    WOKEN_BY_TIMER,
    WOKEN_BY_DISK,
    WOKEN_BY_NETWORK,
    WOKEN_BY_INTERRUPT, /* of another kind */
    WOKEN_BY_KINDS,
};

/* The texts of the fields `state` and `woken_by`. WOKEN_BY_NOTHING is empty. */
const char *wait_state_name(enum wait_state state);
const char *woken_by_name(enum woken_by cause);
enum wait_state wait_state_of(const char *name);
enum woken_by woken_by_of(const char *name);

struct wait_fields {
    const struct field *state;
    const struct field *blocked;
    const struct field *runnable;
    const struct field *woken_by;
    const struct field *waker_pid;
    const struct field *waker_tid;
    const struct field *waker_comm;
    const struct field *previous_pid;
    const struct field *previous_tid;
};

/* Whether it is a `waits` event, under any name. */
bool event_is_waits(const struct event_description *event);
/* False if it is not. */
bool wait_fields_find(const struct event_description *event, struct wait_fields *fields);

/* When the wait of a decoded sample began. */
uint64_t wait_began(const struct wait_fields *fields, const union field_value *values,
                    uint64_t time);
