/*
 * A batch is what a lane hands to the segment builder. Each lane has a few batches and reuses them,
 * which is what bounds the queue: handing one over cannot fail, and a lane that has none left
 * counts what it discards.
 *
 * A lane's batches come in order. Each lane ends each segment with exactly one `ends_segment`
 * batch, but one lane may begin the next segment before another has ended this one.
 */
#pragma once

#include "lib/base/queue.h"
#include "lib/format/encoder.h"
#include "lib/format/note.h"
#include "lib/format/segment.h"
#include "lib/perf/process_record.h"
#include "lib/sched/checkpoint.h"
#include "lib/unwind/stack_dumps.h"

/* Notes with their own copies of bytes and subjects. Other text must be static. Zeroed if empty. */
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
    bool is_cut_short;    /* the next segment may have samples from before `segment_end` */

    /* Every process record of this lane's CPUs before this time has been handed over. */
    uint64_t watermark;
    /* No later batch of this lane has a sample from before this time. */
    uint64_t drained_until;

    bool has_samples;
    struct sample_block samples;
    struct checkpoint *thread_changes; /* the last of its scheduler samples; or NULL */
    bool lacks_thread_changes;         /* there was no memory for them */

    ARRAY(struct process_record) records; /* in ring order for each CPU, and not sorted by time */
    struct buffer texts;                  /* theirs, in the same order, each with its NUL */
    struct note_list notes; /* gaps, readings, traces and clocks, to be stored as they are */
    struct gap_note unlisted_losses; /* the sum of the gaps that `notes` had no memory for */
    bool lacks_notes;                /* it had none for some that count no samples */

    /* Samples that found no room here are counted in a stacks-cut gap. */
    struct stack_dumps dumps;

    struct batch_pool *pool;
};

/* Both leave it empty, and the first keeps its memory. A zeroed batch is empty too. */
void batch_clear(struct batch *batch);
void batch_free_memory(struct batch *batch);

/* Whether it holds so much beside its samples that it should be handed over. */
bool batch_is_heavy(const struct batch *batch);

/* Each is false, and leaves the batch as it was, without memory or once it is far too heavy. */
bool batch_add_record(struct batch *batch, const struct process_record *record);
/* A copy without registers says that the sample has no user stack. */
bool batch_add_dump(struct batch *batch, struct stack_pool *pool, struct stack_dump dump,
                    const struct stack_copy *copy);
bool batch_add_note(struct batch *batch, const struct note *note);
