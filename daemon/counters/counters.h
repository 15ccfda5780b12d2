/*
 * Reads a recorder's counters on every CPU at intervals, into its recording and its tally. It
 * stores the sampler's readings of context in the same way.
 */
#pragma once

#include "daemon/counters/tally.h"
#include "daemon/events/extension.h"

extern const struct extension counters_extension;

/* The event set owns it. NULL if it has no counters and no formulas. */
struct tally *counters_tally(const struct event_set *set);

/*
 * Reads both runs' counters at one moment, and the old run's never again. The new run's readings
 * then lie either wholly in the overlap or wholly after it, so readers need not estimate a share.
 */
void counters_hand_over(const struct event_set *old_set, const struct event_set *new_set);
