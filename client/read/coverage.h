/* Collects the recorded spans, gaps and marks of the window that is read, and prints the gaps. */
#pragma once

#include "client/read/pipeline.h"

/* Forgets the last read, and finds the spans that the catalog has in the window. */
int coverage_begin(struct reader *reader);
/* Keeps the note if it is a gap or a mark. */
int coverage_add(struct reader *reader, const struct segment *segment, const struct note *note);
/* Fails, with the range that exists, if a window was given and nothing was recorded in it. */
int coverage_finish(struct reader *reader, struct error *error);
void coverage_release(struct coverage *coverage);
