/*
 * Looks at the host each second, and keeps an event set in step with it: CPUs that go and come, a
 * cgroup that is made anew, and events that could not be enabled. The main thread owns it.
 */
#pragma once

#include "daemon/events/event_set.h"

struct host_monitor;

struct host_monitor_options {
    struct event_base *base;
    struct event_set *events;
    struct cuts *cuts;
    void (*clock_stepped)(void *context); /* the wall clock, since the latest cut */
    void (*process_ended)(void *context); /* of a pid scope */
    void *context;
};

int host_monitor_new(const struct host_monitor_options *options, struct host_monitor **monitor,
                     struct error *error);
/* Takes NULL. */
void host_monitor_free(struct host_monitor *monitor);
