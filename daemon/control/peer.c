#include "daemon/control/peer.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/log.h"

static int read_groups(int socket, struct peer *peer)
{
    socklen_t size = 0;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE)
        return -errno;
    if (size == 0)
        return 0;
    if (!ARRAY_RESERVE(&peer->groups, size / sizeof(gid_t)))
        return -ENOMEM;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, peer->groups.items, &size) < 0)
        return -errno;
    peer->groups.count = size / sizeof(gid_t);
    return 0;
}

int peer_identify(int socket, struct peer *peer)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return -errno;
    peer->pid = credentials.pid;
    peer->uid = credentials.uid;
    peer->gid = credentials.gid;
    return read_groups(socket, peer);
}

void peer_release(struct peer *peer)
{
    ARRAY_FREE(&peer->groups);
}

bool peer_is_owner(const struct peer *peer)
{
    return peer->uid == 0 || peer->uid == geteuid();
}

bool peer_is_in_group(const struct peer *peer, gid_t group)
{
    ARRAY_FOR_EACH(member, &peer->groups)
        if (*member == group)
            return true;
    return peer->gid == group;
}

void peer_audit(const struct peer *peer, const char *action, const char *subject, bool is_allowed)
{
    char uid[40], pid[40], method[48];
    snprintf(uid, sizeof uid, "PERFTAPE_PEER_UID=%u", peer->uid);
    snprintf(pid, sizeof pid, "PERFTAPE_PEER_PID=%d", peer->pid);
    snprintf(method, sizeof method, "PERFTAPE_ACTION=%s", action);
    const char *const fields[] = {uid, pid, method,
                                  is_allowed ? "PERFTAPE_ALLOWED=1" : "PERFTAPE_ALLOWED=0", NULL};
    log_message(is_allowed ? LOG_NOTICE : LOG_WARNING, fields, "uid %u pid %d %s: %s%s%s",
                peer->uid, peer->pid, is_allowed ? "asks" : "is refused", action,
                *subject ? " " : "", subject);
}
