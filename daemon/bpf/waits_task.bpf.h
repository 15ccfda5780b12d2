/* What the programs of waits.bpf.c read from a task: its state, its registers and its stack. */
#pragma once

#include "daemon/bpf/kernel.bpf.h"
#include "daemon/bpf/waits_records.h"

/* The kernel's own numbers, as they have been since Linux 6.1. */
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_STOPPED_OR_TRACED (0x4 | 0x8)
#define TASK_PARKED 0x40
#define TASK_DEAD 0x80
#define TASK_NOLOAD 0x400
#define TASK_FROZEN 0x8000
#define PF_IO_WORKER 0x10
#define PF_USER_WORKER 0x4000
#define PF_KTHREAD 0x200000

#define FUTEX_OPERATION_MASK 0x7f
#define FUTEX_WAIT 0
#define FUTEX_LOCK_PI 6
#define FUTEX_WAIT_BITSET 9
#define FUTEX_LOCK_PI2 13
#define FUTEX_TID_MASK 0x3fffffff

struct mm_struct___waits {
    unsigned long start_stack;
} KERNEL_TYPE;

struct vm_area_struct___waits {
    unsigned long vm_end;
    void *vm_file;
} KERNEL_TYPE;

struct task_struct___waits {
    struct {
        __u32 cpu;
    } KERNEL_TYPE thread_info;
    unsigned int __state;
    unsigned int flags;
    unsigned int in_iowait : 1;
    unsigned int frozen : 1;
    struct mm_struct___waits *mm;
    struct {
#ifdef __TARGET_ARCH_x86
        unsigned long fsbase;
#else
        struct {
            unsigned long tp_value;
        } KERNEL_TYPE uw;
#endif
    } KERNEL_TYPE thread;
} KERNEL_TYPE;

/* It was an int, and is now a byte. */
struct task_struct___on_cpu {
    int on_cpu;
} KERNEL_TYPE;

struct pt_regs___waits {
#ifdef __TARGET_ARCH_x86
    unsigned long ax, bx, cx, dx, si, di, bp, sp, ip, r8, r9, r10, r11, r12, r13, r14, r15;
    unsigned long orig_ax, cs;
#else
    __u64 regs[31], sp, pc, pstate, orig_x0;
    __s32 syscallno;
#endif
} KERNEL_TYPE;

static __always_inline const struct task_struct___waits *task_fields(const struct task_struct *task)
{
    return (const void *)task;
}

static __always_inline bool task_is_on_cpu(const struct task_struct *task)
{
    return BPF_CORE_READ_BITFIELD_PROBED((const struct task_struct___on_cpu *)task, on_cpu);
}

static __always_inline bool task_is_kernel_thread(const struct task_struct *task)
{
    return task_fields(task)->flags & (PF_KTHREAD | PF_IO_WORKER);
}

static __always_inline bool task_waits_for_io(const struct task_struct *task)
{
    return BPF_CORE_READ_BITFIELD_PROBED(task_fields(task), in_iowait);
}

/* For a task that is off its CPU. The freezer of cgroup v2 is an ordinary sleep, with a flag. */
static __always_inline enum wait_state task_wait_state(const struct task_struct *task, __u32 state)
{
    if (state == 0)
        return WAIT_RUNNABLE;
    if (state & TASK_FROZEN)
        return WAIT_FROZEN;
    if (state & TASK_STOPPED_OR_TRACED)
        return WAIT_STOPPED;
    if (state & (TASK_NOLOAD | TASK_PARKED) && task_is_kernel_thread(task))
        return WAIT_IDLE;
    if (state & TASK_UNINTERRUPTIBLE)
        return WAIT_UNINTERRUPTIBLE;
    /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): libbpf covers every size */
    return BPF_CORE_READ_BITFIELD(task_fields(task), frozen) ? WAIT_FROZEN : WAIT_SLEEPING;
}

static __always_inline const struct pt_regs___waits *task_registers(struct task_struct *task)
{
    return (const void *)bpf_task_pt_regs(task);
}

/*
 * No less than the bytes that its user stack has in use. A first thread's stack ends where the
 * kernel began it, and C libraries put the other threads' own data just above their stacks.
 */
