/*
 * Notes are all that a segment holds beside its samples: processes, symbols, gaps and readings.
 * They apply to the whole segment, wherever in it they stand. Intervals are [from, until), and
 * `until` is TIME_NEVER for what has not ended.
 */
#pragma once

#include "lib/format/block.h"

#define NOTE_MAX_TEXT (1U << 20)   /* longer text is cut */
#define NOTE_MAX_BYTES (4U << 20)  /* a writer splits longer data */
#define NOTE_BLOCK_SIZE (1U << 20) /* a writer finishes its block once it is this large */
#define NOTE_MAX_FIELDS 12

#define NO_CPU (-1)
#define NO_EVENT (-1)
#define KERNEL_PID (-1) /* the owner of mappings that all processes share */

enum note_type {
    NOTE_GAP = 1,
    NOTE_THREAD,
    NOTE_PROCESS,
    NOTE_MODULE,
    NOTE_MAPPING,
    NOTE_SYMBOL,
    NOTE_FRAME,
    NOTE_UNWOUND,
    NOTE_READING,
    NOTE_MARK,
    NOTE_TRACE,
    NOTE_CODE,
    NOTE_CLOCK,
    NOTE_ESTIMATE,
    NOTE_BOUNDS,
    NOTE_TEXT,
    NOTE_SOURCE,
    NOTE_SUBJECT,
    NOTE_CONTEXT, /* a reading of context; the reader delivers it as a NOTE_READING */
    NOTE_REMARK,
    NOTE_WAIT,
    NOTE_TYPE_END,
};

/* Causes are text, so that an old reader can name a new one. */
#define GAP_RING_FULL "ring-full"
#define GAP_QUEUE_FULL "queue-full"
#define GAP_DISK_FULL "disk-full"
#define GAP_WRITE_FAILED "write-failed"
#define GAP_NO_MEMORY "out-of-memory"
#define GAP_THROTTLED "throttled"
#define GAP_SHED "shed"
#define GAP_MISSED "missed" /* the kernel counted it as lost, though the ring had room */
#define GAP_HARDWARE "hardware-lost"
#define GAP_SCOPE_RESTARTED "scope-restarted" /* a new cgroup ran before its events were open */
#define GAP_CPU_OFFLINE "cpu-offline"
#define GAP_DAEMON_DOWN "daemon-down"
#define GAP_STOPPED "stopped"
#define GAP_EXPIRED "expired"
#define GAP_REMOVED "removed" /* someone else deleted the files */
#define GAP_OVERLAP "overlap" /* nothing is missing: two streams recorded this interval */
#define GAP_PROCESS_RECORDS "process-records-lost"
#define GAP_STACKS_CUT "stacks-cut"
#define GAP_TRACE_LOST "trace-lost"
#define GAP_DAMAGED "damaged"
#define GAP_NOT_ENABLED "not-enabled"
#define GAP_THREADS_MISSED "threads-missed"
#define GAP_UNSAMPLED "unsampled"       /* what tasks counted after their last sample */
#define GAP_UNSUPPORTED "unsupported"   /* only other kinds of core have the event */
#define GAP_NEWER_FORMAT "newer-format" /* only a later perftape can read what is there */

enum gap_certainty {
    GAP_EXACT,
    GAP_AT_MOST,
    GAP_UNKNOWN,
};

struct gap_note {
    const char *cause;
    uint64_t from;
    uint64_t until;
    int32_t cpu;   /* or NO_CPU */
    int32_t event; /* index in the stream, or NO_EVENT */
    uint64_t lost;
    uint32_t certainty; /* enum gap_certainty, of `lost` */
};

/*
 * For a gap that cannot be stored itself: adds the samples that it counts as lost, and its
 * interval, to a sum that starts zeroed. False if it counts none.
 */
bool gap_add_to_sum(struct gap_note *sum, const struct gap_note *gap);

/* Why a version of a thread or process began or ended. */
enum life_change {
    LIFE_UNKNOWN, /* found in /proc; or not ended yet */
    LIFE_FORK,
    LIFE_EXEC,
    LIFE_RENAME,
    LIFE_EXIT,
};

/* A thread under one name. A later note with the same tid and `from` replaces this one. */
struct thread_note {
    int32_t tid;
    int32_t pid;
    uint64_t from;
    uint64_t until;
    uint32_t began_by; /* enum life_change */
    uint32_t ended_by;
    const char *comm;
};

/* A process running one executable in one cgroup. Replaced likewise, by pid and `from`. */
struct process_note {
    int32_t pid;
    int32_t parent;
    uint64_t from;
    uint64_t until;
    uint32_t executable; /* a module's id, or 0 */
    const char *cgroup;
    const char *cpu_cgroup; /* these two only where cgroup v1 has the controller */
    const char *memory_cgroup;
    const char *script;      /* that its executable interprets */
    const char *parent_name; /* the parent's script, or else its comm */
    const char *arguments;   /* only with `command-lines = yes` */
};

enum module_kind {
    MODULE_FILE,
    MODULE_KERNEL,
    MODULE_KERNEL_MODULE,
    MODULE_BPF,
    MODULE_VDSO,
    MODULE_JIT,
    MODULE_ANONYMOUS,
    MODULE_GUEST,
    MODULE_RUNTIME, /* the functions of an interpreter or a JIT; its path is "[NAME]" */
};

/* Something that holds code. A later note with the same id replaces this one. */
struct module_note {
    uint32_t id;   /* from 1, and unique in the segment */
    uint32_t kind; /* enum module_kind */
    const char *path;
    struct bytes build_id;
};

