/* Draws a progress bar on standard error, if that is a terminal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Zeroed at first. Its user keeps the counts of bytes. */
struct progress {
    uint64_t done;
    uint64_t total;
    uint64_t next_draw;
    bool is_shown;
};

/* Draws at most ten times a second. */
void progress_draw(struct progress *progress);
/* Call it before printing anything else. */
void progress_erase(struct progress *progress);
