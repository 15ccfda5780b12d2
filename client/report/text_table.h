/* Prints one table of a report as text. */
#pragma once

#include "client/report/report.h"

int report_print_table(const struct report *report, const struct event *event,
                       enum section section);

/* The part of `whole` that `part` is, in percent. */
static inline double percent_of(uint64_t part, uint64_t whole)
{
    return whole ? 100 * (double)part / (double)whole : 0;
}
