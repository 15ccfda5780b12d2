/*
 * Holds a recorder to its max-rate. Up to a second's worth of samples may come in a burst. Beyond
 * that the noisiest events move to thinner stand-ins, or are paused with their whole family. A
 * paused event is still counted in the kernel, which tells when it fits again. The main thread
 * owns the shedder.
 */
#pragma once

#include "daemon/events/event_set.h"
#include "daemon/recorder/recorder_run.h"

struct shedder;

/* NULL without memory. */
struct shedder *shedder_new(struct event_set *events, const struct stream *stream,
                            struct event_base *base);
void shedder_free(struct shedder *shedder);

/* Takes max-rate. Returns how many samples a lane may read before it calls shedder_wake. */
uint64_t shedder_configure(struct shedder *shedder, const struct recorder_config *settings);
/* Any thread may call it. */
void shedder_wake(struct shedder *shedder);

/* Brings the counts of the gaps that are going on up to date. */
void shedder_note_gaps(struct shedder *shedder);
/* Fills in the ceiling, and the time spent shed. `events` may be NULL. */
void shedder_read_statistics(const struct shedder *shedder, struct recorder_run_statistics *totals,
                             struct event_statistics *events);

struct shed_choice {
    uint64_t hits; /* samples a second, were it not thinned */
    bool is_exempt;
    bool can_be_thinned; /* otherwise it can only be paused */
    unsigned level;
};

/* Raises levels, the noisiest event's first, until the events fit or no more can be done. */
void shedder_choose(struct shed_choice *choices, size_t count, uint64_t ceiling);
