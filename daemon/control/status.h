/* Makes the replies that describe the daemon and its host. Each is NULL without memory. */
#pragma once

#include "daemon/control/temporaries.h"
#include "daemon/trigger/triggers.h"

/* The parts of the daemon that its clients can reach. The daemon owns them. */
struct control {
    struct recorder_context shared;
    struct recorder_set *recorders;
    struct temporaries *temporaries;
    struct triggers *triggers;
    uint64_t started;

    /* Unless it fails, it answers the client. Its context is `shared.listener`. */
    int (*reload)(void *context, struct connection *client, struct error *error);
};

json_t *status_of_daemon(const struct control *control);
/* `pattern` is NULL, a glob or a part of a name. */
json_t *status_of_events(const char *pattern);
