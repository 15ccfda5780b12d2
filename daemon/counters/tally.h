/* A tally sums a recorder's counters, for the last round and in all. The main thread owns it. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "daemon/counters/cgroup_tally.h"
#include "lib/format/stream.h"

struct tally;

/* The stream must outlive the tally. Its formulas are those of its FORMULA_ATTRIBUTE. */
int tally_new(const struct stream *stream, struct tally **tally, struct error *error);
void tally_free(struct tally *tally);

/* Every counter's reading on every CPU or of every cgroup, and then the end of that round. */
void tally_add(struct tally *tally, const struct reading_note *reading);
void tally_end_round(struct tally *tally);
/*
 * The host's context has rounds of its own, from another thread. Where there are other counters
 * too, their rounds are the tally's, and use the last round of context that ended.
 */
void tally_end_context_round(struct tally *tally);

/* Called after each round. One listener at most; NULL removes it. */
typedef void tally_listener(void *context, const struct tally *tally);
void tally_listen(struct tally *tally, tally_listener *listener, void *context);

/* The last round that ended. */
struct tally_round {
    uint64_t from;
    uint64_t until;
    double seconds;
    double cpus;
};

struct tally_round tally_last_round(const struct tally *tally);
/* The last round's value of a formula (NAME or SET.NAME), or else of a counter. NAN if none. */
double tally_last_value(const struct tally *tally, const char *name);

/* For a listener: the cgroups' readings since it was last called are fresh. */
const struct cgroup_counts *tally_cgroups(const struct tally *tally, size_t *count);
/* The counters of context on which a formula or counter may depend. */
counter_mask tally_context_of(const struct tally *tally, const char *name);
/* As tally_last_value, for a cgroup. Its counts are scaled to the round from their own intervals.
 */
double tally_cgroup_value(const struct tally *tally, const struct cgroup_counts *cgroup,
                          const struct tally_round *round, const char *name);

/*
 * Adds to a recorder's status: "counters":[{"name","total"}] and, for the last round,
 * "formulas":[{"set","name","value"}] and "gauges":[{"name","value"}]; and "cgroups".
 */
int tally_add_status(const struct tally *tally, json_t *recorder_status);

/* Prints the counts and formulas over all rounds, as a table. Context is left out. */
int tally_print_totals(const struct tally *tally, FILE *out);
