/* Chrome trace events: each sample that no part shows as a slice is an instant of its thread. */
#include <inttypes.h>
#include <math.h>

#include "client/calls/slices.h"
#include "client/export/export.h"
#include "client/read/fields.h"
#include "client/read/reader.h"
#include "client/sched/timeline.h"
#include "client/stat/plot.h"
#include "lib/base/clock.h"
#include "lib/base/map.h"

enum {
    RECORDING_TRACKS = 1 << 23, /* above any pid: counters, gaps and marks */
};

static const struct trace_part *const parts[] = {&trace_counters, &timeline_trace_part,
                                                 &calls_trace_part};

struct trace_writer {
    const struct export_job *job;
    void *states[COUNT_OF(parts)];
    const struct source *source;
    struct buffer line;
    struct json_writer arguments;
    struct map thread_numbers;
    ARRAY(const char *) thread_names; /* the last that was written */
    bool has_events;
    bool failed;
};

static void put_member(struct trace_writer *writer, const char *key, const char *text)
{
    buffer_printf(&writer->line, ",\"%s\":", key);
    escape_text(&writer->line, text, ESCAPE_JSON);
}

/* The unit is the microsecond, and three decimals keep every nanosecond. */
static void put_time(struct trace_writer *writer, const char *key, uint64_t time)
{
    buffer_printf(&writer->line, ",\"%s\":%" PRIu64 ".%03" PRIu64, key, time / MICROSECOND,
                  time % MICROSECOND);
}

static void begin_event(struct trace_writer *writer, char phase, struct trace_track track,
                        const char *name)
{
    buffer_clear(&writer->line);
    buffer_printf(&writer->line, "%s\n{\"ph\":\"%c\",\"pid\":%" PRId32 ",\"tid\":%" PRId32,
                  writer->has_events ? "," : "", phase,
                  track.pid < 0 ? MAX(track.tid, 0) : track.pid, MAX(track.tid, 0));
    put_member(writer, "name", name ? name : "[unknown]");
    writer->has_events = true;
}

static void end_event(struct trace_writer *writer, const char *arguments)
{
    buffer_printf(&writer->line, "%s%s}", arguments ? ",\"args\":" : "",
                  arguments ? arguments : "");
    writer->failed |= writer->line.failed;
    if (!writer->failed)
        fwrite(writer->line.data, 1, writer->line.size, writer->job->out);
}

const char *trace_end_arguments(struct json_writer *arguments)
{
    json_end_object(arguments);
    if (arguments->pending.failed)
        return NULL;
    arguments->pending.data[arguments->pending.size - 1] = '\0'; /* in place of the newline */
    arguments->pending.size = 0;
    return (const char *)arguments->pending.data;
}

void trace_write_slice(struct trace_writer *writer, struct trace_track track, const char *category,
                       const char *name, uint64_t from, uint64_t until, const char *arguments)
{
    begin_event(writer, 'X', track, name);
    put_member(writer, "cat", category);
    put_time(writer, "ts", from);
    put_time(writer, "dur", time_subtract(until, from));
    end_event(writer, arguments);
}

void trace_write_instant(struct trace_writer *writer, struct trace_track track,
                         const char *category, const char *name, uint64_t time,
                         const char *arguments)
{
    begin_event(writer, 'i', track, name);
    put_member(writer, "cat", category);
    put_member(writer, "s", "t");
    put_time(writer, "ts", time);
    end_event(writer, arguments);
}

void trace_write_counter(struct trace_writer *writer, const char *series, uint64_t time,
                         double value)
{
    if (!isfinite(value))
        return;
    begin_event(writer, 'C', (struct trace_track){RECORDING_TRACKS, RECORDING_TRACKS}, series);
    put_time(writer, "ts", time);
    buffer_printf(&writer->line, ",\"args\":{\"value\":%.17g}", value);
    end_event(writer, NULL);
}

void trace_name_track(struct trace_writer *writer, struct trace_track track, const char *name)
{
    begin_event(writer, 'M', track, track.tid < 0 ? "process_name" : "thread_name");
    buffer_printf(&writer->line, ",\"args\":{\"name\":");
    escape_text(&writer->line, name, ESCAPE_JSON);
    buffer_put_byte(&writer->line, '}');
    end_event(writer, NULL);
}

static void name_thread(struct trace_writer *writer, const struct sample *sample)
{
    if (!sample->comm || sample->tid < 0)
        return;
    uint32_t number =
        map_get(&writer->thread_numbers, (uint32_t)sample->tid, (uint32_t)sample->pid);
    if (number == MAP_MISSING) {
        number = (uint32_t)writer->thread_names.count;
        writer->failed |=
            !ARRAY_PUSH(&writer->thread_names, NULL) ||
            !map_put(&writer->thread_numbers, (uint32_t)sample->tid, (uint32_t)sample->pid, number);
    }
    if (writer->failed || writer->thread_names.items[number] == sample->comm)
        return;
    writer->thread_names.items[number] = sample->comm;
    trace_name_track(writer, (struct trace_track){sample->pid, sample->tid}, sample->comm);
    if (sample->pid == sample->tid)
        trace_name_track(writer, (struct trace_track){sample->pid, -1}, sample->comm);
}

