/* Sums counters and sampled events over intervals of wall time, and gives rows with formulas. */
#pragma once

#include "client/stat/formula_plan.h"
#include "lib/base/cleanup.h"
#include "lib/format/context.h"
#include "lib/formula/count.h"

#define SERIES_MIN_INTERVAL UINT64_C(1000000)

/* Whose context the rows show. Each cgroup or disk has rows of its own. */
enum series_subjects {
    SUBJECTS_HOST,
    SUBJECTS_CGROUPS,
    SUBJECTS_DISKS,
};

struct series_options {
    struct plan_request plan;
    uint64_t interval; /* 0 for totals */
    enum series_subjects subjects;
    counter_mask hidden_context; /* no columns for these, unless a formula needs them */
    bool per_cpu;
    bool merges_hosts;
    bool counts_idle; /* in the samples of a clock */
    /* Sampled events are otherwise left out beside perf's counters, unless a formula needs them. */
    bool shows_all_events;
    bool shows_samples_beside_context;
};

struct series_count {
    struct count count;
    uint64_t cpu_time; /* the lengths of its readings */
    uint8_t measure;   /* enum measure; 0 if the row has no such event */
};

struct series_value {
    bool applies;
    double value; /* NAN for none */
};

struct series_row {
    const struct origin *origin; /* one of the row's, for its recorder and host */
    size_t hosts;
    int32_t cpu;         /* NO_CPU unless per CPU */
    const char *subject; /* a cgroup or disk; or NULL */
    int64_t wall_from;
    int64_t wall_until;
    int64_t wall_offset;
    double seconds; /* really recorded */
    double cpus;
    const struct series_count *counts;   /* for each column */
    const struct series_value *formulas; /* for each of the plan's */
};

struct series;

/* The reader must outlive the series. */
int series_new(struct reader *reader, const struct series_options *options, struct series **series,
               struct error *error);
void series_free(struct series *series);
DEFINE_CLEANUP(struct series *, series_free)

const struct formula_plan *series_plan(const struct series *series);
const struct event *const *series_columns(const struct series *series, size_t *count);

/* Makes one pass over the reader. */
int series_read(struct series *series, struct error *error);
/* Then gives the rows by time, recorder, host, subject and CPU, each valid until the next; NULL at
 * the end.
 */
const struct series_row *series_next(struct series *series);
