/* perftape info: what recordings hold, and what they lack. */
#include <inttypes.h>

#include "client/cli/text.h"
#include "client/read/reader.h"
#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"
#include "lib/format/packing.h"
#include "lib/sched/waits.h"

#define MAX_HOSTS_SHOWN 20

/* By their bits in perf_event_attr, which are the same on every architecture. */
static const char *const sample_type_names[] = {
    "IP",
    "TID",
    "TIME",
    "ADDR",
    "READ",
    "CALLCHAIN",
    "ID",
    "CPU",
    "PERIOD",
    "STREAM_ID",
    "RAW",
    "BRANCH_STACK",
    "REGS_USER",
    "STACK_USER",
    "WEIGHT",
    "DATA_SRC",
    "IDENTIFIER",
    "TRANSACTION",
    "REGS_INTR",
    "PHYS_ADDR",
    "AUX",
    "CGROUP",
    "DATA_PAGE_SIZE",
    "CODE_PAGE_SIZE",
    "WEIGHT_STRUCT",
};

struct info {
    const struct reader *reader;
    const struct coverage *coverage;
    bool utc;
    bool is_incomplete; /* some input could not be read, and may have held anything */
    uint64_t ambiguous;
    struct event *const *events;
    size_t event_count;
    ARRAY(const struct origin *) hosts; /* an origin of each, with events if any has */
};

static int count_sample(void *context, const struct sample *sample, struct error *error)
{
    (void)error;
    ((struct info *)context)->ambiguous += sample->is_ambiguous;
    return 0;
}

static int find_hosts(struct info *info)
{
    size_t count;
    struct origin *const *origins = reader_origins(info->reader, &count);
    for (size_t i = 0; i < count; i++) {
        const struct origin *origin = origins[i];
        if (origin->host < info->hosts.count) {
            if (origin->stream->events.count > 0)
                info->hosts.items[origin->host] = origin;
        } else if (!ARRAY_PUSH(&info->hosts, origin)) {
            return -ENOMEM;
        }
    }
    return 0;
}

static const char *label_name(const struct attribute *attribute)
{
    const size_t length = strlen(STREAM_LABEL_PREFIX);
    return strncmp(attribute->key, STREAM_LABEL_PREFIX, length) ? NULL : attribute->key + length;
}

static int64_t mark_wall(const struct mark *mark, uint64_t time)
{
    return (int64_t)(time + (uint64_t)mark->wall_offset);
}

static void put_host(struct json_writer *json, const char *key, const struct stream *stream)
{
    json_begin_object(json, key);
    json_put_text(json, "name", stream->host_name);
    json_put_text(json, "arch", stream->arch);
    json_put_text(json, "kernel", stream->kernel);
    json_put_text(json, "boot_id", stream->boot_id);
    json_put_unsigned(json, "cpus", stream->cpu_count);
    json_begin_object(json, "labels");
    ARRAY_FOR_EACH(attribute, &stream->attributes)
        if (label_name(attribute))
            json_put_text(json, label_name(attribute), attribute->value);
    json_end_object(json);
    json_end_object(json);
}

/* As the last stream that has the event says. */
static struct event_packing packing_of(const struct info *info, const struct event *event)
{
    size_t count;
    struct origin *const *origins = reader_origins(info->reader, &count);
    while (count-- > 0) {
        const struct stream *stream = origins[count]->stream;
        const struct event_packing packing = stream_packing(stream, event->name);
        if ((packing.is_packed || packing.reason) && strcmp(stream->recorder, event->recorder) == 0)
            return packing;
    }
    return (struct event_packing){0};
}

static void put_event(struct json_writer *json, const struct event *event,
                      struct event_packing packing)
{
    const struct event_description *description = event->description;
    json_begin_object(json, NULL);
    json_put_text(json, "name", event->name);
    json_put_bool(json, "timed", description->time_resolution > 0);
    json_begin_array(json, "sample_type");
    for (size_t bit = 0; bit < COUNT_OF(sample_type_names); bit++)
        if (description->sample_type >> bit & 1)
            json_put_text(json, NULL, sample_type_names[bit]);
    json_end_array(json);
    json_put_unsigned(json, "samples", event->samples);
    json_put_unsigned(json, "lost", event->lost);
    json_put_text(json, "recorder", event->recorder);
    json_put_text(json, "spelling", description->spelling);
    json_put_bool(json, "reference", description->flags & EVENT_IS_REFERENCE);
    json_put_bool(json, "counter", description->flags & EVENT_IS_COUNTER);
    if (description->time_resolution)
        json_put_unsigned(json, "time_resolution", description->time_resolution);
    json_put_unsigned(json, description->frequency ? "frequency" : "period",
                      description->frequency ? description->frequency : description->period);
    json_put_unsigned(json, "recorded", event->recorded);
    json_begin_array(json, "fields");
    ARRAY_FOR_EACH(field, &description->fields)
        json_put_text(json, NULL, field->name);
    json_end_array(json);
    json_put_bool(json, "packed", packing.is_packed);
    json_put_text(json, "unpacked_because", packing.reason);
    json_end_object(json);
}

