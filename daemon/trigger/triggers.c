#include "daemon/trigger/triggers.h"

#include <errno.h>

#include "daemon/log.h"
#include "daemon/trigger/firings.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

/* Of manual and of automatic pins each, so that a crash loop cannot keep out an incident. */
#define MAX_PENDING 32
#define MAX_AFTER DAY

/* A pin that the request worker has been asked for. */
struct pending {
    struct triggers *triggers;
    char name[CALL_MAX_NAME + 1];
    char id[CALL_MAX_NAME + 1];
    bool is_automatic;
    struct connection *client; /* that waits for the reply, or NULL */
    ARRAY(struct connection *) fetchers;
};

struct triggers {
    const struct recorder_context *context;
    const struct recorder_set *recorders;
    struct trigger_answers answers;
    struct firings firings;
    ARRAY(struct pending *) pending;
};

/* One firing, with the trigger's defaults applied. */
struct firing {
    const struct trigger_config *declared; /* or NULL */
    struct pin_label label;
    struct request_range range;
    ARRAY(const char *) recorders;
    uint64_t left; /* until its window ends */
};

struct triggers *triggers_new(const struct recorder_context *context,
                              const struct recorder_set *recorders, struct trigger_answers answers)
{
    struct triggers *triggers = malloc(sizeof *triggers);
    if (triggers)
        *triggers =
            (struct triggers){.context = context, .recorders = recorders, .answers = answers};
    return triggers;
}

static void fail_fetchers(struct pending *pending, int code, const struct error *error)
{
    ARRAY_FOR_EACH(fetcher, &pending->fetchers)
        pending->triggers->answers.fail(*fetcher, code, error);
    ARRAY_FREE(&pending->fetchers);
}

void triggers_dismiss_clients(struct triggers *triggers)
{
    struct error error;
    error_set(&error, 0, "the daemon is stopping: it saves the pin as far as it was recorded");
    ARRAY_FOR_EACH(pending, &triggers->pending)
        fail_fetchers(*pending, -ESHUTDOWN, &error);
}

void triggers_free(struct triggers *triggers)
{
    if (!triggers)
        return;
    ARRAY_FOR_EACH(pending, &triggers->pending)
        free(*pending);
    ARRAY_FREE(&triggers->pending);
    firings_release(&triggers->firings);
    free(triggers);
}

/* Takes `more`, the members that depend on the state. */
static void reply(const struct triggers *triggers, struct connection *client, const char *name,
                  const char *id, const char *state, json_t *more)
{
    json_auto_t *parameters = json_pack("{ss ss ss}", "id", id, "name", name, "state", state);
    const bool is_whole = json_object_update(parameters, more) == 0;
    json_decref(more);
    triggers->answers.reply(client, is_whole ? json_incref(parameters) : NULL);
}

static int send_pin(const struct triggers *triggers, struct connection *client, const char *pin,
                    struct error *error)
{
    return request_fetch_pin(triggers->context->requests, pin, triggers->answers.send_extract,
                             client)
               ? 0
               : error_no_memory(error);
}

static void announce(struct pending *pending, const struct listed_recording *pin)
{
    char field[CALL_MAX_NAME + 32];
    snprintf(field, sizeof field, "PERFTAPE_PIN_ID=%s", pending->id);
    log_message(LOG_NOTICE, (const char *const[]){field, NULL}, "trigger %s saved %s (%s, id %s)",
                pending->name, pin->path, quantity_size(pin->bytes).text, pending->id);

    if (pending->client) {
        json_auto_t *window = window_to_json(pin->from_wall, pin->until_wall);
        json_auto_t *path = varlink_text(pin->path);
        reply(pending->triggers, pending->client, pending->name, pending->id, "saved",
              json_pack("{sO sO sI}", "window", window, "path", path, "bytes",
                        (json_int_t)pin->bytes));
    }
    ARRAY_FOR_EACH(fetcher, &pending->fetchers) {
        struct error error;
        const int result = send_pin(pending->triggers, *fetcher, pin->path, &error);
        if (result < 0)
            pending->triggers->answers.fail(*fetcher, result, &error);
    }
    ARRAY_FREE(&pending->fetchers);
}

static void on_pinned(void *context, struct outcome *outcome)
{
    struct pending *pending = context;
    if (outcome->code == 0) {
        announce(pending, &outcome->recordings[0]);
    } else {
        log_error("trigger %s saved nothing: %s", pending->name, outcome->error.message);
        if (pending->client)
            pending->triggers->answers.fail(pending->client, outcome->code, &outcome->error);
        fail_fetchers(pending, outcome->code, &outcome->error);
    }

    __typeof__(pending->triggers->pending) *all = &pending->triggers->pending;
    size_t kept = 0;
    ARRAY_FOR_EACH(other, all)
        if (*other != pending)
            all->items[kept++] = *other;
    all->count = kept;
    free(pending);
}

