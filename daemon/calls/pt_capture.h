/*
 * Records `intel_pt//u` in snapshot mode: each CPU overwrites a ring of its own, which a trigger or
 * the end of the recording stores as trace notes.
 */
#pragma once

#include "daemon/events/extension.h"

extern const struct extension pt_capture_extension;
