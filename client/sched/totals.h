/* What each task's slices add up to. Zeroed at first. */
#pragma once

#include "client/threads/threads.h"
#include "lib/base/histogram.h"

/* A sum of durations, and the most that it can be off by. */
struct duration_sum {
    uint64_t total;
    uint64_t error;
};

struct task_totals {
    uint32_t task;
    int32_t tid;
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
    struct duration_sum wait;
    uint64_t worst_wait_from;
    int64_t worst_wait_wall;
    uint64_t worst_wait_error;
};

struct totals {
    ARRAY(struct task_totals) tasks; /* by index, until they are sorted */
};

void totals_release(struct totals *totals);

/* Takes each slice; its context is the totals. */
int totals_add(void *context, const struct slice *slice, struct error *error);

/* NULL unless the key is one of TOTALS_SORT_KEYS. */
#define TOTALS_SORT_KEYS "run, wait, worst or switches"
typedef int totals_order(const void *left, const void *right);
totals_order *totals_find_order(const char *key);

/* Leaves only the tasks that have a selected slice. */
void totals_sort(struct totals *totals, totals_order *order);

int totals_print(const struct totals *totals, const struct threads *threads,
                 const struct reader *reader, bool utc);
int totals_print_json(const struct totals *totals, const struct threads *threads,
                      const struct reader *reader);
