/*
 * The time that one thread lost in one way, as a series of delays, and the *episodes* in it: the
 * stretches in which it lost more than a given share of its time.
 */
#pragma once

#include "client/explain/past.h"

struct delay {
    struct period period;         /* a sampled wait is spread over the time that it stands for */
    uint64_t lost_before;         /* by all that come before it */
    const struct past_wait *wait; /* NULL for time on the CPU */
};

/* Zeroed, it is empty. */
struct series {
    ARRAY(struct delay) delays;
    bool failed; /* for want of memory */
};

void series_release(struct series *series);
void series_clear(struct series *series);
/* `part` is what was lost of the wait, before it is scaled by the wait's count. */
void series_add_wait(struct series *series, const struct past_wait *wait, struct period part);
void series_add_time(struct series *series, struct period period);
/* Call it after adding. Returns all that was lost. */
uint64_t series_finish(struct series *series);

/* By the delays that end in the period. */
uint64_t series_lost(const struct series *series, struct period period);

struct episode {
    struct period period;
    uint64_t lost;
    const struct delay *first;
    const struct delay *end;
    uint64_t longest; /* single wait */
    double waits;
    bool is_estimate;
};

/* Finds the next episode from the delay at `*next` on. False if there is none. */
bool series_next_episode(const struct series *series, double share, size_t *next,
                         struct episode *episode);
/* Keeps only the delays that overlap the period, if there are any. */
void series_narrow(struct episode *episode, struct period period);
