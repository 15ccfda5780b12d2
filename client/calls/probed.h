/* Adds the samples of uprobes to a flow of calls. They must come in order of time. */
#pragma once

#include "client/calls/flow.h"
#include "client/read/reader.h"
#include "lib/base/dictionary.h"

/* The start or the end of a gap. */
struct gap_edge {
    const struct origin *origin;
    int32_t cpu;
    uint64_t time;
};

/* Set `flow` and `reader` in a zeroed one. */
struct probed {
    struct flow *flow;
    const struct reader *reader;
    struct map losses;            /* how often each origin's CPU has lost records so far */
    struct map segments;          /* whose gaps have been taken */
    ARRAY(struct gap_edge) edges; /* that are still ahead */
    uint32_t boot;                /* of the last sample */
    uint64_t next_edge;           /* in that boot, or earlier */
    struct dictionary raw_names;
    ARRAY(char *) names; /* for each raw name */
};

bool probed_is_event(const struct event_description *event);

/* Give it every segment and sample, of any event. 1 for a call or a return, else 0 or -ENOMEM. */
int probed_add_sample(struct probed *probed, const struct sample *sample);
int probed_add_segment(struct probed *probed, const struct segment *segment);

void probed_release(struct probed *probed);
