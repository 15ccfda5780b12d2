/* The kinds of waits and wakeups. Recordings hold these numbers, and BPF programs use them. */
#pragma once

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
