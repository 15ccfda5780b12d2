/*
 * Records OOM kills, signals and execs, for `process-events = yes`: see
 * lib/format/process_events.h. A host that cannot has a warning, and its stream lacks the events.
 */
#pragma once

#include "daemon/events/extension.h"

extern const struct extension process_events_extension;
