/*
 * Puts the functions that samples hit into the segment: from each module's cache, or else by asking
 * the symbolizer.
 */
#pragma once

#include "lib/format/stream.h"
#include "lib/segment/runtime_frames.h"

/* Where jobs go. They come back through naming_take_answer or unwinding_take_answer. */
struct job_outlet {
    void (*submit)(void *context, struct symbol_job *job);
    void *context;
};

/* Zeroed but for the first five members. */
struct naming {
    struct process_table *table;
    struct process_notes *notes;
    struct job_outlet outlet;
    bool wants_symbols; /* without them, files are still asked for their build ids */
    bool wants_runtimes;

    ARRAY(struct module *) listed; /* held; they have something to ask */
    size_t unanswered;             /* jobs of this segment */
    size_t code_copied;            /* bytes, into this segment */
    bool has_cut_code;
    uint64_t held_until; /* nothing is asked before, unless in a hurry */
    struct runtime_frames runtime_frames;
};

/* Asks for nothing in the kernel, so that its symbols are read before they are needed. */
void naming_load_kernel(struct naming *naming, const struct stream *stream);

/* Asks for the build id of a module that lacks one. `mapping` may be NULL. */
void naming_identify(struct naming *naming, struct module *module, const struct process *process,
                     const struct mapping *mapping);
/* A sample at `from` or later used the offset. `process` is NULL in the kernel. */
void naming_use(struct naming *naming, struct module *module, uint64_t offset, uint64_t from,
                const struct process *process, const struct mapping *mapping);

/* Sends the questions that are due; or, in a hurry, all that can be sent. */
void naming_ask(struct naming *naming, bool in_a_hurry);
void naming_take_answer(struct naming *naming, const struct symbol_job *job);

static inline bool naming_is_done(const struct naming *naming)
{
    return naming->listed.count == 0 && naming->unanswered == 0;
}

/* Gives up what the segment still wants. */
void naming_end_segment(struct naming *naming);
