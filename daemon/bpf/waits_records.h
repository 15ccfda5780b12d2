/* What the programs of waits.bpf.c hand to the daemon. Times are the host's monotonic ones. */
#pragma once

#include <linux/types.h>

#include "lib/sched/wait_kinds.h"

/* Each CPU has an output event for each size of stack copy, since an event's size is fixed. */
enum wait_copy {
    WAIT_COPY_LEAST, /* for a burst that would overflow the ring */
    WAIT_COPY_SMALL,
    WAIT_COPY_MEDIUM,
    WAIT_COPY_WHOLE,
    WAIT_COPIES,
};

#define WAIT_COPY_LEAST_SIZE 256U
#define WAIT_COPY_SMALL_SIZE 4096U
#define WAIT_COPY_MEDIUM_SIZE 12288U

#define WAIT_COMM_SIZE 16

/* The payload of a sample. Ids that are not known are -1. */
struct ended_wait {
    __u64 began;
    __u64 woken;
    __u64 ran;
    __u64 period;
    __s32 waker_pid;
    __s32 waker_tid;
    char waker_comm[WAIT_COMM_SIZE];
    __s32 previous_pid;
    __s32 previous_tid;
    __s32 holder_tid;
    __u32 written; /* to its CPU's ring, with this sample */
    __u8 state;    /* enum wait_state */
    __u8 woken_by; /* enum woken_by */
    __u8 is_older;
    __u8 is_rare; /* a long wait, of a class that is not sampled */
};

/* Roughly the bytes that have gone through a CPU's ring, modulo 2 to the 32. */
struct wait_backlog {
    __u32 written;
    __u32 drained;
};

#define OPEN_WAIT_MAX_FRAMES 64
#define OPEN_WAIT_MAX_REGISTERS 33
/* A task iterator gives at most 32 KiB for each task. */
#define OPEN_WAIT_MAX_STACK (28U << 10)

/* What a scan gives for a thread that is waiting. */
struct open_wait {
    __u64 began;
    __u64 woken; /* 0 while it sleeps */
    __u64 seen;
    __s32 pid;
    __s32 tid;
    __s32 cpu;
    __u8 state;
    __u8 is_older;
    __u8 has_stacks; /* a struct open_wait_stacks follows */
    __u8 unused;
};

/* `stack_size` bytes of the user stack follow it, and then `python_size` of Python's frames. */
struct open_wait_stacks {
    __u64 frames[OPEN_WAIT_MAX_FRAMES];       /* the kernel's, leaf first */
    __u64 registers[OPEN_WAIT_MAX_REGISTERS]; /* in the order of a sample's */
    __u32 frame_count;
    __u32 register_count; /* 0 for a thread without a user stack */
    __u32 stack_size;
    __s32 lock_owner; /* of the mutex that it seems to wait for, as its process numbers threads */
    __u32 is_32_bit;
    __u32 python_size;
};
