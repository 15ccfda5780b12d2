/* What process_events.bpf.c writes into a recorder's rings. The kernel and the daemon share it. */
#pragma once

#include <linux/types.h>

#define HIT_NAME_SIZE 16
#define HIT_PART_SIZE 256      /* of a path, or of one name in a cgroup's */
#define HIT_ARGUMENTS_SIZE 700 /* the rest of a longer command line is left out */
#define HIT_TEXT_SIZE 2560
#define HIT_CGROUP_DEPTH 12

/* Each has a perf event on each CPU, so that the kernel counts its losses apart. */
enum hit_kind {
    HIT_OOM_KILL,
    HIT_SIGNAL,
    HIT_EXEC,
    HIT_MOVE, /* to another cgroup v1; it is no sample */
    HIT_KINDS,
};

enum hit_flag {
    HIT_IS_SHED = 1 << 0, /* over its ceiling, and sent only for what it says of its process */
    HIT_STOPS = 1 << 1,
    HIT_CONTINUES = 1 << 2,
    HIT_BY_KERNEL = 1 << 3,
    HIT_BY_PROCESS = 1 << 4,
    HIT_LIMIT_OF_HOST = 1 << 5,
    HIT_LIMIT_OF_CGROUP = 1 << 6,
};

/*
 * A cgroup is its names from the leaf up, each with a NUL, and then one more NUL. Without that last
 * one, it was too long. One that does not apply is empty.
 */
enum hit_text {
    HIT_FILENAME,
    HIT_INTERPRETER, /* the same as the filename, unless that is a script */
    HIT_ARGUMENTS,   /* each with a NUL */
    HIT_CPU_CGROUP,
    HIT_MEMORY_CGROUP,
    HIT_LIMIT_CGROUP,
    HIT_TEXTS,
};

struct process_hit {
    __u64 limit; /* in pages */
    __s32 pid;   /* of the victim, or of the process that execs or moves */
    __s32 tid;
    __s32 other_pid; /* the sender, or the parent */
    __s32 other_tid;
    __u32 signal;
    __u32 flags; /* enum hit_flag */
    char comm[HIT_NAME_SIZE];
    __u32 starts[HIT_TEXTS];
    __u32 ends[HIT_TEXTS];
    __u32 text_size;
    char text[HIT_TEXT_SIZE]; /* only `text_size` bytes are sent */
};

/* Hits that were over their ceiling. */
struct shed_hits {
    __u64 count;
    __u64 first; /* since the daemon last set it to 0 */
    __u64 last;
};
