/*
 * What each thread was doing, for `sched`, `replay`, `--off-cpu` and traces. This feeds the thread
 * model from a reader: it finds the stretches of the window that were recorded without a break,
 * learns the threads' state at the start of each from what came before, and puts gaps in their
 * place among the samples.
 */
#pragma once

#include "client/threads/model.h"
#include "lib/base/cleanup.h"

struct threads;

/*
 * `needs` are enum thread_need, and `flags` are enum read_flag for the samples that the visitor
 * gets. Fails with -ENODATA, and names what to record, if the recordings will not do.
 */
int threads_new(struct reader *reader, unsigned needs, unsigned flags,
                struct thread_visitor visitor, struct threads **threads, struct error *error);
void threads_free(struct threads *threads);
DEFINE_CLEANUP(struct threads *, threads_free)

/* Tells the visitor of all the window's slices. */
int threads_read(struct threads *threads, struct error *error);

/*
 * The parts of threads_read, for a caller that reads other things in the same pass. It must read
 * with READ_ORDERED_BY_BOOT and READ_UNFILTERED. Adding a sample returns 1 if that is a switch.
 */
int threads_add_sample(struct threads *threads, const struct sample *sample, struct error *error);
int threads_end_segment(struct threads *threads, struct error *error);
int threads_finish(struct threads *threads, struct error *error);

/* After reading: fails if no slice was found, and warns of what makes the answer less than exact.
 */
int threads_check(const struct threads *threads, struct error *error);

const struct sched_thread *threads_at(const struct threads *threads, uint32_t index);
const struct thread_evidence *threads_evidence(const struct threads *threads);
const struct thread_counts *threads_counts(const struct threads *threads);

/* Adds the members that say which thread it is. */
void thread_put_json(struct json_writer *json, const struct sched_thread *thread);
/* A sentence on what that limit hides, and how to lift it; NULL for LIMIT_NONE. */
const char *switch_limit_advice(enum switch_limit limit);
