/*
 * Packs the hits of the hottest tracepoints into rings, for far less than perf events cost. Each
 * program writes the payload that the kernel would have, which packer.c checks against tracefs.
 */
#include <linux/perf_event.h>

#include "daemon/bpf/cgroup.bpf.h"
#include "daemon/bpf/pack_ring.h"
#include "daemon/bpf/pid_namespace.bpf.h"
#include "daemon/bpf/trace_flags.bpf.h"

#define RESERVE_ATTEMPTS 8
/* The scheduler always switches with preemption disabled this many times. */
#define SWITCH_DEPTH 2

/* Hits are a flood once they have come closer than this, on average, for a while. In nanoseconds.
 */
#define FLOOD_SPACING 1500
#define FLOOD_DENSITY 100000

/* A task's state, and the bits of a switch's prev_state. */
#define STATE_UNINTERRUPTIBLE 0x02
#define STATE_REPORTED 0x7f
#define STATE_IDLE 0x402
#define STATE_RTLOCK_OR_FROZEN 0x9000
#define REPORT_IDLE 0x80
#define REPORT_PREEMPTED 0x100

#define X86_IN_32_BIT_CALL 0x2

struct task_struct___pack {
    struct {
        __u32 status; /* on x86 */
        __u32 cpu;
    } KERNEL_TYPE thread_info;
    int prio;
    int exit_state;
    unsigned short migration_disabled;
    unsigned long nvcsw;
    unsigned long nivcsw;
    struct files_struct *files;
} KERNEL_TYPE;

struct pt_regs___pack {
#ifdef __TARGET_ARCH_x86
    unsigned long bx, cx, dx, si, di, bp, r8, r9, r10, orig_ax;
#else
    __u64 regs[6];
    __u64 orig_x0;
    __s32 syscallno;
#endif
} KERNEL_TYPE;

struct perf_buffer {
    struct perf_event_mmap_page *user_page;
} KERNEL_TYPE;

struct perf_event {
    struct perf_buffer *rb;
} KERNEL_TYPE;

struct file {
    void *private_data;
} KERNEL_TYPE;

struct fdtable {
    struct file **fd;
} KERNEL_TYPE;

struct files_struct {
    struct fdtable *fdt;
} KERNEL_TYPE;

/* The loader sets the sizes of both. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(key_size, sizeof(__u32));
} pack_rings SEC(".maps");

/* For each CPU, an event whose every record wakes the lane. */
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} pack_wakers SEC(".maps");

const volatile struct pack_request requests[PACK_KINDS];
const volatile __u16 ring_numbers[PACK_MAX_CPUS]; /* from 1, or 0 for a CPU without a ring */
const volatile __u64 ring_size;
const volatile __u32 pid_namespace;
const volatile bool is_of_cgroup;
const volatile bool migration_has_name_last;

__u64 scope_cgroup;
__u64 found_head_address;
int own_pid;

/* pack_calibrate finds these. Kernels differ in what they disable while a program runs. */
__u32 counts_preemption; /* 1 or 0: not all kernels do */
__u32 added_depth;
__u32 added_pins = PACK_NOT_CALIBRATED;

struct payload_start {
    __u16 type;
    __u8 flags;
    __u8 preempt_count;
    __s32 tid;
};

/* One hit, on its way into the ring. */
struct hit {
    void *context;
    const struct task_struct *task;
    struct pack_ring *ring;
    enum pack_kind kind;
    __u32 level;
    bool wakes_lane;
};

static __always_inline const struct task_struct___pack *more_of(const struct task_struct *task)
{
    return (const void *)task;
}

