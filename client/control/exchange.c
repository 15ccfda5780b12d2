#include "client/control/exchange.h"

#include <sys/socket.h>

#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define READ_SIZE (64 * KIB)
#define LONGEST_WAIT (365 * DAY)

enum {
    GOES_ON,
    IS_DONE,
};

static void hang_up(struct exchange *exchange)
{
    if (exchange->readable)
        event_free(TAKE_POINTER(exchange->readable));
    if (exchange->deadline)
        event_free(TAKE_POINTER(exchange->deadline));
    link_close(&exchange->link);
    buffer_free(&exchange->input);
}

static void finish(struct exchange *exchange, int code)
{
    hang_up(exchange);
    exchange->code = MIN(code, 0);
    exchange->errand->progress.total -= exchange->bytes_left;
    exchange->errand->on_done(exchange->errand->context, exchange);
}

static int wait_for_more(struct exchange *exchange, uint64_t extra)
{
    const struct timeval limit =
        clock_timeval(MIN(time_add(exchange->errand->patience, extra), LONGEST_WAIT));
    event_base_update_cache_time(exchange->errand->base);
    return evtimer_add(exchange->deadline, &limit) < 0 ? error_no_memory(&exchange->error)
                                                       : GOES_ON;
}

/* A call fits a socket's buffer. If the other side has gone, reading will tell why. */
static int send_call(struct exchange *exchange, const struct call *call, uint64_t expected_wait)
{
    CLEANUP(buffer_free) struct buffer message = {0};
    const int result = call_put(&message, call, &exchange->error);
    if (result < 0)
        return result;
    if (send(exchange->link.socket, message.data, message.size, MSG_NOSIGNAL) < 0 &&
        errno != EPIPE && errno != ECONNRESET)
        return error_set_errno(&exchange->error, -errno, "cannot write to the daemon");
    return wait_for_more(exchange, expected_wait);
}

static int take_recording(struct exchange *exchange, const uint8_t *data, size_t size)
{
    size = (size_t)MIN(size, exchange->bytes_left);
    int result = download_write(&exchange->download, data, size, &exchange->error);
    if (result < 0)
        return result;
    exchange->bytes_left -= size;
    exchange->errand->progress.done += size;
    progress_draw(&exchange->errand->progress);
    if (exchange->bytes_left > 0)
        return wait_for_more(exchange, 0);
    result = download_finish(&exchange->download, &exchange->error);
    return result < 0 ? result : IS_DONE;
}

static int fetch_pin(struct exchange *exchange)
{
    const char *path = varlink_get_text(exchange->reply, "path");
    struct call fetch = call_of(METHOD_FETCH);
    fetch.id = *path ? path : varlink_get_text(exchange->reply, "id");
    buffer_clear(&exchange->input);
    return send_call(exchange, &fetch, (uint64_t)varlink_get_integer(exchange->reply, "pending"));
}

static int take_reply(struct exchange *exchange, size_t size)
{
    const struct buffer *input = &exchange->input;
    json_auto_t *reply = NULL;
    const int result =
        varlink_parse_reply((struct bytes){input->data, size}, &reply, &exchange->error);
    if (result < 0)
        return result;
    if (!exchange->reply) {
        exchange->reply = json_incref(reply);
        if (!exchange->errand->wants_recording)
            return IS_DONE;
        if (exchange->errand->call->method == METHOD_TRIGGER)
            return fetch_pin(exchange);
    }

    exchange->transfer = json_incref(json_object_get(reply, "transfer"));
    const int64_t bytes = varlink_get_integer(exchange->transfer, "size");
    if (bytes <= 0)
        return error_set(&exchange->error, -EBADMSG, "the answer announces no recording");
    exchange->bytes_left = (uint64_t)bytes;
    exchange->errand->progress.total += exchange->bytes_left;
    return take_recording(exchange, input->data + size + 1, input->size - size - 1);
}

static int receive(struct exchange *exchange)
{
    uint8_t chunk[READ_SIZE];
    const ssize_t size = read(exchange->link.socket, chunk, sizeof chunk);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return GOES_ON;
    if (size <= 0) {
        const int code = link_explain_end(&exchange->link, &exchange->error);
        return !exchange->transfer
                   ? code
                   : error_prefix(&exchange->error, code, "the recording broke off with %s to go",
                                  quantity_size(exchange->bytes_left).text);
    }
    if (exchange->transfer)
        return take_recording(exchange, chunk, (size_t)size);

    struct buffer *input = &exchange->input;
    const size_t held = input->size;
    buffer_put(input, chunk, (size_t)size);
    if (input->failed)
        return error_no_memory(&exchange->error);
    const uint8_t *terminator = memchr(chunk, 0, (size_t)size);
    if (terminator)
        return take_reply(exchange, held + (size_t)(terminator - chunk));
    if (input->size > VARLINK_MAX_REPLY)
        return error_set(&exchange->error, -EMSGSIZE, "the answer is over the limit of %s",
                         quantity_size(VARLINK_MAX_REPLY).text);
    return GOES_ON;
}

static void on_readable(evutil_socket_t socket, short what, void *context)
{
    (void)socket, (void)what;
    const int result = receive(context);
    if (result != GOES_ON)
        finish(context, result);
}

static void on_deadline(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct exchange *exchange = context;
    finish(exchange, error_set(&exchange->error, -ETIMEDOUT,
                               "no answer within the time limit of %s (--timeout)",
                               quantity_duration(exchange->errand->patience).text));
}

static int begin(struct exchange *exchange)
{
    const struct errand *errand = exchange->errand;
    struct error *error = &exchange->error;
    int result = errand->wants_recording ? download_open(&exchange->download, errand->output,
                                                         exchange->target, errand->is_fleet, error)
                                         : 0;
    if (result < 0 ||
        (result = link_open(&exchange->link, exchange->target, errand->is_fleet, error)) < 0)
        return result;

    exchange->readable =
        event_new(errand->base, exchange->link.socket, EV_READ | EV_PERSIST, on_readable, exchange);
    exchange->deadline = evtimer_new(errand->base, on_deadline, exchange);
    if (!exchange->readable || !exchange->deadline || event_add(exchange->readable, NULL) < 0)
        return error_no_memory(error);
    const struct call *call = errand->call;
    return send_call(exchange, call, call->method == METHOD_RECORD ? call->duration : 0);
}

void exchange_start(struct exchange *exchange, struct errand *errand, const struct target *target)
{
    *exchange = (struct exchange){
        .errand = errand, .target = target, .download = DOWNLOAD_CLOSED, .link = LINK_CLOSED};
    const int result = begin(exchange);
    if (result < 0)
        finish(exchange, result);
}

void exchange_hurry(struct exchange *exchange)
{
    if (exchange->readable)
        shutdown(exchange->link.socket, SHUT_WR);
}

void exchange_release(struct exchange *exchange)
{
    if (!exchange->errand)
        return;
    hang_up(exchange);
    download_release(&exchange->download);
    json_decref(exchange->reply);
    json_decref(exchange->transfer);
    *exchange = (struct exchange){0};
}
