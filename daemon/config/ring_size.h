/*
 * Sizes that depend on each other. The kernel sets aside a whole stack-size in the ring for each
 * sample that copies a stack, so such a ring fills in a fraction of a second.
 */
#pragma once

#include "daemon/config/config.h"

/*
 * Gives the recorder a ring-size if it has none, for a host with that many CPUs and that many bytes
 * of memory to lock. Where rings are small, call-graph=auto copies less rather than lose samples.
 */
void ring_size_choose(struct recorder_config *recorder, uint64_t cpus, uint64_t lockable);

/* What this process may lock for rings, or UINT64_MAX. */
uint64_t ring_size_lockable(uint64_t cpus);
