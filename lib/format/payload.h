/* Lays a decoded sample's values out again as its tracepoint's format says. */
#pragma once

#include "lib/format/event.h"

#define PAYLOAD_MAX_REBUILT 60000 /* so that one fits in a record of perf's */

struct payload_fields {
    const struct event_description *event;
    const union field_value *values;
    bool big_endian; /* of the stream that they come from */
};

/* Replaces the contents of `payload`, in that byte order. Fields that were dropped are zero. */
void payload_rebuild(struct buffer *payload, struct payload_fields fields, bool big_endian);
