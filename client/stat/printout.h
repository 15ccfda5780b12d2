/* Prints the rows of a series on standard output. */
#pragma once

#include "client/stat/series.h"

enum printout_style {
    PRINTOUT_TOTALS, /* a list of values for each row */
    PRINTOUT_TABLE,  /* a line for each row */
    PRINTOUT_CSV,    /* a line for each value */
    PRINTOUT_JSON,
};

/* It lasts across the series that --follow prints. */
struct printout {
    enum printout_style style;
    bool utc;
    const struct series_options *options;
    struct json_writer json;
    struct buffer heading; /* the last that was printed */
    size_t rows;
    bool has_scaled;
};

/* -ENOMEM is the only failure. */
int printout_rows(struct printout *output, const struct reader *reader, struct series *series);
int printout_finish(struct printout *output);
