/* A listener is a Unix socket that systemd passed, or that the daemon makes and removes. */
#pragma once

#include <sys/types.h>

#include "lib/base/error.h"

enum listener_role {
    LISTENER_CONTROL,
    LISTENER_TRIGGER,
    LISTENER_ROLES,
};

struct listener {
    int socket; /* or -1 */
    char *path; /* if the daemon made it */
};

/* Fills in all of them, with the sockets that systemd passed under the names of the roles. */
int listeners_inherit(struct listener listeners[LISTENER_ROLES], struct error *error);

/* Replaces a socket that nobody listens on, and nothing else. The group may be NO_GROUP. */
int listener_bind(struct listener *listener, const char *path, gid_t group, struct error *error);
/* Leaves a socket of systemd's as it is. */
int listener_set_group(const struct listener *listener, gid_t group, struct error *error);

void listener_close(struct listener *listener);
