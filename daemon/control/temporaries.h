/* The recorders of `perftape record`: each runs for one client, which then gets what it holds. */
#pragma once

#include "daemon/control/connection.h"
#include "daemon/control/slot.h"

#define TEMPORARIES_MAX 4

/* Zeroed, there are none. */
struct temporaries {
    struct temporary {
        const struct slot_context *context;
        struct slot *slot; /* NULL if this one is free */
        struct connection *client;
    } all[TEMPORARIES_MAX];
};

/* Unless it fails, it answers the client later. */
int temporaries_start(struct temporaries *temporaries, const struct slot_context *context,
                      struct connection *client, const struct call *call, struct error *error);

/* Refuses the clients of those that still run, since the daemon is ending. */
void temporaries_dismiss(struct temporaries *temporaries);
