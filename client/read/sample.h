/*
 * Commands see a sample placed in time, with its process and functions named. What is marked
 * "lasting" stays until the reader is freed, and equal lasting texts are equal pointers.
 */
#pragma once

#include "lib/format/note.h"
#include "lib/format/sample.h"
#include "lib/format/stream.h"

/* All the events of one name in recorders of one name, on every host. Lasting. */
struct event {
    uint32_t index; /* among reader_events */
    const char *name;
    const char *recorder;
    const char *label; /* the name, or "RECORDER/NAME" if another recorder has that name too */
    const struct event_description *description; /* the first that was found */
    bool is_selected;

    /* Of the last reader_read. */
    uint64_t samples;  /* that were delivered */
    uint64_t lost;     /* by the gaps that name this event */
    uint64_t recorded; /* the time really recorded in the window, summed over hosts */
};

/* A stream that the inputs hold. Lasting. */
struct origin {
    uint32_t index; /* among reader_origins */
    uint32_t host;  /* numbers host names from 0 */
    uint32_t boot;  /* numbers the boots of all hosts from 0: a clock, and a set of pids */
    const char *host_name;
    const struct stream *stream;
    struct event **events; /* for each of the stream's */
    bool is_selected;      /* by what --where says of hosts and labels */
    bool has_batches;      /* some event is EVENT_IS_BATCHED */
};

/* A name in a file, the same for all hosts, processes and builds. Lasting. */
struct function {
    uint32_t index;      /* from 0, without holes */
    const char *name;    /* demangled; NULL for code without a name */
    const char *dso;     /* the module's path; NULL if nothing is known to be mapped there */
    const char *runtime; /* "python" or "java"; NULL for native code */
    bool in_kernel;
    /* These two are set where code has no name, but is known to be one function. */
    const char *label;                /* "nginx+0x4a10" */
    const struct function *file_rest; /* what stands for the other unnamed code of its file */
};

/* What people are shown; NULL for the rest of a file's unnamed code. */
static inline const char *function_title(const struct function *function)
{
    return function->name ? function->name : function->label;
}

/* A line of source. Its texts are NULL where they are not known. */
struct code_line {
    const struct function *inlined; /* the function that it is in, unless that is the frame's own */
    const char *raw_name;           /* of that function */
    const char *file;
    const char *place;      /* "FILE:LINE" */
    uint32_t number;        /* or 0 */
    uint32_t holds_monitor; /* as wide as that, so that the struct has no padding */
};

/* The lines that an instruction is at: one for each inlined call, innermost first, and last that in
 * the real function. Lasting. */
struct code_lines {
    size_t inlined_count;
    struct code_line items[];
};

struct frame {
    uint64_t address;
    const struct function *function;    /* never NULL */
    const struct mapping_note *mapping; /* this and the rest are unset if function->dso is */
    const struct module_note *module;
    uint64_t offset;                /* of the address in the module */
    uint64_t symbol_offset;         /* where a function with a title begins in the module */
    const char *raw_name;           /* before demangling; or NULL */
    const struct code_lines *lines; /* or NULL */
};

static inline size_t frame_inlined_count(const struct frame *frame)
{
    return frame->lines ? frame->lines->inlined_count : 0;
}

/* Level 0 is the innermost inlined function, and frame_inlined_count the real one. */
static inline const struct function *frame_function(const struct frame *frame, size_t level)
{
    return level < frame_inlined_count(frame) ? frame->lines->items[level].inlined
                                              : frame->function;
}

/* Shared by the samples of a process that have the same addresses. */
struct call_stack {
    uint32_t memo; /* the consumer's, to remember what it made of these frames; 0 at first */
    uint32_t depth;
    uint32_t kernel_depth; /* the first frames are the kernel's */
    bool is_cut;           /* unwinding stopped early, or never ran */
    struct frame frames[]; /* leaf first */
};

/* Its texts are lasting, and NULL where they do not apply. */
struct process_info {
    const char *executable;
    const char *build_id; /* the executable's, in hex */
    const char *cgroup;
    const char *unit;
    const char *container;
    const char *pod;
    /* Where its readings of context are. They differ from `cgroup` only on cgroup v1. */
    const char *cpu_cgroup;
    const char *memory_cgroup;
    const char *script;    /* the path that its executable interprets */
    const char *parent;    /* the parent's script, or else its comm */
    const char *arguments; /* only with `command-lines = yes` */
    intptr_t parent_pid;   /* or 0; as wide as the rest, so that the struct has no padding */
    const char *remark;    /* why it lacks its runtime's functions */
};

/* What a consumer may know of the segment that a sample or note is in. See also segment_state.h. */
struct segment {
    const struct origin *origin;
    uint64_t number;
    int64_t wall_offset; /* add it to a time for the wall time */
    uint64_t from;       /* the time that it recorded, within the window */
    uint64_t until;
    struct segment_state *state;
};

/* A sample and its pointers, unless lasting, are valid only during the call that delivers it. */
struct sample {
    const struct segment *segment;
    const struct origin *origin;
    const struct event *event;
    const struct event_description *description; /* in this stream: its fields and flags */

    int32_t cpu; /* or NO_CPU */
    uint64_t sequence;
    uint64_t time; /* the best estimate */
    uint64_t time_min;
    uint64_t time_max;
    int64_t wall;
    bool is_exact;
    bool is_ambiguous;
    bool follows_loss; /* records of this CPU were lost just before it */

    int32_t pid;                        /* or NO_PID */
    int32_t tid;                        /* or NO_PID */
    const char *comm;                   /* lasting; or NULL */
    const struct process_info *process; /* never NULL */

    uint64_t period;
    bool in_kernel;
    uint64_t ip;      /* with EVENT_HAS_IP */
    uint64_t address; /* with EVENT_HAS_ADDRESS */
    /* With READ_STACKS: the ip alone for an event without stacks; NULL for one without an ip. */
    struct call_stack *stack;
    bool is_stack_borrowed;
    const uint64_t *counts;          /* description->counted of them */
    const union field_value *values; /* see field.first_value */
};

/* Every tracepoint has these fields, so text leaves them out. */
static inline bool field_is_common(const struct field *field)
{
    return strncmp(field->name, "common_", strlen("common_")) == 0;
}

/* Whether it only says that a CPU had nothing to do. A tracepoint hit there is real work. */
static inline bool sample_is_idle(const struct sample *sample)
{
    return sample->tid == 0 && !sample->description->tracepoint;
}

/* Wraps rather than overflows, whatever a file claims. */
static inline int64_t segment_wall(const struct segment *segment, uint64_t time)
{
    return (int64_t)(time + (uint64_t)segment->wall_offset);
}
