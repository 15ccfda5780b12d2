/*
 * Takes stack dumps to the symbolizer, and puts the addresses that come back into the segment. What
 * would have to wait for too long or in too much memory is cut and counted.
 */
#pragma once

#include "lib/format/placement.h"
#include "lib/segment/batch.h"
#include "lib/segment/naming.h"
#include "lib/segment/thread_states.h"

struct cut_stacks {
    uint64_t count;
    uint64_t from;
    uint64_t until;
};

struct unwinding {
    struct naming *naming;
    struct thread_states *thread_states;
    size_t bytes_held;
    struct cut_stacks unanswered; /* the dumps of this segment that the symbolizer has */
    struct cut_stacks cut;        /* and those that no gap counts yet */
    struct map frames;            /* from address and caller to id */
    uint32_t frame_count;
    struct map described; /* by pid and frame: the state of the process when it was */
    uint64_t described_since;
};

/* Moves the batch's dumps, of those times, into a job. NULL if there are none, or they were cut. */
struct symbol_job *unwinding_take_dumps(struct unwinding *unwinding, struct batch *batch,
                                        struct bounds times);
/* Sends such a job, once the table has the mappings of its time. It and the next take NULL. */
void unwinding_ask(struct unwinding *unwinding, struct symbol_job *job);
/* Frees it, and counts its dumps as cut. */
void unwinding_discard(struct unwinding *unwinding, struct symbol_job *job);
void unwinding_take_answer(struct unwinding *unwinding, const struct symbol_job *job);

/* Fills the gap that counts what was cut since the last call. False if nothing was. */
bool unwinding_take_gap(struct unwinding *unwinding, struct note *gap);
/* Counts what is unanswered as cut, and forgets the segment's frames. */
void unwinding_end_segment(struct unwinding *unwinding);
