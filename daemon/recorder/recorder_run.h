/*
 * A run is a recorder from one start to one stop, and writes one stream. It joins an event set to
 * the lanes that drain its rings, and those to an annotator, which feeds the store. It follows CPUs
 * and units and keeps to max-rate by itself, on the main loop. Only the main thread calls these.
 */
#pragma once

#include "daemon/background.h"
#include "daemon/events/extension.h"
#include "lib/base/cleanup.h"

struct config;
struct event;
struct recorder_run;
struct store;
struct symbolizer;

struct recorder_run_options {
    struct event_base *base;                /* made after evthread_use_pthreads */
    struct background *background;          /* outlives the run */
    const struct config *config;            /* for the labels; not kept */
    const struct recorder_config *settings; /* not kept */
    struct store *store;                    /* outlives the run */
    struct symbolizer *symbolizer;          /* likewise; passed to the annotator */
    int command_pid;           /* for `scope = command`: a child that has not called exec yet */
    struct event *scope_ended; /* made active when the process of a pid scope has ended */
};

/* Opens everything and starts recording. Warnings, such as a skipped optional event, are logged. */
int recorder_run_start(const struct recorder_run_options *options, struct recorder_run **run,
                       struct error *error);
/*
 * For --check: opens the events and rings, and closes them again. Needs no store or symbolizer.
 * Unless `report` is NULL, it gets a comment for each event, which says whether it is packed.
 */
int recorder_run_check(const struct recorder_run_options *options, struct buffer *report,
                       struct error *error);

/*
 * Disables the events and takes their last samples, without waiting for the disk. Afterwards only
 * the stream, the statistics and extensions' states may be asked for.
 */
void recorder_run_stop(struct recorder_run *run);
/*
 * Stops it if need be, and gives it up. In the background it hands the store its last segment and
 * is freed, and then the loop calls `done`, unless that is NULL.
 */
void recorder_run_finish(struct recorder_run *run, void (*done)(void *context), void *context);
/* The same, without a callback. Takes NULL. */
void recorder_run_free(struct recorder_run *run);
DEFINE_CLEANUP(struct recorder_run *, recorder_run_free)

/* Soon ends the segment. It and those before it will hold every record made before the call. */
void recorder_run_cut(struct recorder_run *run, enum cut_reason reason);

/* Takes the keys that need no reopening, such as flush-every and max-rate. */
void recorder_run_update(struct recorder_run *run, const struct recorder_config *settings);

const struct stream *recorder_run_stream(const struct recorder_run *run);
struct event_set *recorder_run_events(const struct recorder_run *run);
/* When its events were enabled. */
uint64_t recorder_run_started(const struct recorder_run *run);

/* The time of the last flush of the lane that is furthest behind: at most flush-every ago. */
uint64_t recorder_run_progress(const struct recorder_run *run);

struct event_statistics {
    uint64_t samples;
    uint64_t lost;
    uint64_t thinning; /* 1 in this many is recorded now; 0 while max-rate pauses it */
    uint64_t shed_time;
};

/* All that loses samples, but for max-rate. The store keeps its own counts of the last three. */
enum lost_cause {
    LOST_RING_FULL,
    LOST_QUEUE_FULL,
    LOST_MISSED,
    LOST_HARDWARE,
    LOST_DAMAGED,
    LOST_NO_MEMORY,
    LOST_DISK_FULL,
    LOST_WRITE_FAILED,
    LOST_CAUSES,
};

/* Totals since the start, as of the last drain. */
struct recorder_run_statistics {
    uint64_t samples;
    uint64_t lost[LOST_CAUSES]; /* including loss that no event is known for */
    uint64_t throttles;
    uint64_t shed_time; /* for which any event was thinned or paused */
    uint64_t max_rate;  /* the ceiling for the present CPUs, or 0 */
};

/* `events` is NULL, or has room for each of the stream's. */
void recorder_run_read_statistics(struct recorder_run *run, struct recorder_run_statistics *totals,
                                  struct event_statistics *events);
