/* Writes a fetched recording to the file of -o, or to a temporary file for a reader. */
#pragma once

#include "client/cli/output.h"
#include "client/control/targets.h"

struct download {
    char *path; /* with `output`; NULL for an unnamed file */
    struct output output;
    int unnamed; /* a descriptor, or -1 */
};

#define DOWNLOAD_CLOSED ((struct download){.unnamed = -1})

/*
 * `output` is a file, a directory, "-" for standard output, or NULL for an unnamed file. In a
 * directory or a fleet, the target's label goes into the name. Release it even after a failure.
 */
int download_open(struct download *download, const char *output, const struct target *target,
                  bool is_fleet, struct error *error);
int download_write(struct download *download, const void *data, size_t size, struct error *error);
/* Only an unnamed file stays open. */
int download_finish(struct download *download, struct error *error);
/* Removes a file that was not finished. */
void download_release(struct download *download);
