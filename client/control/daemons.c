#include "client/control/daemons.h"

#include "client/control/ask.h"

static int keep_recording(void *context, struct exchange *exchange, size_t place,
                          struct error *error)
{
    struct fetched *fetched = context;
    struct fetched_recording recording = {.name = strdup(exchange->target->name), .place = place};
    if (!recording.name || !ARRAY_RESERVE(&fetched->recordings, 1)) {
        free(recording.name);
        return error_no_memory(error);
    }
    recording.descriptor = take_descriptor(&exchange->download.unnamed);
    snprintf(recording.path, sizeof recording.path, "/proc/self/fd/%d", recording.descriptor);
    fetched->recordings.items[fetched->recordings.count++] = recording;
    return 0;
}

static int compare_places(const void *left, const void *right)
{
    return COMPARE(((const struct fetched_recording *)left)->place,
                   ((const struct fetched_recording *)right)->place);
}

int daemons_fetch(struct invocation *invocation, struct fetched *fetched, struct error *error)
{
    struct round round = {.call = call_of(METHOD_FETCH),
                          .wants_recording = true,
                          .on_answer = keep_recording,
                          .context = fetched};
    CLEANUP(buffer_free) struct buffer names = {0};
    int result = ask_select(invocation, &round.call, &names, error);
    if (result == 0)
        result = round_run(invocation, &round, error);
    ARRAY_SORT(&fetched->recordings, compare_places);
    return result;
}

void fetched_release(struct fetched *fetched)
{
    ARRAY_FOR_EACH(recording, &fetched->recordings) {
        free(recording->name);
        close_descriptor(&recording->descriptor);
    }
    ARRAY_FREE(&fetched->recordings);
}

/* Nulls hold the places of those that have not answered. */
static int keep_status(void *context, struct exchange *exchange, size_t place, struct error *error)
{
    json_t *statuses = context;
    while (json_array_size(statuses) <= place)
        if (json_array_append(statuses, json_null()) < 0)
            return error_no_memory(error);
    if (json_object_set_new(exchange->reply, "daemon", varlink_text(exchange->target->name)) < 0)
        return error_no_memory(error);
    json_array_set(statuses, place, exchange->reply);
    return 0;
}

int daemons_status(struct invocation *invocation, json_t **statuses, struct error *error)
{
    json_auto_t *all = json_array();
    const struct round round = {
        .call = call_of(METHOD_STATUS), .on_answer = keep_status, .context = all};
    const int result = all ? round_run(invocation, &round, error) : error_no_memory(error);
    if (result < 0)
        return result;
    for (size_t i = json_array_size(all); i-- > 0;)
        if (json_is_null(json_array_get(all, i)))
            json_array_remove(all, i);
    *statuses = TAKE_POINTER(all);
    return 0;
}
