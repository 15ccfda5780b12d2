/*
 * A task's ids as the daemon sees them, which are those that PERF_SAMPLE_TID gives. The loader
 * names the daemon's PID namespace by what bpf_support_pid_namespace returns.
 */
#pragma once

#include "daemon/bpf/kernel.bpf.h"

#define MAX_PID_NAMESPACE_LEVEL 32
#define PIDTYPE_TGID 1

struct ns_common {
    unsigned int inum;
} KERNEL_TYPE;

struct pid_namespace {
    struct ns_common ns;
} KERNEL_TYPE;

struct upid {
    int nr;
    struct pid_namespace *ns;
} KERNEL_TYPE;

struct pid {
    unsigned int level;
    struct upid numbers[1]; /* one for each level, from the initial namespace down */
} KERNEL_TYPE;

struct signal_struct {
    unsigned int flags;
    int group_exit_code;
    struct pid *pids[PIDTYPE_TGID + 1];
} KERNEL_TYPE;

/* Both are 0 for a task outside the namespace. */
struct task_ids {
    __s32 pid; /* of its process */
    __s32 tid;
};

static __always_inline __s32 pid_number_in(const struct pid *pid, __u32 pid_namespace)
{
    if (!pid)
        return 0;
    const char *numbers = (const char *)pid + bpf_core_field_offset(struct pid, numbers);
    const __u32 deepest = BPF_CORE_READ(pid, level);
    for (__u32 level = 1; level <= MAX_PID_NAMESPACE_LEVEL && level <= deepest; level++) {
        const struct upid *number =
            (const void *)(numbers + level * (__u64)bpf_core_type_size(struct upid));
        if (BPF_CORE_READ(number, ns, ns.inum) == pid_namespace)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

/*
 * `task` must be a pointer whose type the kernel knows. Outside the initial namespace, a task that
 * has been reaped has given up its ids, and gets -1.
 */
static __always_inline struct task_ids task_ids_in(const struct task_struct *task,
                                                   __u32 pid_namespace)
{
    if (pid_namespace == 0)
        return (struct task_ids){task->tgid, task->pid};
    const struct pid *own = task->thread_pid;
    const __s32 pid = pid_number_in(task->signal->pids[PIDTYPE_TGID], pid_namespace);
    return (struct task_ids){pid || own ? pid : -1, own ? pid_number_in(own, pid_namespace) : -1};
}