/* Whether the hit is to be recorded. */
static __always_inline bool accept(struct hit *hit, void *context, enum pack_kind kind)
{
    const __u32 index = ring_numbers[bpf_get_smp_processor_id() % PACK_MAX_CPUS] - 1U;
    struct pack_ring *ring = bpf_map_lookup_elem(&pack_rings, &index);
    const __u32 mode = ring ? *(volatile __u8 *)&ring->modes[kind] : PACK_OFF;
    if (mode == PACK_OFF)
        return false;
    const struct task_struct *task = bpf_get_current_task_btf();
    if ((kind <= PACK_SYS_EXIT && task->tgid == own_pid) ||
        (is_of_cgroup && !task_is_in_cgroup(task, scope_cgroup)))
        return false;
    if (mode == PACK_COUNTS) {
        ring->counted[kind]++;
        return false;
    }
    const __u32 level = mode - PACK_RECORDS;
    if (level > 0 || requests[kind].period > 1) {
        if (++ring->passed[kind] < requests[kind].period << (4 * level))
            return false;
        ring->passed[kind] = 0;
    }
    *hit = (struct hit){context, task, ring, kind, .level = level};
    return true;
}

/*
 * An untimed hit reads the clock too, and the lane keeps those times that it needs as anchors. In a
 * flood that would cost too much, so most hits go without, unless a tick or a switch came between.
 */
static __always_inline bool wants_stamp(const struct hit *hit)
{
    struct pack_ring *ring = hit->ring;
    const struct task_struct___pack *task = more_of(hit->task);
    const __u64 epoch =
        bpf_jiffies64() + task->nvcsw + task->nivcsw + ((__u64)hit->task->pid << 32);
    const __u32 hits = ++ring->unstamped;
    if (ring->density >= FLOOD_DENSITY && hits < PACK_STAMP_EVERY && epoch == ring->stamp_epoch &&
        !ring->has_lost)
        return false;
    ring->stamp_epoch = epoch;
    return true;
}

static __always_inline void note_stamp(struct pack_ring *ring, __u64 time)
{
    const __u64 credit = ring->density + (__u64)ring->unstamped * FLOOD_SPACING;
    const __u64 elapsed = time - ring->stamped_at;
    const __u64 density = credit > elapsed ? credit - elapsed : 0;
    ring->density = density < 2 * FLOOD_DENSITY ? (__u32)density : 2 * FLOOD_DENSITY;
    ring->stamped_at = time;
    ring->unstamped = 0;
}

static __always_inline void end_writing(const struct hit *hit)
{
#ifdef __TARGET_ARCH_x86
    barrier();
    *(volatile __u64 *)&hit->ring->writing[hit->kind] = 0;
#else
    /* The lane must see the record before it sees this. */
    (void)__sync_lock_test_and_set(&hit->ring->writing[hit->kind], 0);
#endif
}

/* The time and the place in the perf ring are read anew if an interrupt packed a hit meanwhile. */
static __always_inline bool reserve(const struct hit *hit, struct pack_header *header,
                                    __u64 *position, __u64 *time)
{
    struct pack_ring *ring = hit->ring;
    for (int attempt = 0; attempt < RESERVE_ATTEMPTS; attempt++) {
        const __u64 head = *(volatile __u64 *)&ring->head;
        if (head - *(volatile __u64 *)&ring->tail > ring_size - PACK_MAX_RECORD)
            break;
        *(volatile __u64 *)&ring->writing[hit->kind] = head << 8 | header->size;
        if (header->parts & PACK_TIME)
            *time = bpf_ktime_get_ns();
        header->perf_head = (__u32)kernel_word((const void *)ring->perf_head_address);
        *position = head;
        if (__sync_val_compare_and_swap(&ring->head, head, head + header->size) == head)
            return true;
    }
    ring->lost[hit->kind]++;
    ring->has_lost = true;
    end_writing(hit);
    return false;
}