static void put_mark(struct json_writer *json, const struct mark *mark)
{
    json_begin_object(json, NULL);
    json_put_text(json, "name", mark->note.name);
    json_put_text(json, "id", mark->note.id);
    json_put_text(json, "note", *mark->note.text ? mark->note.text : NULL);
    json_put_bool(json, "automatic", mark->note.is_automatic);
    json_put_text(json, "host", mark->origin->host_name);
    json_put_unsigned(json, "time", mark->note.time);
    json_put_unsigned(json, "from", mark->note.from);
    json_put_unsigned(json, "until", mark->note.until);
    json_put_wall(json, "wall", mark_wall(mark, mark->note.time));
    json_end_object(json);
}

static void put_span(struct json_writer *json, const struct span *span)
{
    json_begin_object(json, NULL);
    json_put_text(json, "host", span->origin->host_name);
    json_put_text(json, "recorder", span->origin->stream->recorder);
    json_put_unsigned(json, "from", span->from);
    json_put_unsigned(json, "until", span->until);
    json_put_signed(json, "wall_offset", span->wall_offset);
    json_end_object(json);
}

/* Why the last stream that was meant to have `waits` lacks it; or NULL. */
static const char *why_waits_are_missing(const struct info *info)
{
    size_t count;
    struct origin *const *origins = reader_origins(info->reader, &count);
    const char *reason = NULL;
    while (!reason && count-- > 0)
        if (origins[count]->is_selected)
            reason = stream_attribute(origins[count]->stream, WAITS_MISSING_ATTRIBUTE);
    return reason;
}

static int print_json(const struct info *info)
{
    const struct coverage *coverage = info->coverage;
    struct json_writer json = {.out = stdout};
    json_begin_object(&json, NULL);
    if (info->hosts.count > 0)
        put_host(&json, "host", info->hosts.items[0]->stream);
    json_put_unsigned(&json, "bytes", coverage->bytes);
    json_put_unsigned(&json, "files", coverage->files);
    json_put_unsigned(&json, "segments", coverage->segments);
    json_put_unsigned(&json, "ambiguous", info->ambiguous);
    if (coverage->spans.count > 0) {
        json_put_wall(&json, "since", coverage->wall_from);
        json_put_wall(&json, "until", coverage->wall_until);
    }
    json_begin_array(&json, "events");
    for (size_t i = 0; i < info->event_count; i++)
        if (info->events[i]->is_selected)
            put_event(&json, info->events[i], packing_of(info, info->events[i]));
    json_end_array(&json);
    reader_put_gaps(info->reader, &json);
    json_begin_array(&json, "triggers");
    ARRAY_FOR_EACH(mark, &coverage->marks)
        put_mark(&json, mark);
    json_end_array(&json);
    json_begin_array(&json, "spans");
    ARRAY_FOR_EACH(span, &coverage->spans)
        put_span(&json, span);
    json_end_array(&json);
    json_begin_array(&json, "hosts");
    ARRAY_FOR_EACH(host, &info->hosts)
        put_host(&json, NULL, (*host)->stream);
    json_end_array(&json);
    json_put_text(&json, "waits_missing", why_waits_are_missing(info));
    json_end_object(&json);
    return json_writer_finish(&json);
}

static void print_overview(const struct info *info)
{
    const struct coverage *coverage = info->coverage;
    for (size_t i = 0; i < MIN(info->hosts.count, MAX_HOSTS_SHOWN); i++) {
        const struct stream *stream = info->hosts.items[i]->stream;
        text_print(stdout, "Host:  %s (%s, Linux %s, CPUs: %" PRIu32 ")", stream->host_name,
                   stream->arch, stream->kernel, stream->cpu_count);
        ARRAY_FOR_EACH(attribute, &stream->attributes)
            if (label_name(attribute))
                text_print(stdout, " %s=%s", label_name(attribute), attribute->value);
        putchar('\n');
    }
    if (info->hosts.count > MAX_HOSTS_SHOWN)
        printf("       and %zu more\n", info->hosts.count - MAX_HOSTS_SHOWN);
    if (coverage->has_made_up_times)
        puts("Time:  not recorded; the times of samples show only their order");
    else if (coverage->spans.count > 0)
        printf(
            "Time:  %s to %s (%s)\n", text_time(coverage->wall_from, 3, info->utc).text,
            text_time(coverage->wall_until, 3, info->utc).text,
            quantity_duration((uint64_t)coverage->wall_until - (uint64_t)coverage->wall_from).text);
    printf("Size:  %s in %zu file%s, %zu segment%s\n\n", quantity_size(coverage->bytes).text,
           coverage->files, coverage->files == 1 ? "" : "s", coverage->segments,
           coverage->segments == 1 ? "" : "s");
}

