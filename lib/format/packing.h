/*
 * A stream says, of each tracepoint that could have been packed in the kernel, whether it was and
 * if not why. Its samples are the same either way.
 */
#pragma once

#include "lib/format/stream.h"

struct event_packing {
    bool is_packed;
    const char *reason; /* why not, to follow "because"; NULL if the stream does not say */
};

/* `reason` is NULL for an event that is packed. */
int stream_set_packing(struct stream *stream, const char *event, const char *reason);
struct event_packing stream_packing(const struct stream *stream, const char *event);

/* The reason for an event of a running recorder whose stream gives none. */
#define PACKING_NO_PROGRAM "no program packs it"
