/* Accepts clients on the daemon's sockets, within limits, and owns their connections. */
#pragma once

#include "daemon/control/connection.h"
#include "daemon/control/listener.h"

struct server;

typedef void server_call_handler(void *context, struct connection *connection,
                                 const struct call *call);

/* The listeners must outlive the server. */
int server_new(struct event_base *base, const struct listener listeners[LISTENER_ROLES],
               server_call_handler *handler, void *context, struct server **server,
               struct error *error);
/* Only once every call has been answered. Takes NULL. */
void server_free(struct server *server);
