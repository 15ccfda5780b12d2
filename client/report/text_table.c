#include "client/report/text_table.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

#include "client/read/names.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define SHOWN_KERNEL_FRAMES 2
#define SHOWN_USER_FRAMES 5
#define SHOWN_NAME_LENGTH 60

struct printer {
    const struct report *report;
    const struct event *event;
    const struct layout *layout;
    enum section section;
    bool has_totals;
    bool has_counts;
    struct table table;
    struct buffer alignment;
};

static void add_headings(struct printer *printer, const char *headings, char alignment)
{
    table_headings(&printer->table, headings);
    for (const char *bar = headings; bar; bar = strchr(bar + 1, '|'))
        buffer_printf(&printer->alignment, "%c", alignment);
}

static void add_weight_headings(struct printer *printer)
{
    const struct report *report = printer->report;
    if (report->is_comparison) {
        add_headings(printer, "CHANGE|NOISE|RELATIVE|BASE|NOW", 'r');
        return;
    }
    add_headings(printer, printer->has_totals ? "SELF|TOTAL" : "SHARE", 'r');
    add_headings(printer,
                 report_is_of_waits(report)                    ? "TIME|WAITS|LONGEST|BEGAN"
                 : event_is_waits(printer->event->description) ? "TIME"
                 : event_is_clock(printer->event->description) ? "CPU-SECONDS|CORES"
                                                               : "EVENTS",
                 'r');
}

static void add_key_headings(struct printer *printer)
{
    const struct layout *layout = printer->layout;
    for (size_t i = 0; i < layout->count; i++) {
        const struct column *column = &layout->columns[i];
        if (column->kind == COLUMN_SYMBOL && !layout_has(layout, COLUMN_DSO))
            add_headings(printer, "DSO", 'l');
        char heading[KEY_MAX_NAME] = "";
        for (size_t at = 0; column->key.name[at]; at++)
            heading[at] = (char)toupper((unsigned char)column->key.name[at]);
        table_cell(&printer->table, "%s", heading);
        buffer_printf(&printer->alignment, "l");
    }
}

static void add_rate(struct table *table, double rate, const char *sign)
{
    if (isnan(rate)) {
        table_cell(table, "-");
        return;
    }
    table_cell(table, "%s%.*f", rate < 0 ? "-" : sign,
               fabs(rate) >= 1000 ? 0
               : fabs(rate) >= 10 ? 1
                                  : 3,
               fabs(rate));
}

static void add_change(struct printer *printer, const struct row *row)
{
    struct table *table = &printer->table;
    const double now = report_row_rate(printer->report, row, SIDE_NOW);
    const double base = report_row_rate(printer->report, row, SIDE_BASE);
    add_rate(table, now - base, "+");
    add_rate(table, report_row_noise(printer->report, row), "±");
    if (base > 0 && now > 0)
        table_cell(table, "%+.1f%%", 100 * (now - base) / base);
    else
        table_cell(table, "%s", now > 0 ? "new" : base > 0 ? "gone" : "");
    add_rate(table, base, "");
    add_rate(table, now, "");
}

struct quantity wait_count_text(struct wait_count count)
{
    struct quantity text;
    snprintf(text.text, sizeof text.text, "%s%.30s", wait_count_is_estimate(count) ? "~" : "",
             quantity_count((uint64_t)MIN(count.estimate + 0.5, 0x1p63)).text);
    return text;
}

/* Within a day, the time of day is enough. */
static void add_waits(struct printer *printer, const struct row_weights *weights)
{
    const struct report_side *side = &printer->report->sides[SIDE_NOW];
    if (weights->waits.recorded == 0) {
        table_headings(&printer->table, "-|-|-");
        return;
    }
    const struct time_text began = text_time(weights->longest.wall, 3, printer->report->utc);
    const char *time = strchr(began.text, ' '), *zone = strrchr(began.text, ' ');
    const char *first =
        time && (uint64_t)side->until - (uint64_t)side->since < DAY ? time + 1 : began.text;
    table_cell(&printer->table, "%s", wait_count_text(weights->waits).text);
    table_cell(&printer->table, "%s", quantity_duration(weights->longest.length).text);
    table_cell(&printer->table, "%.*s", zone ? (int)(zone - first) : -1, first);
}

static void add_weights(struct printer *printer, const struct row *row)
{
    const struct report *report = printer->report;
    struct table *table = &printer->table;
    const struct row_weights *weights = &row->sides[SIDE_NOW];
    const uint64_t whole = report->sides[SIDE_NOW].events[row->event->index].totals.weight;
    const uint64_t weight = report->by_total ? weights->total : weights->self;
    table_cell(table, "%.1f%%", percent_of(weights->self, whole));
    if (printer->has_totals)
        table_cell(table, "%.1f%%", percent_of(weights->total, whole));
    if (report_is_of_waits(report) || event_is_waits(row->event->description)) {
        table_cell(table, "%s", quantity_duration(weight).text);
        if (report_is_of_waits(report))
            add_waits(printer, weights);
    } else if (event_is_clock(row->event->description)) {
        table_cell(table, "%.3f", (double)weight / (double)SECOND);
        add_rate(table, report_row_rate(report, row, SIDE_NOW), "");
    } else {
        table_cell(table, "%s", quantity_count(weight).text);
    }
}

static bool is_system_call(const struct function *function)
{
    return function->name && function->name[0] == '_' && strstr(function->name, "_sys_");
}

