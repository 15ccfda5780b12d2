/*
 * What the parts of the storage share. One lock guards it all, and is never held during I/O. What
 * is marked "the writer's" is changed by that thread alone, which so reads it without the lock.
 */
#pragma once

#include <semaphore.h>

#include "daemon/queue.h"
#include "daemon/store/holding.h"
#include "daemon/store/store.h"
#include "lib/format/note.h"

typedef ARRAY(struct holding *) holding_list;

enum loss_kind {
    LOSS_PAUSE, /* nothing was recording */
    LOSS_REMOVED,
    LOSS_DISK_FULL,
    LOSS_WRITE_FAILED,
    LOSS_NO_MEMORY,
    LOSS_KINDS,
};

/* A gap that is not in a recording yet. There is none if `gap.cause` is NULL. */
struct loss {
    struct gap_note gap;
    struct era era;
};

struct store {
    struct storage *storage;
    struct store *next; /* only the writer takes one out */
    char name[CONFIG_MAX_NAME + 1];
    struct store_config config;
    bool is_closed;
    uint64_t opened_at;
    struct feed *feeds; /* likewise */

    /* The writer's. */
    holding_list holdings; /* by number */
    uint64_t next_number;
    struct loss losses[LOSS_KINDS];
    struct loss pause;     /* `gap.from` is where recording last ended */
    bool has_expired;      /* something older than the first holding was deleted, */
    uint64_t expired_from; /* from this time on; 0 if an earlier run recorded it */
    uint64_t next_repair;  /* when to try again to seal what could not be */
    uint64_t next_census;  /* when to look for files that were removed */
    struct store_status totals;
};

/* What a feed hands to the writer. */
struct delivery {
    struct queue_item item;
    struct feed *feed;
    struct buffer blocks;
};

struct feed {
    struct store *store;
    struct feed *next;
    feed_cut_request *request_cut; /* NULL once it is closed */
    void *context;
    bool follows_pause;
    uint64_t rotate_after; /* the first segment to end after this ends the file; or TIME_NEVER */

    struct delivery spare; /* for when there is no memory for one */
    sem_t spare_returned;
    struct delivery farewell;

    /* The writer's. */
    uint64_t ended_until; /* all segments up to this time are stored, or counted as lost */
    struct holding *holding;
    int descriptor;
    uint64_t file_began;
    uint64_t cut_asked_at; /* 0 unless a cut is awaited */
    uint64_t written_at;   /* of the last write */
    uint64_t synced_until;
    uint64_t unsynced_samples;
    bool is_dirty;
    bool is_name_synced;

    struct era era;
    uint64_t segment_began;
    uint64_t segment_size;
    uint64_t segment_samples;
    uint64_t stored_until;
    bool is_dropping; /* the rest of a segment is useless without the part that was not stored */
    enum loss_kind drop_kind;
};

struct storage {
    struct root root;
    char boot_id[BOOT_ID_SIZE];

    struct queue *deliveries;
    pthread_t writer;
    bool has_writer;
    struct desk *desk;

    pthread_mutex_t lock;
    struct store *stores;
    struct stream *host; /* describes the segments that the storage makes */
    uint64_t keep_free;  /* as configured */
    struct storage_status status;

    /* The writer's. */
    uint64_t next_space_check;
    bool is_short_of_space;
    bool has_untold_loss;
};

static inline struct storage *storage_lock(struct storage *storage)
{
    pthread_mutex_lock(&storage->lock);
    return storage;
}

static inline void storage_unlock(struct storage *const *storage)
{
    pthread_mutex_unlock(&(*storage)->lock);
}

/* Holds the lock until the end of the scope. */
#define LOCK_STORAGE(owner)                                                                        \
    CLEANUP(storage_unlock) __attribute__((unused)) struct storage *locked_ = storage_lock(owner)

static inline bool era_is_this_boot(const struct era *era, const struct storage *storage)
{
    return strcmp(era->boot_id, storage->boot_id) == 0;
}

struct era storage_era_now(const struct storage *storage);
/* With the lock held: the store of that name, even a closed one, or NULL. */
struct store *storage_find_store(const struct storage *storage, const char *name);
/* Takes the lock. Appends a segment without events that holds one gap or mark, made at `time`. */
int storage_append_note(struct storage *storage, struct buffer *out, const char *recorder,
                        const struct era *era, uint64_t time, const struct note *note);

/* All that follows is for the writer's thread. Each `tend` returns when it is next due. */

struct store_config store_settings(struct store *store);
void store_free(struct store *store);
/* Logs it, unless it is the problem that the store already has. NULL means that all is well. */
void store_set_problem(struct store *store, const struct error *problem);
void store_add_loss(struct store *store, enum loss_kind kind, const struct era *era,
                    struct gap_note gap);
/* Takes it out of the store, and leaves the store's reference to the caller. */
void store_take_holding(struct store *store, const struct holding *holding);
/* For one that no feed writes any more. If this fails, retention tries again. */
void store_seal(struct store *store, struct holding *holding);
/* Forgets the files that someone else has removed, and perhaps counts them as lost. */
void store_forget_missing(struct store *store, bool is_loss);

void feed_store(struct feed *feed, struct bytes blocks);
uint64_t feed_tend(struct feed *feed, uint64_t now);
/* Finishes its file, and frees it. */
void feed_retire(struct feed *feed);

/* The file that a feed writes. A failure ends the file, and begins to drop the segment. */
bool feed_file_write(struct feed *feed, const struct era *era, struct bytes blocks,
                     const struct holding_contents *adds);
void feed_file_sync(struct feed *feed);
void feed_file_finish(struct feed *feed);
void feed_fail(struct feed *feed, int code, const struct error *error);

uint64_t retention_tend_store(struct store *store, uint64_t now);
uint64_t retention_tend_space(struct storage *storage, uint64_t now);