static __always_inline void *begin_with_parts(struct hit *hit, __u32 payload_size, __u32 parts)
{
    struct pack_ring *ring = hit->ring;
    const bool is_timed = parts & PACK_TIME;
    /* The lane takes records with ids one by one, and then needs the time of each. */
    const bool has_time = parts != 0 || wants_stamp(hit);
    const __u32 words = !!(parts & PACK_IDS) + !!(parts & PACK_CGROUP) + has_time;
    struct pack_header header = {
        .kind = (__u8)hit->kind,
        .size = (__u8)(sizeof header + payload_size + words * sizeof(__u64)),
        .parts = (__u8)(parts | (has_time ? PACK_TIME : 0)),
        .level = (__u8)hit->level,
    };
    __u64 position, time = 0;
    if (!reserve(hit, &header, &position, &time))
        return NULL;
    if (ring->has_lost) {
        ring->has_lost = false;
        header.parts |= PACK_FOLLOWS_LOSS;
    }
    if (has_time && !is_timed)
        note_stamp(ring, time);
    const __u64 size = ring_size;
    hit->wakes_lane = (position ^ (position + header.size)) >= size / PACK_WAKE_FRACTION;

    __u8 *record = ring->data + (position & (size - 1));
    *(struct pack_header *)record = header;
    __u64 *next = (__u64 *)(record + sizeof header + payload_size);
    if (parts & PACK_IDS)
        *(struct task_ids *)next++ = task_ids_in(hit->task, pid_namespace);
    if (parts & PACK_CGROUP)
        *next++ = task_cgroup_id(hit->task);
    if (has_time)
        *next = time;
    return record + sizeof header;
}

/*
 * Writes all of a record but its payload, which it returns. NULL if the ring is full. The compiler
 * makes the commonest case short, and the kernel drops the copy that is not used.
 */
static __always_inline void *begin_record(struct hit *hit, __u32 payload_size)
{
    const __u32 parts = requests[hit->kind].parts;
    return parts == 0 ? begin_with_parts(hit, payload_size, 0)
                      : begin_with_parts(hit, payload_size, parts);
}

static __always_inline int end_record(const struct hit *hit)
{
    end_writing(hit);
    if (hit->wakes_lane) {
        __u32 nothing = 0;
        bpf_perf_event_output(hit->context, &pack_wakers, BPF_F_CURRENT_CPU, &nothing,
                              sizeof nothing);
    }
    return 0;
}

static __always_inline __u32 pins_of(const struct task_struct *task)
{
    const struct task_struct___pack *more = more_of(task);
    return bpf_core_field_exists(more->migration_disabled) ? more->migration_disabled : 0;
}

/* `depth` is the preempt count outside the tracepoint. perf's own handler adds one to it. */
static __always_inline struct payload_start start_of(const struct hit *hit, __u32 flags,
                                                     __u32 depth)
{
    const __u32 pins = pins_of(hit->task), pinned = pins > added_pins ? pins - added_pins : 0;
    depth += counts_preemption;
    return (struct payload_start){
        .flags = (__u8)flags,
        .preempt_count = (__u8)((depth < 0xf ? depth : 0xf) | (pinned < 0xf ? pinned : 0xf) << 4),
        .tid = hit->task->pid,
    };
}

static __always_inline struct payload_start start_of_call(const struct hit *hit)
{
    const __u32 flags = trace_flags_of_task(hit->task);
    return start_of(hit, flags & TRACE_NEED_RESCHED ? flags | TRACE_PREEMPT_RESCHED : flags, 0);
}

/*
 * The scheduler holds a lock with interrupts off, except when a task is woken on its own CPU before
 * it has gone to sleep. Then they are taken to be off if the waker holds a lock.
 */
static __always_inline struct payload_start start_in_scheduler(const struct hit *hit,
                                                               bool wakes_itself)
{
    const struct preempt_state state = preempt_state_of(hit->task);
    const __u32 flags = trace_flags_of(hit->task, state);
    const __u32 depth = (state.count & PREEMPT_DEPTH_MASK) - added_depth;
    const bool has_irqs_on = wakes_itself && depth == 1 && !(flags & TRACE_HARDIRQ);
    return start_of(hit, has_irqs_on ? flags : flags | TRACE_IRQS_OFF, depth);
}

static __always_inline void copy_name(__u64 name[2], const struct task_struct *task)
{
    name[0] = ((const __u64 *)task->comm)[0];
    name[1] = ((const __u64 *)task->comm)[1];
}

