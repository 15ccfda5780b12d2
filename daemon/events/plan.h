/*
 * What a recorder asks of the kernel for each of its events: the least that the configuration
 * needs, adapted to what this host allows. The main thread owns it.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/events/packing.h"
#include "daemon/kernel/host.h"
#include "lib/format/stream.h"

/* At level N a copy of the event, its stand-in, samples one hit in 16^N. Paused, it only counts. */
#define THINNING_LEVELS 4
#define LEVEL_PAUSED THINNING_LEVELS

static inline uint64_t thinning_factor(unsigned level)
{
    return UINT64_C(1) << (4 * level);
}

struct planned_event {
    const struct event_spec *spec;
    struct perf_event_attr attributes;
    cpu_list cpus;            /* empty for all */
    uint32_t members;         /* of the group that it leads, with itself; 0 for a follower */
    enum pack_kind pack_kind; /* PACK_KINDS unless it is packed */
    bool without_children;
    bool is_batched;
    bool omits_own_work;
    bool is_partial; /* some CPU lacks it, and the log has been told */

    uint32_t event;    /* in the stream */
    uint32_t stand_in; /* likewise; 0 if it cannot be thinned */
    size_t family;     /* the first of the planned events that max-rate pauses together */
    bool is_paired;
    bool has_counter; /* a second event counts its hits while it is paused */
    unsigned level;   /* as max-rate has set it */

    uint64_t counted;   /* by the kernel, in a scope of tasks */
    uint64_t unsampled; /* periods that gave no sample, and that gaps already count */
    uint64_t periods;   /* that the kernel had counted at the last such gap */
};

/* Zeroed when empty. It borrows the settings that it was made from. */
struct plan {
    struct host_features features;
    struct packing packing;
    ARRAY(struct planned_event) events;
    kernel_event_list trials; /* kept open for now, since closing a tracepoint's last one is slow */
};

/*
 * Packs what it can, on `cpus`. Tries each other event on `target`, whose CPU is the first of those
 * that the event can use.
 */
int plan_make(struct plan *plan, const struct recorder_config *settings,
              const struct event_target *target, const cpu_list *cpus, struct error *error);
void plan_release(struct plan *plan);

/* Adds the events to the stream, and under a ceiling decides how each is shed. */
int plan_describe(struct plan *plan, struct stream *stream, bool has_ceiling, struct error *error);

/* Opens the group that `leader` leads, with its filters. Only a lone event has levels above 0. */
int plan_open_group(const struct planned_event *leader, unsigned level,
                    const struct event_target *target, struct kernel_event **events,
                    struct error *error);

/* Whether a refusal of the group means only that other kinds of core have it. */
bool plan_is_elsewhere(const struct planned_event *leader, int refusal,
                       const struct event_target *target);

/* Opens what counts the hits of an event that `has_counter`, and takes no samples. */
int plan_open_counter(const struct planned_event *planned, const struct event_target *target,
                      struct kernel_event **counter, struct error *error);

bool plan_has_untimed_event(const struct plan *plan);
