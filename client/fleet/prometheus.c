#include "client/fleet/prometheus.h"

#include "lib/base/array.h"
#include "lib/base/cleanup.h"
#include "lib/base/escape.h"

#define MAX_LABELS 6

enum reading {
    READ_NUMBER,  /* the member, if it is one */
    READ_ONE,     /* always 1: the labels are the news */
    READ_PRESENT, /* whether the member is there */
    READ_RUNNING, /* whether the member is "running" */
};

/* A list within the status, and the labels that tell its items apart. */
struct level {
    const struct level *parent;
    const char *member;
    const char *labels[2][2]; /* the label, and the item's member that holds its value */
};

static const struct level top = {0};
static const struct level about = {NULL, NULL, {{"version", "version"}, {"host", "host"}}};
static const struct level disk = {&top, "disk", {{0}}};
static const struct level pins = {&top, "pins", {{0}}};
static const struct level triggers = {&top, "triggers", {{"trigger", "name"}}};
static const struct level recorders = {&top, "recorders", {{"recorder", "name"}}};
static const struct level events = {&recorders, "events", {{"event", "name"}}};
static const struct level losses = {&recorders, "losses", {{"cause", "cause"}}};
static const struct level counters = {&recorders, "counters", {{"event", "name"}}};
static const struct level gauges = {&recorders, "gauges", {{"event", "name"}}};
static const struct level cgroups = {&recorders, "cgroups", {{"cgroup", "cgroup"}}};
static const struct level cgroup_counters = {&cgroups, "counters", {{"event", "name"}}};
static const struct level cgroup_gauges = {&cgroups, "gauges", {{"event", "name"}}};
static const struct level formulas = {
    &recorders, "formulas", {{"set", "set"}, {"formula", "name"}}};

struct metric {
    const char *name; /* a counter if it ends in _total, and otherwise a gauge */
    const struct level *level;
    const char *member;
    enum reading reading;
    const char *help;
};

static const struct metric metrics[] = {
    {"up", &top, NULL, READ_ONE, "Whether the daemon answered."},
    {"info", &about, NULL, READ_ONE, "The daemon's version and host."},
    {"uptime_seconds", &top, "uptime_seconds", READ_NUMBER, "Time since the daemon started."},
    {"cpu_seconds_total", &top, "cpu_seconds", READ_NUMBER, "CPU time that the daemon used."},
    {"resident_bytes", &top, "resident_bytes", READ_NUMBER, "The daemon's resident memory."},
    {"disk_free_bytes", &disk, "free", READ_NUMBER, "Free space where recordings are kept."},
    {"disk_keep_free_bytes", &disk, "keep_free", READ_NUMBER, "Space that the daemon leaves free."},
    {"pins", &pins, "count", READ_NUMBER, "Pinned recordings."},
    {"pinned_bytes", &pins, "bytes", READ_NUMBER, "The size of pinned recordings."},
    {"pin_quota_bytes", &pins, "quota", READ_NUMBER, "The limit on pinned recordings."},
    {"triggers_fired_total", &triggers, "fired", READ_NUMBER, "Times that a trigger fired."},
    {"triggers_suppressed_total", &triggers, "suppressed", READ_NUMBER,
     "Firings that a cooldown held back."},
    {"recorder_running", &recorders, "state", READ_RUNNING, "Whether a recorder is recording."},
    {"drain_age_seconds", &recorders, "drain_age_seconds", READ_NUMBER,
     "Time since a recorder's rings were drained."},
    {"write_failing", &recorders, "write_error", READ_PRESENT,
     "Whether a recorder cannot write now."},
    {"samples_total", &recorders, "samples", READ_NUMBER, "Samples recorded."},
    {"lost_samples_total", &losses, "lost", READ_NUMBER, "Samples lost, by cause."},
    {"throttles_total", &recorders, "throttles", READ_NUMBER,
     "Times that the kernel throttled an event."},
    {"shed_seconds_total", &recorders, "shed_seconds", READ_NUMBER,
     "Time for which max-rate thinned or paused any event."},
    {"max_rate", &recorders, "max_rate", READ_NUMBER,
     "The ceiling in samples a second; 0 for none."},
    {"written_bytes_total", &recorders, "bytes_written", READ_NUMBER,
     "Bytes of recordings written."},
    {"rotations_total", &recorders, "rotations", READ_NUMBER, "Files finished."},
    {"held_bytes", &recorders, "bytes_held", READ_NUMBER, "The size of the recordings kept."},
    {"held_files", &recorders, "files", READ_NUMBER, "Files kept."},
    {"held_seconds", &recorders, "held_seconds", READ_NUMBER, "The age of the oldest data kept."},
    {"quota_bytes", &recorders, "quota", READ_NUMBER, "The limit on what is kept; 0 for none."},
    {"event_samples_total", &events, "samples", READ_NUMBER, "Samples recorded, by event."},
    {"event_lost_samples_total", &events, "lost", READ_NUMBER, "Samples lost, by event."},
    {"event_thinning", &events, "thinning", READ_NUMBER,
     "One hit in this many is recorded; 0 while max-rate pauses the event."},
    {"event_shed_seconds_total", &events, "shed_seconds", READ_NUMBER,
     "Time for which max-rate thinned or paused the event."},
    {"counted_total", &counters, "total", READ_NUMBER, "What a counter has counted."},
    {"level", &gauges, "value", READ_NUMBER, "The latest level of a gauge."},
    {"cgroup_counted_total", &cgroup_counters, "total", READ_NUMBER,
     "What a cgroup's counter has counted."},
    {"cgroup_level", &cgroup_gauges, "value", READ_NUMBER, "The latest level of a cgroup's gauge."},
    {"formula", &formulas, "value", READ_NUMBER, "A formula over the latest readings."},
};

