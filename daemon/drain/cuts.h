/*
 * Keeps a recorder's lanes in step over segments. A cut is first only wanted. The first lane to
 * look then begins the next segment, and the others follow; no further one begins until all have.
 * Any thread may call these.
 */
#pragma once

#include <pthread.h>

#include "lib/format/segment.h"

struct cuts {
    pthread_mutex_t lock;
    struct segment_start latest;
    unsigned lane_count;
    unsigned lanes_behind;
    bool is_wanted;
    uint64_t stream_end; /* 0 while it goes on */

    /* Must make every lane call cuts_next soon, and must not wait for any. */
    void (*wake_lanes)(void *context);
    void *context;
};

void cuts_init(struct cuts *cuts, uint64_t stream_id, unsigned lane_count,
               void (*wake_lanes)(void *context), void *context);
void cuts_release(struct cuts *cuts);

/* Begins the first segment now. */
void cuts_start(struct cuts *cuts);
struct segment_start cuts_latest(struct cuts *cuts);

/* Returns the number of the segment that will end. */
uint64_t cuts_request(struct cuts *cuts);
/* The latest segment is the last. Returns the time of its end. */
uint64_t cuts_end_stream(struct cuts *cuts);

enum cut_step {
    CUT_STEP_NONE,
    CUT_STEP_SEGMENT, /* drain, end the segment at `next->time`, and call cuts_follow */
    CUT_STEP_STREAM,  /* drain, and end the stream at `next->time` */
};

/* What a lane that is in segment `number` must do. */
enum cut_step cuts_next(struct cuts *cuts, uint64_t number, struct segment_start *next);
void cuts_follow(struct cuts *cuts);
