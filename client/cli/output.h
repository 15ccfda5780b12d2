/*
 * The file that `-o` names; "-" is standard output. A regular file appears whole or not at all:
 * until it is committed it has no name, so nothing is left behind however the program ends.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include "lib/base/error.h"

/* It decides the mode of a new file, and what may be replaced. */
enum output_kind {
    OUTPUT_RECORDING, /* replaces neither a daemon's own files nor a perf.data */
    OUTPUT_PRIVATE,   /* another format; neither of these replaces a recording */
    OUTPUT_PUBLIC,
};

struct output {
    FILE *file;
    const char *name; /* borrowed */
    char *final_path; /* NULL unless it is a regular file */
};

int output_open(struct output *output, const char *name, enum output_kind kind,
                struct error *error);
/* Reports any earlier write that failed, and puts the file in place. */
int output_commit(struct output *output, struct error *error);
/* Discards what was not committed. Takes a zeroed output, so it suits CLEANUP. */
void output_release(struct output *output);

/* Whether the name stands for standard output. It may be NULL. */
bool output_is_stdout(const char *name);
