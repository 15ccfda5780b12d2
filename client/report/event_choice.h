/*
 * Chooses the events that a read of a profile is given. Each choice starts again from what --event
 * says, so one reader can make several.
 */
#pragma once

#include "client/read/reader.h"

/* All that --event names, or without it all. */
void event_choice_all(const struct reader *reader);

/*
 * The same, but waits and the events of processes only if they are named, since adding them up by
 * function tells nothing. Returns whether that left out waits.
 */
bool event_choice_samples(const struct reader *reader);

/* Those that waits can come from, and this clock, which may be NULL. */
void event_choice_waits(const struct reader *reader, const struct event *clock);

/* Only the clock that event_choice_find_clock gives. False if there is none. */
bool event_choice_clock(const struct reader *reader);

/* The event that best shows where CPU time went, a named one first; or NULL. */
const struct event *event_choice_find_clock(const struct reader *reader);
