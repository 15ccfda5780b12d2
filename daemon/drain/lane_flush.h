/* The inside of a lane, and how it hands over batches and ends segments. Hold its lock. */
#pragma once

#include "daemon/drain/lane.h"

struct watched_ring {
    struct cpu_ring ring;
    struct lane *lane;
    struct event *readable;
};

struct lane {
    struct lane_options options;
    struct event_base *base;
    struct event *wake;
    struct event *timer;
    struct batch_pool *pool;
    pthread_t thread;
    bool is_running; /* the main thread's */
    _Atomic uint64_t flushed_at;

    pthread_mutex_t lock; /* over all below */
    struct drain drain;
    ARRAY(struct watched_ring *) rings;
    struct segment_start segment;
    bool has_asked_for_cut;
    bool must_cut; /* the encoder cannot go on in this segment */
    bool has_ended;
    uint64_t busy_samples;
    uint64_t samples_reported;
};

void lane_drain_all(struct lane *lane);
/* Without a spare batch it keeps the one that it has, and is woken when one is released. */
void lane_hand_over(void *context);
/* Drains every ring and hands over, ending the segment or the stream if that is due. */
void lane_flush(struct lane *lane);
void lane_report_if_busy(struct lane *lane);
