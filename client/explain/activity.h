/* Questions about what one task did in a period. */
#pragma once

#include "client/explain/study.h"

/* Why the task was blocked in that wait. */
enum cause activity_cause(const struct study *study, const struct task *task,
                          const struct past_wait *wait);
enum lock_evidence activity_lock(const struct study *study, const struct past_wait *wait);

/* The time for which a quota held back its cgroup, in the readings that overlap the period. */
struct reading_total activity_throttling(const struct study *study, const struct task *task,
                                         struct period period);

/* What took most of the period. */
struct activity {
    enum cause cause;
    uint64_t duration;
    struct place place;
    const struct past_wait
        *wait; /* that ends its longest spell there; NULL unless it was blocked */
};

/* With `but_locks`, waits for locks and for a CPU do not count. */
struct activity activity_main(struct study *study, const struct task *task, struct period period,
                              bool but_locks);

/* Its commonest stack on the CPU, and the function in that in which it stayed. */
struct place activity_hottest(struct study *study, const struct task *task, struct period period);
/* The fraction of its CPU samples in the period that have the function in their stack. */
double activity_share_in(const struct study *study, const struct task *task, struct period period,
                         const struct function *function);

/* About how many times it stopped to wait. */
double activity_wakeups(const struct task *task, struct period period);

/* Whether it kept waking and working through the time just before, or just after, a stall. */
bool activity_was_steady(const struct study *study, const struct task *task, struct period stall);
bool activity_resumed(const struct study *study, const struct task *task, struct period stall);
bool activity_is_steady_in(const struct study *study, const struct task *task,
                           struct period period);

/* Whether some process that it waits for around the stall is its server. */
bool activity_is_client(const struct study *study, const struct task *task, struct period stall);
