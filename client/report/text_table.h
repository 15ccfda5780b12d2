/* Prints one table of a report as text. */
#pragma once

#include "client/report/report.h"
#include "lib/base/quantity.h"

int report_print_table(const struct report *report, const struct event *event,
                       enum section section);

static inline bool wait_count_is_estimate(struct wait_count count)
{
    return count.estimate > (double)count.recorded;
}

/* "12", or "~3,400" if it is an estimate. */
struct quantity wait_count_text(struct wait_count count);

/* The part of `whole` that `part` is, in percent. */
static inline double percent_of(uint64_t part, uint64_t whole)
{
    return whole ? 100 * (double)part / (double)whole : 0;
}
