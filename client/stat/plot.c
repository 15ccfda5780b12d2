#include "client/stat/plot.h"

#include <math.h>

#include "client/stat/series.h"
#include "lib/base/clock.h"

#define MAX_POINTS 400
#define TELLING_TIME_LOST 0.1 /* seconds a second */

struct point {
    uint32_t curve;
    int64_t wall_from;
    int64_t wall_until;
    int64_t wall_offset;
    double value;
};

struct curves {
    struct dictionary names;
    ARRAY(const char *) descriptions;
    ARRAY(struct point) points; /* by time */
    struct series *series;      /* which holds the descriptions */
};

static void curves_release(struct curves *curves)
{
    dictionary_free(&curves->names);
    ARRAY_FREE(&curves->descriptions);
    ARRAY_FREE(&curves->points);
    series_free(curves->series);
}

static const char *curve_name(const struct curves *curves, uint32_t curve)
{
    return (const char *)dictionary_at(&curves->names, curve)->data;
}

/* The longest time between readings; 0 if nothing was read. */
static uint64_t find_read_every(const struct reader *reader, bool *has_several_recorders)
{
    size_t count;
    struct origin *const *origins = reader_origins(reader, &count);
    const char *recorder = NULL;
    uint64_t longest = 0;
    for (size_t i = 0; i < count; i++) {
        const char *text = stream_attribute(origins[i]->stream, READ_EVERY_ATTRIBUTE);
        if (!text)
            continue;
        const uint64_t every = strtoull(text, NULL, 10);
        longest = MAX(longest, MIN(MAX(every, SERIES_MIN_INTERVAL), DAY));
        *has_several_recorders |= recorder && strcmp(recorder, origins[i]->stream->recorder) != 0;
        recorder = origins[i]->stream->recorder;
    }
    return longest;
}

static bool add_point(struct curves *curves, const struct series_row *row, const char *recorder,
                      const char *name, const char *description, double value)
{
    CLEANUP(buffer_free) struct buffer label = {0};
    buffer_printf(&label, "%s%s%s", recorder, *recorder ? "/" : "", name);
    if (label.failed)
        return false;
    const uint32_t curve = dictionary_add(&curves->names, label.data, label.size);
    if (curve == MAP_MISSING ||
        (curve == curves->descriptions.count && !ARRAY_PUSH(&curves->descriptions, description)))
        return false;
    return ARRAY_PUSH(&curves->points, (struct point){curve, row->wall_from, row->wall_until,
                                                      row->wall_offset, value});
}

static bool add_count(struct curves *curves, const struct series_row *row, const char *recorder,
                      const struct event *event, const struct count *count)
{
    if (count->is_level)
        return add_point(curves, row, recorder, event->name, "bytes, at the highest",
                         (double)count->value);
    const enum context_counter counter = context_counter_of(event->description);
    const double rate = count_estimate(count) / row->seconds;
    if (counter != CONTEXT_NONE && context_definitions[counter].unit == CONTEXT_IN_NANOSECONDS)
        return add_point(curves, row, recorder, event->name, "seconds a second",
                         rate / (double)SECOND);
    char name[256];
    snprintf(name, sizeof name, "%s/s", event->name);
    return add_point(curves, row, recorder, name, "counted a second", rate);
}

/* How much the page makes of a curve. */
enum prominence {
    LEFT_OUT,
    ON_REQUEST,
    DRAWN,
};

/*
 * A host has many counters of context, and most stay at zero. Each curve is scaled to its own peak,
 * so one of time lost is drawn unasked only if that peak matters.
 */
static enum prominence find_prominence(const struct curves *curves, uint32_t curve)
{
    const char *name = curve_name(curves, curve);
    enum context_counter counter = CONTEXT_NONE;
    for (size_t i = 0; i < CONTEXT_COUNTER_COUNT; i++)
        counter = strstr(name, context_definitions[i].name) ? (enum context_counter)i : counter;
    if (counter == CONTEXT_NONE)
        return DRAWN;
    double peak = 0;
    ARRAY_FOR_EACH(point, &curves->points)
        peak = point->curve == curve && point->value > peak ? point->value : peak;
    const bool is_time_lost = counter == CONTEXT_PRESSURE_CPU ||
                              counter == CONTEXT_PRESSURE_MEMORY ||
                              counter == CONTEXT_PRESSURE_IO || counter == CONTEXT_CPU_STOLEN ||
                              counter == CONTEXT_CPU_THROTTLED;
    return is_time_lost && peak >= TELLING_TIME_LOST ? DRAWN : peak > 0 ? ON_REQUEST : LEFT_OUT;
}

