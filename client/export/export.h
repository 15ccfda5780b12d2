/* The formats of `perftape export`. A new one is a row in export.c and a function. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "lib/base/error.h"

struct reader;

/* The command owns all of it, checks `out` for write errors, and reports gaps and damage. */
struct export_job {
    struct reader *reader; /* open, and nothing read yet */
    FILE *out;             /* may be a pipe */
    const char *table;     /* --table, for a format that has several; or NULL */
};

struct export_format {
    const char *name;
    const char *summary;
    bool is_binary; /* refused on a terminal */
    int (*write)(const struct export_job *job, struct error *error);
};

/* NULL, and a message that lists the formats, if there is none of that name. */
const struct export_format *export_find_format(const char *name, struct error *error);

int export_perf(const struct export_job *job, struct error *error);
int export_pprof(const struct export_job *job, struct error *error);
int export_trace_json(const struct export_job *job, struct error *error);
int export_folded(const struct export_job *job, struct error *error);
