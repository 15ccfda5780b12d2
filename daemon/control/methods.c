#include "daemon/control/methods.h"

#include "daemon/control/store_calls.h"
#include "lib/base/clock.h"

#define DEFAULT_FETCH (5 * MINUTE)

/* Unless it fails, it sees to an answer. */
typedef int method_handler(struct control *control, struct connection *client,
                           const struct call *call, struct error *error);

enum access {
    ACCESS_QUERY,   /* whoever can reach the control socket */
    ACCESS_AUDITED, /* the same, and it is logged */
    ACCESS_ADMIN,
};

static int serve_info(struct control *control, struct connection *client, const struct call *call,
                      struct error *error)
{
    (void)control, (void)call, (void)error;
    connection_reply(client, json_pack("{ss ss ss ss s[ss]}", "vendor", PACKAGE_NAME, "product",
                                       "perftaped", "version", PACKAGE_VERSION, "url", PACKAGE_URL,
                                       "interfaces", VARLINK_SERVICE, VARLINK_INTERFACE));
    return 0;
}

static int serve_description(struct control *control, struct connection *client,
                             const struct call *call, struct error *error)
{
    (void)control, (void)error;
    const char *description = varlink_describe(call->interface);
    if (description)
        connection_reply(client, json_pack("{ss}", "description", description));
    else
        connection_refuse(client, VARLINK_INTERFACE_NOT_FOUND, "interface", call->interface);
    return 0;
}

static int serve_status(struct control *control, struct connection *client, const struct call *call,
                        struct error *error)
{
    (void)call, (void)error;
    connection_reply(client, status_of_daemon(control));
    return 0;
}

static int serve_events(struct control *control, struct connection *client, const struct call *call,
                        struct error *error)
{
    (void)control, (void)error;
    connection_reply(client, status_of_events(call->pattern));
    return 0;
}

static void send_listing(void *context, struct outcome *outcome)
{
    if (outcome->code < 0)
        connection_fail(context, outcome->code, &outcome->error);
    else
        connection_reply(context, listing_to_json(outcome));
}

static int serve_files(struct control *control, struct connection *client, const struct call *call,
                       struct error *error)
{
    struct request_range range;
    const int result = range_of_call(call, TIME_NEVER, &range, error);
    if (result < 0)
        return result;
    struct request_worker *requests = control->shared.requests;
    const bool is_asked = call->method == METHOD_LIST
                              ? request_list(requests, &range, send_listing, client)
                              : request_rotate(requests, &range, send_listing, client);
    return is_asked ? 0 : error_no_memory(error);
}

static int serve_fetch(struct control *control, struct connection *client, const struct call *call,
                       struct error *error)
{
    if (call->id)
        return triggers_fetch_pin(control->triggers, client, call->id, error);
    struct request_range range;
    const int result = range_of_call(call, DEFAULT_FETCH, &range, error);
    if (result < 0)
        return result;
    return request_fetch(control->shared.requests, &range, connection_send_extract, client)
               ? 0
               : error_no_memory(error);
}

static int serve_switch(struct control *control, struct connection *client, const struct call *call,
                        struct error *error)
{
    struct recorder *recorder;
    int result = recorder_set_require(control->recorders, call->name, &recorder, error);
    if (result < 0)
        return result;
    const bool was_running = recorder_is_running(recorder);
    if (call->method == METHOD_STOP)
        recorder_stop(recorder);
    else if ((result = recorder_start(recorder, call->duration, error)) < 0)
        return result;
    const bool has_changed = was_running != recorder_is_running(recorder);
    background_wait(control->shared.background, BACKGROUND_PATIENCE);
    connection_reply(client, json_pack("{ss sb}", "name", call->name, "changed", has_changed));
    return 0;
}

static int serve_reload(struct control *control, struct connection *client, const struct call *call,
                        struct error *error)
{
    (void)call;
    return control->reload(control->shared.listener, client, error);
}

static int serve_record(struct control *control, struct connection *client, const struct call *call,
                        struct error *error)
{
    return temporaries_start(control->temporaries, client, call, error);
}

/* An application's pins are automatic, so that it cannot fill the quota for good. */
static int serve_trigger(struct control *control, struct connection *client,
                         const struct call *call, struct error *error)
{
    struct call firing = *call;
    firing.automatic |= connection_peer(client)->is_trigger_only;
    return triggers_fire(control->triggers, client, &firing, error);
}

