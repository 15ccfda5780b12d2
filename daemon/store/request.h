/*
 * What clients ask of the storage. Each request runs on the storage's threads, and its callback is
 * called once from the main loop, never before the function returns. Arguments are copied.
 */
#pragma once

#include "daemon/store/store.h"

struct request;
struct snapshot;

/*
 * Nanoseconds since the epoch. A relative moment ("five minutes ago") is read on the wall clock as
 * it is set now, so it stays right across a step; any other means what the clock showed then.
 */
struct moment {
    int64_t wall;
    bool is_relative;
};

#define MOMENT_FIRST ((struct moment){.wall = 0, .is_relative = true})
#define MOMENT_LAST ((struct moment){.wall = INT64_MAX, .is_relative = true})

struct selection {
    struct moment since;
    struct moment until;
    const char *const *recorders; /* with none, all but the temporary ones */
    size_t recorder_count;
};

enum recording_state {
    RECORDING_FINISHED,
    RECORDING_OPEN,
    RECORDING_IN_MEMORY,
    RECORDING_PINNED,
};

/* A trigger, as its pin remembers it. */
struct pin_label {
    const char *name;
    const char *id;
    const char *note;
    bool is_automatic; /* it may be evicted when the quota is full */
};

struct listed_recording {
    enum recording_state state;
    const char *recorder; /* "" for a pin */
    const char *path;     /* within the directory; "" in memory */
    uint64_t bytes;
    uint64_t samples; /* of whole segments */
    int64_t from_wall;
    int64_t until_wall;
    struct pin_label pin; /* of a pin */
};

/* It lasts until the callback returns. */
struct outcome {
    int code; /* 0, or a negative errno with `error` */
    struct error error;
    /* Listed, oldest first; or finished by a rotation; or the one pinned; or those unpinned. */
    const struct listed_recording *recordings;
    size_t recording_count;
    /* After a fetch or a pin. To keep it, set this to NULL and free it later. */
    struct snapshot *snapshot;
};

typedef void request_callback(void *context, struct outcome *outcome);

/*
 * Each returns NULL without memory. They fail with -ENOENT for an unknown recorder or pin, and with
 * -ENODATA, saying what range exists, for a window that holds nothing.
 */

/* Files, flight memory, and with no recorder named pins, that overlap the window. */
struct request *request_list(struct storage *storage, const struct selection *selection,
                             request_callback *done, void *context);
/* Cuts, and finishes the open files. The window is ignored. */
struct request *request_rotate(struct storage *storage, const struct selection *selection,
                               request_callback *done, void *context);
/* Cuts if need be, and gathers the window, up to this instant, as one recording. */
struct request *request_fetch(struct storage *storage, const struct selection *selection,
                              request_callback *done, void *context);
/*
 * Saves the window as a pinned recording with a mark at this instant. If it ends in the future,
 * what is held now is kept safe until then. -EDQUOT if the quota cannot hold it.
 */
struct request *request_pin(struct storage *storage, const struct selection *selection,
                            const struct pin_label *label, request_callback *done, void *context);
/* A snapshot of the newest pin with this id, file name or path. */
struct request *request_fetch_pin(struct storage *storage, const char *pin, request_callback *done,
                                  void *context);
/* Deletes every pin with this id, file name or path. */
struct request *request_unpin(struct storage *storage, const char *pin, request_callback *done,
                              void *context);

/* Before the callback: it will not be called. A rotation, pin or unpin still takes place. */
void request_abandon(struct request *request);

/* One recording that stands alone. Rotation and retention do not disturb it. */
struct snapshot_summary {
    uint64_t bytes;
    uint64_t samples;  /* of whole segments, so maybe more than the window holds */
    int64_t from_wall; /* the part of the window that was really recorded */
    int64_t until_wall;
    bool is_incomplete; /* a recorder did not hand over its newest samples in time */
};

const struct snapshot_summary *snapshot_summary(const struct snapshot *snapshot);
/* The next bytes: their number, 0 at the end, or a negative errno. It may wait for the disk. */
ssize_t snapshot_read(struct snapshot *snapshot, void *data, size_t capacity, struct error *error);
void snapshot_free(struct snapshot *snapshot);