static bool add_row(struct curves *curves, const struct series_row *row, const char *recorder)
{
    const struct formula_plan *plan = series_plan(curves->series);
    size_t count;
    const struct event *const *columns = series_columns(curves->series, &count);
    bool is_added = true;
    for (size_t i = 0; is_added && i < plan->formulas.count; i++)
        if (row->formulas[i].applies)
            is_added = add_point(curves, row, recorder, plan->formulas.items[i].label,
                                 plan->formulas.items[i].description, row->formulas[i].value);
    for (size_t i = 0; is_added && i < count; i++) {
        if (row->counts[i].measure)
            is_added = add_count(curves, row, recorder, columns[i], &row->counts[i].count);
    }
    return is_added;
}

static int curves_read(struct curves *curves, struct reader *reader, bool limits_points,
                       struct error *error)
{
    bool has_several_recorders = false;
    struct series_options options = {
        .plan = {.takes_recorded = true,
                 .measures = MEASURE_READ,
                 .takes_context = true,
                 .is_quiet = true},
        .hidden_context = COUNTER_BIT(CONTEXT_ROUNDS) | COUNTER_BIT(CONTEXT_MEMORY_LIMIT),
        .interval = find_read_every(reader, &has_several_recorders),
        .merges_hosts = true,
    };
    if (options.interval == 0)
        return 0;
    int result = limits_points ? reader_read(reader, &(struct consumer){0}, error) : 0;
    if (result == 0 && limits_points) {
        const struct coverage *coverage = reader_coverage(reader);
        const uint64_t length = (uint64_t)coverage->wall_until - (uint64_t)coverage->wall_from;
        options.interval *= length / MAX_POINTS / options.interval + 1;
    }
    if (result == 0)
        result = series_new(reader, &options, &curves->series, error);
    if (result == 0)
        result = series_read(curves->series, error);
    for (const struct series_row *row; result == 0 && (row = series_next(curves->series));)
        if (!add_row(curves, row, has_several_recorders ? row->origin->stream->recorder : ""))
            result = error_no_memory(error);
    return result;
}

static double milliseconds_after(int64_t start, int64_t wall)
{
    return round((double)(int64_t)((uint64_t)wall - (uint64_t)start) / 1e3) / 1e3;
}

int plot_put_series(struct reader *reader, int64_t start, struct json_writer *writer,
                    struct error *error)
{
    CLEANUP(curves_release) struct curves curves = {0};
    const int result = curves_read(&curves, reader, true, error);
    if (result < 0)
        return result;
    json_begin_array(writer, "series");
    for (uint32_t curve = 0; curve < curves.descriptions.count; curve++) {
        const enum prominence prominence = find_prominence(&curves, curve);
        if (prominence == LEFT_OUT)
            continue;
        json_begin_object(writer, NULL);
        json_put_text(writer, "name", curve_name(&curves, curve));
        json_put_text(writer, "description", curves.descriptions.items[curve]);
        json_put_bool(writer, "isOnRequest", prominence == ON_REQUEST);
        json_begin_array(writer, "points");
        ARRAY_FOR_EACH(point, &curves.points) {
            if (point->curve != curve)
                continue;
            json_begin_array(writer, NULL);
            json_put_real(writer, NULL, milliseconds_after(start, point->wall_from));
            json_put_real(writer, NULL, milliseconds_after(start, point->wall_until));
            json_put_real(writer, NULL, point->value);
            json_end_array(writer);
        }
        json_end_array(writer);
        json_end_object(writer);
    }
    json_end_array(writer);
    return 0;
}

static int write_tracks(struct trace_writer *writer, struct reader *reader, void **state,
                        struct error *error)
{
    *state = NULL;
    CLEANUP(curves_release) struct curves curves = {0};
    const int result = curves_read(&curves, reader, false, error);
    if (result < 0)
        return result;
    ARRAY_FOR_EACH(point, &curves.points)
        trace_write_counter(writer, curve_name(&curves, point->curve),
                            (uint64_t)point->wall_from - (uint64_t)point->wall_offset,
                            point->value);
    return 0;
}

const struct trace_part trace_counters = {.begin = write_tracks};
