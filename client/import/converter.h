/* Writes a surveyed perf.data as a recording. */
#pragma once

#include <stdio.h>

#include "client/import/annotate.h"
#include "client/import/describe.h"

struct conversion {
    struct survey *survey;
    const struct description *description;
    struct annotation *annotation; /* with its history and binaries set */
    int64_t wall_offset;
    FILE *out;
};

/* Sets `samples` to how many it wrote. */
int conversion_write(const struct conversion *conversion, uint64_t *samples);
