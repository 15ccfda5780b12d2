/* These find out what this host and its kernel allow. Any thread may call them. */
#pragma once

#include "daemon/kernel/kernel_event.h"

#define MAX_SAMPLE_RATE "perf_event_max_sample_rate"

/* A number in /proc/sys/kernel, or `otherwise` if it cannot be read. */
long host_setting(const char *name, long otherwise);

/* `state` is "online", "present" or "possible". */
int host_cpus(const char *state, cpu_list *cpus, struct error *error);

/* Tracepoints give thread ids of the initial PID namespace, which mean nothing in any other. */
bool host_in_initial_pid_namespace(void);

/* Raises a soft limit to the hard one. True if that changed it. */
bool host_raise_limit(int resource);
uint64_t host_limit(int resource);
size_t host_open_descriptors(void);

/* An event that counts nothing, on the recorders' clock: it owns a ring, or follows processes. */
struct perf_event_attr host_dummy_event(void);

struct host_features {
    bool counts_lost;   /* PERF_FORMAT_LOST, since Linux 6.0 */
    bool gives_cgroups; /* samples can say which cgroup of the unified hierarchy they were in */
};

/* Fails if no event can be opened at all. */
int host_probe_features(struct host_features *features, struct error *error);
