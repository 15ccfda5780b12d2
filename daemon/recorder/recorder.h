/*
 * A recorder is what a [recorder NAME] section makes: its settings, its store, its present run if
 * it is recording, and counts that outlast runs. Starting it, or changing its events, begins a new
 * run. The main thread owns it.
 */
#pragma once

#include <jansson.h>

#include "daemon/background.h"
#include "daemon/counters/tally.h"
#include "daemon/store/request.h"

/* What all recorders share. It outlives them. */
struct recorder_context {
    struct event_base *base;
    struct background *background;
    struct store_set *stores;
    struct request_worker *requests;
    struct symbolizer *symbolizer;
    const struct config *config; /* the one in force */
    pid_t command_pid;           /* while the command is held; otherwise 0 */

    /* After each reading of a recorder's counters. */
    void (*on_reading)(void *listener, const char *recorder, const struct tally *tally);
    /* A recorder has started or stopped. */
    void (*on_change)(void *listener);
    void *listener;
};

struct recorder;

/* Holds the settings and opens the store. It is stopped at first. */
int recorder_new(const struct recorder_context *context, struct recorder_config *settings,
                 struct recorder **recorder, struct error *error);
/* Stops it. Its store stays open, for the pins that are still to be saved. */
void recorder_free(struct recorder *recorder);
/* The same, for one that is no longer wanted: closes its store, and calls no `on_end`. */
void recorder_discard(struct recorder *recorder);

const struct recorder_config *recorder_settings(const struct recorder *recorder);
bool recorder_is_running(const struct recorder *recorder);
/* The earliest wall time that a fetch could give, or 0 if there is none. */
int64_t recorder_oldest_wall(const struct recorder *recorder);
/* Stores its hardware trace, if it has one. */
void recorder_snapshot_trace(struct recorder *recorder);

/* Runs it for at least `duration`, which may be TIME_NEVER. A longer run is not cut short. */
int recorder_start(struct recorder *recorder, uint64_t duration, struct error *error);
/* The events stop at once. What they recorded is finished in the background. */
void recorder_stop(struct recorder *recorder);
/* Called from the loop after each stop, once the store has been given the last segment. */
void recorder_watch_end(struct recorder *recorder, void (*on_end)(void *context), void *context);

/*
 * A reload has two steps. Preparing starts a run with the new settings beside the running one.
 * Committing cannot fail: it takes the settings, and the prepared run if there is one.
 */
int recorder_prepare(struct recorder *recorder, const struct config *config,
                     const struct recorder_config *settings, struct error *error);
void recorder_commit(struct recorder *recorder, struct recorder_config *settings);
void recorder_abandon(struct recorder *recorder);

/* Whether it is stopped, or has been drained no more than `patience` later than it should. */
bool recorder_makes_progress(const struct recorder *recorder, uint64_t patience);
#define RECORDER_MEASURE_EVERY (10 * SECOND)
/* Call it every RECORDER_MEASURE_EVERY, for the rates. */
void recorder_measure(struct recorder *recorder);
uint64_t recorder_lost(const struct recorder *recorder);
/* The protocol's RecorderStatus. NULL without memory. */
json_t *recorder_status(struct recorder *recorder);
/* Stops it, and logs its totals and prints its counters', as a command's end does. */
void recorder_stop_and_report(struct recorder *recorder);
