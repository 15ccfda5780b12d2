/*
 * Turns a CPU's packed records into the samples that perf events would have given. Each says how
 * far the CPU's perf ring had been written, so a pass takes from the two rings in turn, and the
 * samples keep their true order.
 */
#pragma once

#include "daemon/drain/pass.h"

/*
 * Finds the records that a pass will take: call it after reading the perf ring's head. False if the
 * pass must be put off, since a record that others follow is still being written.
 */
bool packed_begin_pass(struct cpu_ring *ring);

static inline bool packed_has_more(const struct packed_ring *packed)
{
    return packed->position != packed->head;
}

void packed_begin_run(struct pass *pass);
/*
 * Takes the records that come before the perf ring's `position`, unless the pass must pause first.
 * Returns the position in the perf ring up to which no more of them come.
 */
uint64_t packed_read(struct pass *pass, uint64_t position);
/* Gives the room back, and counts loss. Returns a time no earlier than the run's hits, or 0. */
uint64_t packed_end_run(struct pass *pass);

/* Counts the hits that found the ring full. False if there were none. */
bool packed_count_loss(struct drain *drain, struct cpu_ring *ring);
/* After the last drain: counts what no record will now report. */
void packed_settle(struct drain *drain, struct cpu_ring *ring);

/* Counts the hits for which the kernel skipped a program. One of a run's lanes calls it. */
void packed_check_missed(struct drain *drain);
