/* The tracker is the dummy event that reports mappings, names, forks, exits and switches. */
#pragma once

#include "daemon/kernel/host.h"
#include "lib/segment/batch.h"

struct perf_event_attr tracker_attributes(const struct host_features *features, bool with_switches);
/* Reports only what concerns every task, whoever causes it: new kernel code and new cgroups. */
struct perf_event_attr tracker_host_attributes(const struct host_features *features);

struct tracker_record {
    uint64_t time;
    int32_t running_pid;   /* of the task that wrote it */
    bool is_about_process; /* otherwise the rest is not set */
    struct process_record process;
};

/* False if the record is malformed, or is not a tracker's. */
bool tracker_parse(const struct perf_event_header *header, struct tracker_record *record);
