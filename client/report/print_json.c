#include <math.h>

#include "client/report/report.h"
#include "lib/base/clock.h"

static void put_value(struct json_writer *json, const char *key, const struct key_value *value)
{
    if (value->type == VALUE_TEXT)
        json_put_text(json, key, value->text);
    else if (value->type == VALUE_SIGNED)
        json_put_signed(json, key, (int64_t)value->number);
    else if (value->type == VALUE_UNSIGNED)
        json_put_unsigned(json, key, value->number);
    else if (value->type == VALUE_ADDRESS)
        json_put_address(json, key, value->number);
}

static void put_function(struct json_writer *json, const struct function *function, bool with_name)
{
    json_put_text(json, "symbol", function && with_name ? function_title(function) : NULL);
    json_put_text(json, "dso", function ? function->dso : NULL);
    json_put_text(json, "runtime", function && with_name ? function->runtime : NULL);
}

static void put_stack(struct json_writer *json, const struct call_tree *tree, uint32_t node)
{
    json_begin_array(json, "stack");
    for (; node != CALL_TREE_ROOT; node = tree->nodes.items[node].caller) {
        json_begin_object(json, NULL);
        put_function(json, tree->nodes.items[node].function, true);
        json_end_object(json);
    }
    json_end_array(json);
}

static bool is_field(const struct column *column)
{
    return column->kind == COLUMN_KEY && column->key.kind == KEY_FIELD;
}

static void put_keys(struct json_writer *json, const struct report *report, const struct row *row)
{
    const struct layout *layout = profile_layout(&report->profile, row->event);
    struct key_value values[LAYOUT_MAX_COLUMNS];
    tuples_read(&report->profile.tuples, layout, row->tuple, values);
    bool has_fields = false;
    for (size_t i = 0; i < layout->count; i++) {
        has_fields |= is_field(&layout->columns[i]);
        if (!is_field(&layout->columns[i]))
            put_value(json, layout->columns[i].key.name, &values[i]);
    }
    if (has_fields) {
        json_begin_object(json, "fields");
        for (size_t i = 0; i < layout->count; i++)
            if (is_field(&layout->columns[i]))
                put_value(json, layout->columns[i].key.name, &values[i]);
        json_end_object(json);
    }
    if (layout_has(layout, COLUMN_SYMBOL) || layout_has(layout, COLUMN_DSO))
        put_function(json, row->function, layout_has(layout, COLUMN_SYMBOL));
    if (layout_has(layout, COLUMN_STACK))
        put_stack(json, &report->profile.tree, row->node);
}

static void put_weights(struct json_writer *json, const struct report *report,
                        const struct row *row, enum side side)
{
    const struct row_weights *weights = &row->sides[side];
    json_put_unsigned(json, "samples", weights->samples);
    if (row->section == SECTION_TOP)
        json_put_unsigned(json, "self", weights->self);
    json_put_unsigned(json, "total", weights->total);
    json_put_real(json, "rate", report_row_rate(report, row, side));
    if (!report_is_of_waits(report))
        return;
    json_put_unsigned(json, "longest", weights->longest.length);
    json_put_real(json, "waits", round(weights->waits.estimate));
    if (weights->waits.recorded == 0)
        return;
    json_put_wall(json, "longest_from", weights->longest.wall);
    if (weights->longest.waker_pid > 0) {
        json_put_signed(json, "waker_pid", weights->longest.waker_pid);
        json_put_bool(json, "other_wakers", weights->longest.has_other_wakers);
    }
}

static void put_row(struct json_writer *json, const struct report *report, const struct row *row)
{
    json_begin_object(json, NULL);
    if (row->section == SECTION_TOP)
        put_keys(json, report, row);
    else if (row->function)
        put_function(json, row->function, true);
    else
        json_put_bool(json, row->section == SECTION_CALLERS ? "outermost" : "itself", true);
    put_weights(json, report, row, SIDE_NOW);
    if (report->is_comparison) {
        json_begin_object(json, "base");
        put_weights(json, report, row, SIDE_BASE);
        json_end_object(json);
        json_put_real(json, "change",
                      report_row_rate(report, row, SIDE_NOW) -
                          report_row_rate(report, row, SIDE_BASE));
        json_put_real(json, "noise", report_row_noise(report, row));
    }
    if (row->section == SECTION_TOP && report->counts &&
        row_counts_apply_to(report->counts, row->event))
        row_counts_put(report->counts, row->event, row->id, json);
    json_end_object(json);
}

