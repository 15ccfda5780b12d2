/* Keeps each stream of the input files once, and joins the events that have the same name. */
#pragma once

#include "client/read/names.h"

/* Zeroed, it is empty. */
struct origins {
    ARRAY(struct origin *) all;
    ARRAY(struct event *) events;
    struct map by_description;
    struct dictionary hosts;
    struct dictionary boots;
    struct dictionary event_keys; /* in the order of `events` */
    uint64_t weight;
};

void origins_release(struct origins *origins);

/* NULL unless a stream with this description was added. */
const struct origin *origins_find(const struct origins *origins, struct bytes encoded);
/* Takes over the stream that was decoded from it, whatever the result. NULL without memory. */
const struct origin *origins_add(struct origins *origins, struct names *names, struct bytes encoded,
                                 struct stream *stream);

/* Sets the events' labels, once all are known. */
int origins_label_events(struct origins *origins, struct names *names);
