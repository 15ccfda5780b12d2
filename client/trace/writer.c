#include "client/trace/writer.h"

#include <math.h>

#include "lib/base/array.h"
#include "lib/base/clock.h"

/*
 * Perfetto reads a time as a double of microseconds, which loses nanoseconds after some 100 days of
 * uptime, so that slices overlap. Times therefore count from a recent multiple of this.
 */
#define ORIGIN_STEP (1000000 * SECOND)

void trace_begin(struct trace_writer *writer, FILE *out, uint64_t first_time)
{
    *writer =
        (struct trace_writer){.json.out = out, .origin = first_time - first_time % ORIGIN_STEP};
    struct json_writer *json = &writer->json;
    json_begin_object(json, NULL);
    json_put_text(json, "displayTimeUnit", "ns");
    json_begin_object(json, "otherData");
    json_put_unsigned(json, "time_origin", writer->origin);
    json_end_object(json);
    json_begin_array(json, "traceEvents");
}

static struct json_writer *begin_event(struct trace_writer *writer, const char *phase,
                                       struct trace_track track, const char *category,
                                       const char *name)
{
    struct json_writer *json = &writer->json;
    json_begin_object(json, NULL);
    json_put_text(json, "ph", phase);
    json_put_signed(json, "pid", track.pid < 0 ? MAX(track.tid, 0) : track.pid);
    json_put_signed(json, "tid", MAX(track.tid, 0));
    json_put_text(json, "name", name ? name : "[unknown]");
    json_put_text(json, "cat", category);
    return json;
}

static void put_time(struct trace_writer *writer, uint64_t time)
{
    json_put_thousandths(&writer->json, "ts", time_subtract(time, writer->origin));
}

void trace_begin_slice(struct trace_writer *writer, struct trace_track track, const char *category,
                       const char *name, uint64_t from, uint64_t until)
{
    begin_event(writer, "X", track, category, name);
    put_time(writer, from);
    json_put_thousandths(&writer->json, "dur", time_subtract(until, MAX(from, writer->origin)));
}

void trace_begin_instant(struct trace_writer *writer, struct trace_track track,
                         const char *category, const char *name, uint64_t time)
{
    json_put_text(begin_event(writer, "i", track, category, name), "s", "t");
    put_time(writer, time);
}

struct json_writer *trace_arguments(struct trace_writer *writer)
{
    if (!writer->has_arguments)
        json_begin_object(&writer->json, "args");
    writer->has_arguments = true;
    return &writer->json;
}

void trace_end_event(struct trace_writer *writer)
{
    if (writer->has_arguments)
        json_end_object(&writer->json);
    writer->has_arguments = false;
    json_end_object(&writer->json);
}

void trace_write_counter(struct trace_writer *writer, const char *series, uint64_t time,
                         double value)
{
    if (!isfinite(value))
        return;
    begin_event(writer, "C", TRACE_RECORDING_TRACK, NULL, series);
    put_time(writer, time);
    json_put_real(trace_arguments(writer), "value", value);
    trace_end_event(writer);
}

void trace_name_track(struct trace_writer *writer, struct trace_track track, const char *name)
{
    begin_event(writer, "M", track, NULL, track.tid < 0 ? "process_name" : "thread_name");
    json_put_text(trace_arguments(writer), "name", name);
    trace_end_event(writer);
}

void trace_end(struct trace_writer *writer)
{
    json_end_array(&writer->json);
    json_end_object(&writer->json);
}
