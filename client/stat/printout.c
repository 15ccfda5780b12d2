#include "client/stat/printout.h"

#include <inttypes.h>
#include <math.h>

#include "client/cli/text.h"
#include "lib/base/clock.h"
#include "lib/base/escape.h"

#define MIN_VALUE_WIDTH 14

struct printer {
    struct printout *output;
    const struct formula_plan *plan;
    const struct event *const *columns;
    size_t column_count;
    int host_width;     /* 0 if there is only one */
    int recorder_width; /* likewise */
};

static const char *row_host(const struct printer *printer, const struct series_row *row)
{
    return printer->output->options->merges_hosts ? NULL : row->origin->host_name;
}

static const char *subject_kind(const char *subject)
{
    return context_subject_is_cgroup(subject) ? "cgroup" : "disk";
}

static void put_counts(const struct printer *printer, const struct series_row *row)
{
    struct json_writer *json = &printer->output->json;
    json_begin_object(json, "counts");
    for (size_t i = 0; i < printer->column_count; i++) {
        const struct count *count = &row->counts[i].count;
        if (count->is_level)
            continue;
        if (row->counts[i].measure && count_is_scaled(count))
            json_put_real(json, printer->columns[i]->name, round(count_estimate(count)));
        else if (row->counts[i].measure)
            json_put_unsigned(json, printer->columns[i]->name, count->value);
    }
    json_end_object(json);

    json_begin_object(json, "scaled");
    for (size_t i = 0; i < printer->column_count; i++) {
        const struct count *count = &row->counts[i].count;
        if (!count_is_scaled(count))
            continue;
        json_begin_object(json, printer->columns[i]->name);
        json_put_unsigned(json, "value", count->value);
        json_put_unsigned(json, "enabled", count->enabled);
        json_put_unsigned(json, "running", count->running);
        json_end_object(json);
    }
    json_end_object(json);

    json_begin_object(json, "units");
    for (size_t i = 0; i < printer->column_count; i++) {
        const struct event_description *event = printer->columns[i]->description;
        if (!row->counts[i].measure || !(event->scale || event->unit))
            continue;
        json_begin_object(json, printer->columns[i]->name);
        json_put_real(json, "value", count_in_unit(&row->counts[i].count, event));
        json_put_text(json, "unit", event->unit);
        json_end_object(json);
    }
    json_end_object(json);

    json_begin_array(json, "sampled");
    for (size_t i = 0; i < printer->column_count; i++)
        if (row->counts[i].measure & MEASURE_SAMPLED)
            json_put_text(json, NULL, printer->columns[i]->name);
    json_end_array(json);
}

static void put_gauges(const struct printer *printer, const struct series_row *row)
{
    struct json_writer *json = &printer->output->json;
    bool has_any = false;
    for (size_t i = 0; i < printer->column_count; i++) {
        if (!row->counts[i].count.is_level)
            continue;
        if (!has_any)
            json_begin_object(json, "gauges");
        has_any = true;
        json_put_unsigned(json, printer->columns[i]->name, row->counts[i].count.value);
    }
    if (has_any)
        json_end_object(json);
}

static int print_json(const struct printer *printer, const struct series_row *row)
{
    struct json_writer *json = &printer->output->json;
    json_begin_object(json, NULL);
    json_put_wall(json, "wall_from", row->wall_from);
    json_put_wall(json, "wall_until", row->wall_until);
    json_put_text(json, "host", row_host(printer, row));
    if (!row_host(printer, row))
        json_put_unsigned(json, "hosts", row->hosts);
    json_put_text(json, "recorder", row->origin->stream->recorder);
    if (row->cpu != NO_CPU)
        json_put_signed(json, "cpu", row->cpu);
    json_put_real(json, "seconds", row->seconds);
    json_put_real(json, "cpus", row->cpus);
    put_counts(printer, row);
    json_begin_object(json, "formulas");
    for (size_t i = 0; i < printer->plan->formulas.count; i++)
        if (row->formulas[i].applies)
            json_put_real(json, printer->plan->formulas.items[i].label, row->formulas[i].value);
    json_end_object(json);
    put_gauges(printer, row);
    if (row->subject)
        json_put_text(json, subject_kind(row->subject), row->subject);
    json_end_object(json);
    return 0;
}

