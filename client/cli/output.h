/* What `-o` names. A regular file appears whole or not at all; "-" is standard output. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include "lib/base/error.h"

struct output {
    FILE *file;
    const char *name; /* borrowed */
    char *final_path; /* both are NULL unless a regular file is being replaced */
    char *partial_path;
};

/* `mode` is that of a new file, before the umask. */
int output_open(struct output *output, const char *name, mode_t mode, struct error *error);
/* Reports any earlier write that failed, and puts the file in place. */
int output_commit(struct output *output, struct error *error);
/* Removes what was not committed. Takes a zeroed output, so it suits CLEANUP. */
void output_release(struct output *output);
