/* Lists slices as they end: as text, as JSON lines, and as one track for each CPU in a trace. */
#pragma once

#include "client/threads/threads.h"
#include "client/trace/writer.h"

int timeline_print(struct reader *reader, const struct invocation *invocation, struct error *error);

extern const struct trace_part timeline_trace_part;
