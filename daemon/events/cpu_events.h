/*
 * One CPU's ring, and the kernel events that a recorder has open on that CPU. Each event that
 * writes records is made known to the lane that drains the ring. The main thread owns it.
 */
#pragma once

#include "daemon/drain/lane.h"
#include "daemon/events/plan.h"

struct cpu_events;

/* Maps the ring. -ENOBUFS if that much memory cannot be locked. */
int cpu_events_new(int number, uint64_t ring_size, struct cpu_events **cpu, struct error *error);
/* Before any event is opened. The lane must be freed first. */
int cpu_events_connect(struct cpu_events *cpu, struct lane *lane, struct error *error);
/* Takes NULL. */
void cpu_events_free(struct cpu_events *cpu);

/* Opens a sideband event or an extension's, disabled. Sideband events must be opened first. */
int cpu_events_open(struct cpu_events *cpu, const char *name,
                    const struct perf_event_attr *attributes, const struct event_target *target,
                    struct producer producer, struct error *error);
/*
 * Before the groups: has the packer's events packed on this CPU. One that was offline when the
 * packer was made has no packed ring, and opens them as perf events.
 */
int cpu_events_open_packing(struct cpu_events *cpu, struct packer *packer, struct error *error);
/* Opens a group at all its levels of thinning, unless only other kinds of core have it. */
int cpu_events_open_group(struct cpu_events *cpu, struct planned_event *leader,
                          const struct event_target *target, struct error *error);
void cpu_events_expect_repeats(struct cpu_events *cpu);

enum enabling {
    ENABLE_SIDEBAND,
    ENABLE_ALL,   /* but for those that the command's exec will enable */
    ENABLE_AGAIN, /* after a failure, those too */
};

/* These go on after a failure, and return it. */
int cpu_events_enable(struct cpu_events *cpu, enum enabling which);
int cpu_events_set_level(struct cpu_events *cpu, const struct planned_event *planned,
                         unsigned level);
void cpu_events_disable(struct cpu_events *cpu, bool keep_sideband);
/* Disables the events, takes their last records, and appends them to `retired` to be closed. */
void cpu_events_retire(struct cpu_events *cpu, bool keep_sideband, kernel_event_list *retired);

/* Adds what the event has counted at this level since the last call. False if a read failed. */
bool cpu_events_count(struct cpu_events *cpu, const struct planned_event *planned, unsigned level,
                      uint64_t *total);
/* Of the event that was opened last. */
int cpu_events_last_descriptor(const struct cpu_events *cpu);
/* Not counting the ring's own descriptor. */
size_t cpu_events_open_count(const struct cpu_events *cpu);
/* Whether the CPU has been offline, which ends its events for good. */
bool cpu_events_have_stopped(const struct cpu_events *cpu);
