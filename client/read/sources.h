/* Keeps each stream of the input files once, and joins the events that have the same name. */
#pragma once

#include "client/read/names.h"

/* Zeroed, it is empty. */
struct sources {
    ARRAY(struct source *) all;
    ARRAY(struct event *) events;
    struct map by_description;
    struct dictionary hosts;
    struct dictionary boots;
    struct dictionary event_keys; /* in the order of `events` */
    uint64_t weight;
};

void sources_release(struct sources *sources);

/* NULL unless a stream with this description was added. */
const struct source *sources_find(const struct sources *sources, struct bytes encoded);
/* Takes over the stream that was decoded from it, whatever the result. NULL without memory. */
const struct source *sources_add(struct sources *sources, struct names *names, struct bytes encoded,
                                 struct stream *stream);

/* Sets the events' labels, once all are known. */
int sources_label_events(struct sources *sources, struct names *names);
