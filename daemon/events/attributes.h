/* These turn an event as configured into the least that must be asked of the kernel for it. */
#pragma once

#include "daemon/config/event_spec.h"
#include "daemon/kernel/host.h"

struct attribute_needs {
    bool counts_lost;
    bool gives_cgroups;
    bool is_inherited;
    bool payload_has_thread; /* false outside the initial PID namespace */
};

struct perf_event_attr attributes_for(const struct event_spec *spec,
                                      const struct attribute_needs *needs);

bool attributes_are_of_clock(const struct perf_event_attr *attributes);

/* Lowers the rate to `limit` samples a second. True if that changed it. */
bool attributes_limit_rate(struct perf_event_attr *attributes, uint64_t limit);

/* Whether the CPU may hold its samples back and write many at once, as Intel's PEBS does. */
bool attributes_allow_batching(const struct perf_event_attr *attributes);

/* Whether the daemon's own work fires the tracepoint, so that recording it would make more work. */
bool attributes_is_fed_by_daemon(const struct event_spec *spec);
