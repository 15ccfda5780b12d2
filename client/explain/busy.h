/*
 * Finds a thread that stayed on its CPU, when it usually comes back to wait or to talk to its
 * peers. A thread that always computes is a batch job, and a server that is saturated still reads
 * and writes its sockets: neither has stalled.
 */
#pragma once

#include "client/explain/study.h"

void busy_find(struct study *study, const struct task *task);

/* Whether it ran through the period without waiting for work, or talking to its peers. */
bool busy_is_unbroken(const struct study *study, const struct task *task, struct period period);
/* Whether its running in that period differs from the rest of its life. */
bool busy_is_unusual(struct study *study, const struct task *task, struct period period);
/* Reports the stretch on the CPU that fills most of the period, in which others waited for it. */
void busy_report_during(struct study *study, const struct task *task, struct period period);