static void put_totals(struct json_writer *json, const struct report *report,
                       const struct event *event, enum side side)
{
    const struct event_side *found = &report->sides[side].events[event->index];
    const double rate = report_rate(report, event, side, found->totals.weight);
    json_put_unsigned(json, "samples", found->totals.samples);
    json_put_unsigned(json, "total", found->totals.weight);
    if (report->sides[side].has_made_up_times)
        json_put_null(json, "recorded");
    else
        json_put_unsigned(json, "recorded", found->recorded);
    json_put_real(json, "rate", rate);
    if (event_is_clock(event->description)) {
        json_put_real(json, "cpu_seconds", (double)found->totals.weight / (double)SECOND);
        json_put_real(json, "mean_cores", rate);
    }
    json_put_unsigned(json, "idle_samples", found->totals.idle);
    json_put_unsigned(json, "ambiguous_samples", found->totals.ambiguous);
    json_put_unsigned(json, "stacks", found->totals.stacks);
    json_put_unsigned(json, "truncated_stacks", found->totals.truncated);
    json_put_unsigned(json, "borrowed_stacks", found->totals.borrowed);
    if (report_is_of_waits(report)) {
        json_put_unsigned(json, "off_cpu", found->totals.waited);
        json_put_real(json, "waits", round(found->totals.waits.estimate));
    }
}

static void put_event(struct json_writer *json, const struct report *report,
                      const struct event *event)
{
    static const char *const sections[SECTIONS] = {"rows", "callers", "callees"};
    json_begin_object(json, NULL);
    json_put_text(json, "name", event->name);
    json_put_text(json, "recorder", event->recorder);
    json_put_text(json, "unit",
                  profile_is_time(&report->profile, event) ? "nanoseconds" : "events");
    put_totals(json, report, event, SIDE_NOW);
    json_put_unsigned(json, "frames", report->rows.naming[event->index].frames);
    json_put_unsigned(json, "unnamed_frames", report->rows.naming[event->index].unnamed);
    if (report->is_comparison) {
        json_begin_object(json, "base");
        put_totals(json, report, event, SIDE_BASE);
        json_end_object(json);
    }
    for (enum section section = SECTION_TOP; section < SECTIONS; section++) {
        if (section != SECTION_TOP && !report->rows.focus[section])
            continue;
        const struct row_range range = report_rows(report, event, section);
        json_begin_array(json, sections[section]);
        for (size_t i = 0; i < MIN(range.count, report->top); i++)
            put_row(json, report, &range.rows[i]);
        json_end_array(json);
    }
    json_end_object(json);
}

static void put_side(struct json_writer *json, const struct report *report, enum side which)
{
    const struct report_side *side = &report->sides[which];
    if (side->hosts > 0) {
        json_put_wall(json, "since", side->since);
        json_put_wall(json, "until", side->until);
    }
    json_put_unsigned(json, "hosts", side->hosts);
    if (report_is_of_waits(report)) {
        json_put_unsigned(json, "unended_waits", side->evidence.counts.unended_pauses);
        json_put_unsigned(json, "waits_across_gaps", side->evidence.counts.pauses_at_gaps);
    }
}

static void put_remarks(struct json_writer *json, const struct remarks *remarks)
{
    if (remarks->count == 0)
        return;
    json_begin_array(json, "remarks");
    for (size_t i = 0; i < remarks->count; i++) {
        json_begin_object(json, NULL);
        json_put_unsigned(json, "pid", (uint32_t)remarks->items[i].pid);
        json_put_text(json, "comm", remarks->items[i].comm);
        json_put_text(json, "text", remarks->items[i].text);
        json_end_object(json);
    }
    json_end_array(json);
}

int report_print_json(const struct report *report)
{
    struct json_writer json = {.out = stdout};
    json_begin_object(&json, NULL);
    put_side(&json, report, SIDE_NOW);
    reader_put_gaps(report->profile.reader, &json);
    put_remarks(&json, &report->profile.remarks);
    if (report->is_comparison) {
        json_begin_object(&json, "base");
        put_side(&json, report, SIDE_BASE);
        json_put_written(&json, &report->base_gaps);
        json_end_object(&json);
    }
    size_t count;
    struct event *const *events = reader_events(report->profile.reader, &count);
    json_begin_array(&json, "events");
    for (size_t i = 0; i < count; i++)
        if (report_shows(report, events[i]))
            put_event(&json, report, events[i]);
    json_end_array(&json);
    json_end_object(&json);
    return json_writer_finish(&json);
}
