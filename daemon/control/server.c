#include "daemon/control/server.h"

#include <errno.h>
#include <sys/socket.h>

#include "daemon/log.h"
#include "daemon/loop.h"

#define MAX_TRANSFERS 16
#define ACCEPT_PAUSE (250 * MILLISECOND)
#define COMPLAINT_INTERVAL (10 * SECOND)

/* Each socket has its own, so that applications cannot crowd out operators. */
static const struct {
    size_t in_all;
    size_t for_each_user;
} connection_limits[LISTENER_ROLES] = {
    [LISTENER_CONTROL] = {256, 64},
    [LISTENER_TRIGGER] = {64, 16},
};

struct entrance {
    struct server *server;
    enum listener_role role;
    struct event *readable;
    struct event *pause;
    ARRAY(struct connection *) connections;
};

struct server {
    struct event_base *base;
    server_call_handler *on_call;
    void *context;
    struct entrance entrances[LISTENER_ROLES];
    uint64_t next_complaint;
};

/* A flood of clients must not become a flood of log lines. */
static void complain(struct server *server, const struct error *error)
{
    const uint64_t now = clock_now();
    if (now < server->next_complaint)
        return;
    server->next_complaint = now + COMPLAINT_INTERVAL;
    log_warning("refusing clients: %s", error->message);
}

static void on_call(void *context, struct connection *connection, const struct call *call)
{
    const struct entrance *entrance = context;
    size_t transfers = 0;
    ARRAY_FOR_EACH(other, &entrance->connections)
        transfers += connection_wants_transfer(*other);

    if (method_transfers(call->method) && transfers > MAX_TRANSFERS) {
        struct error error;
        error_set(&error, 0, "the limit of %d fetches at once is reached: try again later",
                  MAX_TRANSFERS);
        complain(entrance->server, &error);
        connection_fail(connection, ERROR_LIMIT, &error);
        return;
    }
    entrance->server->on_call(entrance->server->context, connection, call);
}

static void on_end(void *context, struct connection *connection)
{
    struct entrance *entrance = context;
    size_t index = 0;
    while (entrance->connections.items[index] != connection)
        index++;
    entrance->connections.items[index] = entrance->connections.items[--entrance->connections.count];
    connection_free(connection);
}

static int check_limits(const struct entrance *entrance, const struct peer *peer,
                        struct error *error)
{
    size_t of_user = 0;
    ARRAY_FOR_EACH(other, &entrance->connections)
        of_user += connection_peer(*other)->uid == peer->uid;
    if (of_user >= connection_limits[entrance->role].for_each_user)
        return error_set(error, ERROR_LIMIT,
                         "uid %u has reached the limit of %zu connections: close some", peer->uid,
                         of_user);
    if (entrance->connections.count >= connection_limits[entrance->role].in_all &&
        !peer_is_owner(peer))
        return error_set(error, ERROR_LIMIT,
                         "the limit of %zu connections is reached: try again later",
                         connection_limits[entrance->role].in_all);
    return 0;
}

static int admit(struct entrance *entrance, int socket, struct error *error)
{
    CLEANUP(peer_release)
    struct peer peer = {.is_trigger_only = entrance->role == LISTENER_TRIGGER};
    int result = peer_identify(socket, &peer);
    if (result < 0)
        return error_set_errno(error, result, "cannot tell who the client is");
    if ((result = check_limits(entrance, &peer, error)) < 0)
        return result;
    if (!ARRAY_RESERVE(&entrance->connections, 1))
        return error_no_memory(error);

    const struct connection_handlers handlers = {on_call, on_end, entrance};
    struct connection *connection =
        connection_new(entrance->server->base, socket, &peer, &handlers);
    if (!connection)
        return error_no_memory(error);
    entrance->connections.items[entrance->connections.count++] = connection;
    peer = (struct peer){0};
    return 0;
}

static void turn_away(int socket, int code, const struct error *error)
{
    CLEANUP(buffer_free) struct buffer refusal = {0};
    varlink_put_error(&refusal, code == ERROR_LIMIT ? VARLINK_LIMIT_REACHED : VARLINK_FAILED,
                      "message", error->message);
    if (!refusal.failed)
        send(socket, refusal.data, refusal.size, MSG_NOSIGNAL);
    close(socket);
}

static void on_client(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    struct entrance *entrance = context;
    struct error error;
    const int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
        const int result = admit(entrance, socket, &error);
        if (result < 0) {
            complain(entrance->server, &error);
            turn_away(socket, result, &error);
        }
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* The client is still waiting, so without a pause the loop would spin. */
        error_set_errno(&error, -errno, "cannot accept a connection");
        complain(entrance->server, &error);
        if (loop_set_timer(entrance->pause, ACCEPT_PAUSE) == 0)
            event_del(entrance->readable);
    }
}

static void on_pause_over(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    const struct entrance *entrance = context;
    if (event_add(entrance->readable, NULL) < 0)
        loop_set_timer(entrance->pause, ACCEPT_PAUSE);
}

static bool open_entrance(struct server *server, enum listener_role role, int socket)
{
    struct entrance *entrance = &server->entrances[role];
    *entrance = (struct entrance){
        .server = server,
        .role = role,
        .readable = event_new(server->base, socket, EV_READ | EV_PERSIST, on_client, entrance),
        .pause = evtimer_new(server->base, on_pause_over, entrance),
    };
    return entrance->readable && entrance->pause && event_add(entrance->readable, NULL) == 0;
}

int server_new(struct event_base *base, const struct listener listeners[LISTENER_ROLES],
               server_call_handler *handler, void *context, struct server **server,
               struct error *error)
{
    struct server *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory(error);
    *made = (struct server){.base = base, .on_call = handler, .context = context};
    for (enum listener_role role = 0; role < LISTENER_ROLES; role++) {
        if (listeners[role].socket >= 0 && !open_entrance(made, role, listeners[role].socket)) {
            server_free(made);
            return error_no_memory(error);
        }
    }
    *server = made;
    return 0;
}

void server_free(struct server *server)
{
    if (!server)
        return;
    for (size_t role = 0; role < LISTENER_ROLES; role++) {
        struct entrance *entrance = &server->entrances[role];
        ARRAY_FOR_EACH(connection, &entrance->connections)
            connection_free(*connection);
        ARRAY_FREE(&entrance->connections);
        loop_free_event(entrance->readable);
        loop_free_event(entrance->pause);
    }
    free(server);
}