struct label {
    const char *name;
    const char *value;
};

/* Passed by value, so that each level adds to its own copy. */
struct labels {
    struct label items[MAX_LABELS];
    size_t count;
};

struct family {
    struct buffer *out;
    const struct metric *metric;
    bool has_heading;
};

static void put_label_value(struct buffer *out, const char *value)
{
    CLEANUP(buffer_free) struct buffer valid = {0};
    escape_text(&valid, value, ESCAPE_TERMINAL);
    out->failed |= valid.failed;
    for (size_t i = 0; i < valid.size; i++) {
        if (valid.data[i] == '\\' || valid.data[i] == '"')
            buffer_put_byte(out, '\\');
        buffer_put_byte(out, valid.data[i]);
    }
}

static void put_series(struct family *family, const struct labels *labels, double value)
{
    const char *name = family->metric->name, *suffix = strrchr(name, '_');
    if (!family->has_heading)
        buffer_printf(family->out, "# HELP perftape_%s %s\n# TYPE perftape_%s %s\n", name,
                      family->metric->help, name,
                      suffix && !strcmp(suffix, "_total") ? "counter" : "gauge");
    family->has_heading = true;
    buffer_printf(family->out, "perftape_%s", name);
    for (size_t i = 0; i < labels->count; i++) {
        buffer_printf(family->out, "%c%s=\"", i ? ',' : '{', labels->items[i].name);
        put_label_value(family->out, labels->items[i].value);
        buffer_put_byte(family->out, '"');
    }
    buffer_printf(family->out, "%s %.16g\n", labels->count ? "}" : "", value);
}

static const char *text_of(const json_t *object, const char *member)
{
    const char *text = json_string_value(json_object_get(object, member));
    return text ? text : "";
}

static void put_item(struct family *family, const struct labels *labels, const json_t *item)
{
    const struct metric *metric = family->metric;
    if (metric->reading == READ_ONE)
        put_series(family, labels, 1);
    else if (metric->reading == READ_PRESENT)
        put_series(family, labels, *text_of(item, metric->member) != '\0');
    else if (metric->reading == READ_RUNNING)
        put_series(family, labels, !strcmp(text_of(item, metric->member), "running"));
    else if (json_is_number(json_object_get(item, metric->member)))
        put_series(family, labels, json_number_value(json_object_get(item, metric->member)));
}

/* `item` belongs to `level`, which is the metric's or one above it. */
static void descend(struct family *family, struct labels labels, const struct level *level,
                    const json_t *item)
{
    for (size_t i = 0; i < COUNT_OF(level->labels) && level->labels[i][0]; i++)
        labels.items[labels.count++] =
            (struct label){level->labels[i][0], text_of(item, level->labels[i][1])};
    const struct level *below = family->metric->level;
    if (below == level) {
        put_item(family, &labels, item);
        return;
    }
    while (below->parent != level)
        below = below->parent;
    const json_t *member = json_object_get(item, below->member);
    if (json_is_object(member))
        descend(family, labels, below, member);
    for (size_t i = 0; i < json_array_size(member); i++)
        descend(family, labels, below, json_array_get(member, i));
}

static struct labels daemon_labels(const json_t *status, bool names_daemons)
{
    return (struct labels){{{"daemon", text_of(status, "daemon")}}, names_daemons};
}

/* A label's key need not be a name that Prometheus takes, so it is a value here. */
static void put_configured_labels(struct buffer *out, const json_t *statuses, bool names_daemons)
{
    static const struct metric metric = {.name = "label_info", .help = "The daemon's labels."};
    struct family family = {.out = out, .metric = &metric};
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        json_t *configured = json_object_get(status, "labels");
        for (void *next = json_object_iter(configured); next;
             next = json_object_iter_next(configured, next)) {
            struct labels labels = daemon_labels(status, names_daemons);
            const char *key = json_object_iter_key(next);
            labels.items[labels.count++] = (struct label){"key", key};
            labels.items[labels.count++] = (struct label){"value", text_of(configured, key)};
            put_series(&family, &labels, 1);
        }
    }
}

void prometheus_write(struct buffer *out, const json_t *statuses, bool names_daemons)
{
    if (json_array_size(statuses) == 0)
        put_series(&(struct family){.out = out, .metric = &metrics[0]}, &(struct labels){0}, 0);
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
        struct family family = {.out = out, .metric = metric};
        const struct level *root = metric->level->parent ? &top : metric->level;
        for (size_t i = 0; i < json_array_size(statuses); i++) {
            const json_t *status = json_array_get(statuses, i);
            descend(&family, daemon_labels(status, names_daemons), root, status);
        }
    }
    put_configured_labels(out, statuses, names_daemons);
}
