#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

#include "client/control/link.h"
#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/base/quantity.h"

/* Only a failed write is an error, since a connection may well end in a reset. */
static int copy(int from, int to)
{
    uint8_t chunk[64 * KIB];
    int result = 0;
    for (ssize_t size;
         result == 0 && (size = TEMP_FAILURE_RETRY(read(from, chunk, sizeof chunk))) > 0;)
        result = io_write_all(to, chunk, (size_t)size);
    return result;
}

static void *forward_calls(void *context)
{
    const int *socket = context;
    copy(STDIN_FILENO, *socket);
    shutdown(*socket, SHUT_WR);
    return NULL;
}

static int run(struct invocation *invocation, struct error *error)
{
    if (invocation->sockets.count > 1 || invocation->hosts.count || invocation->host_files.count)
        return error_set(error, ERROR_USAGE, "the bridge takes one local socket");
    const char *path =
        invocation->sockets.count ? invocation->sockets.items[0] : targets_default_socket();
    CLEANUP(close_descriptor) int socket = link_connect(path, error);
    if (socket < 0)
        return socket;

    signal(SIGPIPE, SIG_IGN);
    if (fcntl(socket, F_SETFL, 0) < 0)
        return error_set_errno(error, -errno, "cannot use the socket");
    pthread_t forwarder;
    int result = -pthread_create(&forwarder, NULL, forward_calls, &socket);
    if (result < 0)
        return error_set_errno(error, result, "cannot start the bridge");
    result = copy(socket, STDOUT_FILENO);
    pthread_cancel(forwarder);
    pthread_join(forwarder, NULL);
    return result < 0 ? error_set_errno(error, result, "cannot pass on the answer") : 0;
}

const struct command command_bridge = {
    .name = "bridge",
    .summary = "join standard input and output to the daemon's socket, as -H does",
    .flags = COMMAND_IS_HIDDEN,
    .run = run,
};
