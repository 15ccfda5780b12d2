/* What each task's slices add up to. A zeroed summary is empty. */
#pragma once

#include "client/sched/histogram.h"
#include "client/sched/tracker.h"

/* A sum of durations, and the most that it can be off by. */
struct duration_sum {
    uint64_t total;
    uint64_t error;
};

struct task_summary {
    uint32_t task;
    uint64_t slices;
    uint64_t switches;
    uint64_t preemptions;
    uint64_t wakeups; /* times that it ran again after a sleep */
    uint64_t migrations;
    int32_t last_cpu;
    struct duration_sum run;
    struct duration_sum sleep;
    struct duration_sum uninterruptible;
    struct histogram waits;
    uint64_t wait_error; /* of all the waits together */
    uint64_t worst_wait_from;
    int64_t worst_wait_wall;
    uint64_t worst_wait_error;
};

struct summary {
    ARRAY(struct task_summary) tasks; /* by index, until it is sorted */
};

void summary_release(struct summary *summary);

/* A slice_visitor, whose context is the summary. */
int summary_add(void *context, const struct slice *slice, struct error *error);

/* NULL unless the key is one of SUMMARY_SORT_KEYS. */
#define SUMMARY_SORT_KEYS "run, wait, worst or switches"
typedef int summary_order(const void *left, const void *right);
summary_order *summary_find_order(const char *key);

/* Leaves only the tasks that have a selected slice. */
void summary_sort(struct summary *summary, summary_order *order);

int summary_print(const struct summary *summary, const struct tracker *tracker,
                  const struct reader *reader, bool utc);
int summary_print_json(const struct summary *summary, const struct tracker *tracker,
                       const struct reader *reader);
