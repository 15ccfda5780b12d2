/* Watches one tracepoint on every CPU, for a trigger. It belongs to the main thread. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>

#include "lib/base/error.h"

struct event_base;
struct watch;

struct watch_options {
    struct event_base *base;
    const char *name;       /* "oom:mark_victim" */
    uint64_t tracepoint_id; /* perf_event_attr.config */
    const char *filter;     /* or NULL */

    /* With the time of the first hit; at most ten times a second, however many there are. */
    void (*on_hit)(void *context, uint64_t time);
    void *context;
};

/* Copies what it needs of the options. */
int watch_open(const struct watch_options *options, struct watch **watch, struct error *error);
/* Takes NULL. Not from within `on_hit`. */
void watch_close(struct watch *watch);
