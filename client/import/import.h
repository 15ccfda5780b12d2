/* Turns perf.data into a recording. */
#pragma once

#include <stdio.h>

#include "lib/base/buffer.h"
#include "lib/base/error.h"

struct import_job {
    const int *descriptors; /* regular files: perf.data, then any that hold only records */
    size_t descriptor_count;
    FILE *out;
    const char *recorder;
    const char *tracefs; /* where the formats are that the file lacks; or NULL */
    bool wants_symbols;
};

/* The caller zeroes it, and frees `remarks`. */
struct import_report {
    uint64_t samples;
    size_t events;
    bool is_damaged;
    struct buffer remarks; /* what was not carried over: texts, each with its NUL */
};

int import_perf(const struct import_job *job, struct import_report *report, struct error *error);
