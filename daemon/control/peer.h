/* Finds who is at the other end of a connection, and logs what they ask for. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "lib/base/array.h"

struct peer {
    pid_t pid;
    uid_t uid;
    gid_t gid;
    ARRAY(gid_t) groups;
    bool is_trigger_only; /* it came through the trigger socket */
};

/* Fills a zeroed peer, which the caller releases even on failure. */
int peer_identify(int socket, struct peer *peer);
void peer_release(struct peer *peer);

/* Root, or the daemon's own user. */
bool peer_is_owner(const struct peer *peer);
bool peer_is_in_group(const struct peer *peer, gid_t group);

/* Logs what the peer asked for, with its uid and pid. */
void peer_audit(const struct peer *peer, const char *action, const char *subject, bool is_allowed);
