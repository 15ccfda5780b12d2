/* Turns a tracepoint's format file into an event's fields, on the host that has the file. */
#pragma once

#include "lib/format/event.h"

struct tracepoint_file {
    const char *system; /* "sched" */
    struct bytes format;
    uint32_t word_size;
    bool big_endian;
    const char *const *dropped_fields; /* never stored; NULL-terminated, or NULL */
};

/*
 * Sets `tracepoint`, `format` and the fields, which leave out common_type. Set the event's flags
 * first: without EVENT_HAS_PID, a sample's tid must be the payload's common_pid.
 */
int tracepoint_describe(struct event_description *event, const struct tracepoint_file *file,
                        struct error *error);
