/*
 * The kernel reports forks, exits, names, mappings, its own new code and new cgroups in records
 * beside the samples. This is their one parser, for a live ring and for a perf.data alike.
 */
#pragma once

#include <linux/perf_event.h>

#include "lib/base/buffer.h"
#include "lib/base/cursor.h"

#define BUILD_ID_MAX_SIZE 20

struct build_id {
    uint8_t size;
    uint8_t data[BUILD_ID_MAX_SIZE];
};

/* What is known of a mapped file. Unknown members are zero. */
struct file_identity {
    struct build_id build_id;
    uint64_t device;
    uint64_t inode;
    uint64_t generation;
};

enum process_record_type {
    PROCESS_FORK,
    PROCESS_EXIT,
    PROCESS_COMM,
    PROCESS_MMAP,
    PROCESS_KSYMBOL,
    PROCESS_CGROUP,       /* a cgroup was made */
    PROCESS_IN_CGROUP,    /* a sample showed which cgroup a thread was in */
    PROCESS_RECORDS_LOST, /* some before `time` may be missing: read /proc again */
    /* The daemon's own, from `process-events`. Each has only a text. */
    PROCESS_SCRIPT,
    PROCESS_ARGUMENTS,
    PROCESS_OLD_CGROUPS, /* those of the v1 cpu and memory controllers; either may be empty */
};

/* It stands between those two, and no cgroup's name can hold it. */
#define OLD_CGROUPS_SEPARATOR '\n'

struct process_record {
    enum process_record_type type;
    uint64_t time; /* 0 for what was already so when recording began */
    int32_t pid;
    int32_t tid;
    const char *text; /* the comm, path or symbol name, or ""; borrowed */
    union {
        struct {
            int32_t parent_pid;
            int32_t parent_tid;
            bool is_listed; /* perf found it in /proc, so it inherits nothing */
        } task;             /* fork and exit */
        struct {
            bool is_exec;
        } comm;
        struct {
            uint64_t start;
            uint64_t size;
            uint64_t offset;
            struct file_identity identity;
            bool is_shared;
            bool is_data;   /* perf records those too, and the daemon does not */
            bool in_kernel; /* perf makes these up for the kernel and its modules */
        } mmap;
        struct {
            uint64_t address;
            uint32_t size;
            bool is_bpf;
            bool is_removed;
        } ksymbol;
        struct {
            uint64_t id;
            uint64_t earliest; /* the sample was taken between this and `time` */
        } cgroup;
    };
};

/*
 * Parses the body of a record, without its header and trailer, and leaves `time` at 0. Returns 1,
 * or 0 if the record says nothing of this host's processes, or -EBADMSG.
 */
int process_record_parse(uint32_t type, uint16_t misc, struct cursor body,
                         struct process_record *record);

/* An id that is too long is left out, as the kernel does. */
struct build_id build_id_from(struct bytes bytes);

static inline struct bytes build_id_bytes(const struct build_id *id)
{
    return (struct bytes){id->data, id->size};
}
