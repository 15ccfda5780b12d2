/*
 * Unwinds a job's stacks with the help of the runtimes that their processes use, and keeps those
 * runtimes' state from one job to the next. One thread owns a walker.
 *
 * After the stacks, a reply has: a byte that asks for haste; a count of frames, and the sized
 * description of each, in the order of the numbers in their addresses; and to its end, the index
 * of a use and the text of its remark.
 */
#pragma once

#include "lib/runtime/runtimes.h"

struct runtime_job {
    const struct runtime_use *uses;
    size_t use_count;
    const struct stack_dump *dumps;
    size_t dump_count;
    uint64_t now;

    /* These get the source's context. The file is valid until any next call, and may be NULL. */
    const struct elf_file *(*open_file)(void *context, uint32_t file);
    void (*read)(void *context, uint32_t use, struct runtime_piece *pieces, size_t count);
    unwound_visitor *put_stack; /* it gets the reply */
};

struct runtime_walker;

/* NULL without memory. */
struct runtime_walker *runtime_walker_new(const struct machine *machine);
void runtime_walker_free(struct runtime_walker *walker);
DEFINE_CLEANUP(struct runtime_walker *, runtime_walker_free)

/* Fills the reply, which must be empty. */
void runtime_walker_answer(struct runtime_walker *walker, const struct runtime_job *job,
                           const struct unwind_source *source, struct buffer *reply);
/* Closes the processes that have not been sampled lately. Returns when to call it again. */
uint64_t runtime_walker_expire(struct runtime_walker *walker, uint64_t now);
