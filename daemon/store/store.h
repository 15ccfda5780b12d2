/*
 * A store keeps what was recorded under one recorder's name, in files or in memory. It outlives the
 * streams that fill it. It also remembers each loss until the writer has put it in a file as a gap.
 *
 * Only the writer's thread changes a store's files. A lock lets other threads look, and is never
 * held during I/O.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/store/stored_file.h"
#include "lib/format/note.h"

struct queue;
struct store;
struct writer;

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
    struct timebase timebase;
};

/* What a store has, and what it knows to be missing. */
struct store_contents {
    char name[CONFIG_MAX_NAME + 1];
    stored_file_list files; /* by number */
    struct loss losses[LOSS_KINDS];
    bool has_expired;      /* retention has deleted something older than the first file */
    uint64_t expired_from; /* when the deleted time began; 0 if that was in an earlier run */
};

/* Wall times are nanoseconds since the epoch; 0 if nothing is held. */
struct store_status {
    enum store_mode mode;
    uint64_t files;         /* the open ones too */
    uint64_t bytes_held;    /* in files and in memory */
    uint64_t quota;         /* keep-size or flight-size */
    int64_t oldest_wall;    /* the oldest time held */
    uint64_t quota_lasts;   /* how much time the quota holds at the rate so far, or TIME_NEVER */
    uint64_t bytes_written; /* this and the rest count from the daemon's start */
    uint64_t rotations;
    uint64_t lost_disk_full; /* samples */
    uint64_t lost_write_failed;
    uint64_t lost_no_memory;
    char problem[256]; /* why it cannot write now, or "" */
};

typedef int store_visitor(void *context, const struct store_contents *contents);

/*
 * Adopts the files that earlier runs left, which waits for the disk. `wakeups` is the writer's
 * queue, which is woken when the settings change. A keep-for of 0 is taken from the files.
 * Recorders get their stores from store_set_open.
 */
int store_new(struct root *root, struct writer *writer, struct queue *wakeups, const char *name,
              const struct store_config *config, struct store **made, struct error *error);
/* Logs the losses that no recording was told of. */
void store_free(struct store *store);

/* Any thread may call the following. */

struct writer *store_writer(const struct store *store);
struct store_config store_settings(struct store *store);
/* This also opens a closed store again. */
void store_configure(struct store *store, const struct store_config *config);
/* For a recorder that is no longer configured. Its files stay until they expire. Takes NULL. */
void store_close(struct store *store);
bool store_is_closed(struct store *store);
/* Whether a request for these recorders is for this store. No names mean all but temporary ones. */
bool store_is_selected(struct store *store, const text_list *recorders);
/* Calls `visit` with the lock held, and returns its result. */
int store_visit(struct store *store, store_visitor *visit, void *context);
void store_get_status(struct store *store, struct store_status *status);

/* The rest is for the writer's thread, which needs no lock to read the contents. */

const struct store_contents *store_contents(const struct store *store);
/* Adds an open file that has its header. Returns a descriptor to append to it, or an error. */
int store_begin_file(struct store *store, const struct timebase *timebase, uint64_t time,
                     struct stored_file **begun, struct error *error);
void store_count_written(struct store *store, struct stored_file *file, size_t size,
                         const struct segment_part *part);
/* Seals the file, or deletes it if it is empty. If sealing fails, store_check_files tries again. */
void store_finish_file(struct store *store, struct stored_file *file, bool is_rotation);
void store_expire_file(struct store *store, struct stored_file *file);
/* Seals unsealed files, and forgets those that were removed. Returns when it is next due. */
uint64_t store_check_files(struct store *store, uint64_t now);

/* Logs a problem, unless the store already has one. NULL says that writing works again. */
void store_report_problem(struct store *store, const struct error *problem);
bool store_has_problem(const struct store *store);
void store_add_loss(struct store *store, enum loss_kind kind, const struct timebase *timebase,
                    struct gap_note gap);
/* Says that a gap for this many lost samples is now in a file. */
void store_settle_loss(struct store *store, enum loss_kind kind, uint64_t lost);
bool store_has_lost_samples(const struct store *store);
/* The time from the latest end of a segment until recording resumes becomes a gap. */
void store_note_segment_end(struct store *store, const struct timebase *timebase, uint64_t time);
/* `paused_at` is 0, unless that end is of a segment that has not been written yet. */
void store_note_resumption(struct store *store, const struct timebase *timebase, uint64_t paused_at,
                           uint64_t time);
