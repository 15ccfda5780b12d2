/*
 * Records the events `call` and `return` with uprobes. Both have the fields `function` and `frame`.
 * The frame is the caller's stack pointer, which is the same in a call and in its return.
 */
#pragma once

#include "daemon/events/extension.h"

extern const struct extension probes_extension;
