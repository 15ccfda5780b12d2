/* Makes a flow of what a reader delivers, from probes and traces alike. */
#pragma once

#include "client/calls/probed.h"
#include "client/calls/traced.h"

struct call_feed {
    struct flow *flow;
    struct probed probed;
    enum trace_detail detail;
};

/* Release the feed, which starts zeroed, even after a failure. */
int call_feed_open(struct call_feed *feed, const struct reader *reader,
                   const struct flow_options *options, struct error *error);
void call_feed_release(struct call_feed *feed);

/* Each takes the feed as its context. The first gives 1 for a call or a return. */
int call_feed_sample(void *context, const struct sample *sample, struct error *error);
int call_feed_end_segment(void *context, const struct segment *segment, struct error *error);

int call_feed_finish(struct call_feed *feed, struct error *error);

/* The error of a build that cannot decode traces. */
int call_feed_refuse_traces(struct error *error);
