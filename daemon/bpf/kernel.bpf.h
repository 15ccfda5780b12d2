/*
 * The parts of the kernel's structures that our programs read. Only names and types matter here:
 * libbpf finds each member's place in the running kernel's BTF when it loads a program.
 */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>
#include <stddef.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#define KERNEL_TYPE __attribute__((preserve_access_index))

#define TASK_NAME_SIZE 16

struct task_struct {
    int pid; /* the thread's id, in the initial PID namespace */
    int tgid;
    char comm[TASK_NAME_SIZE];
    struct task_struct *real_parent;
    struct mm_struct *mm;
    struct sighand_struct *sighand;
    struct css_set *cgroups;
    struct pid *thread_pid;
    struct signal_struct *signal;
} KERNEL_TYPE;

/* The kernel lets only programs under the GPL read its memory. */
char LICENSE[] SEC("license") = "GPL";
