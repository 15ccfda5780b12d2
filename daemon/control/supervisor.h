/* What the daemon tells systemd: readiness, status and the watchdog. Without systemd, nothing. */
#pragma once

#include "daemon/control/roster.h"

struct supervisor;

/* Says that the daemon is ready. The roster must outlive it. NULL without memory. */
struct supervisor *supervisor_new(struct event_base *base, const struct roster *roster);
/* Says that the daemon is stopping. Takes NULL. */
void supervisor_free(struct supervisor *supervisor);

void supervisor_begin_reload(void);
void supervisor_end_reload(struct supervisor *supervisor);

/* Sends the status line if it has changed. Takes NULL. */
void supervisor_update(struct supervisor *supervisor);
