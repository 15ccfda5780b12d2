/*
 * Reads the counters of cgroups, v1 and v2, within a budget of CPU time. One thread owns it.
 *
 * A round makes three passes, and each goes on from where it stopped in the last: over the cgroups
 * that are being held up or were changed, over those with a CPU quota, and over all. With few
 * cgroups, every pass ends. With many, the calm ones are read less often, and nothing is lost,
 * because the kernel's counts only rise.
 *
 * Most files need no reading. If a cgroup's `gate` files show that it has not run, its others are
 * skipped. And a cgroup's pressure or paging cannot have risen unless the host's has.
 */
#pragma once

#include "daemon/context/round.h"

struct cgroup_counters;

/* The counters that only cgroups have, as far as this host has their controllers. */
counter_mask cgroup_counters_available(void);

/* NULL without memory. The first read only learns where the counts stand. */
struct cgroup_counters *cgroup_counters_new(void);
void cgroup_counters_free(struct cgroup_counters *cgroups);

/* Takes notice of what has risen on the host. Call it for every round, with the host's readings. */
void cgroup_counters_see_host(struct cgroup_counters *cgroups, const struct context_round *round);

/* Whether some cgroup was being held up when it was last read. */
bool cgroup_counters_have_trouble(const struct cgroup_counters *cgroups);

/* Adds the cgroups' readings, and their sums for the host. TIME_NEVER is no budget. */
void cgroup_counters_read(struct cgroup_counters *cgroups, struct context_round *round,
                          uint64_t budget);
