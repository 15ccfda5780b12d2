/* Writes counters and formulas as curves, for the flame page and for traces. */
#pragma once

#include "client/read/reader.h"
#include "client/trace/writer.h"

/*
 * Adds the member "series": [{"name", "description", "isOnRequest", "points": [[FROM, UNTIL,
 * VALUE]]}], with times in milliseconds after the wall time `start`, a few hundred points at most,
 * and null for no value. It makes passes of its own over the notes, which reset the reader's
 * coverage.
 */
int plot_put_series(struct reader *reader, int64_t start, struct json_writer *writer,
                    struct error *error);

/* Counter tracks. `begin` writes them all, in a pass of its own. */
extern const struct trace_part trace_counters;
