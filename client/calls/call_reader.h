/* Turns the probe samples and hardware traces that a reader delivers into a flow of calls. */
#pragma once

#include "client/calls/probed.h"
#include "client/calls/traced.h"

struct call_reader {
    struct flow *flow;
    struct probed probed;
    enum trace_detail detail;
};

/* Start zeroed, and release it even after a failure. */
int call_reader_open(struct call_reader *calls, const struct reader *reader,
                     const struct flow_options *options, struct error *error);
void call_reader_release(struct call_reader *calls);

/* Each takes the call reader as its context. The first gives 1 for a call or a return. */
int call_reader_sample(void *context, const struct sample *sample, struct error *error);
int call_reader_end_segment(void *context, const struct segment *segment, struct error *error);

int call_reader_finish(struct call_reader *calls, struct error *error);

/* The error of a build that cannot decode traces. */
int call_reader_refuse_traces(struct error *error);
