/*
 * All that one run of a recorder has open in the kernel: the events of its plan and of its
 * extensions, for each target of its scope, on each of its CPUs. Whatever it fails to record, it
 * tells the lanes as a gap. The main thread owns it. It is made, described, opened and enabled, in
 * that order.
 */
#pragma once

#include "daemon/drain/lane.h"
#include "daemon/events/extension.h"
#include "daemon/events/plan.h"
#include "daemon/events/scope.h"

/* Finds the scope and the CPUs, and tries each event. Free the set even if this fails. */
int event_set_new(const struct recorder_config *settings, int command_pid, struct event_set **set,
                  struct error *error);
/* Adds the events to the context's stream, and creates the extensions, whose list ends with NULL.
 */
int event_set_describe(struct event_set *set, const struct extension *const *extensions,
                       struct extension_context context, struct error *error);
/* Maps rings as large as the lock limit allows, and opens the events. It borrows the lanes. */
int event_set_open(struct event_set *set, const lane_list *lanes, struct error *error);
/* Once the lanes have started. What cannot be enabled is a gap, until event_set_retry succeeds. */
void event_set_enable(struct event_set *set, uint64_t started);
void event_set_retry(struct event_set *set);
/* Adds the notes that belong to the segment which is about to end. */
void event_set_before_cut(struct event_set *set, enum cut_reason reason);
/* Ends sampling. The last cut's notes come next, and then event_set_stop takes the last records. */
void event_set_disable(struct event_set *set);
void event_set_stop(struct event_set *set);
/* Closes the events and destroys the extensions. The rings last until the set is freed. */
void event_set_close(struct event_set *set);
/* After its lanes. Takes NULL. */
void event_set_free(struct event_set *set);

/* These catch up with changes since the given time. False if some CPU is to be tried again soon. */
bool event_set_follow_cpus(struct event_set *set, uint64_t since);
bool event_set_follow_cgroup(struct event_set *set, uint64_t since);

/*
 * During an extension's `attach`: opens an event through which a BPF program writes what belongs
 * to the next sample on that CPU. Returns its descriptor, which the set closes.
 */
int event_set_open_preface(struct event_set *set, int number, struct error *error);

/* Moves an event to another level of thinning. */
void event_set_change_level(struct event_set *set, struct planned_event *planned, unsigned level);
/* Adds what the event has counted at this level since the last call. False if a read failed. */
bool event_set_count(struct event_set *set, const struct planned_event *planned, unsigned level,
                     uint64_t *total);
/* Sums the lanes' counts for each of the stream's events, with a stand-in's under its event. */
const struct event_tally *event_set_tally(struct event_set *set, bool drains_first,
                                          struct loss_tally *losses);

/* Any thread may call these two, from event_set_enable until event_set_close. See lane.h. */
void event_set_add_open_wait(struct event_set *set, const struct wait_note *note,
                             const struct wait_dump *dump);
bool event_set_is_behind(const struct event_set *set);

struct event_set_status {
    bool is_recording;
    bool has_late_threads; /* some began while events were being opened, and may count twice */
    uint32_t cpus;         /* that are being recorded */
    uint32_t lanes;        /* that it needs */
};

struct event_set_status event_set_status(const struct event_set *set);
struct plan *event_set_plan(struct event_set *set);
struct scope *event_set_scope(struct event_set *set);
