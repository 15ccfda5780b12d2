/*
 * Reads a process's memory for the sandbox, which is never given a descriptor of it. The daemon
 * reads only for a runtime that needs it, only from a process that has that runtime's file mapped
 * and has samples in the job in hand, and only so much in a second. It belongs to the symbolizer's
 * thread.
 */
#pragma once

#include "lib/symbols/job.h"

#define PROCESS_MEMORY_MAX_OPEN 64

struct open_memory {
    int32_t pid; /* 0 in a free slot */
    uint64_t from;
    int descriptor; /* or a negative errno */
};

/* Zeroed, it has nothing open. */
struct process_memory {
    struct open_memory open[PROCESS_MEMORY_MAX_OPEN];
    size_t opened;    /* ever */
    uint64_t paid_at; /* when what has been read will have been earned */
};

void process_memory_release(struct process_memory *memory);

/*
 * The question has a varint address and size for each piece. For each, the answer gets a byte with
 * the errno, and after a 0 its bytes. -EBADMSG for a question that the sandbox may not ask.
 */
int process_memory_answer(struct process_memory *memory, const struct symbol_job *job, uint32_t use,
                          struct bytes question, struct buffer *answer);
