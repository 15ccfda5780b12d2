/* Ranks the rows of a report that has been read, and prints them as text or as JSON. */
#pragma once

#include "client/report/rows.h"
#include "client/stat/row_counts.h"

/* What one side of a report found of an event. */
struct event_side {
    struct event_totals totals;
    uint64_t recorded; /* nanoseconds, summed over hosts */
};

struct report_side {
    struct event_side *events; /* by index */
    int64_t since;
    int64_t until;
    size_t hosts;
    struct wait_evidence evidence;
    char *gaps; /* as text */
    bool has_made_up_times;
};

/* The rows of one event and section, in order. */
struct row_range {
    const struct row *rows;
    size_t count;
};

struct report {
    struct profile profile;
    struct rows rows;
    struct row_counts *counts; /* or NULL */
    struct report_side sides[SIDES];
    struct json_writer base_gaps;
    bool is_comparison;
    bool hides_waits; /* they were recorded, and not asked for */
    bool by_total;
    bool utc;
    size_t top; /* how many rows to show of each table */
};

static inline bool report_is_of_waits(const struct report *report)
{
    return profile_options_read_waits(&report->profile.options);
}

/* Call it once, after the last fold. */
void report_rank(struct report *report);
struct row_range report_rows(const struct report *report, const struct event *event,
                             enum section section);

/* Whether the event gets a table. */
bool report_shows(const struct report *report, const struct event *event);

/* A weight as cores, waiting threads or events a second, on the average host. */
double report_rate(const struct report *report, const struct event *event, enum side side,
                   uint64_t weight);
/* The rate of the weight that a row is ranked by. */
double report_row_rate(const struct report *report, const struct row *row, enum side side);
/* The standard error that sampling leaves in the change of a row's own rate. */
double report_row_noise(const struct report *report, const struct row *row);

int report_print_text(const struct report *report);
int report_print_json(const struct report *report);
