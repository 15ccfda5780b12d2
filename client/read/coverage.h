/* Collects the recorded spans, gaps and marks of the window that is read. */
#pragma once

#include "client/read/read_pass.h"

/* Forgets the last read, and finds the spans that the catalog has in the window. */
int coverage_begin(struct read_pass *pass);
/* Keeps the note if it is a gap or a mark. */
int coverage_add(struct read_pass *pass, const struct segment *segment, const struct note *note);
/* Fails, with the range that exists, if a window was given and nothing was recorded in it. */
int coverage_finish(struct read_pass *pass, bool has_window);
void coverage_keep_gaps(struct coverage *coverage, int64_t since, int64_t until);
void coverage_release(struct coverage *coverage);

static inline int64_t gap_wall(const struct gap *gap, uint64_t time)
{
    return time == TIME_NEVER ? INT64_MAX : (int64_t)(time + (uint64_t)gap->wall_offset);
}
