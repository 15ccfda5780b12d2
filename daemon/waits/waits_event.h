/*
 * Records the `waits` event: loads its programs, gives them events to write to, and has the waits
 * that are still open noted in each segment. Where BPF is not to be had, the recorder goes on
 * without the event, and its stream says why.
 */
#pragma once

#include "daemon/events/extension.h"

extern const struct extension waits_extension;
