/* Loads process_events.bpf.c for one recorder. The main thread owns it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/bpf/process_hit.h"
#include "lib/base/error.h"

struct process_watch;

struct process_watch_scope {
    bool is_cgroup; /* process_watch_set_cgroup says which */
    int32_t pid;    /* a process and its descendants; or 0 */
};

/* The cause of a failure reads well after "because". */
int process_watch_new(struct process_watch_scope scope, struct process_watch **watch,
                      struct error *error);
/* Takes NULL. */
void process_watch_free(struct process_watch *watch);

/* Whether the kernel has the tracepoints that a kind of hit needs. */
bool process_watch_has(const struct process_watch *watch, enum hit_kind kind);

void process_watch_set_cgroup(struct process_watch *watch, uint64_t id);
/* `descriptor` is of a PERF_COUNT_SW_BPF_OUTPUT event on that CPU. */
int process_watch_set_output(struct process_watch *watch, int cpu, enum hit_kind kind,
                             int descriptor);

/* What was over its ceiling since the last call. */
struct shed_hits process_watch_take_shed(struct process_watch *watch, enum hit_kind kind);
/* How often the kernel has skipped a program since the last call, because it was running. */
uint64_t process_watch_take_missed(struct process_watch *watch, enum hit_kind kind);
