/*
 * Finds the stalls that are made of many waits, each of which may be short: waiting for a CPU, for
 * memory, for a slow disk or peer, or at a lock convoy. An episode is judged against the time on
 * either side of it. If the thread also did more work in it, then its load rose, and that is no
 * stall.
 */
#pragma once

#include "client/explain/study.h"

void episodes_find(struct study *study, const struct task *task);
