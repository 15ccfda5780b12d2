/*
 * The daemons that a command talks to, and the two things that other commands want of them: their
 * status, and a window of their recordings. Several daemons are asked in parallel, each within a
 * time limit. One that fails is named on stderr here; the caller only chooses the exit status.
 */
#pragma once

#include <jansson.h>

#include "lib/base/array.h"
#include "lib/base/error.h"
#include "lib/protocol/moment.h"

#define DAEMON_DEFAULT_SOCKET "/run/perftape/control"

struct daemon_address {
    char *name;   /* as the user gave it */
    char *host;   /* [USER@]HOST[:PORT] for ssh; NULL for this machine */
    char *socket; /* NULL for the default */
};

/* A zeroed set means the one daemon at the default socket. Its owner calls daemons_release. */
struct daemons {
    ARRAY(struct daemon_address) addresses;
    uint64_t timeout; /* --timeout, in nanoseconds; 0 for the default */
};

int daemons_add_socket(struct daemons *daemons, const char *path, struct error *error); /* -s */
int daemons_add_host(struct daemons *daemons, const char *host, struct error *error);   /* -H */
/* --hosts: one host a line. */
int daemons_add_hosts_file(struct daemons *daemons, const char *path, struct error *error);
void daemons_release(struct daemons *daemons);

struct fetch_request {
    struct moment since;          /* unset: five minutes before `until` */
    struct moment until;          /* unset: now */
    const char *const *recorders; /* none: all */
    size_t recorder_count;
};

struct fetched_recording {
    const char *name; /* of its daemon, for messages */
    int descriptor;   /* of an unlinked temporary file, already limited to the window */
    char path[32];    /* /proc/self/fd/N */
};

/* Zeroed at first. fetched_release closes the files. */
struct fetched {
    ARRAY(struct fetched_recording) recordings;
    size_t failures; /* daemons that gave nothing: the exit status is then 3 */
};

/* Fails, with a message that the caller shows, only if no daemon gave a recording. */
int daemons_fetch(const struct daemons *daemons, const struct fetch_request *request,
                  struct fetched *fetched, struct error *error);
void fetched_release(struct fetched *fetched);

/*
 * An array, which the caller releases, of the Status reply (lib/protocol/io.perftape.varlink) of
 * each daemon that answered, with its name added as "daemon". Fails only if none did.
 */
int daemons_status(const struct daemons *daemons, json_t **statuses, size_t *failures,
                   struct error *error);
