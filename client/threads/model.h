/*
 * The state of every thread and CPU at one moment, moved on by the scheduler's events. It tells of
 * each slice when that ends. threads.h feeds it from a reader, and is what commands use.
 *
 * An interval counts only if the events prove it. When they contradict the state, as when a thread
 * leaves a CPU that it was not seen to get, the interval that was open is dropped and counted.
 */
#pragma once

#include "client/threads/inputs.h"
#include "client/threads/slice.h"

/* Each returns 0, or a negative errno with `error` set. */
struct thread_visitor {
    void *context;
    int (*slice)(void *context, const struct slice *slice, struct error *error);
    /*
     * The switch with which a thread begins a pause, also before the window. It is repeated if
     * several events record it. If it was not seen, the thread's wakeup comes instead, made out to
     * the thread that is woken and without a stack. May be NULL.
     */
    int (*leave)(void *context, const struct sched_thread *thread, const struct sample *sample,
                 bool is_repeat, struct error *error);
};

/* What was measured within the window, and what could not be. */
struct thread_counts {
    uint64_t slices;
    uint64_t broken_slices;  /* that lack their beginning or their end */
    uint64_t unended_pauses; /* whose end is missing without a gap */
    uint64_t pauses_at_gaps; /* that count only until a gap began */
};

struct thread_model;

/* NULL without memory. The reader decides which threads are selected. */
struct thread_model *thread_model_new(struct reader *reader, struct thread_visitor visitor);
void thread_model_free(struct thread_model *model);

/* Forgets all threads. The samples that follow only set the state, until counting starts. */
void thread_model_reset(struct thread_model *model);
void thread_model_start_counting(struct thread_model *model, uint64_t time, int64_t wall_offset);
/* Tells of all that is still going on at that time. */
int thread_model_stop_counting(struct thread_model *model, uint64_t time, struct error *error);

/* Samples, and gaps by their beginnings, must come in order of time. */
int thread_model_add_sample(struct thread_model *model, const struct followed_origin *origin,
                            const struct sched_event *event, const struct sample *sample,
                            struct error *error);
int thread_model_add_gap(struct thread_model *model, const struct gap_note *gap,
                         struct error *error);

const struct sched_thread *thread_model_thread(const struct thread_model *model, uint32_t index);
const struct thread_counts *thread_model_counts(const struct thread_model *model);
