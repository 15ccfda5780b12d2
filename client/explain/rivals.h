/*
 * Finds who took a resource while a thread went short of it: the processes whose use rose the most.
 * Those of one name and unit are one rival, and short-lived ones count for what started them.
 */
#pragma once

#include "client/explain/study.h"

enum resource {
    RESOURCE_CPU,   /* the CPUs for which the victim waited */
    RESOURCE_QUOTA, /* any CPU, in the victim's cgroup */
    RESOURCE_DISK,
    RESOURCE_MEMORY,
};

struct rival {
    const struct task *task; /* that used the most; NULL if there is no rival */
    struct actor actor;
    struct crowd crowd;
    struct period active; /* from their first CPU sample in the period to their last */
    uint64_t used;        /* by them all */
    double rise;          /* in CPUs, or in threads that waited */
    bool is_server; /* they keep waiting for requests or replies, so they are load and not a hog */
};

/* `calm` is a period to compare with, and may be empty. */
struct rival rivals_find(struct study *study, const struct task *victim, enum resource resource,
                         struct period period, struct period calm);

/* Sets the finding's culprit. */
void rival_blame(struct study *study, const struct rival *rival, struct period period,
                 struct finding *finding);
