/*
 * Where recordings are kept. The *storage* is the daemon's directory, with its lock, its pins and
 * two threads: one writes, and one gathers snapshots. A *store* holds what was recorded under one
 * recorder's name, in files or in memory, and outlives the streams that fill it through *feeds*.
 *
 * Unless it says otherwise, a function is for the main thread and does not wait for the disk. The
 * storage logs its own write failures, counts what they lose, and recovers unaided.
 */
#pragma once

#include "daemon/config/config.h"

struct event_base;
struct storage;
struct store;
struct feed;

/*
 * Creates and locks the directory, and starts both threads; no others are made later. Callbacks
 * come from `base`'s loop. Nothing of `config` is kept.
 */
int storage_open(const struct config *config, struct event_base *base, struct storage **opened,
                 struct error *error);
/* Takes the new keep-free, pin-size, group and labels. */
int storage_configure(struct storage *storage, const struct config *config, struct error *error);
/*
 * After every feed is closed: saves the pins that were waiting, calls the callbacks that are due,
 * and waits until all is written and synced. Negative if samples were lost, and not even a gap
 * could be stored for them.
 */
int storage_finish(struct storage *storage);
/* Finishes if need be, and frees the stores too. Free every snapshot first. */
void storage_free(struct storage *storage);

/*
 * The store of that name. A new one reads its directory and adopts leftover open files, which does
 * wait for the disk; one that exists takes the new settings.
 */
int store_open(struct storage *storage, const char *name, const struct store_config *config,
               struct store **opened, struct error *error);
void store_configure(struct store *store, const struct store_config *config);
/* For a recorder that is no longer configured. Feeds and snapshots may still be open. */
void store_close(struct store *store);

/*
 * Asks for the stream's segment to end soon, at a time no earlier than the call. It is called on
 * any thread, with a lock held: it must only wake someone.
 */
typedef void feed_cut_request(void *context);

/*
 * Each stream has a feed and files of its own, so two may overlap. The store asks for a cut when
 * the segment is large or old enough for its settings, and records the time since the last feed
 * closed as a gap (daemon-down or stopped). NULL without memory.
 */
struct feed *feed_open(struct store *store, feed_cut_request *request_cut, void *context);
/*
 * For the annotator's thread. Takes whole framed blocks, in order, and leaves `blocks` empty. It
 * waits while the writer's queue is full. What cannot be stored becomes a gap.
 */
void feed_put(struct feed *feed, struct buffer *blocks);
/* On any thread, after the last feed_put. Finishes the file. No cut is requested once it returns.
 */
void feed_close(struct feed *feed);

/* Wall times are nanoseconds since the epoch; 0 if nothing is held. */
struct store_status {
    enum store_mode mode;
    uint64_t files;         /* the open ones too */
    uint64_t bytes_held;    /* in files and in memory */
    uint64_t quota;         /* keep-size or flight-size */
    int64_t oldest_wall;    /* the oldest time held */
    uint64_t quota_lasts;   /* how much time the quota holds at the rate so far, or TIME_NEVER */
    uint64_t bytes_written; /* this and the rest count from the daemon's start */
    uint64_t samples_written;
    uint64_t rotations;
    uint64_t lost_disk_full; /* samples */
    uint64_t lost_write_failed;
    uint64_t lost_no_memory;
    char problem[256]; /* why it cannot write now, or "" */
};

struct storage_status {
    uint64_t free_bytes; /* of the file system, when it was last looked at */
    uint64_t keep_free;
    uint64_t pins;
    uint64_t pin_bytes;
    uint64_t pin_quota;
};

void store_get_status(struct store *store, struct store_status *status);
void storage_get_status(struct storage *storage, struct storage_status *status);
