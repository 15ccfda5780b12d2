/* Feeds a flow with the samples of uprobes. They must come in order of time. */
#pragma once

#include "client/calls/flow.h"
#include "client/read/reader.h"
#include "lib/base/dictionary.h"

/* Set `flow` and `reader` in a zeroed one. */
struct probed {
    struct flow *flow;
    const struct reader *reader;
    struct map losses; /* how often each source's CPU has lost records so far */
    ARRAY(struct probed_gap {
        const struct source *source;
        uint64_t from;
        uint64_t until;
    })
    gaps;
    struct dictionary raw_names;
    ARRAY(char *) names; /* for each raw name */
};

bool probed_is_event(const struct event_description *event);

/* Give it every note and sample, of any event. 1 for a call or a return, else 0 or -ENOMEM. */
int probed_add_sample(struct probed *probed, const struct sample *sample);
int probed_add_note(struct probed *probed, const struct segment *segment, const struct note *note);

void probed_release(struct probed *probed);
