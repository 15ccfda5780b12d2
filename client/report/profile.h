/*
 * Reads samples, or the time of threads, for `report` and `flame`. It gives each sample or part
 * as a weight on a tuple of keys and a path in the call tree.
 */
#pragma once

#include "client/report/call_tree.h"
#include "client/report/layout.h"
#include "client/report/remarks.h"
#include "client/report/thread_time.h"

struct profile_options {
    bool idle;
    bool off_cpu;
    bool wall;
    bool ref_stacks;
};

static inline bool profile_options_read_waits(const struct profile_options *options)
{
    return options->off_cpu || options->wall;
}

/* The rows of a command's table of options, for the offset of its `struct profile_options`. */
#define PROFILE_OPTIONS(at)                                                                        \
    PROFILE_FLAG(at, "idle", idle, "count idle CPUs and threads too"),                             \
        PROFILE_FLAG(at, "off-cpu", off_cpu, "show why threads were not running"),                 \
        PROFILE_FLAG(at, "wall", wall, "show threads' time on and off the CPU together"),          \
        PROFILE_FLAG(at, "ref-stacks", ref_stacks,                                                 \
                     "lend the reference's stacks to events without any")
#define PROFILE_FLAG(at, name, member, help)                                                       \
    {                                                                                              \
        name, 0, OPTION_FLAG, (at) + offsetof(struct profile_options, member), NULL, help          \
    }

struct observation {
    const struct event *event; /* of all the time of threads, the one that the waits come from */
    const struct sample *sample;
    const struct time_part *part; /* with --off-cpu or --wall; else NULL */
    uint32_t tuple;
    struct call_path path;
    bool has_callers; /* a stack was recorded or borrowed, rather than an ip alone */
    uint64_t weight;  /* the period, or the nanoseconds waited */
    int64_t wall;     /* when a wait began */
};

/* A wait that was blocked and then runnable counts as two. */
struct wait_count {
    uint64_t recorded;
    double estimate; /* more, if short ones were sampled */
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
    uint64_t waited; /* the part of the weight that is off the CPU */
    struct wait_count waits;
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
    struct remarks remarks;
    struct event_totals *totals;   /* by event, of the last read */
    struct wait_evidence evidence; /* of the last read of waits */
    uint64_t observer_weight;      /* the observer keeps it up to date, for --max-memory */
    uint64_t charged;
};

int profile_open(struct profile *profile, struct invocation *invocation, struct error *error);
/* Samples are those of the events that are selected: see event_choice.h. */
int profile_read(struct profile *profile, struct error *error);
void profile_release(struct profile *profile);

const struct layout *profile_layout(const struct profile *profile, const struct event *event);
/* Whether its weights are nanoseconds. */
bool profile_is_time(const struct profile *profile, const struct event *event);

/* Fails if it and its observer have grown past --max-memory. */
int profile_charge(struct profile *profile, struct error *error);
