/* Narrows an untimed sample's time to when its thread lived and its code was mapped. */
#pragma once

#include "client/read/segment_notes.h"
#include "lib/format/placement.h"

/*
 * Narrows the bounds to the life of the sample's thread, and of the mapping that it ran in. True if
 * its process, name or mapped file still depends on where in them it falls.
 */
bool attribution_narrow(struct segment_state *state, const struct event_description *event,
                        const struct stored_sample *sample, struct bounds *bounds);
