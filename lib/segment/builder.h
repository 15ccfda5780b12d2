/*
 * The builder turns batches of encoded samples into segments that stand alone. It follows
 * processes, writes notes for the threads, mappings and functions that the samples refer to, and
 * frames and compresses the blocks. The daemon and `perftape import` both drive it:
 *
 *     builder_add_batch, builder_add_answer   as they come
 *     builder_apply_records                   brings the process table up to date
 *     builder_advance                         writes what can be written
 *
 * It never waits or opens a file. One thread owns it, and its callbacks run on that thread.
 */
#pragma once

#include "lib/process/process_table.h"
#include "lib/segment/batch.h"

struct builder;

struct builder_options {
    const struct stream *stream;     /* must outlive the builder */
    const struct process_host *host; /* likewise; NULL if the records are all there is to know */
    uint16_t lane_count;
    bool wants_symbols;  /* without them, files are still asked for their build ids */
    bool wants_runtimes; /* only where jobs are answered while their processes run */

    /* Gets consecutive blocks of one segment, and must empty the buffer. */
    void (*write)(void *context, struct buffer *blocks, struct segment_part part);
    /* Takes a job, which must come back through builder_add_answer, but not during this call. */
    void (*ask)(void *context, struct symbol_job *job);
    /* The newest segment is getting too large, and its lanes should end it. */
    void (*request_cut)(void *context);
    /* A block waits for this lane's next batch. It may be NULL. */
    void (*request_records)(void *context, uint16_t lane);
    void *context;
};

/* NULL without memory. */
struct builder *builder_new(const struct builder_options *options);
/* Takes NULL. Segments that have not been ended are dropped. */
void builder_free(struct builder *builder);

struct process_table *builder_processes(struct builder *builder);
/* Has the kernel's symbols loaded now, so that the first segment need not wait for them. */
void builder_load_kernel(struct builder *builder);
/* Until then it asks for names only when a segment ends, so that unwinding does not wait for them.
 */
void builder_hold_names(struct builder *builder, uint64_t until);

/* Copies what it needs, and takes the batch's stack dumps. */
void builder_add_batch(struct builder *builder, struct batch *batch);
/* For a record that comes without a batch. It is copied. */
void builder_add_record(struct builder *builder, const struct process_record *record);
/* The job stays the caller's. */
void builder_add_answer(struct builder *builder, const struct symbol_job *job);
/* Says that no more batches will come. */
void builder_end_lanes(struct builder *builder);

/* Returns the time of the earliest records that were lost since the last call, or 0. */
uint64_t builder_apply_records(struct builder *builder);
/* Returns when to call it again if nothing else happens, on the clock that gave `now`. */
uint64_t builder_advance(struct builder *builder, uint64_t now);
/* Whether every segment has been ended. */
bool builder_is_idle(const struct builder *builder);

/* The samples that it had no memory for, in all. Any thread may ask. */
uint64_t builder_lost_samples(const struct builder *builder);
/* Whether something was lost for lack of memory, and no gap says so yet. */
bool builder_owes_gap(const struct builder *builder);
/* The sum of the samples among that. */
struct gap_note builder_untold_losses(const struct builder *builder);
/* Whether a hardware trace has ever needed more code than a segment may hold. */
bool builder_has_cut_code(const struct builder *builder);
