/* Prints steps, which come thread by thread, as indented text or as JSON lines. */
#pragma once

#include "client/calls/flow.h"
#include "client/cli/json_writer.h"

struct listing {
    uint64_t max_depth;
    bool utc;
    struct json_writer *json;         /* or NULL for text */
    const struct flow_thread *thread; /* of the last step; NULL at first */
};

/* A flow's consumer. */
void listing_add(void *context, const struct step *step);
