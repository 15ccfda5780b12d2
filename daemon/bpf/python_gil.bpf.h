/* Finds the thread that held Python's GIL, for one that has waited for it. */
#pragma once

#include "daemon/bpf/python.bpf.h"

#define PYTHON_GIL_SIZE 208
#define PYTHON_GIL_HOLDER 8

struct python_sibling_search {
    struct python_scratch
        *scratch; /* `thread` is a place in the list, and `interpreter` its head */
};

static long python_sibling_step(__u32 index, const struct python_sibling_search *search)
{
    struct python_scratch *scratch = search->scratch;
    const struct list_head___python *node = (const void *)scratch->thread;
    scratch->thread = (__u64)BPF_CORE_READ(node, next);
    if (!scratch->thread || scratch->thread == scratch->interpreter)
        return 1;
    const struct task_struct___python *sibling =
        (const void *)(scratch->thread -
                       bpf_core_field_offset(struct task_struct___python, thread_node));
    if (!python_is_same_thread(BPF_CORE_READ(sibling, THREAD_POINTER), scratch->thread_pointer))
        return 0;
    scratch->found = (__u64)sibling;
    return 1;
}

/*
 * For a thread that has just woken in a system call: if that was a wait for the GIL, the id of the
 * thread that has it, or had it last. Otherwise 0.
 */
static __always_inline __s32 python_gil_holder(__u32 pid_namespace)
{
    struct python_walk walk = {0};
    struct task_struct *current = bpf_get_current_task_btf();
    const struct task_struct___python *task = (const void *)current;
    if (!python_begin(&walk, task))
        return 0;
    const struct python_layout *layout = &walk.python->layout;
    struct python_scratch *scratch = walk.scratch;
    __u64 gil = walk.python->runtime + layout->runtime_gil;
    if (layout->interpreter_gil) {
        python_find_thread(&walk, task);
        const __u64 interpreter = python_word(
            &walk, scratch->found
                       ? scratch->found + offsetof(struct python_thread_links, interpreter)
                       : walk.python->runtime + layout->runtime_interpreters);
        gil = python_word(&walk, interpreter + layout->interpreter_gil);
    }
    const struct pt_regs___python *registers = python_user_registers(current);
    if (!gil || BPF_CORE_READ(registers, FIRST_ARGUMENT) - gil >= PYTHON_GIL_SIZE)
        return 0;

    scratch->thread_pointer =
        python_word(&walk, python_word(&walk, gil + PYTHON_GIL_HOLDER) + layout->thread_id);
    if (python_is_same_thread(task->THREAD_POINTER, scratch->thread_pointer))
        return 0;
    scratch->interpreter = scratch->thread =
        (__u64)BPF_CORE_READ(task, signal) +
        bpf_core_field_offset(struct signal_struct___python, thread_head);
    scratch->found = 0;
    struct python_sibling_search search = {scratch};
    bpf_loop(PYTHON_MAX_THREADS, python_sibling_step, &search, 0);
    const struct task_struct___python *holder = (const void *)scratch->found;
    if (!holder)
        return 0;
    return pid_namespace ? pid_number_in(BPF_CORE_READ(holder, thread_pid), pid_namespace)
                         : BPF_CORE_READ(holder, pid);
}
