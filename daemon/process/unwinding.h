/*
 * Takes stack dumps to the symbolizer, and puts the addresses that come back into the segment. What
 * would have to wait for too long or in too much memory is cut and counted. It belongs to the
 * annotator's thread.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/process/naming.h"

struct cut_stacks {
    uint64_t count;
    uint64_t from;
    uint64_t until;
};

struct unwinding {
    struct naming *naming;
    size_t bytes_held;
    struct cut_stacks unanswered; /* the dumps of this segment that the symbolizer has */
    struct cut_stacks cut;        /* and those that no gap counts yet */
    atomic_uint_least64_t cut_in_all;
    struct map frames; /* from address and caller to id */
    uint32_t frame_count;
};

/* Copies the batch's dumps into a job for each process, and returns the list of them. */
struct symbol_job *unwinding_take_dumps(struct unwinding *unwinding, const struct batch *batch);
/* Sends a list, once the table has the mappings of its time. */
void unwinding_ask(struct unwinding *unwinding, struct symbol_job *jobs);
/* Frees a list, and counts its dumps as cut. */
void unwinding_discard(struct unwinding *unwinding, struct symbol_job *jobs);
void unwinding_take_answer(struct unwinding *unwinding, const struct symbol_job *job);

/* Fills the gap that counts what was cut since the last call. False if nothing was. */
bool unwinding_take_gap(struct unwinding *unwinding, struct note *gap);
/* Counts what is unanswered as cut, and forgets the segment's frames. */
void unwinding_end_segment(struct unwinding *unwinding);
