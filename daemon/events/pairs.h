/*
 * Knows which tracepoints mean something only together, such as an entry and its exit. If one of
 * them were thinned, a reader would join halves that do not belong to each other.
 */
#pragma once

#include "daemon/config/event_spec.h"

/* An event pairs with itself if each of its hits ends what the one before began. */
bool events_are_paired(const struct event_spec *left, const struct event_spec *right);