struct enter_payload {
    struct payload_start start;
    long id;
    unsigned long args[6];
};

SEC("tp_btf/sys_enter")
int BPF_PROG(pack_sys_enter, const struct pt_regs___pack *regs, long id)
{
    struct hit hit;
    struct enter_payload *out;
    if (!accept(&hit, ctx, PACK_SYS_ENTER) || !(out = begin_record(&hit, sizeof *out)))
        return 0;
    out->start = start_of_call(&hit);
    out->id = id;
#ifdef __TARGET_ARCH_x86
    /* Each is read first, since the kernel wants every load to be of one known member. */
    unsigned long bx = regs->bx, cx = regs->cx, si = regs->si, di = regs->di, bp = regs->bp;
    out->args[2] = regs->dx;
    if (more_of(hit.task)->thread_info.status & X86_IN_32_BIT_CALL) {
        out->args[0] = bx, out->args[1] = cx;
        out->args[3] = si, out->args[4] = di, out->args[5] = bp;
        barrier();
    } else {
        out->args[0] = di, out->args[1] = si;
        out->args[3] = regs->r10, out->args[4] = regs->r8, out->args[5] = regs->r9;
    }
#else
    out->args[0] = regs->orig_x0, out->args[1] = regs->regs[1], out->args[2] = regs->regs[2];
    out->args[3] = regs->regs[3], out->args[4] = regs->regs[4], out->args[5] = regs->regs[5];
#endif
    return end_record(&hit);
}

struct exit_payload {
    struct payload_start start;
    long id;
    long ret;
};

SEC("tp_btf/sys_exit")
int BPF_PROG(pack_sys_exit, const struct pt_regs___pack *regs, long ret)
{
    struct hit hit;
    struct exit_payload *out;
    if (!accept(&hit, ctx, PACK_SYS_EXIT) || !(out = begin_record(&hit, sizeof *out)))
        return 0;
    out->start = start_of_call(&hit);
#ifdef __TARGET_ARCH_x86
    out->id = (int)regs->orig_ax;
#else
    out->id = regs->syscallno;
#endif
    out->ret = ret;
    return end_record(&hit);
}

struct switch_payload {
    struct payload_start start;
    __u64 prev_comm[2];
    int prev_pid, prev_prio;
    long prev_state;
    __u64 next_comm[2];
    int next_pid, next_prio;
};

