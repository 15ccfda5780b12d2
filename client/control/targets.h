/* Lists the daemons that -s, -H and --hosts name. */
#pragma once

#include "client/cli/command.h"

#define DEFAULT_SOCKET "/run/perftape/control"
#define TARGETS_MAX 10000

/* Its texts are its own. */
struct target {
    char *name;        /* as it was given */
    char *label;       /* for a file's name: harmless, and no other target's */
    char *destination; /* "[USER@]HOST" for ssh; NULL for a local socket */
    char *port;        /* or NULL */
    char *socket;      /* NULL for a remote host's default */
};

/* Zeroed at first. */
struct targets {
    ARRAY(struct target) all;
    bool is_fleet; /* several, or from --hosts: output then names each */
};

/* Each once, in the order given; without any, the local daemon. Release them even on failure. */
int targets_load(const struct invocation *invocation, struct targets *targets, struct error *error);
void targets_release(struct targets *targets);

/* $PERFTAPE_SOCKET, or DEFAULT_SOCKET. */
const char *targets_default_socket(void);
