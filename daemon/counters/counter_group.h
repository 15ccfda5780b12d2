/* A counter group is open on one CPU for one target. The main thread owns it. */
#pragma once

#include "daemon/kernel/kernel_event.h"
#include "lib/format/note.h"

/* What to open. Its texts belong to whoever made it. */
struct counter_spec {
    const char *name;
    const char *filter; /* or NULL */
    struct perf_event_attr attributes;
    bool is_partial; /* some CPU lacks it, and the log has been told */
};

struct counter_group;

/* `specs` are the leader and then its followers. */
int counter_group_open(const struct counter_spec *specs, size_t count,
                       const struct event_target *target, struct counter_group **group,
                       struct error *error);
void counter_group_close(struct counter_group *group);

int counter_group_enable(struct counter_group *group);

/*
 * Adds what each member counted since the last call to its reading. What cannot be read now is
 * added by a later call.
 */
void counter_group_read(struct counter_group *group, struct reading_note *readings);
