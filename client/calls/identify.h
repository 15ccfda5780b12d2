/* Finds the flow's thread for a thread of a segment. */
#pragma once

#include "client/calls/flow.h"
#include "client/read/sample.h"

/* NULL without memory. */
struct flow_thread *identify_thread(struct flow *flow, const struct sample *sample, bool is_traced);