static void put_csv_text(struct buffer *line, const char *text)
{
    CLEANUP(buffer_free) struct buffer safe = {0};
    /* A spreadsheet would run these as formulas. */
    if (*text && strchr("=+-@", *text))
        buffer_put_byte(&safe, '\'');
    escape_text(&safe, text, ESCAPE_TERMINAL);
    line->failed |= safe.failed;
    const char *quote = strpbrk(text, ",\"") ? "\"" : "";
    buffer_printf(line, "%s", quote);
    for (size_t i = 0; i < safe.size; i++)
        buffer_put(line, safe.data[i] == '"' ? "\"\"" : (const char *)&safe.data[i],
                   safe.data[i] == '"' ? 2 : 1);
    buffer_printf(line, "%s,", quote);
}

static void begin_csv_line(struct buffer *line, const struct printer *printer,
                           const struct series_row *row, const char *kind, const char *name)
{
    buffer_printf(line, "%s,%s,%.9f,", text_time_iso(row->wall_from).text,
                  text_time_iso(row->wall_until).text, row->seconds);
    put_csv_text(line, row_host(printer, row) ? row_host(printer, row) : "");
    put_csv_text(line, row->origin->stream->recorder);
    if (row->cpu != NO_CPU)
        buffer_printf(line, "%" PRId32, row->cpu);
    buffer_printf(line, ",%s,", kind);
    CLEANUP(buffer_free) struct buffer full = {0};
    buffer_printf(&full, "%s%s%s", name, row->subject ? "@" : "", row->subject ? row->subject : "");
    line->failed |= full.failed;
    put_csv_text(line, full.failed ? "" : (const char *)full.data);
}

static int write_text(const struct buffer *text)
{
    if (text->failed)
        return -ENOMEM;
    if (text->size > 0)
        fwrite(text->data, 1, text->size, stdout);
    return 0;
}

static int print_csv(const struct printer *printer, const struct series_row *row)
{
    CLEANUP(buffer_free) struct buffer lines = {0};
    if (printer->output->rows == 0)
        buffer_printf(&lines, "from,until,seconds,host,recorder,cpu,kind,name,value,running\n");
    for (size_t i = 0; i < printer->column_count; i++) {
        const struct count *count = &row->counts[i].count;
        if (!row->counts[i].measure)
            continue;
        const bool is_sampled = row->counts[i].measure & MEASURE_SAMPLED;
        begin_csv_line(&lines, printer, row,
                       is_sampled        ? "sampled"
                       : count->is_level ? "gauge"
                                         : "counter",
                       printer->columns[i]->name);
        if (!count_is_scaled(count))
            buffer_printf(&lines, "%" PRIu64 ",%s\n", count->value, is_sampled ? "" : "1");
        else if (isnan(count_estimate(count)))
            buffer_printf(&lines, ",0\n");
        else
            buffer_printf(&lines, "%.0f,%.6f\n", count_estimate(count),
                          floor(1e6 * (double)count->running / (double)count->enabled) / 1e6);
    }
    for (size_t i = 0; i < printer->plan->formulas.count; i++) {
        if (!row->formulas[i].applies)
            continue;
        begin_csv_line(&lines, printer, row, "formula", printer->plan->formulas.items[i].label);
        if (!isnan(row->formulas[i].value))
            buffer_printf(&lines, "%.15g", row->formulas[i].value);
        buffer_printf(&lines, ",\n");
    }
    return write_text(&lines);
}

