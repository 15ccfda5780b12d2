#include "daemon/control/temporaries.h"

#include <errno.h>

#include "lib/base/clock.h"

#define MAX_DURATION DAY

static void discard(struct temporary *temporary)
{
    slot_watch_end(temporary->slot, NULL, NULL);
    slot_close_store(temporary->slot);
    slot_free(temporary->slot);
    *temporary = (struct temporary){0};
}

static void on_collected(void *context, struct outcome *outcome)
{
    struct temporary *temporary = context;
    connection_send_extract(temporary->client, outcome);
    discard(temporary);
}

static void collect(void *context)
{
    struct temporary *temporary = context;
    const char *name = slot_settings(temporary->slot)->name;
    const struct selection everything = {MOMENT_FIRST, MOMENT_LAST, &name, 1};
    if (request_fetch(temporary->context->requests, &everything, on_collected, temporary))
        return;
    struct error error;
    connection_fail(temporary->client, error_no_memory(&error), &error);
    discard(temporary);
}

static void stop_early(void *context)
{
    const struct temporary *temporary = context;
    slot_stop(temporary->slot);
}

static int open_slot(const struct slot_context *context, const struct call *call,
                     struct slot **slot, struct error *error)
{
    char name[CONFIG_MAX_NAME];
    snprintf(name, sizeof name, "record-%s", incident_id_new().text);
    const struct recorder_arguments arguments = {
        .events = call->events.items, .event_count = call->events.count, .scope = call->scope};
    struct recorder_config *settings;
    int result = recorder_config_for_record(name, &arguments, &settings, error);
    if (result < 0)
        return result;
    result = slot_new(context, settings, slot, error);
    recorder_config_drop(settings);
    return result;
}

int temporaries_start(struct temporaries *temporaries, const struct slot_context *context,
                      struct connection *client, const struct call *call, struct error *error)
{
    if (call->duration > MAX_DURATION)
        return error_set(error, ERROR_LIMIT,
                         "a temporary recorder runs for at most 24h: declare a [recorder] instead");
    struct temporary *temporary = temporaries->all;
    while (temporary->slot)
        if (++temporary == temporaries->all + TEMPORARIES_MAX)
            return error_set(error, ERROR_LIMIT,
                             "the limit of %d temporary recorders is reached: try again later",
                             TEMPORARIES_MAX);

    struct slot *slot;
    int result = open_slot(context, call, &slot, error);
    if (result < 0)
        return result;
    *temporary = (struct temporary){.context = context, .slot = slot, .client = client};
    if ((result = slot_start(slot, call->duration, error)) < 0) {
        discard(temporary);
        return result;
    }
    slot_watch_end(slot, collect, temporary);
    connection_watch_hangup(client, stop_early, temporary);
    return 0;
}

void temporaries_dismiss(struct temporaries *temporaries)
{
    struct error error;
    error_set(&error, 0, "the daemon is stopping");
    for (size_t i = 0; i < TEMPORARIES_MAX; i++) {
        struct temporary *temporary = &temporaries->all[i];
        if (temporary->slot && slot_is_running(temporary->slot)) {
            connection_fail(temporary->client, -ESHUTDOWN, &error);
            discard(temporary);
        }
    }
}
