#include "daemon/control/connection.h"

#include <errno.h>
#include <sys/socket.h>

#include "daemon/control/transfer.h"
#include "daemon/loop.h"

#define READ_SIZE 4096

enum connection_state {
    CONNECTION_READING,
    CONNECTION_SERVING,
    CONNECTION_WRITING,
    CONNECTION_TRANSFERRING,
};

struct connection {
    int socket;
    struct peer peer;
    struct connection_handlers handlers;
    enum connection_state state;
    struct event *readable;
    struct event *writable;
    struct event *deadline;

    struct buffer input;
    bool has_input_ended;
    struct buffer output;
    size_t sent;
    bool is_last_answer;

    struct varlink_call message;
    struct call call;
    void (*on_hangup)(void *context);
    void *hangup_context;

    struct transfer *transfer;
};

static void end(struct connection *connection)
{
    connection->handlers.on_end(connection->handlers.context, connection);
}

static int set_deadline(struct connection *connection)
{
    return loop_set_timer(connection->deadline, CONNECTION_IDLE_SECONDS * SECOND);
}

/* -EAGAIN while some is left. */
static int send_output(struct connection *connection)
{
    const struct buffer *output = &connection->output;
    while (connection->sent < output->size) {
        const ssize_t sent = send(connection->socket, output->data + connection->sent,
                                  output->size - connection->sent, MSG_NOSIGNAL);
        if (sent < 0)
            return -errno;
        connection->sent += (size_t)sent;
    }
    return 0;
}

/* Sends what it can now, since the loop may have ended. The rest happens in on_writable. */
static void answer(struct connection *connection)
{
    static const char no_memory[] = "{\"error\":\"" VARLINK_FAILED "\",\"parameters\":"
                                    "{\"message\":\"the daemon is out of memory\"}}";
    if (connection->output.failed) {
        send(connection->socket, no_memory, sizeof no_memory, MSG_NOSIGNAL);
        connection->is_last_answer = true;
    }
    if (connection->output.failed || connection->message.is_oneway)
        buffer_clear(&connection->output);

    connection->state = CONNECTION_WRITING;
    connection->on_hangup = NULL;
    event_del(connection->readable);
    if (set_deadline(connection) < 0)
        connection->is_last_answer = true;
    send_output(connection);
    event_active(connection->writable, EV_WRITE, 0);
}

void connection_reply(struct connection *connection, json_t *parameters)
{
    varlink_put_reply(&connection->output, parameters);
    json_decref(parameters);
    answer(connection);
}

void connection_refuse(struct connection *connection, const char *name, const char *key,
                       const char *text)
{
    varlink_put_error(&connection->output, name, key, text);
    answer(connection);
}

void connection_fail(struct connection *connection, int code, const struct error *error)
{
    const char *name = code == ERROR_DENIED  ? VARLINK_PERMISSION_DENIED
                       : code == ERROR_LIMIT ? VARLINK_LIMIT_REACHED
                                             : VARLINK_FAILED;
    connection_refuse(connection, name, "message", error->message);
}

static int start_transfer(struct connection *connection, struct extract *extract,
                          struct error *error)
{
    const struct extract_summary *summary = &extract->summary;
    json_auto_t *window = window_to_json(summary->from_wall, summary->until_wall);
    json_auto_t *reply = json_pack("{s{sI sO sb}}", "transfer", "size", (json_int_t)summary->bytes,
                                   "window", window, "is_incomplete", summary->is_incomplete);
    varlink_put_reply(&connection->output, reply);
    if (connection->output.failed)
        return error_no_memory(error);
    return transfer_start(connection->socket, buffer_bytes(&connection->output), extract,
                          connection->writable, &connection->transfer, error);
}

void connection_send_extract(void *context, struct outcome *outcome)
{
    struct connection *connection = context;
    struct error error = outcome->error;
    const int result =
        outcome->code < 0 ? outcome->code : start_transfer(connection, outcome->extract, &error);
    if (result < 0) {
        buffer_clear(&connection->output);
        connection_fail(connection, result, &error);
        return;
    }
    outcome->extract = NULL;
    connection->state = CONNECTION_TRANSFERRING;
    event_del(connection->readable);
}

static void fail_and_end(struct connection *connection, int code, const struct error *error)
{
    connection->is_last_answer = true;
    connection_fail(connection, code, error);
}

static void serve(struct connection *connection, size_t size)
{
    struct buffer *input = &connection->input;
    struct error error;
    const int result =
        varlink_parse_call((struct bytes){input->data, size}, &connection->message, &error);
    input->size -= size + 1;
    memmove(input->data, input->data + size + 1, input->size);

    if (result < 0) {
        fail_and_end(connection, result, &error);
    } else if (call_parse(&connection->message, &connection->call, &connection->output) < 0) {
        answer(connection);
    } else {
        connection->state = CONNECTION_SERVING;
        event_del(connection->readable);
        event_del(connection->deadline);
        connection->handlers.on_call(connection->handlers.context, connection, &connection->call);
    }
}

