#include "daemon/recorder/recorder_set.h"

#include <errno.h>

#include "daemon/recorder/recorder_run.h"
#include "lib/protocol/varlink.h"

enum change_kind {
    CHANGE_KEPT,
    CHANGE_RESTARTED,
    CHANGE_STARTED,
    CHANGE_STOPPED,
};

struct recorder_set {
    const struct recorder_context *context;
    recorder_list all;

    /* While a change is under way. Both arrays follow the order of the new configuration. */
    const struct config *next_config;
    recorder_list next;
    ARRAY(enum change_kind) changes;
};

struct recorder_set *recorder_set_new(const struct recorder_context *context)
{
    struct recorder_set *set = calloc(1, sizeof *set);
    if (set)
        set->context = context;
    return set;
}

void recorder_set_free(struct recorder_set *set)
{
    if (!set)
        return;
    while (set->all.count > 0)
        recorder_free(set->all.items[--set->all.count]);
    ARRAY_FREE(&set->all);
    free(set);
}

const recorder_list *recorder_set_all(const struct recorder_set *set)
{
    return &set->all;
}

static struct recorder *find(const recorder_list *list, const char *name)
{
    ARRAY_FOR_EACH(recorder, list)
        if (strcmp(recorder_settings(*recorder)->name, name) == 0)
            return *recorder;
    return NULL;
}

int recorder_set_require(const struct recorder_set *set, const char *name,
                         struct recorder **recorder, struct error *error)
{
    if ((*recorder = find(&set->all, name)))
        return 0;
    CLEANUP(buffer_free) struct buffer names = {0};
    ARRAY_FOR_EACH(other, &set->all)
        buffer_printf(&names, "%s%s", names.size ? ", " : "", recorder_settings(*other)->name);
    if (names.failed)
        return error_no_memory(error);
    return error_set(error, -ENOENT, "there is no recorder \"%s\": the daemon has %s", name,
                     names.size ? (const char *)names.data : "none");
}

/* What `start` and `stop` did stands, unless `autostart` itself changes. */
static enum change_kind choose_change(const struct recorder *recorder,
                                      const struct recorder_config *next, bool has_same_labels)
{
    if (!recorder)
        return next->autostart ? CHANGE_STARTED : CHANGE_KEPT;
    const struct recorder_config *now = recorder_settings(recorder);
    const bool is_same = recorder_config_same_capture(now, next);
    if (!recorder_is_running(recorder)) {
        const bool has_new_pid = next->scope.kind == SCOPE_PID && next->scope.pid != now->scope.pid;
        return next->autostart && (!now->autostart || has_new_pid) ? CHANGE_STARTED : CHANGE_KEPT;
    }
    if (now->autostart && !next->autostart)
        return CHANGE_STOPPED;
    return is_same && has_same_labels ? CHANGE_KEPT : CHANGE_RESTARTED;
}

static bool needs_run(enum change_kind kind)
{
    return kind == CHANGE_STARTED || kind == CHANGE_RESTARTED;
}

static int try_events(const struct recorder_set *set, size_t index, struct error *error)
{
    const struct recorder_run_options options = {.base = set->context->base,
                                                 .config = set->next_config,
                                                 .settings =
                                                     set->next_config->recorders.items[index]};
    return recorder_run_check(&options, NULL, error);
}

/* A run that starts, and is abandoned when a later one fails, would leave samples twice. */
static int try_later_runs(const struct recorder_set *set, struct error *error)
{
    int result = 0;
    size_t runs = 0;
    for (size_t i = 0; result == 0 && i < set->changes.count; i++)
        if (needs_run(set->changes.items[i]) && runs++ > 0)
            result = try_events(set, i, error);
    return result;
}

/*
 * Tries the recorders that start only later, since an incident is too late to find a mistake. A
 * scope other than the system may not exist yet, and so is not tried.
 */
