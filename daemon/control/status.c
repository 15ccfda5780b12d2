#include "daemon/control/status.h"

#include <fnmatch.h>
#include <sys/utsname.h>

#include "lib/base/clock.h"
#include "lib/base/io.h"

struct event_search {
    const char *pattern;
    json_t *found;
};

static json_t *list_labels(const struct config *config)
{
    json_auto_t *labels = json_object();
    ARRAY_FOR_EACH(label, &config->labels) {
        json_auto_t *key = varlink_text(label->key);
        if (json_object_set_new(labels, json_string_value(key), varlink_text(label->value)) < 0)
            return NULL;
    }
    return json_incref(labels);
}

static json_t *list_recorders(const struct control *control)
{
    json_auto_t *list = json_array();
    ARRAY_FOR_EACH(recorder, recorder_set_all(control->recorders))
        if (json_array_append_new(list, recorder_status(*recorder)) < 0)
            return NULL;
    return json_incref(list);
}

static json_int_t resident_bytes(void)
{
    char line[128];
    const char *second =
        io_read_line("/proc/self/statm", line, sizeof line) == 0 ? strchr(line, ' ') : NULL;
    return second ? strtoll(second, NULL, 10) * getpagesize() : 0;
}

static json_t *describe_process(const struct control *control)
{
    struct utsname system;
    uname(&system);
    const uint64_t uptime = clock_now() - control->started;
    json_auto_t *host = varlink_text(system.nodename);
    json_auto_t *directory = varlink_text(control->shared.config->directory);
    json_auto_t *labels = list_labels(control->shared.config);
    json_auto_t *started = wall_to_json((int64_t)(clock_read(CLOCK_REALTIME) - uptime));
    return json_pack("{ss sO si sO sO sO sf sf sI}", "version", PACKAGE_VERSION, "host", host,
                     "pid", getpid(), "directory", directory, "labels", labels, "wall_started",
                     started, "uptime_seconds", (double)uptime / SECOND, "cpu_seconds",
                     (double)clock_read(CLOCK_PROCESS_CPUTIME_ID) / SECOND, "resident_bytes",
                     resident_bytes());
}

json_t *status_of_daemon(const struct control *control)
{
    struct store_set_status stores;
    store_set_get_status(control->shared.stores, &stores);
    json_auto_t *recorders = list_recorders(control);
    json_auto_t *triggers = triggers_status(control->triggers);
    json_auto_t *work =
        json_pack("{s{sI sI} s{sI sI sI} sO sI sO}", "disk", "free", (json_int_t)stores.free_bytes,
                  "keep_free", (json_int_t)stores.keep_free, "pins", "count",
                  (json_int_t)stores.pins, "bytes", (json_int_t)stores.pin_bytes, "quota",
                  (json_int_t)(stores.pin_quota == CONFIG_UNLIMITED ? 0 : stores.pin_quota),
                  "recorders", recorders, "temporary_recorders",
                  (json_int_t)temporaries_count(control->temporaries), "triggers", triggers);
    json_auto_t *status = describe_process(control);
    return json_object_update(status, work) == 0 ? json_incref(status) : NULL;
}

static int add_if_matching(void *context, const char *name, const char *kind)
{
    const struct event_search *search = context;
    if (search->pattern && !strcasestr(name, search->pattern) &&
        fnmatch(search->pattern, name, FNM_CASEFOLD) != 0)
        return 0;
    json_auto_t *text = varlink_text(name);
    json_t *event = json_pack("{sO ss}", "name", text, "kind", kind);
    return json_array_append_new(search->found, event) < 0 ? -ENOMEM : 0;
}

json_t *status_of_events(const char *pattern)
{
    json_auto_t *found = json_array();
    struct error warning = {""};
    if (event_catalog_visit(NULL, add_if_matching, &(struct event_search){pattern, found},
                            &warning) == -ENOMEM)
        return NULL;
    json_auto_t *text = warning.message[0] ? varlink_text(warning.message) : NULL;
    return json_pack("{sO sO*}", "events", found, "warning", text);
}
