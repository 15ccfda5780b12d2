#include "client/export/clickhouse.h"

#include <inttypes.h>

#include "client/read/reader.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

#define FLUSH_SIZE (64U << 10)

struct rows {
    FILE *out;
    struct buffer text;
    bool skips_switches;
};

/* ClickHouse's strings are bytes, so any name arrives as it is. */
static void put_escaped(struct buffer *out, const char *text)
{
    for (const uint8_t *next = (const uint8_t *)(text ? text : ""); *next; next++) {
        if (*next < ' ' || *next > '~') {
            buffer_printf(out, "\\x%02x", *next);
            continue;
        }
        if (*next == '\\' || *next == '\'')
            buffer_put_byte(out, '\\');
        buffer_put_byte(out, *next);
    }
}

static void put_text(struct buffer *out, const char *text)
{
    put_escaped(out, text);
    buffer_put_byte(out, '\t');
}

static void put_element(struct buffer *out, const char *text, bool is_first)
{
    buffer_printf(out, is_first ? "'" : ",'");
    put_escaped(out, text);
    buffer_put_byte(out, '\'');
}

static void put_labels(struct buffer *out, const struct stream *stream, bool are_values)
{
    const size_t prefix = strlen(STREAM_LABEL_PREFIX);
    size_t count = 0;
    buffer_put_byte(out, '[');
    ARRAY_FOR_EACH(attribute, &stream->attributes)
        if (!strncmp(attribute->key, STREAM_LABEL_PREFIX, prefix))
            put_element(out, are_values ? attribute->value : attribute->key + prefix, count++ == 0);
    buffer_printf(out, "]\t");
}

/* The columns that all tables begin with. `time` is a DateTime, which is 32 bits of seconds. */
static void begin_row(struct buffer *out, const struct origin *origin, int64_t wall)
{
    const uint64_t seconds = MIN((uint64_t)MAX(wall, 0) / SECOND, UINT32_MAX);
    buffer_printf(out, "%010" PRIu64 "\t", seconds);
    put_text(out, origin->host_name);
    put_text(out, origin->stream->boot_id);
    put_text(out, origin->stream->recorder);
    buffer_printf(out, "%" PRIu64 "\t", origin->stream->id);
    put_labels(out, origin->stream, false);
    put_labels(out, origin->stream, true);
}

static int flush_rows(struct rows *rows, struct error *error)
{
    if (rows->text.failed)
        return error_no_memory(error);
    const size_t size = rows->text.size;
    buffer_clear(&rows->text);
    if (size > 0 && fwrite(rows->text.data, 1, size, rows->out) < size)
        return error_set_errno(error, -errno, "cannot write the rows");
    return 0;
}

/* Turns the tab after the last column into the end of the line. */
static int end_row(struct rows *rows, struct error *error)
{
    if (rows->text.failed)
        return error_no_memory(error);
    rows->text.data[rows->text.size - 1] = '\n';
    return rows->text.size >= FLUSH_SIZE ? flush_rows(rows, error) : 0;
}

static void put_stack(struct buffer *out, const struct time_part *part, bool are_files)
{
    const struct call_stack *stack = part->sample->stack;
    const uint32_t hidden = export_hidden_depth(part);
    buffer_put_byte(out, '[');
    for (uint32_t i = hidden; stack && i < stack->depth; i++) {
        const struct function *function = stack->frames[i].function;
        put_element(out, are_files ? function->dso : function->name, i == hidden);
    }
    buffer_printf(out, "]\t");
}

static void put_process(struct buffer *out, const struct sample *sample)
{
    put_text(out, sample->comm);
    put_text(out, sample->process->unit);
    put_text(out, sample->process->container);
    put_text(out, sample->process->executable);
    put_text(out, sample->process->build_id);
}

static int add_sample(void *context, const struct time_part *part, struct error *error)
{
    const struct sample *sample = part->sample;
    struct rows *rows = context;
    struct buffer *out = &rows->text;
    begin_row(out, sample->origin, sample->wall);
    buffer_printf(out, "%" PRId32 "\t%" PRIu64 "\t", sample->cpu, sample->sequence);
    put_text(out, sample->event->name);
    buffer_printf(out, "%" PRId64 "\t%" PRId64 "\t%" PRId64 "\t", sample->wall,
                  segment_wall(sample->segment, sample->time_min),
                  segment_wall(sample->segment, sample->time_max));
    buffer_printf(out, "%" PRIu64 "\t%" PRId32 "\t%" PRId32 "\t", sample->period, sample->pid,
                  sample->tid);
    buffer_printf(out, "%d\t", sample_is_idle(sample));
    put_process(out, sample);
    const struct call_stack *stack = sample->stack;
    const struct function *leaf = stack && stack->depth ? stack->frames[0].function : NULL;
    put_text(out, leaf ? leaf->name : NULL);
    put_text(out, leaf ? leaf->dso : NULL);
    put_stack(out, part, false);
    put_stack(out, part, true);
    return end_row(rows, error);
}

/* As the schema says, a row is not clipped to the window. A running part is one sample long. */
static int add_time(void *context, const struct time_part *part, struct error *error)
{
    struct rows *rows = context;
    struct buffer *out = &rows->text;
    const struct sample *sample = part->sample;
    const struct wait *wait = part->wait;
    if (wait && wait->is_from_switches && rows->skips_switches)
        return 0;
    const uint64_t from = !wait ? sample->time : part->is_blocked ? wait->began : wait->woken;
    const uint64_t end = !wait              ? time_add(from, sample->period)
                         : part->is_blocked ? wait->woken
                                            : wait->ran;
    const uint64_t until = end == TIME_NEVER && wait ? wait->until : end;
    begin_row(out, sample->origin, segment_wall(sample->segment, from));
    buffer_printf(out, "%" PRId32 "\t%" PRIu64 "\t%" PRId64 "\t%" PRId64 "\t%.15g\t", sample->cpu,
                  from, segment_wall(sample->segment, from), segment_wall(sample->segment, until),
                  wait ? wait->count : 1);
    put_text(out, part->state);
    put_text(out, part->waker);
    buffer_printf(out, "%" PRId32 "\t%" PRId32 "\t%" PRId32 "\t", part->waker_pid, sample->pid,
                  sample->tid);
    put_process(out, sample);
    put_stack(out, part, false);
    put_stack(out, part, true);
    buffer_printf(out, "%" PRIu64 "\t", until);
    return end_row(rows, error);
}

