/* The replies that describe the daemon and its host. Each is NULL without memory. */
#pragma once

#include "daemon/control/daemon.h"

json_t *status_of_daemon(const struct daemon *daemon);
/* `pattern` is NULL, a glob or a part of a name. */
json_t *status_of_events(const char *pattern);
