/*
 * A block's references are the threads and addresses that its samples hold. This module looks them
 * up in the process table, and has the segment describe what it finds.
 */
#pragma once

#include "lib/segment/batch.h"
#include "lib/segment/naming.h"

/* What the samples of one block used, at some time in [from, until]. */
struct references {
    struct references *next;
    uint64_t from;
    uint64_t until;
    uint64_t described_until; /* the records before this had been applied at the last look, or 0 */
    struct symbol_job *dumps; /* waiting for their mappings; or NULL */
    size_t weight;            /* bytes */
    bool is_traced; /* its threads ran in a hardware trace, and may have used any of their code */
    size_t thread_count;
    size_t address_count;
    struct thread_use *threads;
    struct address_use addresses[];
};

/* A copy of the block's, which the caller frees. NULL without memory. */
struct references *references_new(const struct sample_block *block);
/* Those of the hardware traces among the notes. NULL if there are none, or without memory. */
struct references *references_of_traces(const struct note_list *list);
/* Likewise for the open waits among the batch's notes. */
struct references *references_of_waits(const struct batch *batch);

/*
 * Describes them as far as the records before `applied_until` tell. Call it again once those reach
 * past the block: it then looks only at what has changed, and asks the host for what is still
 * unknown.
 */
void references_describe(struct references *references, struct naming *naming,
                         uint64_t applied_until);

/* The same for the frames of one stack of a process. */
void references_describe_stack(struct naming *naming, int32_t pid, struct stack stack,
                               uint64_t from, uint64_t until);
