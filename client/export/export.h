/* Lists the formats of `perftape export`. A new one is a row in export.c and a function. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "client/report/thread_time.h"
#include "lib/base/error.h"
#include "lib/base/escape.h"

/* The command owns all of it, checks `out` for write errors, and reports gaps and damage. */
struct export_job {
    struct reader *reader; /* open, and nothing read yet */
    FILE *out;             /* may be a pipe */
    bool off_cpu;
    bool wall;
    bool by_period;    /* --weight period, for a format that has one number a stack */
    const char *table; /* --table, for a format that has several; or NULL */
};

struct export_format {
    const char *name;
    const char *summary;
    bool is_binary;   /* refused on a terminal */
    bool takes_waits; /* --off-cpu and --wall */
    int (*write)(const struct export_job *job, struct error *error);
};

/* NULL, and a message that lists the formats, if there is none of that name. */
const struct export_format *export_find_format(const char *name, struct error *error);

static inline bool export_is_of_waits(const struct export_job *job)
{
    return job->off_cpu || job->wall;
}

/*
 * Visits the parts of threads' time that the job asks for, with their stacks. Without --off-cpu or
 * --wall it visits samples, each as a part without a state, which weighs its period.
 */
int export_read(const struct export_job *job, time_part_visitor *visit, void *context,
                struct error *error);

/* How many of the innermost frames of a part's stack are left out. */
uint32_t export_hidden_depth(const struct time_part *part);

/* For a format with one clock: fails on a sample of another boot than `first`, NULL at first. */
int export_require_one_boot(const struct origin **first, const struct sample *sample,
                            struct error *error);

/* Appends the function's name, or for code without one "[libc.so.6]" or "[unknown]". */
void export_put_function(struct buffer *out, const struct function *function,
                         enum escape_style style);

int export_perf(const struct export_job *job, struct error *error);
int export_pprof(const struct export_job *job, struct error *error);
int export_trace_json(const struct export_job *job, struct error *error);
int export_folded(const struct export_job *job, struct error *error);
