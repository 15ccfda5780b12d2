/*
 * In a scope of tasks, each task starts a period afresh on each CPU, so what it counts after its
 * last sample is in none. This makes a gap of that, by comparing the samples with the kernel's
 * count. The main thread calls it before each cut.
 */
#pragma once

#include "daemon/events/event_set.h"

/* For the time since the last call, or since the start. */
void unsampled_note_gaps(struct event_set *set, uint64_t since, uint64_t now);