static int try_waiting_recorders(const struct recorder_set *set, struct error *error)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < set->changes.count; i++) {
        const struct recorder_config *settings = set->next_config->recorders.items[i];
        const struct recorder *recorder = find(&set->all, settings->name);
        if (!needs_run(set->changes.items[i]) && settings->scope.kind == SCOPE_SYSTEM &&
            !(recorder && recorder_config_same_capture(recorder_settings(recorder), settings)))
            result = try_events(set, i, error);
    }
    return result;
}

static bool list_under(json_t *reply, enum change_kind kind, const struct recorder *recorder)
{
    static const char *const names[] = {[CHANGE_KEPT] = "kept",
                                        [CHANGE_RESTARTED] = "restarted",
                                        [CHANGE_STARTED] = "started",
                                        [CHANGE_STOPPED] = "stopped"};
    return json_array_append_new(json_object_get(reply, names[kind]),
                                 varlink_text(recorder_settings(recorder)->name)) == 0;
}

static json_t *describe_changes(const struct recorder_set *set)
{
    json_auto_t *reply = json_pack("{s[] s[] s[] s[]}", "kept", "restarted", "started", "stopped");
    for (size_t i = 0; i < set->next.count; i++)
        if (!list_under(reply, set->changes.items[i], set->next.items[i]))
            return NULL;
    ARRAY_FOR_EACH(recorder, &set->all)
        if (!find(&set->next, recorder_settings(*recorder)->name) &&
            !list_under(reply, CHANGE_STOPPED, *recorder))
            return NULL;
    return json_incref(reply);
}

int recorder_set_prepare(struct recorder_set *set, const struct config *config, json_t **changes,
                         struct error *error)
{
    const size_t count = config->recorders.count;
    set->next_config = config;
    if (!ARRAY_RESERVE(&set->next, count) || !ARRAY_RESERVE(&set->changes, count))
        return error_no_memory(error);

    const bool has_same_labels = config_same_labels(set->context->config, config);
    ARRAY_FOR_EACH(settings, &config->recorders)
        set->changes.items[set->changes.count++] =
            choose_change(find(&set->all, (*settings)->name), *settings, has_same_labels);

    int result = try_waiting_recorders(set, error);
    if (result == 0 && config != set->context->config)
        result = try_later_runs(set, error);
    for (size_t i = 0; result == 0 && i < count; i++) {
        struct recorder_config *settings = config->recorders.items[i];
        struct recorder *recorder = find(&set->all, settings->name);
        if (recorder || (result = recorder_new(set->context, settings, &recorder, error)) == 0)
            set->next.items[set->next.count++] = recorder;
    }
    for (size_t i = 0; result == 0 && i < count; i++)
        if (needs_run(set->changes.items[i]))
            result =
                recorder_prepare(set->next.items[i], config, config->recorders.items[i], error);
    return result == 0 && !(*changes = describe_changes(set)) ? error_no_memory(error) : result;
}

/* Ends the change, and frees the recorders of `list` that are not in the set. */
static void discard_others(struct recorder_set *set, recorder_list list)
{
    ARRAY_FOR_EACH(recorder, &list)
        if (!find(&set->all, recorder_settings(*recorder)->name))
            recorder_discard(*recorder);
    ARRAY_FREE(&list);
    ARRAY_FREE(&set->changes);
    set->next = (recorder_list){0};
}

void recorder_set_commit(struct recorder_set *set)
{
    const recorder_list previous = set->all;
    set->all = set->next;
    for (size_t i = 0; i < set->all.count; i++) {
        recorder_commit(set->all.items[i], set->next_config->recorders.items[i]);
        if (set->changes.items[i] == CHANGE_STOPPED)
            recorder_stop(set->all.items[i]);
    }
    discard_others(set, previous);
}

void recorder_set_abandon(struct recorder_set *set)
{
    ARRAY_FOR_EACH(recorder, &set->next)
        recorder_abandon(*recorder);
    discard_others(set, set->next);
}
