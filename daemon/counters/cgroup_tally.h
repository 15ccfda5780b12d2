/*
 * Sums each cgroup's readings of context, for conditions and the metrics. The main thread owns it.
 *
 * A cgroup has readings only when it has run, and where there are many its files are read in turn.
 * So each counter keeps the interval that its own readings covered.
 */
#pragma once

#include <jansson.h>

#include "lib/format/context.h"
#include "lib/format/note.h"

struct cgroup_counter {
    uint64_t total; /* since the cgroup was first seen; or a gauge's latest level */
    uint64_t rise;  /* in this round, between the next two */
    uint64_t from;
    uint64_t until;
};

struct cgroup_counts {
    char *path;
    uint64_t read_at;
    counter_mask known; /* the counters that have had a reading */
    counter_mask fresh; /* in this round */
    struct cgroup_counter counters[CONTEXT_COUNTER_COUNT];
};

struct cgroup_tally;

/* NULL without memory. */
struct cgroup_tally *cgroup_tally_new(void);
/* Takes NULL. */
void cgroup_tally_free(struct cgroup_tally *tally);

/* Without memory, or past the limit on cgroups, a new one is left out. */
void cgroup_tally_add(struct cgroup_tally *tally, enum context_counter counter,
                      const struct reading_note *reading);
/* Once the round has been looked at. It forgets the cgroups that have long had no reading. */
void cgroup_tally_begin_round(struct cgroup_tally *tally, uint64_t now);

const struct cgroup_counts *cgroup_tally_all(const struct cgroup_tally *tally, size_t *count);
/* [{"cgroup","counters":[{"name","total"}],"gauges":[{"name","value"}]}]; NULL without memory. */
json_t *cgroup_tally_status(const struct cgroup_tally *tally);
