/* Prints the rows of a series on standard output. */
#pragma once

#include "client/stat/series.h"

enum output_style {
    OUTPUT_TOTALS, /* a list of values for each row */
    OUTPUT_TABLE,  /* a line for each row */
    OUTPUT_CSV,    /* a line for each value */
    OUTPUT_JSON,
};

/* It lasts across the series that --follow prints. */
struct output {
    enum output_style style;
    bool utc;
    const struct series_options *options;
    struct json_writer json;
    struct buffer heading; /* the last that was printed */
    size_t rows;
    bool has_scaled;
};

/* -ENOMEM is the only failure. */
int output_rows(struct output *output, const struct reader *reader, struct series *series);
int output_finish(struct output *output);