static int choose_window(struct firing *firing, const struct call *call, uint64_t time,
                         struct error *error)
{
    const struct trigger_config *declared = firing->declared;
    uint64_t before = declared ? declared->before : TRIGGER_DEFAULT_BEFORE;
    uint64_t after = declared ? declared->after : TRIGGER_DEFAULT_AFTER;
    if (call->since.kind != INSTANT_UNSET)
        after = 0;
    before = call->before == DURATION_UNSET ? before : call->before;
    after = call->after == DURATION_UNSET ? after : call->after;

    const int64_t now = (int64_t)clock_read(CLOCK_REALTIME);
    const int64_t then = wall_add(now, -(int64_t)time_subtract(clock_now(), time));
    struct request_range *range = &firing->range;
    range->until = wall_time_of(
        call->until, now, (struct wall_time){wall_add(then, (int64_t)MIN(after, INT64_MAX)), true});
    struct wall_time start = wall_time_of(call->until, now, (struct wall_time){then, true});
    start.wall = wall_add(MIN(start.wall, then), -(int64_t)MIN(before, INT64_MAX));
    range->since = wall_time_of(call->since, now, start);

    firing->left = time_subtract((uint64_t)range->until.wall, (uint64_t)now);
    if (range->since.wall > range->until.wall)
        return error_set(error, -EINVAL, "the window ends before it begins");
    if (firing->left > MAX_AFTER)
        return error_set(error, ERROR_LIMIT,
                         "a window can end at most 24h ahead: pin it afterwards with --since");
    return 0;
}

static int choose_recorders(const struct triggers *triggers, struct firing *firing,
                            const struct call *call, struct error *error)
{
    const struct trigger_config *declared = firing->declared;
    const char *const *names = call->recorders.items;
    size_t count = call->recorders.count;
    if (count == 0 && declared) {
        names = (const char *const *)declared->recorders.items;
        count = declared->recorders.count;
    }
    const char *detail = declared && count > 0 ? declared->start : NULL;
    for (size_t i = 0; i < count; i++) {
        struct recorder *recorder;
        const int result = recorder_set_require(triggers->recorders, names[i], &recorder, error);
        if (result < 0)
            return result;
        if (!ARRAY_PUSH(&firing->recorders, names[i]))
            return error_no_memory(error);
        if (detail && strcmp(detail, names[i]) == 0)
            detail = NULL;
    }
    if (detail && !ARRAY_PUSH(&firing->recorders, detail))
        return error_no_memory(error);
    firing->range.recorders = firing->recorders.items;
    firing->range.recorder_count = firing->recorders.count;
    return 0;
}

static int check_room(const struct triggers *triggers, bool is_automatic, struct error *error)
{
    size_t alike = 0;
    ARRAY_FOR_EACH(pending, &triggers->pending)
        alike += (*pending)->is_automatic == is_automatic;
    if (alike < MAX_PENDING)
        return 0;
    return error_set(error, ERROR_LIMIT,
                     "the limit of %d pins that wait for their window to end is reached",
                     MAX_PENDING);
}

/* Without the detail, the pin is still worth having. */
static void start_detail(const struct triggers *triggers, const struct firing *firing)
{
    if (!firing->declared || !firing->declared->start || firing->left == 0)
        return;
    struct error error;
    struct recorder *recorder;
    if (recorder_set_require(triggers->recorders, firing->declared->start, &recorder, &error) < 0 ||
        recorder_start(recorder, firing->left, &error) < 0)
        log_warning("trigger %s: %s", firing->label.name, error.message);
}

static int ask_for_pin(struct triggers *triggers, const struct firing *firing,
                       struct connection *client, struct error *error)
{
    CLEANUP(free_pointer) struct pending *pending = malloc(sizeof *pending);
    if (!pending || !ARRAY_RESERVE(&triggers->pending, 1))
        return error_no_memory(error);
    *pending = (struct pending){.triggers = triggers,
                                .is_automatic = firing->label.is_automatic,
                                .client = firing->left == 0 ? client : NULL};
    snprintf(pending->name, sizeof pending->name, "%s", firing->label.name);
    snprintf(pending->id, sizeof pending->id, "%s", firing->label.id);
    if (!request_pin(triggers->context->requests, &firing->range, &firing->label, on_pinned,
                     pending))
        return error_no_memory(error);
    triggers->pending.items[triggers->pending.count++] = TAKE_POINTER(pending);
    return 0;
}

