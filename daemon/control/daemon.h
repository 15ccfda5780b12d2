/* The daemon as a whole: what its main thread owns, from start to finish. */
#pragma once

#include "daemon/control/arguments.h"
#include "daemon/control/child.h"
#include "daemon/control/roster.h"
#include "daemon/control/server.h"
#include "daemon/control/temporaries.h"

/* How long a stop or a reload waits for its part in the background, before it leaves that. */
#define DAEMON_PATIENCE SECOND

struct daemon {
    const struct arguments *arguments;
    struct config *config;
    struct slot_context shared; /* with the loop, the storage and the symbolizer */
    struct roster roster;
    struct temporaries temporaries;
    struct triggers *triggers;
    struct sensors *sensors;
    struct listener listeners[LISTENER_ROLES];
    struct server *server;
    struct supervisor *supervisor;
    struct child child;
    struct reload *reloads; /* the first is under way */

    int signals;
    struct event *signalled;
    bool was_asked_to_stop;
    struct event *tick;
    uint64_t started;
};

/* Each returns the exit status, or a negative errno. */
int daemon_run(const struct arguments *arguments, struct error *error);
int daemon_check(const struct arguments *arguments, struct error *error);

/* Changes everything or nothing, and logs which. Unless it fails, it answers `client`, if any. */
int daemon_reload(struct daemon *daemon, struct connection *client, struct error *error);
