/*
 * Serves `perftape record`. Each temporary recorder runs for one client, which then gets all that
 * it holds. The main thread owns them.
 */
#pragma once

#include "daemon/control/connection.h"
#include "daemon/recorder/recorder.h"

struct temporaries;

/* The context must outlive them. NULL without memory; free() frees it once all have answered. */
struct temporaries *temporaries_new(const struct recorder_context *context);
size_t temporaries_count(const struct temporaries *temporaries);

/* Unless it fails, it answers the client later. */
int temporaries_start(struct temporaries *temporaries, struct connection *client,
                      const struct call *call, struct error *error);

/* Refuses the clients of those that still run, since the daemon is ending. */
void temporaries_dismiss(struct temporaries *temporaries);
