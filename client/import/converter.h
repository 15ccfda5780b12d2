/* Writes a prescanned perf.data as a recording, through the same segment builder as the daemon's.
 */
#pragma once

#include <stdio.h>

#include "client/import/binaries.h"
#include "client/import/describe.h"

struct conversion {
    struct prescan *prescan;
    const struct description *description;
    struct binaries *binaries;
    bool wants_symbols;
    int64_t wall_offset;
    FILE *out;

    /* What came of it. */
    uint64_t samples;
    bool is_code_cut;
};

int conversion_write(struct conversion *conversion);
