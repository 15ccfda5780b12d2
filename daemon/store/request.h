/*
 * The request worker is the thread that serves what clients ask of the stores: listing, rotating,
 * fetching and pinning. It keeps many requests waiting at once, for cuts or for their time to come.
 *
 * These functions are for the main thread, and copy their arguments. A request's callback is called
 * once, from the main loop, and never before the function returns.
 */
#pragma once

#include "daemon/store/file_selection.h"
#include "daemon/store/pins.h"
#include "lib/protocol/instant.h"

struct event_base;
struct request_worker;

/* `fallback` stands for an instant that is unset. */
static inline struct wall_time wall_time_of(struct instant instant, int64_t wall_now,
                                            struct wall_time fallback)
{
    if (instant.kind == INSTANT_UNSET)
        return fallback;
    return (struct wall_time){instant_resolve(instant, wall_now, 0),
                              instant.kind == INSTANT_FROM_NOW};
}

struct request_range {
    struct wall_time since;
    struct wall_time until;
    const char *const *recorders; /* with none, all but the temporary ones */
    size_t recorder_count;
};

enum recording_state {
    RECORDING_FINISHED,
    RECORDING_OPEN,
    RECORDING_IN_MEMORY,
    RECORDING_PINNED,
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
    struct extract *extract;
};

typedef void request_callback(void *context, struct outcome *outcome);

/* Reads the pins, and starts the thread. Callbacks come from `base`'s loop. */
int request_worker_new(struct store_set *stores, struct event_base *base,
                       struct request_worker **made, struct error *error);
/* After store_set_finish: serves the waiting requests with what there is, and calls their
 * callbacks. */
void request_worker_finish(struct request_worker *worker);
/* Finishes if need be. Both take NULL. */
void request_worker_free(struct request_worker *worker);

/*
 * Each request returns false without memory. They fail with -ENOENT for an unknown recorder or pin,
 * and with -ENODATA, saying what range exists, for a window that holds nothing.
 */

/* Files, flight memory, and with no recorder named pins, that overlap the window. */
bool request_list(struct request_worker *worker, const struct request_range *range,
                  request_callback *done, void *context);
/* Cuts, and finishes the open files. The window is ignored. */
bool request_rotate(struct request_worker *worker, const struct request_range *range,
                    request_callback *done, void *context);
/* Cuts if need be, and gathers the window, up to this instant, as one recording. */
bool request_fetch(struct request_worker *worker, const struct request_range *range,
                   request_callback *done, void *context);
/*
 * Saves the window as a pinned recording with a mark at this instant. If it ends in the future,
 * what is held now is kept safe until then. -EDQUOT if the quota cannot hold it.
 */
bool request_pin(struct request_worker *worker, const struct request_range *range,
                 const struct pin_label *label, request_callback *done, void *context);
/* An extract of the newest pin with this id, file name or path. */
bool request_fetch_pin(struct request_worker *worker, const char *pin, request_callback *done,
                       void *context);
/* Deletes every pin with this id, file name or path. */
bool request_unpin(struct request_worker *worker, const char *pin, request_callback *done,
                   void *context);
