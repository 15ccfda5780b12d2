/*
 * A connection serves one client. Calls are taken one at a time, and the next is not read until the
 * answer has been sent, so a client that does not read holds one reply at most. The main thread
 * owns it.
 */
#pragma once

#include <event2/event.h>

#include "daemon/control/peer.h"
#include "daemon/store/request.h"
#include "lib/protocol/call.h"

#define CONNECTION_IDLE_SECONDS 30

struct connection;

struct connection_handlers {
    /* It must lead to one answer, now or later. The connection and the call last until then. */
    void (*on_call)(void *context, struct connection *connection, const struct call *call);
    /* The owner then frees it. */
    void (*on_end)(void *context, struct connection *connection);
    void *context;
};

/* Takes the socket and the peer, but only on success. NULL without memory. */
struct connection *connection_new(struct event_base *base, int socket, const struct peer *peer,
                                  const struct connection_handlers *handlers);
void connection_free(struct connection *connection);

const struct peer *connection_peer(const struct connection *connection);
/* Whether a recording is being prepared for it, or sent. */
bool connection_wants_transfer(const struct connection *connection);

/* Until the call is answered, tells once if the client stops sending or goes away. */
void connection_watch_hangup(struct connection *connection, void (*on_hangup)(void *context),
                             void *context);

/* The answers. This one takes `parameters`, where NULL stands for a lack of memory. */
void connection_reply(struct connection *connection, json_t *parameters);
void connection_fail(struct connection *connection, int code, const struct error *error);
void connection_refuse(struct connection *connection, const char *name, const char *key,
                       const char *text);
/* A request_callback for a connection: answers with the outcome's extract, or its failure. */
void connection_send_extract(void *context, struct outcome *outcome);
