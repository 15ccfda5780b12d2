/*
 * What a lane hands to the annotator. Each lane has a few batches and reuses them, which is what
 * bounds the queue: handing one over cannot fail, and a lane that has none left counts what it
 * discards. Whoever holds a batch owns it, until batch_release.
 *
 * A lane's batches come in order. Each lane ends each segment with exactly one `ends_segment`
 * batch, but one lane may begin the next segment before another has ended this one.
 */
#pragma once

#include "daemon/queue.h"
#include "lib/format/encoder.h"
#include "lib/format/note.h"
#include "lib/format/segment.h"
#include "lib/unwind/stack_dumps.h"

#define BUILD_ID_MAX_SIZE 20

enum process_record_type {
    PROCESS_FORK,
    PROCESS_EXIT,
    PROCESS_COMM,
    PROCESS_MMAP,
    PROCESS_KSYMBOL,
    PROCESS_CGROUP,       /* a cgroup was made */
    PROCESS_IN_CGROUP,    /* a sample showed which cgroup a thread was in */
    PROCESS_RECORDS_LOST, /* some before `time` may be missing: read /proc again */
};

struct process_record {
    enum process_record_type type;
    uint64_t time;
    int32_t pid;
    int32_t tid;
    uint32_t text; /* for batch_text: the comm, path or symbol name */
    union {
        struct {
            int32_t parent_pid;
            int32_t parent_tid;
        } task; /* fork and exit */
        struct {
            bool is_exec;
        } comm;
        struct {
            uint64_t start;
            uint64_t size;
            uint64_t offset;
            uint32_t protection;
            uint32_t flags;
            uint32_t major;
            uint32_t minor;
            uint64_t inode;
            uint64_t inode_generation;
        } mmap;
        struct {
            uint64_t address;
            uint32_t size;
            uint16_t kind; /* enum perf_record_ksymbol_type */
            bool is_removed;
        } ksymbol;
        struct {
            uint64_t id;
            uint64_t earliest; /* the sample was taken between this and `time` */
        } cgroup;
    };
};

/* Notes with their own copies of trace and code bytes. Text must be static. Zeroed when empty. */
struct note_list {
    ARRAY(struct note) notes;
    ARRAY(void *) copies;
    size_t bytes_held;
};

struct batch {
    struct queue_item item;
    uint16_t lane;

    struct segment_start segment; /* the same in every batch of the segment */
    bool ends_segment;
    bool ends_stream;     /* the lane's last batch; it also ends its segment */
    uint64_t segment_end; /* with `ends_segment` */

    /* Every process record of this lane's CPUs before this time has been handed over. */
    uint64_t watermark;
    /* No later batch of this lane has a sample from before this time. */
    uint64_t drained_until;

    bool has_samples;
    struct sample_block samples;

    ARRAY(struct process_record) records; /* in ring order for each CPU, and not sorted by time */
    struct buffer texts;
    struct note_list notes; /* gaps, readings, traces and clocks, to be stored as they are */

    /* Samples that found no room here are counted in a stacks-cut gap. */
    struct stack_dumps dumps;

    struct batch_pool *pool;
};

static inline const char *batch_text(const struct batch *batch, const struct process_record *record)
{
    return (const char *)batch->texts.data + record->text;
}

/* Gives the batch back to its lane. Any thread may call it, until annotator_free returns. */
void batch_release(struct batch *batch);
