/* Works out a hit's common_flags: see trace_flags.h. `task` is the current one. */
#pragma once

#include "daemon/bpf/kernel_word.bpf.h"
#include "daemon/bpf/trace_flags.h"

#define PREEMPT_DEPTH_MASK 0xff
#define SERVING_SOFTIRQ 0x100
#define SOFTIRQS_DISABLED_MASK 0xfe00
#define HARDIRQ_DEPTH_MASK 0xfU

struct cfs_rq___flags {
    struct rq *rq;
} KERNEL_TYPE;

struct task_struct___flags {
    struct {
        unsigned long flags;
        __u64 preempt_count; /* on arm64 */
    } KERNEL_TYPE thread_info;
    struct {
        struct cfs_rq___flags *cfs_rq;
    } KERNEL_TYPE se;
    int softirq_disable_cnt; /* with PREEMPT_RT */
} KERNEL_TYPE;

/* The loader sets it, from trace_flags_find_layout. */
const volatile struct trace_flag_layout flag_layout;

struct preempt_state {
    __u32 count;
    bool must_reschedule;
};

static __always_inline struct preempt_state preempt_state_of(const struct task_struct *task)
{
    const struct task_struct___flags *own = (const void *)task;
#ifdef __TARGET_ARCH_x86
    const char *queue = (const char *)own->se.cfs_rq->rq;
    const __u64 word = kernel_word(queue + flag_layout.count_from_queue);
    if (flag_layout.count_size == sizeof word)
        return (struct preempt_state){(__u32)word, !(word >> 63)};
    return (struct preempt_state){word & 0x7fffffff, !(word >> 31 & 1)};
#else
    const __u64 word = own->thread_info.preempt_count;
    return (struct preempt_state){(__u32)word, !(word >> 32)};
#endif
}

/* The flags that say whether the task should give up its CPU. */
static __always_inline __u32 trace_flags_of_task(const struct task_struct *task)
{
    const unsigned long flags = ((const struct task_struct___flags *)task)->thread_info.flags;
    return (flags & flag_layout.need_resched ? TRACE_NEED_RESCHED : 0) |
           (flags & flag_layout.need_resched_lazy ? TRACE_NEED_RESCHED_LAZY : 0);
}

/* All but TRACE_IRQS_OFF, which no program can find out. */
static __always_inline __u32 trace_flags_of(const struct task_struct *task,
                                            struct preempt_state state)
{
    const struct task_struct___flags *own = (const void *)task;
    const __u32 softirqs = bpf_core_field_exists(own->softirq_disable_cnt)
                               ? (__u32)own->softirq_disable_cnt
                               : state.count;
    const __u32 interrupts = state.count >> flag_layout.hardirq_shift;
    return trace_flags_of_task(task) | (state.must_reschedule ? TRACE_PREEMPT_RESCHED : 0) |
           (interrupts & HARDIRQ_DEPTH_MASK ? TRACE_HARDIRQ : 0) |
           (interrupts > HARDIRQ_DEPTH_MASK ? TRACE_NMI : 0) |
           (softirqs & SERVING_SOFTIRQ ? TRACE_SOFTIRQ : 0) |
           (softirqs & SOFTIRQS_DISABLED_MASK ? TRACE_BH_OFF : 0);
}
