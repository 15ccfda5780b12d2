/* Between the protocol and the storage: the window that a call asks for, and what was found. */
#pragma once

#include "daemon/store/request.h"
#include "lib/protocol/call.h"

/* `fallback` stands for an instant that is unset. */
struct moment moment_of(struct instant instant, int64_t wall_now, struct moment fallback);

/* Without a beginning, the window is `default_length` long; or, if that is TIME_NEVER, endless. */
int selection_of(const struct call *call, uint64_t default_length, struct selection *selection,
                 struct error *error);

/* The reply to List, Rotate and Unpin. NULL without memory. */
json_t *listing_to_json(const struct outcome *outcome);
