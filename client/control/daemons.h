/*
 * Gets the status, or a window of the recordings, of the daemons that -s, -H and --hosts
 * name. They are asked in parallel, each within a time limit. If some fail, they are
 * named on stderr and the invocation is marked incomplete; only if all fail is it an error.
 */
#pragma once

#include <jansson.h>

#include "client/cli/command.h"

struct fetched_recording {
    char *name;     /* of its daemon, for messages */
    int descriptor; /* of an unlinked temporary file, already limited to the window */
    char path[32];  /* /proc/self/fd/N */
    size_t place;   /* of its daemon on the command line */
};

/* Zeroed at first. fetched_release closes the files. */
struct fetched {
    ARRAY(struct fetched_recording) recordings;
};

/* Takes the window and recorders of the invocation's selection: by default, the last 5 minutes. */
int daemons_fetch(struct invocation *invocation, struct fetched *fetched, struct error *error);
void fetched_release(struct fetched *fetched);

/*
 * An array, which the caller releases, of the Status reply (lib/protocol/io.perftape.varlink) of
 * each daemon that answered, with its name added as "daemon".
 */
int daemons_status(struct invocation *invocation, json_t **statuses, struct error *error);