static const struct event *event_of(const struct origin *origin, int32_t index)
{
    return (size_t)index < origin->stream->events.count ? origin->events[index] : NULL;
}

static int add_reading(void *context, const struct segment *segment, const struct note *note,
                       struct error *error)
{
    struct rows *rows = context;
    const struct reading_note *reading = &note->reading;
    const struct event *event =
        note->type == NOTE_READING ? event_of(segment->origin, reading->event) : NULL;
    if (!event || !event->is_selected)
        return 0;
    const int64_t from = segment_wall(segment, reading->from);
    begin_row(&rows->text, segment->origin, from);
    buffer_printf(&rows->text, "%" PRId32 "\t", reading->cpu);
    put_escaped(&rows->text, event->name);
    buffer_printf(&rows->text, "%s", reading->subject ? "@" : "");
    put_text(&rows->text, reading->subject);
    /* Context is counted all the time. A gauge is not counted at all. */
    const bool is_whole =
        (event->description->flags & (EVENT_IS_CONTEXT | EVENT_IS_GAUGE)) == EVENT_IS_CONTEXT;
    const uint64_t length = time_subtract(reading->until, reading->from);
    buffer_printf(&rows->text, "%" PRId64 "\t%" PRId64 "\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t",
                  from, segment_wall(segment, reading->until), reading->value,
                  is_whole ? length : reading->enabled, is_whole ? length : reading->running);
    return end_row(rows, error);
}

static int put_gap(struct rows *rows, const struct gap *gap, struct error *error)
{
    static const char *const certainties[] = {
        [GAP_EXACT] = "exact", [GAP_AT_MOST] = "at-most", [GAP_UNKNOWN] = "unknown"};
    const struct gap_note *note = &gap->note;
    const int64_t from = (int64_t)(note->from + (uint64_t)gap->wall_offset);
    const int64_t until =
        note->until == TIME_NEVER ? INT64_MAX : (int64_t)(note->until + (uint64_t)gap->wall_offset);
    begin_row(&rows->text, gap->origin, from);
    buffer_printf(&rows->text, "%" PRId32 "\t", note->cpu);
    put_text(&rows->text, gap->event ? gap->event->name : NULL);
    put_text(&rows->text, note->cause);
    buffer_printf(&rows->text, "%" PRId64 "\t%" PRId64 "\t%" PRIu64 "\t%s\t", from, until,
                  note->lost, certainties[MIN(note->certainty, GAP_UNKNOWN)]);
    return end_row(rows, error);
}

/* As they were noted: gaps that a reader has joined would differ between a file and its pin. */
static int add_gap(void *context, const struct segment *segment, const struct note *note,
                   struct error *error)
{
    if (note->type != NOTE_GAP)
        return 0;
    const struct gap gap = {segment->origin, event_of(segment->origin, note->gap.event),
                            segment->wall_offset, note->gap};
    return put_gap(context, &gap, error);
}

static int add_damage(struct rows *rows, const struct reader *reader, struct error *error)
{
    int result = 0;
    ARRAY_FOR_EACH(gap, &reader_coverage(reader)->gaps)
        if (result == 0 && gap->origin && !strcmp(gap->note.cause, GAP_DAMAGED))
            result = put_gap(rows, gap, error);
    return result;
}

/*
 * --table waits alone has only those of the event `waits`. Files are loaded in batches, and a batch
 * with only the scheduler's events would give the same waits again.
 */
static int add_waits(struct rows *rows, const struct export_job *job, struct error *error)
{
    struct export_job asked = *job;
    rows->skips_switches = !export_is_of_waits(job);
    asked.off_cpu = !job->wall;
    return rows->skips_switches && !waits_are_recorded(job->reader)
               ? 0
               : export_read(&asked, add_time, rows, error);
}

static int add_rows(struct rows *rows, const struct export_job *job, struct error *error)
{
    const char *table = job->table ? job->table : export_is_of_waits(job) ? "waits" : "samples";
    if (!strcmp(table, "waits"))
        return add_waits(rows, job, error);
    if (export_is_of_waits(job))
        return error_set(error, ERROR_USAGE, "--off-cpu and --wall make rows of the table waits");
    if (!strcmp(table, "samples"))
        return export_read(job, add_sample, rows, error);
    if (!strcmp(table, "counters"))
        return reader_read(job->reader, &(struct consumer){.context = rows, .note = add_reading},
                           error);
    if (strcmp(table, "gaps") != 0)
        return error_set(error, ERROR_USAGE,
                         "there is no table '%s'; choose samples, counters, gaps or waits", table);
    const int result =
        reader_read(job->reader, &(struct consumer){.context = rows, .note = add_gap}, error);
    return result < 0 ? result : add_damage(rows, job->reader, error);
}

int export_clickhouse(const struct export_job *job, struct error *error)
{
    struct rows rows = {.out = job->out};
    int result = add_rows(&rows, job, error);
    if (result == 0)
        result = flush_rows(&rows, error);
    buffer_free(&rows.text);
    return result;
}