/* An address is at `address - start + offset` in the module. Replaced by pid, start and `from`. */
struct mapping_note {
    int32_t pid; /* or KERNEL_PID */
    uint64_t from;
    uint64_t until;
    uint64_t start;
    uint64_t size;
    uint64_t offset;
    uint32_t module;
};

/* Of symbols that overlap, as a JIT's do, the last whose `from` has passed holds. */
struct symbol_note {
    uint32_t module;
    uint64_t offset;
    uint64_t size;
    uint64_t from;
    const char *name; /* as in the file: readers demangle */
};

/* A function that has no name. A symbol that overlaps it holds instead. */
struct bounds_note {
    uint32_t module;
    uint64_t offset;
    uint64_t size;
};

/* The name of a function or of a source file, for its module's source notes. */
struct text_note {
    uint32_t module;
    uint32_t id;
    const char *text;
};

/*
 * Where some instructions come from. The chain has three varints for each inlined call, innermost
 * first, and then for the real function: the ids of its name and of its file, and its line.
 */
struct source_note {
    uint32_t module;
    uint64_t offset;
    uint64_t size;
    struct bytes chain;
    uint64_t monitors; /* a bit for each function of the chain that holds one there */
};

/* Why the process that runs a program from that time on lacks its runtime's functions. */
struct remark_note {
    int32_t pid;
    uint64_t from;
    const char *text;
};

/* A node of the prefix tree of stacks that were unwound after their samples were stored. */
struct frame_note {
    uint32_t id;     /* from 1, and unique in the segment */
    uint32_t caller; /* a lower id, or 0 */
    uint64_t address;
};

/* The user stack of one sample of an EVENT_IS_UNWOUND event. A sample without one was cut short. */
struct unwound_note {
    int32_t cpu;
    uint64_t sequence;
    uint32_t leaf; /* a frame's id */
    uint32_t is_truncated;
};

/* What a counter counted in an interval, so that sums over any segments are exact. */
struct reading_note {
    int32_t event;
    int32_t cpu;
    uint64_t from;
    uint64_t until;
    uint64_t value;
    uint64_t enabled;
    uint64_t running;
    const char *subject; /* of context: a cgroup or disk, or NULL for the host */
    uint32_t subject_id; /* how the subject is stored; 0 for the host */
};

/* The cgroup or disk that readings of context refer to. */
struct subject_note {
    uint32_t id; /* from 1, and unique in the segment */
    const char *name;
};

/* A trigger, and the window that it saved. */
struct mark_note {
    uint64_t time;
    uint64_t from;
    uint64_t until;
    uint32_t is_automatic;
    const char *name;
    const char *id;
    const char *text;
};

/* A piece of a hardware trace. Pieces whose positions touch are one trace. */
struct trace_note {
    int32_t event;
    int32_t cpu;
    int32_t tid;
    uint64_t from;
    uint64_t until;
    uint64_t position;
    struct bytes data;
};

/* Instructions that decoding a hardware trace needs. */
struct code_note {
    uint32_t module;
    uint64_t offset;
    struct bytes data;
};

/* The CPU's timestamp counter at a monotonic time. */
struct clock_note {
    uint64_t time;
    uint64_t ticks;
};

/* The estimated times of `count` successive samples at the edge of a trimmed segment. */
struct estimate_note {
    int32_t cpu;
    uint64_t sequence; /* of the first, as is the time */
    uint64_t count;
    uint64_t time;
    uint64_t step;
};

/*
 * A thread was still waiting when it was `seen`. The notes of one wait have the same tid and
 * `began`, and in each segment one of them has its stacks.
 */
struct wait_note {
    int32_t event;
    int32_t pid;
    int32_t tid;
    int32_t cpu; /* that it last ran on */
    uint64_t began;
    uint64_t woken; /* 0 while it sleeps */
    uint64_t seen;
    uint32_t state; /* enum wait_state */
    uint32_t is_older;
    int32_t holder_tid; /* of the mutex that it waits for; or 0 */
    uint64_t sequence;  /* with NO_CPU, of its user stack's `unwound` note; 0 without stacks */
    struct bytes kernel_stack; /* leaf first, each frame a difference from the one before */
};

/* Text and bytes are borrowed. NULL text is written as "", and none that is read is NULL. */
struct note {
    enum note_type type;
    union {
        struct gap_note gap;
        struct thread_note thread;
        struct process_note process;
        struct module_note module;
        struct mapping_note mapping;
        struct symbol_note symbol;
        struct bounds_note bounds;
        struct text_note text;
        struct source_note source;
        struct remark_note remark;
        struct frame_note frame;
        struct unwound_note unwound;
        struct reading_note reading;
        struct subject_note subject;
        struct mark_note mark;
        struct trace_note trace;
        struct code_note code;
        struct clock_note clock;
        struct estimate_note estimate;
        struct wait_note wait;
    };
};

/* The times of a gap, reading, trace or mark, with both ends included. False for other notes. */
bool note_times(const struct note *note, uint64_t *from, uint64_t *until);

/* Collects notes for one block. A zeroed writer is empty; one thread owns it. */
struct note_writer {
    struct note_columns *columns;
    size_t count;
    size_t size; /* roughly, of the block so far */
    bool failed;
};

void note_writer_add(struct note_writer *writer, const struct note *note);
/* Replaces `payload` with the block, and empties the writer. -ENOMEM if any note was not kept. */
int note_writer_finish(struct note_writer *writer, struct block_summary *summary,
                       struct buffer *payload);
void note_writer_release(struct note_writer *writer);

/* Text and bytes point into the payload. A negative result ends the walk and is returned. */
typedef int note_visitor(void *context, const struct note *note);

/* Visits a block's notes type by type, each type in the order written. -EBADMSG if malformed. */
int note_block_visit(struct bytes payload, note_visitor *visit, void *context);