static int serve_unpin(struct control *control, struct connection *client, const struct call *call,
                       struct error *error)
{
    return request_unpin(control->shared.requests, call->id, send_listing, client)
               ? 0
               : error_no_memory(error);
}

static const struct {
    const char *action;
    enum access access;
    method_handler *serve;
} methods[METHOD_COUNT] = {
    [METHOD_GET_INFO] = {"describe", ACCESS_QUERY, serve_info},
    [METHOD_GET_INTERFACE_DESCRIPTION] = {"describe", ACCESS_QUERY, serve_description},
    [METHOD_STATUS] = {"status", ACCESS_QUERY, serve_status},
    [METHOD_EVENTS] = {"events", ACCESS_QUERY, serve_events},
    [METHOD_LIST] = {"list", ACCESS_QUERY, serve_files},
    [METHOD_ROTATE] = {"rotate", ACCESS_AUDITED, serve_files},
    [METHOD_FETCH] = {"fetch", ACCESS_AUDITED, serve_fetch},
    [METHOD_TRIGGER] = {"trigger", ACCESS_AUDITED, serve_trigger},
    [METHOD_START] = {"start", ACCESS_ADMIN, serve_switch},
    [METHOD_STOP] = {"stop", ACCESS_ADMIN, serve_switch},
    [METHOD_RELOAD] = {"reload", ACCESS_ADMIN, serve_reload},
    [METHOD_RECORD] = {"record", ACCESS_ADMIN, serve_record},
    [METHOD_UNPIN] = {"unpin", ACCESS_ADMIN, serve_unpin},
};

static int check_application(const struct config *config, const struct call *call,
                             struct error *error)
{
    if (call->method == METHOD_GET_INFO || call->method == METHOD_GET_INTERFACE_DESCRIPTION)
        return 0;
    if (call->method != METHOD_TRIGGER)
        return error_set(error, ERROR_DENIED,
                         "permission denied: this socket only fires triggers; %s needs the "
                         "control socket",
                         methods[call->method].action);
    if (!config_find_trigger(config, call->name))
        return error_set(error, ERROR_DENIED,
                         "permission denied: this socket only fires declared triggers, and there "
                         "is no [trigger %s]",
                         call->name);
    if (call->before != DURATION_UNSET || call->after != DURATION_UNSET ||
        call->since.kind != INSTANT_UNSET || call->until.kind != INSTANT_UNSET ||
        call->recorders.count > 0 || call->force)
        return error_set(error, ERROR_DENIED,
                         "permission denied: on this socket a trigger takes only an id and a "
                         "note; its section sets the rest");
    return 0;
}

static int check_access(const struct config *config, const struct peer *peer,
                        const struct call *call, struct error *error)
{
    if (peer->is_trigger_only)
        return check_application(config, call, error);
    const struct group_config *admins = &config->admin_group;
    if (methods[call->method].access == ACCESS_ADMIN && !peer_is_owner(peer) &&
        (admins->id == NO_GROUP || !peer_is_in_group(peer, admins->id)))
        return error_set(error, ERROR_DENIED,
                         "permission denied: %s takes root, the daemon's user or a member of %s",
                         methods[call->method].action, admins->name ? admins->name : "admin-group");
    if (call->method == METHOD_RECORD && !config->allow_record)
        return error_set(error, ERROR_DENIED,
                         "permission denied: the configuration has allow-record = no");
    return 0;
}

static void audit(const struct peer *peer, const struct call *call, bool is_allowed)
{
    CLEANUP(buffer_free) struct buffer subject = {0};
    const char *const words[] = {call->name, call->id, call->scope};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (words[i])
            buffer_printf(&subject, " %s", words[i]);
    const struct call_list *list = call->events.count ? &call->events : &call->recorders;
    for (size_t i = 0; i < list->count; i++)
        buffer_printf(&subject, " %s", list->items[i]);
    peer_audit(peer, methods[call->method].action,
               subject.size && !subject.failed ? (const char *)subject.data + 1 : "", is_allowed);
}

void methods_serve(void *context, struct connection *connection, const struct call *call)
{
    struct control *control = context;
    const struct peer *peer = connection_peer(connection);
    struct error error;
    int result = check_access(control->shared.config, peer, call, &error);
    if (result < 0 || methods[call->method].access != ACCESS_QUERY)
        audit(peer, call, result == 0);
    if (result == 0)
        result = methods[call->method].serve(control, connection, call, &error);
    if (result < 0)
        connection_fail(connection, result, &error);
}
