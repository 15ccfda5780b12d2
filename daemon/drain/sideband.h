/* The sideband event, as perf calls it, takes no samples: it reports mappings, forks and so on. */
#pragma once

#include "daemon/kernel/host.h"
#include "lib/segment/batch.h"

struct perf_event_attr sideband_attributes(const struct host_features *features,
                                           bool with_switches);
/* Reports only what concerns every task, whoever causes it: new kernel code and new cgroups. */
struct perf_event_attr sideband_host_attributes(const struct host_features *features);

struct sideband_record {
    uint64_t time;
    int32_t running_pid;   /* of the task that wrote it */
    bool is_about_process; /* otherwise the rest is not set */
    struct process_record process;
};

/* False if the record is malformed, or is not a sideband event's. */
bool sideband_parse(const struct perf_event_header *header, struct sideband_record *record);
