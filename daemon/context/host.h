/* Reads the whole host's counters and its disks' from /proc. One thread owns it. */
#pragma once

#include "daemon/context/round.h"

struct host_counters;

/* The counters that this host's /proc has. */
counter_mask host_counters_available(void);

/* NULL without memory. The first read only learns where the counts stand. */
struct host_counters *host_counters_new(void);
void host_counters_free(struct host_counters *host);

/* Reads CPU time and pressure. Returns whether they show that next to nothing happened. */
bool host_counters_read_load(struct host_counters *host, struct context_round *round);
/* Reads memory and disks, which cost more. */
void host_counters_read_rest(struct host_counters *host, struct context_round *round);
