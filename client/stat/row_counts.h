/*
 * Adds counts and formulas to the rows of a report: what `:S` groups read at their samples, the
 * periods of sampled events, and the formulas of `-f` over both.
 */
#pragma once

#include "client/cli/text.h"
#include "client/read/reader.h"

struct row_counts;

/*
 * `choices` are the values of -f. Leaves `*counts` NULL if there are none and no selected event
 * reads a group. The reader must outlive it.
 */
int row_counts_new(struct reader *reader, const struct word_list *choices,
                   struct row_counts **counts, struct error *error);
void row_counts_free(struct row_counts *counts);

/*
 * A formula joins several events, so `row` numbers the sample's keys (its function, say) whatever
 * its event: from 0, and without large holes. -ENOMEM is the only failure.
 */
int row_counts_add(struct row_counts *counts, uint32_t row, const struct sample *sample);

/* Whether the table of this event has columns to show. The rest are for after reader_read. */
bool row_counts_apply_to(const struct row_counts *counts, const struct event *event);
/* How many cells each of the next two adds. All are aligned to the right. */
size_t row_counts_width(const struct row_counts *counts, const struct event *event);
void row_counts_add_headings(const struct row_counts *counts, const struct event *event,
                             struct table *table);
void row_counts_add_cells(const struct row_counts *counts, const struct event *event, uint32_t row,
                          struct table *table);
/* Adds the members "counts":{NAME:N} and, with -f, "formulas":{NAME:X}. */
void row_counts_put(const struct row_counts *counts, const struct event *event, uint32_t row,
                    struct json_writer *writer);
