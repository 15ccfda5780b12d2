/*
 * A checkpoint is the few samples that say what every thread is doing at one moment: each thread's
 * last switch off a CPU and any wakeup since, and each CPU's last switch and wakeup. A segment
 * holds the checkpoint of its start, so a reader knows of a sleep that began hours earlier without
 * reading those hours.
 *
 * Each CPU's samples must be added in order, but the CPUs may come in any. One thread owns it.
 */
#pragma once

#include "lib/base/cleanup.h"
#include "lib/format/encoder.h"
#include "lib/format/note.h"

/* Past this many samples the oldest are left out, since a filter can hide the exits of threads. */
#define CHECKPOINT_MAX_SAMPLES 200000

struct checkpoint;

/* Where a sample stands in its ring. */
struct sample_place {
    int32_t cpu;
    uint64_t sequence;
    uint64_t from; /* bounds its time, if it has none of its own */
    uint64_t until;
    bool is_unwound; /* its user stack came from checkpoint_add_user_stack */
    bool is_truncated;
};

/* Whether the stream has timed switches, in a scope that shows when threads exit. */
bool checkpoint_suits(const struct stream *stream);

/* The stream must outlive it. NULL without memory. */
struct checkpoint *checkpoint_new(const struct stream *stream);
void checkpoint_free(struct checkpoint *checkpoint);

/* Takes any sample with its payload. Without memory it forgets all, and so is never wrong. */
void checkpoint_add_sample(struct checkpoint *checkpoint, const struct sample_place *place,
                           const struct stored_sample *sample);
/* Gives the thread's last switch this stack, if that is the sample at that place. */
void checkpoint_add_user_stack(struct checkpoint *checkpoint, const struct sample_place *place,
                               int32_t tid, struct stack stack);
/* Nothing from before the end of a gap is kept, since any thread may have run or exited in it. */
void checkpoint_add_gap(struct checkpoint *checkpoint, const struct gap_note *gap);
/* Moves all that `other` knows into `checkpoint`, and leaves `other` empty. */
void checkpoint_merge(struct checkpoint *checkpoint, struct checkpoint *other);

/* Each returns 0, or a negative errno that ends the encoding. */
struct checkpoint_sink {
    void *context;
    /* Each sample that is kept, before its block; and the thread that it leaves running or woken,
     * or 0. */
    int (*sample)(void *context, const struct sample_place *place,
                  const struct stored_sample *sample, int32_t other_tid);
    /* Its summary is that of a BLOCK_CHECKPOINT. There is at least one. */
    int (*block)(void *context, const struct sample_block *block);
};

/* Drops what no longer matters, and encodes the rest. `time` is the checkpoint's moment. */
int checkpoint_encode(struct checkpoint *checkpoint, uint64_t time,
                      const struct checkpoint_sink *sink);
