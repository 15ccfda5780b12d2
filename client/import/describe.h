/* Describes a prescanned perf.data as a stream: its host, and its events under perftape's names. */
#pragma once

#include "client/import/prescan.h"
#include "lib/format/stream.h"

struct description {
    struct stream *stream;
    int32_t *events;     /* for each attr of the file, its index in the stream or NO_EVENT */
    int32_t trace_event; /* or NO_EVENT */
};

/* Release the description whatever the result. */
int description_make(struct description *description, const struct prescan *prescan,
                     const char *recorder, struct error *error);
void description_release(struct description *description);
