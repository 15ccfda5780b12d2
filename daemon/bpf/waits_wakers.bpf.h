/*
 * Tells what is behind a wakeup. The kernel runs interrupts on whichever task has the CPU, so that
 * task is the waker only outside them. These hooks follow what each CPU is handling.
 *
 * A packet for a local socket is delivered in a softirq too, but by the task that sent it, before
 * its system call returns. So a packet that came from no hardware is that task's doing.
 */
#pragma once

#include "daemon/bpf/waits_task.bpf.h"

#define IFF_LOOPBACK 0x8

enum softirq {
    SOFTIRQ_TIMER = 1,
    SOFTIRQ_NET_TX,
    SOFTIRQ_NET_RX,
    SOFTIRQ_BLOCK,
    SOFTIRQ_HRTIMER = 8,
};

struct net_device___waits {
    unsigned int flags;
    struct {
        void *parent; /* NULL unless it is hardware */
    } KERNEL_TYPE dev;
} KERNEL_TYPE;

struct sk_buff___waits {
    struct net_device___waits *dev;
} KERNEL_TYPE;

/* The first three are enum woken_by, and WOKEN_BY_NOTHING outside such a handler. */
struct cpu_activity {
    __u8 in_timer;
    __u8 in_interrupt;
    __u8 in_softirq;
    bool has_sent;     /* the running task has handed a packet to a virtual device */
    bool has_received; /* since then, hardware has delivered one */
};

struct cpu_state {
    struct cpu_activity activity;
    __s32 pending_for; /* the thread that is to output `pending` as soon as it runs, or 0 */
    struct ended_wait pending;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct cpu_state);
} cpu_states SEC(".maps");

static __always_inline struct cpu_state *this_cpu(void)
{
    const __u32 only = 0;
    return bpf_map_lookup_elem(&cpu_states, &only);
}

#define MARK_ACTIVITY(tracepoint, member, value)                                                   \
    SEC("tp_btf/" #tracepoint) int on_##tracepoint(void *context)                                  \
    {                                                                                              \
        struct cpu_state *cpu = this_cpu();                                                        \
        if (cpu)                                                                                   \
            cpu->activity.member = value;                                                          \
        return 0;                                                                                  \
    }

MARK_ACTIVITY(hrtimer_expire_entry, in_timer, WOKEN_BY_TIMER)
MARK_ACTIVITY(hrtimer_expire_exit, in_timer, WOKEN_BY_NOTHING)
MARK_ACTIVITY(irq_handler_entry, in_interrupt, WOKEN_BY_INTERRUPT)
MARK_ACTIVITY(irq_handler_exit, in_interrupt, WOKEN_BY_NOTHING)
MARK_ACTIVITY(softirq_exit, in_softirq, WOKEN_BY_NOTHING)
/* Only x86 has these, since only there is this interrupt not an ordinary handler. */
MARK_ACTIVITY(irq_work_entry, in_interrupt, WOKEN_BY_INTERRUPT)
MARK_ACTIVITY(irq_work_exit, in_interrupt, WOKEN_BY_NOTHING)

SEC("tp_btf/softirq_entry")
int BPF_PROG(on_softirq_entry, unsigned int number)
{
    struct cpu_state *cpu = this_cpu();
    if (cpu)
        cpu->activity.in_softirq =
            number == SOFTIRQ_TIMER || number == SOFTIRQ_HRTIMER   ? WOKEN_BY_TIMER
            : number == SOFTIRQ_NET_TX || number == SOFTIRQ_NET_RX ? WOKEN_BY_NETWORK
            : number == SOFTIRQ_BLOCK                              ? WOKEN_BY_DISK
                                                                   : WOKEN_BY_INTERRUPT;
    return 0;
}

SEC("tp_btf/block_rq_complete")
int on_block_rq_complete(void *context)
{
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    if (cpu->activity.in_timer)
        cpu->activity.in_timer = WOKEN_BY_DISK;
    else if (cpu->activity.in_interrupt)
        cpu->activity.in_interrupt = WOKEN_BY_DISK;
    else if (cpu->activity.in_softirq)
        cpu->activity.in_softirq = WOKEN_BY_DISK;
    return 0;
}

/* Loopback and veth devices send by this. */
SEC("tp_btf/netif_rx")
int on_netif_rx(void *context)
{
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    struct cpu_activity *now = &cpu->activity;
    if (!now->in_timer && !now->in_interrupt && !now->in_softirq) {
        now->has_sent = true;
        now->has_received = false;
    } else if (now->in_softirq != WOKEN_BY_THREAD && now->in_softirq != WOKEN_BY_NETWORK) {
        now->has_sent = false; /* a timer's packet, such as a retransmission */
    }
    return 0;
}

SEC("tp_btf/netif_receive_skb")
int BPF_PROG(on_netif_receive_skb, const struct sk_buff___waits *packet)
{
    struct cpu_state *cpu = this_cpu();
    if (!cpu || !cpu->activity.in_softirq)
        return 0;
    struct cpu_activity *now = &cpu->activity;
    const struct net_device___waits *device = packet->dev;
    if (device->dev.parent)
        now->has_received = true;
    const bool is_local = device->flags & IFF_LOOPBACK || (now->has_sent && !now->has_received);
    now->in_softirq = is_local ? WOKEN_BY_THREAD : WOKEN_BY_NETWORK;
    return 0;
}

/* `is_current` tells whether the running task is the waker. */
static __always_inline enum woken_by wakeup_cause(const struct cpu_activity *now,
                                                  const struct task_struct *current,
                                                  const struct task_struct *woken, bool *is_current)
{
    enum woken_by cause = now->in_interrupt ? now->in_interrupt
                          : now->in_timer   ? now->in_timer
                                            : now->in_softirq;
    /* On arm64 a timer runs inside an ordinary handler. */
    if (cause == WOKEN_BY_INTERRUPT && now->in_timer)
        cause = now->in_timer;
    *is_current = current->pid != 0 && (cause == WOKEN_BY_THREAD ? now->has_sent : !cause);
    if (cause == WOKEN_BY_NOTHING)
        cause = *is_current ? WOKEN_BY_THREAD : WOKEN_BY_INTERRUPT;

    /* File systems finish their requests in kernel threads, and a limit on I/O ends by a timer. */
    if (task_fields(woken)->__state & TASK_UNINTERRUPTIBLE && cause != WOKEN_BY_NETWORK &&
        (!*is_current || task_is_kernel_thread(current)) && task_waits_for_io(woken)) {
        *is_current = false;
        return WOKEN_BY_DISK;
    }
    return cause;
}
