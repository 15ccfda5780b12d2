/* Turns the thread model's pauses into waits, for boots that have no `waits` event. For waits.c. */
#pragma once

#include "client/threads/recorded_waits.h"
#include "client/threads/threads.h"

struct switch_waits;

/* It leaves out the boots that `recorded` covers. Fails as threads_new does. */
int switch_waits_new(struct reader *reader, unsigned flags, struct wait_visitor visitor,
                     const struct recorded_waits *recorded, struct switch_waits **switches,
                     struct error *error);
void switch_waits_free(struct switch_waits *switches);

/* For the caller to feed. */
struct threads *switch_waits_threads(const struct switch_waits *switches);
