/* Tells systemd of readiness and status, and feeds its watchdog. Without systemd it does nothing.
 */
#pragma once

#include "daemon/recorder/recorder_set.h"

struct supervisor;

/* Says that the daemon is ready. The set must outlive it. NULL without memory. */
struct supervisor *supervisor_new(struct event_base *base, const struct recorder_set *recorders);
/* Says that the daemon is stopping. Takes NULL. */
void supervisor_free(struct supervisor *supervisor);

void supervisor_begin_reload(void);
void supervisor_end_reload(struct supervisor *supervisor);

/* Sends the status line if it has changed. Takes NULL. */
void supervisor_update(struct supervisor *supervisor);