/* One bit: the highest of those that /proc would show. */
static __always_inline __u32 reported_state(__u32 state, __u32 exit_state)
{
    if (state & STATE_RTLOCK_OR_FROZEN)
        return STATE_UNINTERRUPTIBLE;
    if ((state & STATE_IDLE) == STATE_IDLE)
        return REPORT_IDLE;
    __u32 bits = (state | exit_state) & STATE_REPORTED;
    bits |= bits >> 1;
    bits |= bits >> 2;
    bits |= bits >> 4;
    return bits ^ bits >> 1;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(pack_switch, bool preempt, const struct task_struct *prev,
             const struct task_struct *next, unsigned int prev_state)
{
    struct hit hit;
    struct switch_payload *out;
    if (!accept(&hit, ctx, PACK_SWITCH) || !(out = begin_record(&hit, sizeof *out)))
        return 0;
    out->start = start_of(&hit, TRACE_IRQS_OFF | trace_flags_of_task(prev),
                          SWITCH_DEPTH * counts_preemption);
    copy_name(out->prev_comm, prev);
    out->prev_pid = prev->pid;
    out->prev_prio = more_of(prev)->prio;
    out->prev_state =
        preempt ? REPORT_PREEMPTED : reported_state(prev_state, more_of(prev)->exit_state);
    copy_name(out->next_comm, next);
    out->next_pid = next->pid;
    out->next_prio = more_of(next)->prio;
    return end_record(&hit);
}

struct wakeup_payload {
    struct payload_start start;
    __u64 comm[2];
    int pid, prio, target_cpu;
};

static __always_inline int pack_any_wakeup(void *context, enum pack_kind kind,
                                           const struct task_struct *woken)
{
    struct hit hit;
    struct wakeup_payload *out;
    if (!accept(&hit, context, kind) || !(out = begin_record(&hit, sizeof *out)))
        return 0;
    out->start = start_in_scheduler(&hit, woken == hit.task);
    copy_name(out->comm, woken);
    out->pid = woken->pid;
    out->prio = more_of(woken)->prio;
    out->target_cpu = (int)more_of(woken)->thread_info.cpu;
    return end_record(&hit);
}

SEC("tp_btf/sched_waking")
int BPF_PROG(pack_waking, const struct task_struct *woken)
{
    return pack_any_wakeup(ctx, PACK_WAKING, woken);
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(pack_wakeup, const struct task_struct *woken)
{
    return pack_any_wakeup(ctx, PACK_WAKEUP, woken);
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(pack_wakeup_new, const struct task_struct *woken)
{
    return pack_any_wakeup(ctx, PACK_WAKEUP_NEW, woken);
}

struct migration {
    int pid, prio, orig_cpu, dest_cpu;
};

struct migrate_payload {
    struct payload_start start;
    union {
        struct {
            __u64 comm[2];
            struct migration migration;
        } name_first;
        struct {
            __u32 comm_place; /* its size above its offset */
            struct migration migration;
            __u64 comm[2];
        } name_last;
    };
};

SEC("tp_btf/sched_migrate_task")
int BPF_PROG(pack_migrate, const struct task_struct *moved, int dest_cpu)
{
    struct hit hit;
    struct migrate_payload *out;
    if (!accept(&hit, ctx, PACK_MIGRATE) || !(out = begin_record(&hit, sizeof *out)))
        return 0;
    const struct migration migration = {moved->pid, more_of(moved)->prio,
                                        (int)more_of(moved)->thread_info.cpu, dest_cpu};
    out->start = start_in_scheduler(&hit, false);
    if (migration_has_name_last) {
        out->name_last.comm_place =
            TASK_NAME_SIZE << 16 | __builtin_offsetof(struct migrate_payload, name_last.comm);
        out->name_last.migration = migration;
        copy_name(out->name_last.comm, moved);
    } else {
        out->name_first.migration = migration;
        copy_name(out->name_first.comm, moved);
    }
    return end_record(&hit);
}

/* It is attached for a moment, until it has seen a switch, whose true counts are known. */
SEC("tp_btf/sched_switch")
int BPF_PROG(pack_calibrate, bool preempt, const struct task_struct *prev)
{
    /* Some kernels disable preemption for just the programs that ask for their CPU. */
    if (bpf_get_smp_processor_id() >= PACK_MAX_CPUS || prev->tgid != own_pid)
        return 0;
    const __u32 depth = preempt_state_of(prev).count & PREEMPT_DEPTH_MASK;
    counts_preemption = depth != 0;
    added_depth = depth ? depth - SWITCH_DEPTH : 0;
    added_pins = pins_of(prev);
    return 0;
}

/* The daemon runs this itself, to learn where the kernel keeps the head of a perf ring. */
SEC("raw_tp")
int BPF_PROG(pack_find_ring, __u64 descriptor)
{
    const struct task_struct *task = bpf_get_current_task_btf();
    const struct file *file = NULL;
    struct file **files = more_of(task)->files->fdt->fd;
    bpf_probe_read_kernel(&file, sizeof(void *), files + descriptor);
    const struct perf_event *event = BPF_CORE_READ(file, private_data);
    const struct perf_event_mmap_page *page = BPF_CORE_READ(event, rb, user_page);
    __u64 head;
    found_head_address =
        bpf_probe_read_kernel(&head, sizeof head, &page->data_head) ? 0 : (__u64)&page->data_head;
    return 0;
}

/* It runs this too, since in a PID namespace it does not know the id by which programs know it. */
SEC("raw_tp")
int BPF_PROG(pack_find_self)
{
    own_pid = (int)(bpf_get_current_pid_tgid() >> 32);
    return 0;
}
