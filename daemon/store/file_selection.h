/*
 * A file selection finds the stored files that reach into a window of time, and holds references to
 * them so that retention cannot take their contents away. From them it makes an extract: their
 * segments in the window, and a gap for whatever is missing. One thread uses it at a time.
 */
#pragma once

#include "daemon/store/extract.h"
#include "daemon/store/store_set.h"

/*
 * Nanoseconds since the epoch. A relative moment ("five minutes ago") is read on the wall clock as
 * it is set now, so it stays right across a step; any other means what the clock showed then.
 */
struct wall_time {
    int64_t wall;
    bool is_relative;
};

#define WALL_TIME_FIRST ((struct wall_time){.wall = 0, .is_relative = true})
#define WALL_TIME_LAST ((struct wall_time){.wall = INT64_MAX, .is_relative = true})

struct selected_file {
    struct stored_file *file;
    struct file_contents contents; /* when it was last collected */
    char recorder[CONFIG_MAX_NAME + 1];
};

/* What a store knows to be missing, and no file says. */
struct absence {
    struct loss loss;
    char recorder[CONFIG_MAX_NAME + 1];
};

struct file_selection {
    /* What was asked for. */
    struct store_set *stores;
    struct wall_time since;
    struct wall_time until;
    text_list recorders;
    struct timebase timebase; /* when it was asked for */
    bool is_incomplete;       /* a recorder did not end its segment in time */

    /* What file_selection_collect found. */
    ARRAY(struct selected_file) items;
    ARRAY(struct absence) absences;
    int64_t held_from; /* the wall times of all that those stores hold, in the window or not */
    int64_t held_until;
};

void file_selection_release(struct file_selection *selection);

/* A moment on the monotonic clock of a timebase, cut off at 0; TIME_NEVER for WALL_TIME_LAST. */
uint64_t file_selection_place(const struct file_selection *selection, struct wall_time moment,
                              const struct timebase *timebase);

/* Adds what is new since the last call. -ENOENT for a recorder that does not exist. */
int file_selection_collect(struct file_selection *selection, struct error *error);
uint64_t file_selection_size(const struct file_selection *selection);

/* Collects first. `mark` may be NULL. -ENODATA, saying what is held, if the window is empty. */
int file_selection_make_extract(struct file_selection *selection, const struct mark_note *mark,
                                struct extract **made, struct error *error);