static void write_arguments_instant(struct trace_writer *writer, struct trace_track track,
                                    const char *category, const char *name, uint64_t time)
{
    const char *arguments = trace_end_arguments(&writer->arguments);
    writer->failed |= !arguments;
    trace_write_instant(writer, track, category, name, time, arguments);
}

static void write_sample(struct trace_writer *writer, const struct sample *sample)
{
    struct json_writer *json = &writer->arguments;
    json_begin_object(json, NULL);
    if (sample->cpu != NO_CPU)
        json_put_signed(json, "cpu", sample->cpu);
    json_put_unsigned(json, "period", sample->period);
    if (!sample->is_exact) {
        json_put_unsigned(json, "time_min", sample->time_min);
        json_put_unsigned(json, "time_max", sample->time_max);
    }
    if (sample->description->flags & EVENT_HAS_ADDRESS)
        json_put_address(json, "address", sample->address);
    if (sample->description->fields.count > 0)
        fields_put_json(json, sample);
    if (sample->stack) {
        json_begin_array(json, "stack");
        for (uint32_t i = 0; i < sample->stack->depth; i++) {
            buffer_clear(&writer->line);
            export_put_function(&writer->line, sample->stack->frames[i].function, ESCAPE_UTF8);
            writer->failed |= writer->line.failed;
            json_put_bytes(json, NULL, buffer_bytes(&writer->line));
        }
        json_end_array(json);
    }
    write_arguments_instant(writer, (struct trace_track){sample->pid, sample->tid}, "sample",
                            sample->event->label, sample->time);
}

static int add_sample(void *context, const struct sample *sample, struct error *error)
{
    struct trace_writer *writer = context;
    const bool is_selected = reader_selects(writer->job->reader, sample);
    int result = export_require_one_boot(&writer->source, sample, error);
    bool is_shown = false;
    for (size_t i = 0; result >= 0 && i < COUNT_OF(parts); i++)
        if (parts[i]->add_sample && (is_selected || parts[i]->is_unfiltered))
            is_shown |= (result = parts[i]->add_sample(writer->states[i], sample, error)) > 0;
    if (result < 0)
        return result;
    if (is_selected)
        name_thread(writer, sample);
    if (is_selected && !is_shown)
        write_sample(writer, sample);
    if (ferror(writer->job->out))
        return READ_STOP;
    return writer->failed ? error_no_memory(error) : 0;
}

static int end_segment(void *context, const struct segment *segment, struct error *error)
{
    struct trace_writer *writer = context;
    int result = 0;
    for (size_t i = 0; result >= 0 && i < COUNT_OF(parts); i++)
        if (parts[i]->add_segment)
            result = parts[i]->add_segment(writer->states[i], segment, error);
    return MIN(result, 0);
}

/* Gaps may overlap, which slices must not, so each is an instant at its start. */
static void write_gaps_and_marks(struct trace_writer *writer)
{
    const struct coverage *coverage = reader_coverage(writer->job->reader);
    const struct trace_track track = {RECORDING_TRACKS, RECORDING_TRACKS};
    struct json_writer *json = &writer->arguments;
    trace_name_track(writer, (struct trace_track){RECORDING_TRACKS, -1}, "Recording");
    ARRAY_FOR_EACH(gap, &coverage->gaps) {
        json_begin_object(json, NULL);
        json_put_unsigned(json, "duration", time_subtract(gap->note.until, gap->note.from));
        if (gap->note.cpu != NO_CPU)
            json_put_signed(json, "cpu", gap->note.cpu);
        if (gap->note.certainty != GAP_UNKNOWN)
            json_put_unsigned(json, "lost", gap->note.lost);
        write_arguments_instant(writer, track, "gap", gap->note.cause, gap->note.from);
    }
    ARRAY_FOR_EACH(mark, &coverage->marks) {
        json_begin_object(json, NULL);
        json_put_text(json, "text", mark->note.text);
        write_arguments_instant(writer, track, "trigger", mark->note.name, mark->note.time);
    }
}

int export_trace_json(const struct export_job *job, struct error *error)
{
    struct trace_writer writer = {.job = job};
    fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[", job->out);
    int result = 0;
    for (size_t i = 0; result >= 0 && i < COUNT_OF(parts); i++)
        result = parts[i]->begin(&writer, job->reader, &writer.states[i], error);
    const struct consumer consumer = {READ_ORDERED_BY_BOOT | READ_STACKS | READ_UNFILTERED, &writer,
                                      .end_segment = end_segment, .sample = add_sample};
    if (result >= 0)
        result = reader_read(job->reader, &consumer, error);
    for (size_t i = 0; result >= 0 && i < COUNT_OF(parts); i++)
        if (parts[i]->finish)
            result = parts[i]->finish(writer.states[i], error);
    if (result >= 0) {
        write_gaps_and_marks(&writer);
        fputs("\n]}\n", job->out);
    }
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i]->free)
            parts[i]->free(writer.states[i]);
    buffer_free(&writer.line);
    buffer_free(&writer.arguments.pending);
    map_free(&writer.thread_numbers);
    ARRAY_FREE(&writer.thread_names);
    return result < 0 ? result : writer.failed ? error_no_memory(error) : 0;
}
