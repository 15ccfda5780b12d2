/* A round is what one look at the host and its cgroups found. It has one owner at a time. */
#pragma once

#include "lib/base/queue.h"
#include "lib/format/context.h"

#define OF_HOST SIZE_MAX

struct context_reading {
    enum context_counter counter;
    size_t subject; /* where its name begins in `subjects`; or OF_HOST */
    uint64_t from;
    uint64_t value;
};

struct context_round {
    struct queue_item item;
    uint64_t from;
    uint64_t until;   /* of all its readings */
    uint64_t request; /* the last call of sampler_catch_up that it answers */
    bool is_on_time;  /* it ends an interval of `read-every` */
    bool is_for_cut;  /* a segment is about to end, so it reads all that may have changed */
    bool is_partial;  /* there was no memory for some readings */
    ARRAY(struct context_reading) readings;
    struct buffer subjects; /* texts, each with its NUL */
};

/* `subject` is NULL for the host. A count of zero is left out. */
void context_round_add(struct context_round *round, enum context_counter counter,
                       const char *subject, uint64_t from, uint64_t value);
void context_round_free(struct context_round *round);

static inline const char *context_round_subject(const struct context_round *round,
                                                const struct context_reading *reading)
{
    return reading->subject == OF_HOST ? NULL
                                       : (const char *)round->subjects.data + reading->subject;
}

/* What a count has risen by. One that fell has begun again from zero. */
static inline uint64_t count_rise(uint64_t before, uint64_t now)
{
    return now >= before ? now - before : now;
}
