/* The inside of a recorder, for the files that make it up. The main thread owns it. */
#pragma once

#include "daemon/events/event_set.h"
#include "daemon/recorder/recorder_run.h"

struct recorder_run {
    struct recorder_config *settings; /* held */
    struct event_base *base;
    struct stream *stream;
    struct event_set *events;

    lane_list lanes;
    struct cuts cuts;
    struct writer_input *output;
    struct annotator *annotator;
    struct host_monitor *monitor;
    struct shedder *shedder;
    struct event *cut_wanted;

    bool has_ended; /* its stream, which a recorder that failed to start may have begun too */
    uint64_t started;

    void (*scope_ended)(void *context);
    void *context;

    struct background *background;
    struct background_task finishing;
    void (*finished)(void *context);
    void *finished_context;
};
