/* Connects to one daemon: to its socket, or through ssh to its host's `perftape bridge`. */
#pragma once

#include <sys/types.h>

#include "client/control/targets.h"

struct link {
    int socket;     /* does not block; -1 if the link is closed */
    pid_t ssh;      /* or 0 */
    int complaints; /* a file with what ssh wrote on standard error, or -1 */
};

#define LINK_CLOSED ((struct link){.socket = -1, .complaints = -1})

/* Returns a socket that does not block, or a negative errno. */
int link_connect(const char *path, struct error *error);

/* `is_batch`: ssh must not ask the user anything. Close the link even after a failure. */
int link_open(struct link *link, const struct target *target, bool is_batch, struct error *error);
void link_close(struct link *link);

/* Says why the other side ended without an answer. Returns -ECONNRESET. */
int link_explain_end(const struct link *link, struct error *error);
