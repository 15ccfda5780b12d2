/* Decodes a segment's Intel PT traces, and adds them to a flow of calls. */
#pragma once

#include "client/calls/flow.h"
#include "client/read/reader.h"

enum trace_detail {
    DETAIL_CALLS,
    DETAIL_BRANCHES,
    DETAIL_INSTRUCTIONS,
};

/* Whether a stream's segments may hold traces. */
static inline bool traced_is_origin(const struct origin *origin)
{
    return stream_attribute(origin->stream, "trace.format") != NULL;
}

#ifdef HAVE_LIBIPT

int traced_add_segment(struct flow *flow, const struct reader *reader,
                       const struct segment *segment, enum trace_detail detail,
                       struct error *error);

#endif
