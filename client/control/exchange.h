/* Makes one call to one daemon, and receives its reply and any recording, on an event loop. */
#pragma once

#include <event2/event.h>

#include "client/control/download.h"
#include "client/control/link.h"
#include "client/control/progress.h"
#include "lib/protocol/call.h"

struct exchange;

/* What every daemon is asked. It outlives the exchanges. */
struct errand {
    const struct call *call;
    bool wants_recording; /* after a Trigger, its pin is fetched */
    const char *output;   /* as download_open takes it */
    bool is_fleet;
    uint64_t patience; /* how long a daemon may be silent, beyond what it was asked to wait */

    struct event_base *base;
    struct progress progress;
    /* Called once for each exchange, which may then be released. */
    void (*on_done)(void *context, struct exchange *exchange);
    void *context;
};

struct exchange {
    struct errand *errand;
    const struct target *target;

    /* The results. */
    int code;
    struct error error;
    json_t *reply;    /* to the errand's call */
    json_t *transfer; /* the protocol's Transfer, if a recording came */
    struct download download;

    struct link link;
    struct event *readable;
    struct event *deadline;
    struct buffer input;
    uint64_t bytes_left; /* of the recording */
};

/* It may be done before this returns. */
void exchange_start(struct exchange *exchange, struct errand *errand, const struct target *target);
/* Has a temporary recorder end now. */
void exchange_hurry(struct exchange *exchange);
/* Breaks it off if it is not done, and zeroes it. Takes a zeroed one. */
void exchange_release(struct exchange *exchange);
