/*
 * A tracepoint's common_flags say in what context it was hit: in an interrupt, say. The kernel
 * gives a BPF program no such flags, so trace_flags.bpf.h works them out from the CPU's preempt
 * count. Where that is kept, and what its bits mean, differs among kernels: the loader finds out,
 * and hands its program the layout.
 */
#pragma once

#include <linux/types.h>

enum trace_flag {
    TRACE_IRQS_OFF = 0x01,
    TRACE_NEED_RESCHED_LAZY = 0x02,
    TRACE_NEED_RESCHED = 0x04,
    TRACE_HARDIRQ = 0x08,
    TRACE_SOFTIRQ = 0x10,
    TRACE_PREEMPT_RESCHED = 0x20,
    TRACE_NMI = 0x40,
    TRACE_BH_OFF = 0x80,
    TRACE_IN_INTERRUPT = TRACE_HARDIRQ | TRACE_SOFTIRQ | TRACE_NMI,
};

struct trace_flag_layout {
    __s64 count_from_queue; /* on x86: bytes from a CPU's run queue to its preempt count */
    __u32 count_size;
    __u32 hardirq_shift;
    __u32 need_resched; /* masks of a thread's flags */
    __u32 need_resched_lazy;
    __u32 cast_id; /* for kernel_word.h, through which the count is read; or 0 */
};

#ifndef __bpf__
#include "lib/base/error.h"

/* Fails with a reason that reads well after "because". Only the first call is slow. */
int trace_flags_find_layout(struct trace_flag_layout *layout, struct error *error);
#endif