static __always_inline __u64 task_stack_depth(struct task_struct *task)
{
    const struct task_struct___waits *fields = task_fields(task);
    if (task_is_kernel_thread(task) || !fields->mm)
        return 0;
    const __u64 pointer = task_registers(task)->sp;
#ifdef __TARGET_ARCH_x86
    const __u64 to_own_data = fields->thread.fsbase - pointer;
#else
    const __u64 to_own_data = fields->thread.uw.tp_value - pointer;
#endif
    const __u64 to_start = fields->mm->start_stack + sizeof(long) - pointer;
    return to_start < to_own_data ? to_start : to_own_data;
}

struct futex_call {
    __u64 address; /* 0 if the task is in no such call */
    __u32 operation;
    __u32 value;
};

#ifdef __TARGET_ARCH_x86
#define CODE_SEGMENT_32_BIT 0x23
#define SYSTEM_CALL_FUTEX 202

static __always_inline void task_copy_registers(struct task_struct *task,
                                                struct open_wait_stacks *stacks)
{
    const struct pt_regs___waits *from = task_registers(task);
    const __u64 values[] = {from->ax,  from->bx,  from->cx,  from->dx,  from->si, from->di,
                            from->bp,  from->sp,  from->ip,  from->r8,  from->r9, from->r10,
                            from->r11, from->r12, from->r13, from->r14, from->r15};
    __builtin_memcpy(stacks->registers, values, sizeof values);
    stacks->register_count = sizeof values / sizeof *values;
    stacks->is_32_bit = (__u16)BPF_CORE_READ_BITFIELD_PROBED(from, cs) == CODE_SEGMENT_32_BIT;
}

static __always_inline struct futex_call task_futex_call(struct task_struct *task)
{
    const struct pt_regs___waits *from = task_registers(task);
    return (struct futex_call){from->orig_ax == SYSTEM_CALL_FUTEX ? from->di : 0, (__u32)from->si,
                               (__u32)from->dx};
}
#else
#define PSR_MODE32_BIT 0x10
#define SYSTEM_CALL_FUTEX 98

static __always_inline void task_copy_registers(struct task_struct *task,
                                                struct open_wait_stacks *stacks)
{
    /* x0 to x30, sp and pc stand in a row. */
    const struct pt_regs___waits *from = task_registers(task);
    bpf_core_read(stacks->registers, sizeof stacks->registers, &from->regs);
    stacks->register_count = OPEN_WAIT_MAX_REGISTERS;
    stacks->is_32_bit = (BPF_CORE_READ(from, pstate) & PSR_MODE32_BIT) != 0;
}

static __always_inline struct futex_call task_futex_call(struct task_struct *task)
{
    const struct pt_regs___waits *from = task_registers(task);
    return (struct futex_call){from->syscallno == SYSTEM_CALL_FUTEX ? from->orig_x0 : 0,
                               (__u32)BPF_CORE_READ(from, regs[1]),
                               (__u32)BPF_CORE_READ(from, regs[2])};
}
#endif

/* The start of glibc's pthread_mutex_t, which programs' static initializers fix for good. */
struct user_mutex {
    __u32 word;
    __u32 count;
    __s32 owner;
    __u32 users;
    __u32 kind;
};

#define MUTEX_CONTENDED 2
#define MUTEX_KINDS 1024
#define MUTEX_MAX_USERS 65536

/* Who holds the mutex that the task waits for, or 0. Other locks can look alike. It may sleep. */
static __always_inline __s32 task_lock_owner(struct task_struct *task)
{
    const struct futex_call call = task_futex_call(task);
    const __u32 operation = call.operation & FUTEX_OPERATION_MASK;
    const bool inherits_priority = operation == FUTEX_LOCK_PI || operation == FUTEX_LOCK_PI2;
    const bool is_contended = (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET) &&
                              call.value == MUTEX_CONTENDED;
    struct user_mutex mutex;
    if (!call.address || !(inherits_priority || is_contended) ||
        bpf_copy_from_user_task(&mutex, sizeof mutex, (const void *)call.address, task, 0) < 0)
        return 0;
    if (inherits_priority)
        return (__s32)(mutex.word & FUTEX_TID_MASK);
    return mutex.word == MUTEX_CONTENDED && mutex.users > 0 && mutex.users < MUTEX_MAX_USERS &&
                   mutex.kind < MUTEX_KINDS
               ? mutex.owner
               : 0;
}
