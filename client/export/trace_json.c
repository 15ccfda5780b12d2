/* Chrome trace events: each sample that no part shows as a slice is an instant of its thread. */
#include "client/calls/slices.h"
#include "client/export/export.h"
#include "client/read/fields.h"
#include "client/read/reader.h"
#include "client/sched/timeline.h"
#include "client/stat/plot.h"
#include "lib/base/clock.h"
#include "lib/base/map.h"

static const struct trace_part *const parts[] = {&trace_counters, &timeline_trace_part,
                                                 &calls_trace_part};

struct trace_export {
    const struct export_job *job;
    struct trace_writer writer;
    void *states[COUNT_OF(parts)];
    const struct origin *origin;
    struct buffer frame_name;
    struct map thread_numbers;
    ARRAY(const char *) thread_names; /* the last that was written */
    bool failed;
};

static void name_thread(struct trace_export *trace, const struct sample *sample)
{
    if (!sample->comm || sample->tid < 0)
        return;
    uint32_t number = map_get(&trace->thread_numbers, (uint32_t)sample->tid, (uint32_t)sample->pid);
    if (number == MAP_MISSING) {
        number = (uint32_t)trace->thread_names.count;
        trace->failed |=
            !ARRAY_PUSH(&trace->thread_names, NULL) ||
            !map_put(&trace->thread_numbers, (uint32_t)sample->tid, (uint32_t)sample->pid, number);
    }
    if (trace->failed || trace->thread_names.items[number] == sample->comm)
        return;
    trace->thread_names.items[number] = sample->comm;
    trace_name_track(&trace->writer, (struct trace_track){sample->pid, sample->tid}, sample->comm);
    if (sample->pid == sample->tid)
        trace_name_track(&trace->writer, (struct trace_track){sample->pid, -1}, sample->comm);
}

static void write_sample(struct trace_export *trace, const struct sample *sample)
{
    trace_begin_instant(&trace->writer, (struct trace_track){sample->pid, sample->tid}, "sample",
                        sample->event->label, sample->time);
    struct json_writer *json = trace_arguments(&trace->writer);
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
            buffer_clear(&trace->frame_name);
            export_put_function(&trace->frame_name, sample->stack->frames[i].function, ESCAPE_UTF8);
            trace->failed |= trace->frame_name.failed;
            json_put_bytes(json, NULL, buffer_bytes(&trace->frame_name));
        }
        json_end_array(json);
    }
    trace_end_event(&trace->writer);
}

static int add_sample(void *context, const struct sample *sample, struct error *error)
{
    struct trace_export *trace = context;
    const bool is_selected = reader_selects(trace->job->reader, sample);
    int result = export_require_one_boot(&trace->origin, sample, error);
    bool is_shown = false;
    for (size_t i = 0; result >= 0 && i < COUNT_OF(parts); i++)
        if (parts[i]->add_sample && (is_selected || parts[i]->is_unfiltered))
            is_shown |= (result = parts[i]->add_sample(trace->states[i], sample, error)) > 0;
    if (result < 0)
        return result;
    if (is_selected)
        name_thread(trace, sample);
    if (is_selected && !is_shown)
        write_sample(trace, sample);
    if (ferror(trace->job->out))
        return READ_STOP;
    return trace->failed || trace->writer.json.pending.failed ? error_no_memory(error) : 0;
}

static int end_segment(void *context, const struct segment *segment, struct error *error)
{
    struct trace_export *trace = context;
    int result = 0;
    for (size_t i = 0; result >= 0 && i < COUNT_OF(parts); i++)
        if (parts[i]->add_segment)
            result = parts[i]->add_segment(trace->states[i], segment, error);
    return MIN(result, 0);
}

/* Gaps may overlap, which slices must not, so each is an instant at its start. */
static void write_gaps_and_marks(struct trace_writer *writer, const struct coverage *coverage)
{
    trace_name_track(writer, (struct trace_track){TRACE_RECORDING_TRACK.pid, -1}, "Recording");
    ARRAY_FOR_EACH(gap, &coverage->gaps) {
        trace_begin_instant(writer, TRACE_RECORDING_TRACK, "gap", gap->note.cause, gap->note.from);
        struct json_writer *json = trace_arguments(writer);
        json_put_unsigned(json, "duration", time_subtract(gap->note.until, gap->note.from));
        if (gap->note.cpu != NO_CPU)
            json_put_signed(json, "cpu", gap->note.cpu);
        if (gap->note.certainty != GAP_UNKNOWN)
            json_put_unsigned(json, "lost", gap->note.lost);
        trace_end_event(writer);
    }
    ARRAY_FOR_EACH(mark, &coverage->marks) {
        trace_begin_instant(writer, TRACE_RECORDING_TRACK, "trigger", mark->note.name,
                            mark->note.time);
        json_put_text(trace_arguments(writer), "text", mark->note.text);
        trace_end_event(writer);
    }
}

int export_trace_json(const struct export_job *job, struct error *error)
{
    struct trace_export trace = {.job = job};
    const struct coverage *coverage = reader_coverage(job->reader);
    int result = reader_find_spans(job->reader, error);
    uint64_t first_time = coverage->spans.count ? TIME_NEVER : 0;
    ARRAY_FOR_EACH(span, &coverage->spans)
        first_time = MIN(first_time, span->from);
    /* Samples may come a little before the first span. */
    trace_begin(&trace.writer, job->out, time_subtract(first_time, MINUTE));
    for (size_t i = 0; result >= 0 && i < COUNT_OF(parts); i++)
        result = parts[i]->begin(&trace.writer, job->reader, &trace.states[i], error);
    const struct consumer consumer = {READ_ORDERED_BY_BOOT | READ_STACKS | READ_UNFILTERED, &trace,
                                      .end_segment = end_segment, .sample = add_sample};
    if (result >= 0)
        result = reader_read(job->reader, &consumer, error);
    for (size_t i = 0; result >= 0 && i < COUNT_OF(parts); i++)
        if (parts[i]->finish)
            result = parts[i]->finish(trace.states[i], error);
    if (result >= 0) {
        write_gaps_and_marks(&trace.writer, coverage);
        trace_end(&trace.writer);
    }
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i]->free)
            parts[i]->free(trace.states[i]);
    trace.failed |= json_writer_finish(&trace.writer.json) < 0;
    buffer_free(&trace.frame_name);
    map_free(&trace.thread_numbers);
    ARRAY_FREE(&trace.thread_names);
    return result < 0 ? result : trace.failed ? error_no_memory(error) : 0;
}