static void take_next_call(struct connection *connection)
{
    const struct buffer *input = &connection->input;
    const uint8_t *terminator = input->size ? memchr(input->data, 0, input->size) : NULL;
    struct error error;
    if (terminator) {
        serve(connection, (size_t)(terminator - input->data));
    } else if (input->size >= VARLINK_MAX_CALL) {
        error_set(&error, 0, "the request is over the limit of %u bytes", VARLINK_MAX_CALL);
        fail_and_end(connection, ERROR_LIMIT, &error);
    } else if (connection->has_input_ended && input->size > 0) {
        error_set(&error, 0, "the message is not Varlink: it does not end with a NUL");
        fail_and_end(connection, -EBADMSG, &error);
    } else if (connection->has_input_ended || event_add(connection->readable, NULL) < 0) {
        end(connection);
    }
}

static void on_readable(evutil_socket_t socket, short what, void *context)
{
    (void)what;
    struct connection *connection = context;
    const bool is_serving = connection->state == CONNECTION_SERVING;
    uint8_t chunk[READ_SIZE];
    const size_t room = is_serving ? sizeof chunk : VARLINK_MAX_CALL - connection->input.size;
    const ssize_t size = read(socket, chunk, MIN(room, sizeof chunk));
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    connection->has_input_ended = size <= 0;

    if (is_serving) {
        /* Only a call that ends the connection watches for a hangup, so more input is dropped. */
        if (size <= 0) {
            event_del(connection->readable);
            connection->on_hangup(connection->hangup_context);
        }
        return;
    }
    if (size > 0)
        buffer_put(&connection->input, chunk, (size_t)size);
    struct error error;
    if (connection->input.failed)
        fail_and_end(connection, error_no_memory(&error), &error);
    else
        take_next_call(connection);
}

static void on_writable(evutil_socket_t socket, short what, void *context)
{
    (void)socket, (void)what;
    struct connection *connection = context;
    if (connection->state == CONNECTION_TRANSFERRING) {
        end(connection);
        return;
    }
    const int result = send_output(connection);
    if (result == -EAGAIN && event_add(connection->writable, NULL) == 0)
        return;
    if (result < 0 || connection->is_last_answer) {
        end(connection);
        return;
    }
    buffer_free(&connection->output);
    connection->sent = 0;
    varlink_call_release(&connection->message);
    connection->state = CONNECTION_READING;
    take_next_call(connection);
}

static void on_deadline(evutil_socket_t socket, short what, void *context)
{
    (void)socket, (void)what;
    struct connection *connection = context;
    if (connection->state != CONNECTION_READING) {
        end(connection);
        return;
    }
    struct error error;
    error_set(&error, 0, "no whole request came within the limit of %d s", CONNECTION_IDLE_SECONDS);
    fail_and_end(connection, ERROR_LIMIT, &error);
}

static void free_events(struct connection *connection)
{
    loop_free_event(connection->readable);
    loop_free_event(connection->writable);
    loop_free_event(connection->deadline);
}

struct connection *connection_new(struct event_base *base, int socket, const struct peer *peer,
                                  const struct connection_handlers *handlers)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return NULL;
    *connection = (struct connection){
        .socket = socket,
        .peer = *peer,
        .handlers = *handlers,
        .readable = event_new(base, socket, EV_READ | EV_PERSIST, on_readable, connection),
        .writable = event_new(base, socket, EV_WRITE, on_writable, connection),
        .deadline = evtimer_new(base, on_deadline, connection),
    };
    if (connection->readable && connection->writable && connection->deadline &&
        event_add(connection->readable, NULL) == 0 && set_deadline(connection) == 0)
        return connection;
    free_events(connection);
    free(connection);
    return NULL;
}

void connection_free(struct connection *connection)
{
    transfer_free(connection->transfer);
    free_events(connection);
    close(connection->socket);
    peer_release(&connection->peer);
    buffer_free(&connection->input);
    buffer_free(&connection->output);
    varlink_call_release(&connection->message);
    free(connection);
}

const struct peer *connection_peer(const struct connection *connection)
{
    return &connection->peer;
}

bool connection_wants_transfer(const struct connection *connection)
{
    return connection->state == CONNECTION_TRANSFERRING ||
           (connection->state == CONNECTION_SERVING && method_transfers(connection->call.method));
}

void connection_watch_hangup(struct connection *connection, void (*on_hangup)(void *context),
                             void *context)
{
    connection->on_hangup = on_hangup;
    connection->hangup_context = context;
    event_add(connection->readable, NULL);
}
