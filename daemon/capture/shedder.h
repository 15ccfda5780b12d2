/*
 * Holds a recorder to its max-rate, by moving its noisiest events to thinner stand-ins or pausing
 * them. Up to a second's worth may come in a burst. The main thread owns it.
 */
#pragma once

#include "daemon/capture/recorder_state.h"

struct shedder;

/* NULL without memory. */
struct shedder *shedder_new(struct recorder *recorder);
void shedder_free(struct shedder *shedder);

/* Returns how many samples a lane may read before it calls shedder_wake. */
uint64_t shedder_set_ceiling(struct shedder *shedder, uint64_t samples_a_second);
/* Any thread may call it. */
void shedder_wake(struct shedder *shedder);

/* Tells the ledger of what has been shed up to now. */
void shedder_note_gaps(struct shedder *shedder);

struct shed_choice {
    uint64_t hits; /* samples a second, were it not thinned */
    bool is_exempt;
    bool can_be_thinned; /* otherwise it can only be paused */
    unsigned level;
};

/* Raises levels, the noisiest event's first, until the events fit or no more can be done. */
void shedder_choose(struct shed_choice *choices, size_t count, uint64_t ceiling);
