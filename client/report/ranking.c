/* Turns a report's weights into rates, and puts its rows in order. */
#include <math.h>

#include "client/report/report.h"
#include "lib/base/clock.h"

double report_rate(const struct report *report, const struct event *event, enum side side,
                   uint64_t weight)
{
    const uint64_t recorded = report->sides[side].events[event->index].recorded;
    const double unit = profile_is_time(&report->profile, event) ? 1 : (double)SECOND;
    if (report->sides[side].has_made_up_times)
        return NAN;
    return recorded ? (double)weight * unit / (double)recorded : 0;
}

static uint64_t ranked_weight(const struct report *report, const struct row *row, enum side side)
{
    return report->by_total ? row->sides[side].total : row->sides[side].self;
}

double report_row_rate(const struct report *report, const struct row *row, enum side side)
{
    return report_rate(report, row->event, side, ranked_weight(report, row, side));
}

double report_row_noise(const struct report *report, const struct row *row)
{
    double variance = 0;
    for (enum side side = SIDE_NOW; side < SIDES; side++) {
        const struct event_totals *totals = &report->sides[side].events[row->event->index].totals;
        const uint64_t mean_period = totals->samples ? totals->weight / totals->samples : 0;
        variance +=
            report_row_rate(report, row, side) * report_rate(report, row->event, side, mean_period);
    }
    return sqrt(variance);
}

static int compare_tables(const struct row *row, const struct event *event, enum section section)
{
    return row->event != event ? COMPARE(row->event->index, event->index)
                               : COMPARE(row->section, section);
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *first = left, *second = right;
    const int order = compare_tables(first, second->event, second->section);
    if (order || first->rank != second->rank)
        return order ? order : COMPARE(second->rank, first->rank);
    if (first->sides[SIDE_NOW].total != second->sides[SIDE_NOW].total)
        return COMPARE(second->sides[SIDE_NOW].total, first->sides[SIDE_NOW].total);
    struct function_label labels[2];
    const int by_name = strcmp(function_label(first->function, &labels[0]),
                               function_label(second->function, &labels[1]));
    return by_name ? by_name : COMPARE(first->id, second->id);
}

void report_rank(struct report *report)
{
    ARRAY_FOR_EACH(row, &report->rows.all)
        row->rank = report->is_comparison ? fabs(report_row_rate(report, row, SIDE_NOW) -
                                                 report_row_rate(report, row, SIDE_BASE))
                                          : (double)ranked_weight(report, row, SIDE_NOW);
    ARRAY_SORT(&report->rows.all, compare_rows);
}

/* How many rows belong to tables before this one; with `limit` 1, up to and including it. */
static size_t count_before(const struct report *report, const struct event *event,
                           enum section section, int limit)
{
    size_t low = 0, high = report->rows.all.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (compare_tables(&report->rows.all.items[middle], event, section) < limit)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct row_range report_rows(const struct report *report, const struct event *event,
                             enum section section)
{
    const size_t begin = count_before(report, event, section, 0);
    const size_t count = count_before(report, event, section, 1) - begin;
    return (struct row_range){count ? &report->rows.all.items[begin] : NULL, count};
}

/* Sorting by fields asks about the events that have them. */
static bool lacks_all_fields(const struct layout *layout, const struct event *event)
{
    bool wants_fields = false;
    for (const struct column *column = layout->columns; column < layout->columns + layout->count;
         column++) {
        if (column->kind != COLUMN_KEY || column->key.kind != KEY_FIELD)
            continue;
        if (event_find_field(event->description, column->key.field))
            return false;
        wants_fields = true;
    }
    return wants_fields;
}

bool report_shows(const struct report *report, const struct event *event)
{
    if (report_is_of_waits(report))
        return event == report->profile.evidence.event;
    return event->is_selected && !(event->description->flags & EVENT_IS_COUNTER) &&
           !lacks_all_fields(&report->profile.layout, event);
}
