#include "daemon/control/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "lib/base/cleanup.h"
#include "lib/protocol/address.h"

#define SOCKET_MODE 0660
#define SOCKET_FLAGS (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

static const char *const role_names[LISTENER_ROLES] = {"control", "trigger"};

static int inherit_one(struct listener *listeners, int socket, const char *name,
                       struct error *error)
{
    for (size_t role = 0; role < LISTENER_ROLES; role++) {
        if (strcmp(name, role_names[role]) != 0 || listeners[role].socket >= 0)
            continue;
        if (sd_is_socket_unix(socket, SOCK_STREAM, 1, NULL, 0) <= 0)
            return error_set(error, -EINVAL,
                             "the %s socket that was passed is no listening Unix socket: use "
                             "ListenStream= with a path, and Accept=no",
                             name);
        if (fcntl(socket, F_SETFL, O_NONBLOCK) < 0)
            return error_set_errno(error, -errno, "cannot use the %s socket", name);
        listeners[role].socket = socket;
        return 0;
    }
    return error_set(error, -EINVAL,
                     "a socket named \"%s\" was passed: set FileDescriptorName= to control or "
                     "trigger, once each",
                     name);
}

int listeners_inherit(struct listener listeners[LISTENER_ROLES], struct error *error)
{
    for (size_t role = 0; role < LISTENER_ROLES; role++)
        listeners[role] = (struct listener){.socket = -1};

    char **names = NULL;
    const int count = sd_listen_fds_with_names(1, &names);
    int result = count < 0 ? error_set_errno(error, count, "cannot take systemd's sockets") : 0;
    for (int i = 0; i < count; i++) {
        if (result == 0)
            result = inherit_one(listeners, SD_LISTEN_FDS_START + i, names[i], error);
        free(names[i]);
    }
    free((void *)names);
    return result;
}

static int remove_stale(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat status;
    if (lstat(path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, -EEXIST,
                         "cannot listen on %s: it exists and is no socket; choose another with -s",
                         path);

    CLEANUP(close_descriptor) int probe = socket(AF_UNIX, SOCKET_FLAGS, 0);
    if (probe < 0)
        return error_set_errno(error, -errno, "cannot make a socket");
    if (connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN)
        return error_set(error, -EADDRINUSE,
                         "another daemon listens on %s: stop it, or choose another socket with -s",
                         path);
    if (errno != ECONNREFUSED || unlink(path) < 0)
        return error_set(error, -EADDRINUSE, "cannot replace %s: %s; choose another socket with -s",
                         path, strerror(errno));
    return 0;
}

int listener_set_group(const struct listener *listener, gid_t group, struct error *error)
{
    if (!listener->path || lchown(listener->path, -1, group == (gid_t)-1 ? getegid() : group) == 0)
        return 0;
    return error_set(error, -errno,
                     "cannot give %s to group %u: %s; make the daemon's user a member of it",
                     listener->path, group, strerror(errno));
}

int listener_bind(struct listener *listener, const char *path, gid_t group, struct error *error)
{
    struct sockaddr_un address;
    int result = address_of_socket(path, &address, error);
    if (result < 0 || (result = remove_stale(&address, error)) < 0)
        return result;

    /* If this fails for a reason that matters, so does bind. */
    struct sockaddr_un scratch = address;
    mkdir(dirname(scratch.sun_path), 0755);

    CLEANUP(free_pointer) char *copy = strdup(path);
    if (!copy)
        return error_no_memory(error);
    listener->socket = socket(AF_UNIX, SOCKET_FLAGS, 0);
    if (listener->socket < 0 ||
        bind(listener->socket, (const struct sockaddr *)&address, sizeof address) < 0)
        return error_set(error, -errno, "cannot listen on %s: %s; choose another socket with -s",
                         path, strerror(errno));
    listener->path = TAKE_POINTER(copy);

    /* Nobody can connect before listen, so the mode that bind gave it does no harm. */
    result = listener_set_group(listener, group, error);
    if (result == 0 && (chmod(path, SOCKET_MODE) < 0 || listen(listener->socket, SOMAXCONN) < 0))
        return error_set_errno(error, -errno, "cannot listen on %s", path);
    return result;
}

void listener_close(struct listener *listener)
{
    if (listener->path)
        unlink(listener->path);
    free(TAKE_POINTER(listener->path));
    close_descriptor(&listener->socket);
}