/* Time means most as a share of the row's. */
static struct count_remark remark_on(const struct count *count, const struct event *event,
                                     double seconds)
{
    struct count_remark remark = count_remark(count);
    const enum context_counter counter = context_counter_of(event->description);
    if (counter == CONTEXT_NONE || count->value == 0 || !(seconds > 0))
        return remark;
    const double share = (double)count->value / (double)SECOND / seconds;
    if (count->is_level)
        snprintf(remark.text, sizeof remark.text, "at the highest");
    else if (counter >= CONTEXT_CPU_USED && counter <= CONTEXT_CPU_THROTTLED)
        snprintf(remark.text, sizeof remark.text, "%.2f CPUs", share);
    else if (context_definitions[counter].unit == CONTEXT_IN_NANOSECONDS &&
             counter != CONTEXT_DISK_WAIT)
        snprintf(remark.text, sizeof remark.text, "%.1f%% of the time", 100 * share);
    return remark;
}

static int print_totals(const struct printer *printer, const struct series_row *row)
{
    struct buffer title = {0};
    if (row_host(printer, row))
        buffer_printf(&title, "%s", row_host(printer, row));
    else
        buffer_printf(&title, "%zu host%s", row->hosts, row->hosts == 1 ? "" : "s");
    buffer_printf(&title, ", recorder %s", row->origin->stream->recorder);
    if (row->cpu != NO_CPU)
        buffer_printf(&title, ", CPU %" PRId32, row->cpu);
    if (row->subject)
        buffer_printf(&title, ", %s %s", subject_kind(row->subject), row->subject);
    const bool failed = title.failed;
    if (printer->output->rows > 0)
        putchar('\n');
    if (!failed)
        text_print(stdout, "%s: %s to %s\n", (const char *)title.data,
                   text_time(row->wall_from, 3, printer->output->utc).text,
                   text_time(row->wall_until, 3, printer->output->utc).text);
    buffer_free(&title);

    struct table table = {.alignment = "rll", .indent = "  "};
    for (size_t i = 0; i < printer->column_count; i++) {
        const struct series_count *count = &row->counts[i];
        if (!count->measure)
            continue;
        table_cell(&table, "%s", count_text(&count->count, printer->columns[i]->description).text);
        table_cell(&table, "%s", printer->columns[i]->name);
        table_cell(&table, "%s",
                   count->measure & MEASURE_SAMPLED
                       ? "from samples"
                       : remark_on(&count->count, printer->columns[i], row->seconds).text);
    }
    table_cell(&table, "%s", formula_value_text(row->seconds).text);
    table_headings(&table, "duration_time|seconds");
    for (size_t i = 0; i < printer->plan->formulas.count; i++) {
        const struct shown_formula *formula = &printer->plan->formulas.items[i];
        if (!row->formulas[i].applies)
            continue;
        table_cell(&table, "%s", formula_value_text(row->formulas[i].value).text);
        table_cell(&table, "%s", formula->label);
        table_cell(&table, "%s", formula->description ? formula->description : "");
    }
    const int result = table_finish(&table, stdout);
    return failed ? -ENOMEM : result;
}

/* Columns have fixed widths, so that rows can be printed as they come. */
static void put_value(struct buffer *heading, struct buffer *line, const char *name,
                      const char *value, const char *mark)
{
    const int width = (int)MAX(strlen(name), MIN_VALUE_WIDTH);
    buffer_printf(heading, "  %*s", width, name);
    buffer_printf(line, "  %*s%s", width - (int)strlen(mark), value, mark);
}

static void put_key(struct buffer *heading, struct buffer *line, const char *name, int width,
                    const char *value)
{
    if (width == 0)
        return;
    width = MAX(width, (int)strlen(name));
    buffer_printf(heading, "%s%-*s", heading->size ? "  " : "", width, name);
    buffer_printf(line, "%s%-*s", line->size ? "  " : "", width, value);
}

