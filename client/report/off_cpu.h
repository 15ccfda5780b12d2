/*
 * Turns the pauses of threads into waits. A thread is blocked from its switch until it is woken,
 * and runnable from then until it runs; both weigh on the stack that it switched out with.
 */
#pragma once

#include "client/report/profile.h"

/* `flags` are enum read_flag, for the stacks. */
int off_cpu_read(struct profile *profile, unsigned flags, struct error *error);
