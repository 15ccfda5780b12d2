/* Opens, enables and closes a recorder's rings and events, one CPU at a time. */
#pragma once

#include "daemon/recorder/recorder_state.h"

#define CPUS_PER_LANE 8

/* At the start: gives every CPU a ring, all as large as the lock limit allows, and its events. */
int attach_all(struct recorder_run *recorder, const cpu_list *online, struct error *error);

/* Opens whatever the CPU lacks, disabled. On failure, detach it. */
int attach_cpu(struct recorder_run *recorder, struct recorded_cpu *cpu, struct error *error);

void attach_enable_trackers(struct recorded_cpu *cpu);
void attach_enable_events(struct recorder_run *recorder, struct recorded_cpu *cpu);
/* What cannot be enabled is logged and is a gap. This tries it again. */
void attach_retry(struct recorder_run *recorder, struct recorded_cpu *cpu);
/* Moves an event to another level of thinning, on every CPU. */
void attach_set_level(struct recorder_run *recorder, struct planned_event *planned, unsigned level);

/* Adds what the event's counters have counted since the last call. False if one gave no count. */
bool attach_count_hits(struct recorder_run *recorder, const struct planned_event *planned,
                       uint64_t *hits);

/*
 * Each task starts a period afresh on each CPU, and what it counts after its last sample is in
 * none. This makes a gap of that, by comparing the samples with the kernel's count.
 */
void attach_note_unsampled(struct recorder_run *recorder);

void attach_disable(struct recorded_cpu *cpu, bool keep_trackers);
/* Disables the CPU's events, takes their last records, and retires them. Its ring stays. */
void attach_retire(struct recorder_run *recorder, struct recorded_cpu *cpu, bool keep_trackers);
/* Best after their successors are open, since closing a tracepoint's last descriptor is slow. */
void attach_close_retired(struct recorder_run *recorder);

/* Once the lanes are gone. */
void attach_release(struct recorder_run *recorder);
