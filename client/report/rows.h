/* Sums the self and total weights of each row of a report, for the window and for any base. */
#pragma once

#include "client/report/profile.h"

enum side {
    SIDE_NOW,
    SIDE_BASE,
    SIDES,
};

enum section {
    SECTION_TOP,
    SECTION_CALLERS, /* in these two a row has only a total: what passed through that call */
    SECTION_CALLEES,
    SECTIONS,
};

/* Of the waits that were recorded, as far as they are in the window. */
struct longest_wait {
    uint64_t length;
    int64_t wall;
    int32_t waker_pid;     /* or NO_PID */
    bool has_other_wakers; /* other processes ended some of the rest */
};

struct row_weights {
    uint64_t self;
    uint64_t total;
    uint64_t samples; /* that make up `self`; in the other sections, `total` */
    struct wait_count waits;
    struct longest_wait longest;
};

struct row {
    const struct event *event;
    enum section section;
    uint32_t id;                     /* the same for equal keys, whatever the event */
    uint32_t tuple;                  /* of its keys apart from code */
    uint32_t node;                   /* with COLUMN_STACK */
    const struct function *function; /* NULL for a function's own time among its callees */
    struct row_weights sides[SIDES];
    uint64_t last_cell; /* so that recursion counts once */
    double rank;        /* the printer's */
};

/* How much of an event's frames has no name, by samples. */
struct naming {
    uint64_t frames;
    uint64_t unnamed;
    const struct function *worst; /* whose file has the most */
    uint64_t worst_frames;
};

/* The caller sets the first part, and zeroes the rest. */
struct rows {
    struct profile *profile;
    const char *focus[SECTIONS]; /* globs: the functions whose callers and callees are wanted */
    bool joins_by_name;          /* whatever file a function is in */
    enum side side;

    ARRAY(struct row) all;
    struct map by_id;
    ARRAY(struct cell) cells; /* observations that are not in the rows yet */
    struct map cell_by_node;
    uint64_t cells_folded;
    size_t nodes_kept; /* by the last fold */
    struct map focus_matches;
    struct map unnamed_by_function;
    ARRAY(uint64_t) unnamed_frames;
    struct naming *naming; /* by event */
};

void rows_release(struct rows *rows);

int rows_add(struct rows *rows, const struct observation *observation, struct error *error);
/* Brings the rows up to date with all that was added. */
int rows_fold(struct rows *rows, struct error *error);

/* The id of the row whose `self` an observation adds to. */
int rows_identify(struct rows *rows, const struct observation *observation, uint32_t *id);
