/* The holdings that a selection touches, kept safe from retention, and a snapshot made of them. */
#pragma once

#include "daemon/store/snapshot.h"
#include "daemon/store/state.h"

struct gathered {
    struct holding *holding;
    struct holding_contents contents; /* when it was last collected */
    char recorder[CONFIG_MAX_NAME + 1];
};

struct gathering {
    struct storage *storage;
    struct moment since;
    struct moment until;
    text_list recorders;
    struct era era; /* when it was asked for */
    ARRAY(struct gathered) items;
    bool is_incomplete;
};

void gathering_release(struct gathering *gathering);

/* With the lock held. */
bool gathering_selects(const struct gathering *gathering, const struct store *store);
/* A moment on the monotonic clock of an era, cut off at 0; TIME_NEVER for MOMENT_LAST. */
uint64_t gathering_place(const struct gathering *gathering, struct moment moment,
                         const struct era *era);

/* Adds what is new since the last call. -ENOENT for a recorder that does not exist. */
int gathering_collect(struct gathering *gathering, struct error *error);
uint64_t gathering_size(const struct gathering *gathering);

/* `mark` may be NULL. -ENODATA, saying what is held, if the window is empty. */
int gathering_make_snapshot(struct gathering *gathering, const struct mark_note *mark,
                            struct snapshot **made, struct error *error);
