/*
 * A task's cgroup, as perf events see it: in the hierarchy that has the perf_event controller. A
 * cgroup's id is the inode number of its directory. `task` must be a pointer whose type the kernel
 * knows: a hook's argument, or what bpf_get_current_task_btf returns.
 */
#pragma once

#include "daemon/bpf/kernel.bpf.h"

/* How far below a cgroup its descendants are looked for. */
#define CGROUP_MAX_DEPTH 32

enum cgroup_subsys_id {
    perf_event_cgrp_id,
    cpu_cgrp_id,
    memory_cgrp_id,
};

struct kernfs_node {
    __u64 id;
    const char *name;
} KERNEL_TYPE;

struct cgroup_root {
    int hierarchy_id; /* 0 for the unified one */
} KERNEL_TYPE;

struct cgroup {
    struct kernfs_node *kn;
    struct cgroup_root *root;
} KERNEL_TYPE;

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
} KERNEL_TYPE;

struct css_set {
    struct cgroup_subsys_state *subsys[1];
} KERNEL_TYPE;

static __always_inline struct cgroup_subsys_state *task_perf_state(const struct task_struct *task)
{
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, perf_event_cgrp_id))
        return NULL;
    struct cgroup_subsys_state *const *states = task->cgroups->subsys;
    return states[bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id)];
}

/* What PERF_SAMPLE_CGROUP gives. */
static __always_inline __u64 task_cgroup_id(const struct task_struct *task)
{
    const struct cgroup_subsys_state *state = task_perf_state(task);
    return state ? state->cgroup->kn->id : 0;
}

/* Whether the task is in that cgroup, or in one below it. */
static __always_inline bool task_is_in_cgroup(const struct task_struct *task, __u64 id)
{
    const struct cgroup_subsys_state *state = task_perf_state(task);
    for (int depth = 0; state && depth < CGROUP_MAX_DEPTH; depth++, state = state->parent)
        if (state->cgroup->kn->id == id)
            return true;
    return false;
}
