/*
 * Pairs each thread's calls with its returns, and says so where one of the two is missing. Probes
 * and traces add to it; the listing, the summary and the slices consume its steps.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/base/cleanup.h"

#define INSTRUCTION_MAX_SIZE 15

struct flow;

/* One thread, as one stream's probes or trace saw it. Its texts outlive the flow. */
struct thread_identity {
    uint32_t origin;
    bool is_traced; /* by hardware, not by probes */
    int32_t pid;
    int32_t tid;
    uint64_t born; /* its fork or latest exec, or 0: a later one makes it another thread */
    const char *comm;
    const char *host;
    const char *recorder;
};

/* What the code that adds a thread's calls remembers. It starts zeroed. */
struct thread_memo {
    int32_t cpu;
    uint32_t losses_on_cpu;
    uint32_t losses_anywhere;
    uint64_t next_address;
};

/* It lasts as long as the flow. */
struct flow_thread {
    uint32_t index; /* from 0, in order of appearance */
    struct thread_identity identity;
    uint64_t last_time; /* of its latest call or return, or 0 */
    struct thread_memo memo;
};

struct step_time {
    uint64_t time;
    int64_t wall;
    int32_t cpu;
    bool is_exact;
    bool is_selected; /* if not, it is followed but not shown */
};

enum step_kind {
    STEP_CALL,
    STEP_RETURN,
    STEP_MISSING_RETURN, /* at the last time that the call is known to have been running */
    STEP_BRANCH,
    STEP_INSTRUCTION,
    STEP_GAP,
};

enum step_flag {
    STEP_IS_TAIL = 1 << 0,       /* a call by a jump */
    STEP_LACKS_CALL = 1 << 1,    /* a return */
    STEP_SPANS_GAP = 1 << 2,     /* a return that may belong to a later call */
    STEP_IS_ESTIMATE = 1 << 3,   /* its time, or a return's duration */
    STEP_IS_UNFINISHED = 1 << 4, /* a missing return: the call was running when the input ended */
    STEP_RESETS_DEPTH = 1 << 5,  /* a gap: depths before and after it cannot be compared */
};

struct step {
    enum step_kind kind;
    unsigned flags; /* enum step_flag */
    const struct flow_thread *thread;
    struct step_time moment;
    const char *name; /* the function, or a gap's cause. Equal names are equal pointers */
    int32_t depth;    /* below 0 after returns from calls made before the input began */
    uint32_t callers; /* that are known */

    /* Of returns. With STEP_LACKS_CALL only `began` is set, to a time after the call. */
    uint64_t began;
    uint64_t self;
    uint64_t total; /* the duration, less what nested calls of the same function have claimed */

    /* Of branches and instructions; a gap may have an address. */
    uint64_t address;
    uint64_t target;
    uint8_t code_size;
    uint8_t code[INSTRUCTION_MAX_SIZE];
};

struct flow_options {
    const char *const *functions; /* globs: only these and what they call; none for all */
    size_t function_count;
    uint64_t min_duration;
    void (*consume)(void *context, const struct step *step);
    void *context;
};

/* The globs must outlive it. NULL without memory. */
struct flow *flow_new(const struct flow_options *options);
void flow_free(struct flow *flow);

/* Ends the calls that are still open. -ENOMEM if any step since flow_new was not kept. */
int flow_finish(struct flow *flow);

/* NULL without memory. */
struct flow_thread *flow_thread(struct flow *flow, const struct thread_identity *identity);

/* From probes. `frame` is the caller's stack pointer. */
void flow_probed_call(struct flow *flow, struct flow_thread *thread, const struct step_time *moment,
                      const char *function, uint64_t frame);
void flow_probed_return(struct flow *flow, struct flow_thread *thread,
                        const struct step_time *moment, const char *function, uint64_t frame);

/* From a trace. An address that is not known is 0. */
void flow_traced_call(struct flow *flow, struct flow_thread *thread, const struct step_time *moment,
                      const char *function, uint64_t return_address);
void flow_traced_tail_call(struct flow *flow, struct flow_thread *thread,
                           const struct step_time *moment, const char *function);
void flow_traced_return(struct flow *flow, struct flow_thread *thread,
                        const struct step_time *moment, const char *function, uint64_t target);

/* A branch or an instruction. The flow fills in its thread and depth, and copies its name. */
void flow_detail(struct flow *flow, struct flow_thread *thread, struct step *step);

/* Some of the thread's flow may be missing here. Gaps in a row are shown as one. */
void flow_gap(struct flow *flow, struct flow_thread *thread, const struct step_time *moment,
              const char *cause, uint64_t address);

static inline bool step_has_duration(const struct step *step)
{
    return step->kind == STEP_RETURN && !(step->flags & STEP_LACKS_CALL);
}
