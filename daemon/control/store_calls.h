/* Turns a call into the window that the store is asked for, and what it found into a reply. */
#pragma once

#include "daemon/store/request.h"
#include "lib/protocol/call.h"

/* Without a beginning, the window is `default_length` long; or, if that is TIME_NEVER, endless. */
int range_of_call(const struct call *call, uint64_t default_length, struct request_range *range,
                  struct error *error);

/* The reply to List, Rotate and Unpin. NULL without memory. */
json_t *listing_to_json(const struct outcome *outcome);
