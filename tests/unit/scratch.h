/* A directory for one test, removed when its process ends, and a made-up host's events in it. */
#pragma once

#include "daemon/config/event_spec.h"

/* The path of something in it. The text lasts as long as the test. */
const char *scratch_path(const char *name);
/* Makes the folders on the way too. */
const char *scratch_write(const char *name, const char *contents);

/* PMUs "cpu" and "uncore"; tracepoints sched:sched_switch, sched:sched_wakeup and oom:victim. */
const struct event_roots *scratch_event_roots(void);
