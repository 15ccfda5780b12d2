#include "daemon/control/roster.h"

#include <errno.h>

#include "lib/protocol/varlink.h"

static const char *const change_names[] = {
    [CHANGE_KEPT] = "kept",
    [CHANGE_RESTARTED] = "restarted",
    [CHANGE_STARTED] = "started",
    [CHANGE_STOPPED] = "stopped",
};

void roster_release(struct roster *roster)
{
    while (roster->slots.count > 0)
        slot_free(roster->slots.items[--roster->slots.count]);
    ARRAY_FREE(&roster->slots);
}

struct slot *roster_find(const struct roster *roster, const char *name)
{
    ARRAY_FOR_EACH(slot, &roster->slots)
        if (strcmp(slot_settings(*slot)->name, name) == 0)
            return *slot;
    return NULL;
}

int roster_require(const struct roster *roster, const char *name, struct slot **slot,
                   struct error *error)
{
    *slot = roster_find(roster, name);
    if (*slot)
        return 0;
    CLEANUP(buffer_free) struct buffer names = {0};
    ARRAY_FOR_EACH(other, &roster->slots)
        buffer_printf(&names, "%s%s", names.size ? ", " : "", slot_settings(*other)->name);
    if (names.failed)
        return error_no_memory(error);
    return error_set(error, -ENOENT, "there is no recorder \"%s\": the daemon has %s", name,
                     names.size ? (const char *)names.data : "none");
}

/* What `start` and `stop` did stands, unless `autostart` itself changes. */
static enum change_kind choose_change(const struct slot *slot, const struct recorder_config *next,
                                      bool has_same_labels)
{
    if (!slot)
        return next->autostart ? CHANGE_STARTED : CHANGE_KEPT;
    const struct recorder_config *now = slot_settings(slot);
    const bool is_same = recorder_config_same_capture(now, next);
    if (!slot_is_running(slot)) {
        const bool has_new_pid = next->scope.kind == SCOPE_PID && next->scope.pid != now->scope.pid;
        return next->autostart && (!now->autostart || has_new_pid) ? CHANGE_STARTED : CHANGE_KEPT;
    }
    if (now->autostart && !next->autostart)
        return CHANGE_STOPPED;
    return is_same && has_same_labels ? CHANGE_KEPT : CHANGE_RESTARTED;
}

static bool needs_stream(enum change_kind kind)
{
    return kind == CHANGE_STARTED || kind == CHANGE_RESTARTED;
}

static int try_events(const struct slot_context *context, const struct config *config,
                      const struct recorder_config *settings, struct error *error)
{
    const struct recorder_options options = {
        .base = context->base, .config = config, .settings = settings};
    return recorder_check(&options, error);
}

/* A stream that starts, and is abandoned when a later one fails, would leave samples twice. */
static int try_later_streams(const struct slot_context *context, const struct roster_change *change,
                             struct error *error)
{
    int result = 0;
    size_t streams = 0;
    for (size_t i = 0; result == 0 && i < change->kinds.count; i++)
        if (needs_stream(change->kinds.items[i]) && streams++ > 0)
            result = try_events(context, change->config, change->config->recorders.items[i], error);
    return result;
}

/* An incident is too late to find a mistake. Other scopes than the system may not exist yet. */
static int try_waiting_recorders(const struct roster *roster, const struct slot_context *context,
                                 const struct roster_change *change, struct error *error)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < change->kinds.count; i++) {
        const struct recorder_config *settings = change->config->recorders.items[i];
        const struct slot *slot = roster_find(roster, settings->name);
        if (!needs_stream(change->kinds.items[i]) && settings->scope.kind == SCOPE_SYSTEM &&
            !(slot && recorder_config_same_capture(slot_settings(slot), settings)))
            result = try_events(context, change->config, settings, error);
    }
    return result;
}

int roster_prepare(const struct roster *roster, const struct slot_context *context,
                   const struct config *config, struct roster_change *change, struct error *error)
{
    const size_t count = config->recorders.count;
    change->config = config;
    if (!ARRAY_RESERVE(&change->next.slots, count) || !ARRAY_RESERVE(&change->kinds, count))
        return error_no_memory(error);

    const bool has_same_labels = config_same_labels(context->config, config);
    ARRAY_FOR_EACH(settings, &config->recorders)
        change->kinds.items[change->kinds.count++] =
            choose_change(roster_find(roster, (*settings)->name), *settings, has_same_labels);

    int result = try_waiting_recorders(roster, context, change, error);
    if (result == 0 && config != context->config)
        result = try_later_streams(context, change, error);
    for (size_t i = 0; result == 0 && i < count; i++) {
        struct recorder_config *settings = config->recorders.items[i];
        struct slot *slot = roster_find(roster, settings->name);
        if (!slot && (result = slot_new(context, settings, &slot, error)) < 0)
            break;
        change->next.slots.items[change->next.slots.count++] = slot;
    }
    for (size_t i = 0; result == 0 && i < count; i++)
        if (needs_stream(change->kinds.items[i]))
            result = slot_prepare(change->next.slots.items[i], config, config->recorders.items[i],
                                  error);
    return result;
}

/* Frees the slots of `all` that `kept` lacks, and the list itself. */
static void discard_others(struct roster *all, const struct roster *kept)
{
    ARRAY_FOR_EACH(slot, &all->slots) {
        if (roster_find(kept, slot_settings(*slot)->name))
            continue;
        slot_close_store(*slot);
        slot_free(*slot);
    }
    ARRAY_FREE(&all->slots);
}

void roster_commit(struct roster *roster, struct roster_change *change)
{
    struct roster previous = *roster;
    *roster = change->next;
    for (size_t i = 0; i < roster->slots.count; i++) {
        slot_commit(roster->slots.items[i], change->config->recorders.items[i]);
        if (change->kinds.items[i] == CHANGE_STOPPED)
            slot_stop(roster->slots.items[i]);
    }
    discard_others(&previous, roster);
    ARRAY_FREE(&change->kinds);
}

void roster_abandon(const struct roster *roster, struct roster_change *change)
{
    ARRAY_FOR_EACH(slot, &change->next.slots)
        slot_abandon(*slot);
    discard_others(&change->next, roster);
    ARRAY_FREE(&change->kinds);
}

static bool list_under(json_t *reply, enum change_kind kind, const struct slot *slot)
{
    return json_array_append_new(json_object_get(reply, change_names[kind]),
                                 varlink_text(slot_settings(slot)->name)) == 0;
}

json_t *roster_describe_change(const struct roster *roster, const struct roster_change *change)
{
    json_auto_t *reply = json_object();
    for (size_t kind = 0; kind < COUNT_OF(change_names); kind++)
        if (json_object_set_new(reply, change_names[kind], json_array()) < 0)
            return NULL;
    for (size_t i = 0; i < change->next.slots.count; i++)
        if (!list_under(reply, change->kinds.items[i], change->next.slots.items[i]))
            return NULL;
    ARRAY_FOR_EACH(slot, &roster->slots)
        if (!roster_find(&change->next, slot_settings(*slot)->name) &&
            !list_under(reply, CHANGE_STOPPED, *slot))
            return NULL;
    return json_incref(reply);
}
