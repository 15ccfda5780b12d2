#include "client/calls/summary.h"

#include "client/cli/text.h"
#include "lib/base/quantity.h"

static const struct {
    const char *key;
    unsigned percent;
} percentiles[] = {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};

static struct summary_row *find_row(struct summary *summary, const char *name)
{
    uint32_t index = map_get(&summary->row_by_name, (uintptr_t)name, 0);
    if (index == MAP_MISSING) {
        index = (uint32_t)summary->rows.count;
        if (!ARRAY_PUSH(&summary->rows, (struct summary_row){.name = name}) ||
            !map_put(&summary->row_by_name, (uintptr_t)name, 0, index))
            return NULL;
    }
    return &summary->rows.items[index];
}

void summary_add(void *context, const struct step *step)
{
    struct summary *summary = context;
    summary->gaps += step->kind == STEP_GAP;
    if ((step->kind != STEP_RETURN && step->kind != STEP_MISSING_RETURN) ||
        step->callers >= summary->max_depth)
        return;
    if (!summary->first)
        summary->first = step->thread;
    if (step->thread->identity.recorder != summary->first->identity.recorder ||
        step->thread->identity.is_traced != summary->first->identity.is_traced)
        summary->stranger = step->thread;

    struct summary_row *const row = find_row(summary, step->name);
    if (!row) {
        summary->failed = true;
        return;
    }
    row->calls++;
    if (!step_has_duration(step) || step->flags & STEP_SPANS_GAP)
        return;
    row->total += step->total;
    row->self += step->self;
    summary->has_estimates |= (step->flags & STEP_IS_ESTIMATE) != 0;
    summary->failed |= !histogram_add(&row->durations, step->moment.time - step->began);
}

static int compare_rows(const void *left, const void *right)
{
    const struct summary_row *const one = left;
    const struct summary_row *const other = right;
    return one->total != other->total ? COMPARE(other->total, one->total)
                                      : strcmp(one->name, other->name);
}

static int print_json(const struct summary *summary, const struct reader *reader)
{
    struct json_writer json = {.out = stdout};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "functions");
    ARRAY_FOR_EACH(row, &summary->rows) {
        json_begin_object(&json, NULL);
        json_put_text(&json, "function", row->name);
        json_put_unsigned(&json, "count", row->calls);
        json_put_unsigned(&json, "incomplete", row->calls - row->durations.count);
        if (row->durations.count > 0) {
            json_put_unsigned(&json, "total", row->total);
            json_put_unsigned(&json, "self", row->self);
            json_put_unsigned(&json, "min", row->durations.min);
            for (size_t i = 0; i < COUNT_OF(percentiles); i++)
                json_put_unsigned(&json, percentiles[i].key,
                                  histogram_percentile(&row->durations, percentiles[i].percent));
        }
        json_end_object(&json);
    }
    json_end_array(&json);
    json_put_bool(&json, "exact", !summary->has_estimates);
    json_put_unsigned(&json, "breaks", summary->gaps);
    reader_put_gaps(reader, &json);
    json_end_object(&json);
    return json_writer_finish(&json);
}

static void add_time(struct table *table, const struct summary_row *row, uint64_t time)
{
    table_cell(table, "%s", row->durations.count ? quantity_duration(time).text : "-");
}

static int print_table(const struct summary *summary, const struct reader *reader)
{
    struct table table = {.alignment = "rrrrrrrrl"};
    table_headings(&table, "COUNT|INCOMPLETE|TOTAL|SELF|P50|P90|P99|MAX|FUNCTION");
    ARRAY_FOR_EACH(row, &summary->rows) {
        table_cell(&table, "%s", quantity_count(row->calls).text);
        table_cell(&table, "%s", quantity_count(row->calls - row->durations.count).text);
        add_time(&table, row, row->total);
        add_time(&table, row, row->self);
        for (size_t i = 0; i < COUNT_OF(percentiles); i++)
            add_time(&table, row, histogram_percentile(&row->durations, percentiles[i].percent));
        table_cell(&table, "%s", row->name);
    }
    const int result = table_finish(&table, stdout);
    if (summary->has_estimates)
        puts("Times are estimates.");
    if (summary->gaps > 0)
        printf("Gaps in the flow: %s. The calls in them are not counted.\n",
               quantity_count(summary->gaps).text);
    reader_print_gaps(reader, stdout);
    return result;
}

int summary_print(struct summary *summary, const struct reader *reader, bool json,
                  struct error *error)
{
    if (summary->failed)
        return error_no_memory(error);
    if (summary->stranger) {
        const char *const one = summary->first->identity.recorder;
        const char *const other = summary->stranger->identity.recorder;
        return one != other ? error_set(error, -EINVAL,
                                        "recorders %s and %s both hold calls: choose one with "
                                        "--recorder",
                                        one, other)
                            : error_set(error, -EINVAL,
                                        "both probes and a trace hold calls: choose with --event "
                                        "call,return or --event intel_pt");
    }
    ARRAY_SORT(&summary->rows, compare_rows);
    const int result = json ? print_json(summary, reader) : print_table(summary, reader);
    return result < 0 ? error_no_memory(error) : 0;
}

void summary_release(struct summary *summary)
{
    ARRAY_FOR_EACH(row, &summary->rows)
        histogram_free(&row->durations);
    ARRAY_FREE(&summary->rows);
    map_free(&summary->row_by_name);
}
