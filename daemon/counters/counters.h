/* Reads a recorder's counters on every CPU at intervals, into its recording and its tally. */
#pragma once

#include "daemon/capture/extension.h"
#include "daemon/counters/tally.h"

extern const struct extension counters_extension;

/* The recorder owns it, until recorder_run_free. NULL if it has no counters and no formulas. */
struct tally *counters_tally(const struct recorder_run *recorder);
