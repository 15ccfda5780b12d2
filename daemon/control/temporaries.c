#include "daemon/control/temporaries.h"

#include <errno.h>

#include "lib/base/clock.h"

#define MAX_DURATION DAY
#define TEMPORARIES_MAX 4

struct temporaries {
    const struct recorder_context *context;
    struct temporary {
        struct request_worker *requests;
        struct recorder *recorder; /* NULL if this one is free */
        struct connection *client;
    } all[TEMPORARIES_MAX];
};

struct temporaries *temporaries_new(const struct recorder_context *context)
{
    struct temporaries *temporaries = calloc(1, sizeof *temporaries);
    if (temporaries)
        temporaries->context = context;
    return temporaries;
}

size_t temporaries_count(const struct temporaries *temporaries)
{
    size_t count = 0;
    for (size_t i = 0; i < TEMPORARIES_MAX; i++)
        count += temporaries->all[i].recorder != NULL;
    return count;
}

static void discard(struct temporary *temporary)
{
    recorder_discard(temporary->recorder);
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
    const char *name = recorder_settings(temporary->recorder)->name;
    const struct request_range everything = {WALL_TIME_FIRST, WALL_TIME_LAST, &name, 1};
    if (request_fetch(temporary->requests, &everything, on_collected, temporary))
        return;
    struct error error;
    connection_fail(temporary->client, error_no_memory(&error), &error);
    discard(temporary);
}

static void stop_early(void *context)
{
    const struct temporary *temporary = context;
    recorder_stop(temporary->recorder);
}

static int open_recorder(const struct recorder_context *context, const struct call *call,
                         struct recorder **recorder, struct error *error)
{
    char name[CONFIG_MAX_NAME];
    snprintf(name, sizeof name, "record-%s", incident_id_new().text);
    const struct recorder_arguments arguments = {
        .events = call->events.items, .event_count = call->events.count, .scope = call->scope};
    struct recorder_config *settings;
    int result = recorder_config_for_record(name, &arguments, &settings, error);
    if (result < 0)
        return result;
    result = recorder_new(context, settings, recorder, error);
    recorder_config_drop(settings);
    return result;
}

int temporaries_start(struct temporaries *temporaries, struct connection *client,
                      const struct call *call, struct error *error)
{
    if (call->duration > MAX_DURATION)
        return error_set(error, ERROR_LIMIT,
                         "a temporary recorder runs for at most 24h: declare a [recorder] instead");
    struct temporary *temporary = temporaries->all;
    while (temporary->recorder)
        if (++temporary == temporaries->all + TEMPORARIES_MAX)
            return error_set(error, ERROR_LIMIT,
                             "the limit of %d temporary recorders is reached: try again later",
                             TEMPORARIES_MAX);

    struct recorder *recorder;
    int result = open_recorder(temporaries->context, call, &recorder, error);
    if (result < 0)
        return result;
    *temporary = (struct temporary){temporaries->context->requests, recorder, client};
    if ((result = recorder_start(recorder, call->duration, error)) < 0) {
        discard(temporary);
        return result;
    }
    recorder_watch_end(recorder, collect, temporary);
    connection_watch_hangup(client, stop_early, temporary);
    return 0;
}

void temporaries_dismiss(struct temporaries *temporaries)
{
    struct error error;
    error_set(&error, 0, "the daemon is stopping");
    for (size_t i = 0; i < TEMPORARIES_MAX; i++) {
        struct temporary *temporary = &temporaries->all[i];
        if (temporary->recorder && recorder_is_running(temporary->recorder)) {
            connection_fail(temporary->client, -ESHUTDOWN, &error);
            discard(temporary);
        }
    }
}
