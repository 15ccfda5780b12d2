/*
 * Gives a recorder's samples their Python frames, if it unwinds stacks. It adds no event to the
 * stream: the walker's record stands in the ring before a sample, as its preface, and goes to the
 * sandbox with that sample's copy of the stack. A host that cannot do this records without.
 */
#pragma once

#include "daemon/events/extension.h"
#include "daemon/python/finder.h"

/* It must be created before an extension that shares its walker. */
extern const struct extension python_extension;

/* Each is NULL if the recorder has none, and lasts until its events are closed. */
struct python_finder *python_frames_finder(const struct event_set *set);
const struct python_walker *python_frames_walker(const struct event_set *set);