static void add_timing(struct table *table, const struct event_description *description)
{
    if (description->flags & (EVENT_IS_COUNTER | EVENT_IS_REFERENCE))
        table_cell(table, description->flags & EVENT_IS_COUNTER ? "counter" : "reference");
    else if (description->time_resolution > 1)
        table_cell(table, "to %s", quantity_duration(description->time_resolution).text);
    else
        table_cell(table, description->time_resolution ? "exact" : "estimated");
}

static void add_event(struct table *table, const struct event *event)
{
    const struct event_description *description = event->description;
    table_cell(table, "%s", event->recorder);
    table_cell(table, "%s", event->name);
    add_timing(table, description);
    table_cell(table, "%s", quantity_count(event->samples).text);
    table_cell(table, "%s", quantity_count(event->lost).text);
    CLEANUP(buffer_free) struct buffer holds = {0};
    buffer_printf(&holds, "%s", description->flags & EVENT_HAS_STACK ? "stacks" : "");
    ARRAY_FOR_EACH(field, &description->fields)
        if (!field_is_common(field))
            buffer_printf(&holds, "%s%s", holds.size ? " " : "", field->name);
    table->cells.failed |= holds.failed;
    table_cell(table, "%s", holds.size ? (const char *)holds.data : "");
}

static bool is_context(const struct event *event)
{
    return event->description->flags & EVENT_IS_CONTEXT;
}

/* As a paragraph, since rows for so many counters would bury the events. */
static void print_context(const struct info *info)
{
    enum {
        WIDTH = 80
    };
    const char *recorder = NULL;
    size_t column = 0;
    for (size_t i = 0; i < info->event_count; i++) {
        const struct event *event = info->events[i];
        if (!event->is_selected || !is_context(event))
            continue;
        if (event->recorder != recorder) {
            putchar('\n');
            text_print(stdout, "Context in recorder %s:", event->recorder);
            recorder = event->recorder;
            column = WIDTH;
        }
        if (column + strlen(event->name) >= WIDTH) {
            fputs("\n ", stdout);
            column = 1;
        }
        text_print(stdout, " %s", event->name);
        column += 1 + strlen(event->name);
    }
    if (recorder)
        putchar('\n');
}

static void print_packing(const struct info *info, const struct event *event)
{
    const struct event_packing packing = packing_of(info, event);
    if (packing.is_packed)
        text_print(stdout, "Packed: %s\n", event->label);
    else if (packing.reason)
        text_print(stdout, "Not packed: %s, because %s\n", event->label, packing.reason);
}

static int print_text(const struct info *info)
{
    print_overview(info);
    struct table table = {.alignment = "lllrrl"};
    table_headings(&table, "RECORDER|EVENT|TIME|SAMPLES|LOST|HOLDS");
    for (size_t i = 0; i < info->event_count; i++)
        if (info->events[i]->is_selected && !is_context(info->events[i]))
            add_event(&table, info->events[i]);
    const int result = table_finish(&table, stdout);
    print_context(info);
    putchar('\n');
    for (size_t i = 0; i < info->event_count; i++)
        if (info->events[i]->is_selected)
            print_packing(info, info->events[i]);
    if (why_waits_are_missing(info))
        text_print(stdout, "Not recorded: waits, because %s\n", why_waits_are_missing(info));
    ARRAY_FOR_EACH(mark, &info->coverage->marks)
        text_print(stdout, "Trigger: %s at %s on %s, id %s%s%s\n", mark->note.name,
                   text_time(mark_wall(mark, mark->note.time), 3, info->utc).text,
                   mark->origin->host_name, mark->note.id, *mark->note.text ? ": " : "",
                   mark->note.text);
    if (info->ambiguous)
        printf("Samples whose process or file is ambiguous: %s\n",
               quantity_count(info->ambiguous).text);
    if (info->coverage->gaps.count == 0 && !info->is_incomplete)
        puts("No gaps.");
    reader_print_gaps(info->reader, stdout);
    return result;
}

static int run(struct invocation *invocation, struct error *error)
{
    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    struct info info = {.utc = invocation->utc};
    int result = reader_open(invocation, &reader, error);
    if (result == 0)
        result = reader_read(reader, &(struct consumer){.context = &info, .sample = count_sample},
                             error);
    if (result < 0)
        return result;
    info.reader = reader;
    info.is_incomplete = invocation->is_incomplete;
    info.coverage = reader_coverage(reader);
    info.events = reader_events(reader, &info.event_count);
    result = find_hosts(&info);
    if (result == 0)
        result = invocation->json ? print_json(&info) : print_text(&info);
    ARRAY_FREE(&info.hosts);
    return result < 0 ? error_no_memory(error) : 0;
}

const struct command command_info = {
    .name = "info",
    .summary = "show what recordings hold, and their gaps",
    .usage = "[FILE|DIRECTORY]...",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .run = run,
};
