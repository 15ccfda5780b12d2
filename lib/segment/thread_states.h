/*
 * Carries what each thread is doing from one segment to the next, and writes it into each as its
 * checkpoint. Lanes may be a segment ahead, so what their batches tell is kept apart by segment
 * until the segments before it have ended.
 */
#pragma once

#include "lib/segment/pending_segments.h"

struct thread_states;

/* The stream must outlive it. NULL without memory. */
struct thread_states *thread_states_new(const struct stream *stream);
void thread_states_free(struct thread_states *states);

/* Takes the batch's `thread_changes`, and notes its gaps. */
void thread_states_add_batch(struct thread_states *states, struct batch *batch);
/* A switch's user stack may be unwound after its batch came. */
void thread_states_add_unwound(struct thread_states *states, const struct stack_dump *dump,
                               struct stack stack, bool is_truncated);
void thread_states_end_segment(struct thread_states *states, uint64_t number);

/*
 * Writes the checkpoint into the oldest segment, if that is still to be done. Returns a list of
 * what it refers to, for the caller to describe and free.
 */
struct references *thread_states_write(struct thread_states *states,
                                       struct pending_segments *pending);
