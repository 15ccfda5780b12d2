/* Divides all the wall time of the selected threads among the causes. */
#pragma once

#include "client/explain/study.h"

/* Zeroed, it is empty. */
struct accounting {
    struct account account;
    struct map threads;         /* that were counted, by boot and tid */
    struct map time_by_stack;   /* milliseconds, by stack and cause */
    uint32_t most[CAUSE_COUNT]; /* of those */
};

void accounting_add(struct accounting *accounting, struct study *study, struct task *task);
/* What the samples leave of the wall time is CAUSE_UNKNOWN. */
struct account accounting_finish(const struct accounting *accounting);
void accounting_release(struct accounting *accounting);
