/* The inside of a recorder, for the files that make it up. The main thread owns it. */
#pragma once

#include "daemon/drain/lane.h"
#include "daemon/events/plan.h"
#include "daemon/events/scope.h"
#include "daemon/recorder/recorder_run.h"

struct open_event {
    struct kernel_event *kernel;
    const struct planned_event *planned; /* NULL for a tracker or an extension's source */
    unsigned level;
    uint64_t hits; /* of a counter, when it was last read */
    bool is_tracker;
    bool starts_at_exec;
};

/* A CPU that the recorder wants, whether or not it is online. */
struct recorded_cpu {
    int number;
    struct kernel_event *ring_owner; /* NULL until it is first attached */
    struct cpu_ring *ring;
    struct lane *lane;
    ARRAY(struct open_event) events; /* trackers first */
    ARRAY(uint32_t) lacking;         /* the stream's events that only other kinds of core have */
    bool is_attached;
    bool is_stuck;      /* an event could not be enabled or disabled */
    int switch_failure; /* of the present attempt at that; or 0 */
    bool is_in_gap;     /* for being offline */
    bool has_failed;    /* and the log has been told */
};

struct extension_use {
    const struct extension *operations;
    void *state;
};

struct recorder_run {
    struct recorder_config *settings; /* held */
    struct event_base *base;
    struct stream *stream;
    struct scope scope;
    struct plan plan;
    ARRAY(struct extension_use) extensions;

    ARRAY(struct recorded_cpu) cpus;
    ARRAY(struct kernel_event *) retired; /* disabled and forgotten, but not closed yet */
    uint64_t ring_size;
    size_t ring_count;
    size_t first_late_thread; /* among the scope's targets; 0 if none began during the opening */
    bool may_miss_threads;
    uint64_t unsampled_checked_at;

    ARRAY(struct lane *) lanes;
    struct cuts cuts;
    struct writer_input *output;
    struct annotator *annotator;
    struct follower *follower;
    struct shedder *shedder;
    struct event *cut_wanted;

    bool is_recording;
    bool has_ended; /* its stream, which a recorder that failed to start may have begun too */
    uint64_t started;
    struct event_tally *tallies;
    struct loss_tally losses;

    void (*scope_ended)(void *context);
    void *context;

    struct background *background;
    struct background_task finishing;
    void (*finished)(void *context);
    void *finished_context;
};

/* Sums the lanes' counts into `tallies` and `losses`. A stand-in's go to its event. */
void recorder_tally(struct recorder_run *recorder);

/* A gap of unknown size. Until TIME_NEVER, it goes on until it is added again with its end. */
void recorder_add_gap(struct recorder_run *recorder, const char *cause, uint64_t from,
                      uint64_t until, int32_t cpu, int32_t event);
