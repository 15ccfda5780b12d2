/* Prints warnings, times and tables for people, escaping what could act on a terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "lib/base/array.h"
#include "lib/base/buffer.h"

/* Prints "perftape: ", the message and a newline on standard error. */
void text_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* printf that escapes its whole result for a terminal, except the newlines that end `format`. */
void text_print(FILE *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Returned by value, for use as an argument. */
struct time_text {
    char text[64];
};

/* "2026-03-01 04:12:00.091 CET", with 0 to 9 decimals. */
struct time_text text_time(int64_t wall, unsigned decimals, bool utc);
/* "2026-03-01T03:12:00.091200400Z", as JSON has it. */
struct time_text text_time_iso(int64_t wall);

/* Cells are added row by row, the headings first. Start from `{.alignment = "lrr"}`. */
struct table {
    const char *alignment; /* 'l' or 'r' for each column; borrowed */
    const char *indent;    /* or NULL */
    struct buffer cells;
};

void table_cell(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Adds a cell for each text between the bars of "EVENT|SAMPLES|LOST". */
void table_headings(struct table *table, const char *headings);
/* Prints the table and frees its cells. -ENOMEM if some were not kept. */
int table_finish(struct table *table, FILE *out);