/* Where the kernel was, the system call, and the innermost of the program's own frames.
 * "..." stands for any that are left out. */
static void add_stack(struct table *table, const struct call_tree *tree, uint32_t node)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    size_t kernel_frames = 0, user_frames = 0;
    bool has_system_call = false, was_shown = true;
    buffer_printf(&text, "%s", node == CALL_TREE_ROOT ? "-" : "");
    for (; node != CALL_TREE_ROOT; node = tree->nodes.items[node].caller) {
        const struct function *function = tree->nodes.items[node].function;
        const bool names_call = function->in_kernel && !has_system_call && is_system_call(function);
        has_system_call |= names_call;
        const bool is_shown =
            !function->in_kernel || ++kernel_frames <= SHOWN_KERNEL_FRAMES || names_call;
        if (was_shown && !is_shown)
            buffer_printf(&text, " < ...");
        was_shown = is_shown;
        if (!is_shown)
            continue;
        if (!function->in_kernel && ++user_frames > SHOWN_USER_FRAMES) {
            buffer_printf(&text, " < ...");
            break;
        }
        struct function_label label;
        const char *name = function_label(function, &label);
        buffer_printf(&text, "%s%.*s%s", text.size ? " < " : "", SHOWN_NAME_LENGTH, name,
                      strlen(name) > SHOWN_NAME_LENGTH ? "..." : "");
    }
    table->cells.failed |= text.failed;
    table_cell(table, "%s", text.failed ? "" : (const char *)text.data);
}

static void add_dso(struct table *table, const struct function *function)
{
    table_cell(table, "%s", function && function->dso ? names_short_path(function->dso) : "-");
}

static void add_symbol(struct printer *printer, const struct function *function)
{
    const char *none = printer->section == SECTION_CALLERS   ? "[no caller recorded]"
                       : printer->section == SECTION_CALLEES ? "[itself]"
                                                             : "[unknown]";
    table_cell(&printer->table, "%s",
               !function                  ? none
               : function_title(function) ? function_title(function)
                                          : "[unknown]");
}

static void add_keys(struct printer *printer, const struct row *row)
{
    const struct profile *profile = &printer->report->profile;
    const struct layout *layout = printer->layout;
    struct key_value values[LAYOUT_MAX_COLUMNS];
    tuples_read(&profile->tuples, layout, row->tuple, values);
    const struct longest_wait *longest = &row->sides[SIDE_NOW].longest;
    for (size_t i = 0; i < layout->count; i++) {
        const enum column_kind kind = layout->columns[i].kind;
        char digits[KEY_NUMBER_SIZE];
        if (kind == COLUMN_DSO || (kind == COLUMN_SYMBOL && !layout_has(layout, COLUMN_DSO)))
            add_dso(&printer->table, row->function);
        if (kind == COLUMN_SYMBOL)
            add_symbol(printer, row->function);
        else if (kind == COLUMN_STACK)
            add_stack(&printer->table, &profile->tree, row->node);
        else if (kind == COLUMN_WAKER && values[i].text && longest->waker_pid > 0)
            table_cell(&printer->table, "%s[%" PRId32 "%s]", values[i].text, longest->waker_pid,
                       longest->has_other_wakers ? ",..." : "");
        else if (kind != COLUMN_DSO)
            table_cell(&printer->table, "%s",
                       values[i].type == VALUE_NONE ? "-" : key_value_text(&values[i], digits));
    }
}

static void add_all_headings(struct printer *printer)
{
    const struct row_counts *counts = printer->report->counts;
    add_weight_headings(printer);
    if (printer->has_counts) {
        row_counts_add_headings(counts, printer->event, &printer->table);
        for (size_t i = 0; i < row_counts_width(counts, printer->event); i++)
            buffer_printf(&printer->alignment, "r");
    }
    add_key_headings(printer);
}

int report_print_table(const struct report *report, const struct event *event, enum section section)
{
    static const struct layout functions = {{{COLUMN_SYMBOL, {.name = "symbol"}}}, 1};
    const bool is_top = section == SECTION_TOP;
    const struct layout *layout = is_top ? profile_layout(&report->profile, event) : &functions;
    const struct row_range range = report_rows(report, event, section);
    struct printer printer = {
        .report = report,
        .event = event,
        .layout = layout,
        .section = section,
        .has_totals = is_top && report->sides[SIDE_NOW].events[event->index].totals.stacks > 0 &&
                      !layout_has(layout, COLUMN_STACK) &&
                      (layout_has(layout, COLUMN_SYMBOL) || layout_has(layout, COLUMN_DSO)),
        .has_counts = is_top && report->counts && row_counts_apply_to(report->counts, event),
        .table.indent = "  "};
    add_all_headings(&printer);
    for (size_t i = 0; i < MIN(range.count, report->top); i++) {
        const struct row *row = &range.rows[i];
        (report->is_comparison ? add_change : add_weights)(&printer, row);
        if (printer.has_counts)
            row_counts_add_cells(report->counts, event, row->id, &printer.table);
        add_keys(&printer, row);
    }
    printer.table.alignment = (const char *)printer.alignment.data;
    printer.table.cells.failed |= printer.alignment.failed;
    const int result = table_finish(&printer.table, stdout);
    buffer_free(&printer.alignment);
    if (range.count > report->top)
        printf("  and %s more; --top 0 shows all\n",
               quantity_count(range.count - report->top).text);
    return result;
}
