/*
 * Follows how full each CPU's ring is, so that a burst costs detail and not samples. The programs
 * count the bytes that they write. Each sample carries that count, and the daemon hands it back.
 */
#pragma once

#include "daemon/bpf/kernel.bpf.h"
#include "daemon/bpf/waits_records.h"

#define MAX_CPUS 8192

/* Eighths of the ring, past which samples have only their innermost frames. */
#define ROOM_FOR_STACKS 4
#define ROOM_FOR_RARE_STACKS 7
/* Likewise, past which nothing is kept beside the budget. */
#define ROOM_FOR_ALLOWANCES 5

const volatile __u32 ring_eighth; /* bytes */

struct wait_backlog backlogs[MAX_CPUS];

static __always_inline struct wait_backlog *this_backlog(void)
{
    return &backlogs[bpf_get_smp_processor_id() % MAX_CPUS];
}

__noinline int ring_is_fuller_than(__u32 eighths)
{
    const struct wait_backlog *backlog = this_backlog();
    return backlog->written - backlog->drained > ring_eighth * eighths;
}