static int print_table_row(const struct printer *printer, const struct series_row *row)
{
    struct printout *output = printer->output;
    CLEANUP(buffer_free) struct buffer heading = {0};
    CLEANUP(buffer_free) struct buffer line = {0};
    const struct time_text time = text_time(row->wall_from, 3, output->utc);
    put_key(&heading, &line, "FROM", (int)strlen(time.text), time.text);
    put_key(&heading, &line, "HOST", printer->host_width, row->origin->host_name);
    put_key(&heading, &line, "RECORDER", printer->recorder_width, row->origin->stream->recorder);
    put_key(&heading, &line, "CPU", output->options->per_cpu,
            formula_value_text(row->cpu == NO_CPU ? NAN : (double)row->cpu).text);
    buffer_printf(&heading, "  SECONDS");
    buffer_printf(&line, "  %7.3f", row->seconds);
    for (size_t i = 0; i < printer->column_count; i++) {
        const struct count *count = &row->counts[i].count;
        output->has_scaled |= count_is_scaled(count);
        put_value(&heading, &line, printer->columns[i]->label,
                  row->counts[i].measure ? count_text(count, printer->columns[i]->description).text
                                         : "",
                  count_is_scaled(count) ? "*" : "");
    }
    for (size_t i = 0; i < printer->plan->formulas.count; i++)
        put_value(&heading, &line, printer->plan->formulas.items[i].label,
                  row->formulas[i].applies ? formula_value_text(row->formulas[i].value).text : "",
                  "");
    if (row->subject) {
        buffer_printf(&heading,
                      output->options->subjects == SUBJECTS_DISKS ? "  DISK" : "  CGROUP");
        buffer_printf(&line, "  %s", row->subject);
    }
    if (heading.failed || line.failed)
        return -ENOMEM;

    if (!output->heading.data || strcmp((char *)output->heading.data, (char *)heading.data) != 0) {
        text_print(stdout, "%s\n", (const char *)heading.data);
        buffer_free(&output->heading);
        output->heading = heading;
        heading = (struct buffer){0};
    }
    text_print(stdout, "%s\n", (const char *)line.data);
    return 0;
}

static void measure_keys(struct printer *printer, const struct reader *reader)
{
    size_t count;
    struct origin *const *origins = reader_origins(reader, &count);
    size_t host_width = 0, recorder_width = 0;
    bool has_hosts = false, has_recorders = false;
    for (size_t i = 0; i < count; i++) {
        host_width = MAX(host_width, strlen(origins[i]->host_name));
        has_hosts |= origins[i]->host != origins[0]->host;
    }
    for (size_t i = 0; i < printer->column_count; i++) {
        recorder_width = MAX(recorder_width, strlen(printer->columns[i]->recorder));
        has_recorders |= strcmp(printer->columns[i]->recorder, printer->columns[0]->recorder) != 0;
    }
    printer->host_width =
        has_hosts && !printer->output->options->merges_hosts ? (int)host_width : 0;
    printer->recorder_width = has_recorders ? (int)recorder_width : 0;
}

int printout_rows(struct printout *output, const struct reader *reader, struct series *series)
{
    static int (*const print[])(const struct printer *, const struct series_row *) = {
        [PRINTOUT_TOTALS] = print_totals,
        [PRINTOUT_TABLE] = print_table_row,
        [PRINTOUT_CSV] = print_csv,
        [PRINTOUT_JSON] = print_json,
    };
    struct printer printer = {.output = output, .plan = series_plan(series)};
    printer.columns = series_columns(series, &printer.column_count);
    measure_keys(&printer, reader);
    int result = 0;
    for (const struct series_row *row; result == 0 && (row = series_next(series)); output->rows++)
        result = print[output->style](&printer, row);
    return result;
}

int printout_finish(struct printout *output)
{
    if (output->has_scaled)
        puts("* scaled up: the counter shared the hardware, and ran for part of the time");
    buffer_free(&output->heading);
    return json_writer_finish(&output->json);
}
