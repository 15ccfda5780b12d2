/*
 * Asks each daemon of an invocation the same thing, in parallel. If some fail, they are named on
 * stderr and the invocation is marked incomplete; only if all fail is it an error.
 */
#pragma once

#include "client/control/exchange.h"

struct round {
    struct call call;
    bool wants_recording;
    const char *output; /* as download_open takes it */

    /* For each daemon that has answered, as soon as it has. `place` is its place in the order. */
    int (*on_answer)(void *context, struct exchange *exchange, size_t place, struct error *error);
    /* For each of a fleet that has failed. May be NULL. */
    void (*on_failure)(void *context, const struct exchange *exchange);
    void *context;
};

int round_run(struct invocation *invocation, const struct round *round, struct error *error);
