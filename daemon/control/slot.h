/*
 * What stands behind one recorder's name: its settings, its store, the stream that is running, if
 * any, and counts that outlast streams. The main thread owns it.
 */
#pragma once

#include <jansson.h>

#include "daemon/capture/recorder.h"
#include "daemon/counters/tally.h"
#include "daemon/store/request.h"

/* What all slots share. It outlives them. */
struct slot_context {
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

struct slot;

/* Holds the settings and opens the store. It is stopped at first. */
int slot_new(const struct slot_context *context, struct recorder_config *settings,
             struct slot **slot, struct error *error);
/* Stops it. Its store stays open until slot_close_store, or until the storage is freed. */
void slot_free(struct slot *slot);
void slot_close_store(struct slot *slot);

const struct recorder_config *slot_settings(const struct slot *slot);
bool slot_is_running(const struct slot *slot);
/* The earliest wall time that a fetch could give, or 0 if there is none. */
int64_t slot_oldest_wall(const struct slot *slot);
/* Stores its hardware trace, if it has one. */
void slot_snapshot_trace(struct slot *slot);

/* Runs it for at least `duration`, which may be TIME_NEVER. A longer run is not cut short. */
int slot_start(struct slot *slot, uint64_t duration, struct error *error);
/* The events stop at once. What they recorded is finished in the background. */
void slot_stop(struct slot *slot);
/* Called from the loop after each stop, once the store has been given the last segment. */
void slot_watch_end(struct slot *slot, void (*on_end)(void *context), void *context);

/*
 * A reload has two steps. Preparing starts a stream of the new settings beside the running one.
 * Committing cannot fail: it takes the settings, and the prepared stream if there is one.
 */
int slot_prepare(struct slot *slot, const struct config *config,
                 const struct recorder_config *settings, struct error *error);
void slot_commit(struct slot *slot, struct recorder_config *settings);
void slot_abandon(struct slot *slot);

/* Whether it is stopped, or has been drained no more than `patience` later than it should. */
bool slot_makes_progress(const struct slot *slot, uint64_t patience);
/* Call it every METER_INTERVAL, for the rates. */
void slot_measure(struct slot *slot);
uint64_t slot_lost(const struct slot *slot);
/* The protocol's RecorderStatus. NULL without memory. */
json_t *slot_status(struct slot *slot);
/* Stops it, and logs its totals and prints its counters', as a command's end does. */
void slot_stop_and_report(struct slot *slot);