static bool is_selected(const struct firing *firing, const struct recorder *recorder)
{
    ARRAY_FOR_EACH(name, &firing->recorders)
        if (strcmp(*name, recorder_settings(recorder)->name) == 0)
            return true;
    return firing->recorders.count == 0;
}

/* Their rings hold only moments, so this cannot wait for the end of the window. */
static void snapshot_traces(const struct triggers *triggers, const struct firing *firing)
{
    ARRAY_FOR_EACH(recorder, recorder_set_all(triggers->recorders))
        if (is_selected(firing, *recorder))
            recorder_snapshot_trace(*recorder);
}

/* The window will begin no earlier than what is held now. */
static void reply_pending(const struct triggers *triggers, const struct firing *firing,
                          struct connection *client)
{
    int64_t oldest = (int64_t)clock_read(CLOCK_REALTIME);
    ARRAY_FOR_EACH(recorder, recorder_set_all(triggers->recorders)) {
        const int64_t held = is_selected(firing, *recorder) ? recorder_oldest_wall(*recorder) : 0;
        oldest = held ? MIN(oldest, held) : oldest;
    }
    json_auto_t *window =
        window_to_json(MAX(firing->range.since.wall, oldest), firing->range.until.wall);
    reply(triggers, client, firing->label.name, firing->label.id, "pending",
          json_pack("{sO sI}", "window", window, "pending", (json_int_t)firing->left));
}

static void release_firing(struct firing *firing)
{
    ARRAY_FREE(&firing->recorders);
}

/* `client` may be NULL. */
static int fire(struct triggers *triggers, struct connection *client, const struct call *call,
                uint64_t time, struct error *error)
{
    const struct incident_id fresh = incident_id_new();
    CLEANUP(release_firing)
    struct firing firing = {
        .declared = config_find_trigger(triggers->context->config, call->name),
        .label = {call->name, call->id ? call->id : fresh.text, call->note ? call->note : "",
                  call->automatic},
    };
    struct firing_count *count = firings_of(&triggers->firings, call->name, firing.declared);
    if (!count)
        return error_no_memory(error);

    /* A window that is pinned after the fact is no new occurrence. */
    const bool has_cooldown =
        firing.declared && call->since.kind == INSTANT_UNSET && call->until.kind == INSTANT_UNSET;
    const uint64_t cooldown_left =
        has_cooldown && count->last_time && !call->force
            ? time_subtract(time_add(count->last_time, firing.declared->cooldown), clock_now())
            : 0;
    if (cooldown_left > 0) {
        count->suppressed++;
        if (client)
            reply(triggers, client, call->name, count->last_id, "suppressed",
                  json_pack("{sI}", "cooldown", (json_int_t)MIN(cooldown_left, INT64_MAX)));
        return 0;
    }

    int result;
    if ((result = choose_window(&firing, call, time, error)) < 0 ||
        (result = choose_recorders(triggers, &firing, call, error)) < 0 ||
        (result = check_room(triggers, call->automatic, error)) < 0 ||
        (result = ask_for_pin(triggers, &firing, client, error)) < 0) {
        count->suppressed += result == ERROR_LIMIT;
        return result;
    }
    snapshot_traces(triggers, &firing);
    count->fired++;
    if (has_cooldown) {
        count->last_time = time;
        snprintf(count->last_id, sizeof count->last_id, "%s", firing.label.id);
    }
    start_detail(triggers, &firing);
    if (!client)
        log_info("trigger %s fires on %s", call->name, call->note);
    else if (firing.left > 0)
        reply_pending(triggers, &firing, client);
    return 0;
}

int triggers_fire(struct triggers *triggers, struct connection *client, const struct call *call,
                  struct error *error)
{
    return fire(triggers, client, call, clock_now(), error);
}

void triggers_fire_sensed(struct triggers *triggers, const struct trigger_config *trigger,
                          const char *cause, uint64_t time)
{
    struct call call = call_of(METHOD_TRIGGER);
    call.name = trigger->name;
    call.note = cause;
    call.automatic = true;
    struct error error;
    const int result = fire(triggers, NULL, &call, time, &error);
    if (result < 0 && result != ERROR_LIMIT)
        log_error("trigger %s saved nothing: %s", trigger->name, error.message);
}

int triggers_fetch_pin(struct triggers *triggers, struct connection *client, const char *id,
                       struct error *error)
{
    for (size_t i = triggers->pending.count; i-- > 0;) {
        struct pending *pending = triggers->pending.items[i];
        if (strcmp(pending->id, id) == 0)
            return ARRAY_PUSH(&pending->fetchers, client) ? 0 : error_no_memory(error);
    }
    return send_pin(triggers, client, id, error);
}

json_t *triggers_status(const struct triggers *triggers)
{
    return firings_status(&triggers->firings, triggers->context->config);
}
