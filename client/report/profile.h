/*
 * Reads samples, or the waits between switches, for `report` and `flame`. It gives each
 * as a weight on a tuple of keys and a path in the call tree.
 */
#pragma once

#include "client/report/call_tree.h"
#include "client/report/layout.h"
#include "client/threads/threads.h"

struct profile_options {
    bool idle;
    bool off_cpu;
    bool ref_stacks;
};

/* The rows of a command's table of options, for a struct with the member `profile`. */
#define PROFILE_OPTIONS(type)                                                                      \
    {                                                                                              \
        "idle",      0,                                                                            \
        OPTION_FLAG, offsetof(type, profile.idle),                                                 \
        NULL,        "count idle CPUs and threads too"},                                           \
        {"off-cpu",   0,                                                                           \
         OPTION_FLAG, offsetof(type, profile.off_cpu),                                             \
         NULL,        "show why threads were not running"},                                        \
    {                                                                                              \
        "ref-stacks", 0, OPTION_FLAG, offsetof(type, profile.ref_stacks), NULL,                    \
            "lend the reference's stacks to events without any"                                    \
    }

struct observation {
    const struct event *event;
    const struct sample *sample; /* NULL for a wait */
    uint32_t tuple;
    struct call_path path;
    bool has_callers; /* a stack was recorded or borrowed, rather than an ip alone */
    uint64_t weight;  /* the period, or the nanoseconds waited */
    int64_t wall;     /* when a wait began */
};

/* What a read found of one event. */
struct event_totals {
    uint64_t samples;
    uint64_t weight;
    uint64_t idle; /* samples that were left out */
    uint64_t stacks;
    uint64_t truncated;
    uint64_t cuts[CUT_CAUSES]; /* the truncated ones, by cause */
    uint64_t borrowed;
    uint64_t ambiguous;
};

/* How far the waits can be trusted. */
struct wait_doubts {
    struct thread_evidence evidence;
    struct thread_counts counts;
};

typedef int profile_observer(void *context, const struct observation *observation,
                             struct error *error);

/* The caller sets the first part, and zeroes the rest. */
struct profile {
    struct profile_options options;
    struct layout layout;
    struct layout layout_without_ip; /* for events that have none, if it has columns */
    bool needs_stacks;
    profile_observer *observe;
    void (*see_sample)(void *context, const struct sample *sample); /* idle ones too; or NULL */
    void *context;

    struct reader *reader;
    struct call_tree tree;
    struct tuples tuples;
    struct event_totals *totals;  /* by event, of the last read */
    const struct event *switches; /* that waits come from */
    struct wait_doubts doubts;
    uint64_t observer_weight; /* the observer keeps it up to date, for --max-memory */
    uint64_t charged;
};

int profile_open(struct profile *profile, struct invocation *invocation, struct error *error);
int profile_read(struct profile *profile, struct error *error);
void profile_release(struct profile *profile);

const struct layout *profile_layout(const struct profile *profile, const struct event *event);
/* Whether its weights are nanoseconds. */
bool profile_is_time(const struct profile *profile, const struct event *event);

/* Fails if it and its observer have grown past --max-memory. */
int profile_charge(struct profile *profile, struct error *error);
/* Counts an observation and passes it on. For off_cpu.c. */
int profile_add(struct profile *profile, const struct observation *observation,
                struct error *error);
