/*
 * Events as perf spells them, resolved on this host through sysfs and tracefs. Plain data: a list
 * owns its events, and they own their text.
 */
#pragma once

#include <linux/perf_event.h>

#include "daemon/text_list.h"
#include "lib/base/buffer.h"
#include "lib/base/error.h"
#include "lib/format/event.h"

#define EVENT_LIST_MAX 4096
#define DEFAULT_REFERENCE "cpu-clock/freq=99,call-graph=auto/"
/* Each new task starts a period afresh, so short ones are sampled only if the period is shorter. */
#define DEFAULT_TASK_REFERENCE "cpu-clock/freq=1999,call-graph=auto/"
#define DEFAULT_FREQUENCY 999 /* of clocks and hardware events; others record every hit */
#define DWARF_STACK_SIZE 8192
#define AUTO_STACK_SIZE 32768
#define DEFAULT_MIN_WAIT 10000000

enum call_graph {
    CALL_GRAPH_NO,
    CALL_GRAPH_FP,
    CALL_GRAPH_DWARF,
    CALL_GRAPH_AUTO, /* as dwarf where there is an unwinder, and otherwise as fp */
};

struct event_spec {
    char *name;     /* as in all output; unique once event_list_name has run */
    char *spelling; /* of this one event, with its terms and modifiers */
    char *origin;   /* "FILE:LINE" or "-e", to begin a message with */

    /*
     * What to count: size, type, config*, bp_*, exclude_{user,kernel,hv,idle,host,guest},
     * precise_ip, pinned, and freq with sample_freq or else sample_period (0 if it is not sampled).
     * The rest, sample_type included, is left to whoever opens it.
     */
    struct perf_event_attr attr;
    bool has_rate;        /* `period` or `freq` was given, and is no default */
    bool has_privilege;   /* `u`, `k` or `h` was given */
    bool is_most_precise; /* `P`: lower precise_ip until the event opens */

    uint64_t time_resolution; /* nanoseconds; 0 for an untimed event */
    enum call_graph call_graph;
    uint32_t stack_size; /* a multiple of 8; 0 unless the stack is copied */
    uint32_t max_stack;  /* 0 for the kernel's limit */
    bool has_stack_size; /* `stack-size` was given */
    bool has_address;
    char *filter;             /* or NULL */
    text_list dropped_fields; /* each is one that this tracepoint has */

    /* Of `waits`. */
    uint64_t min_wait;    /* the least threshold, in nanoseconds */
    uint32_t wait_budget; /* samples a second; 0 to choose by the number of CPUs */

    char *tracepoint_system; /* both NULL for other kinds */
    char *tracepoint_name;
    struct buffer format; /* the tracepoint's format file */
    char *pmu;            /* the name in sysfs of a `pmu/.../` event, or NULL */
    char *pmu_cpus;       /* the only CPUs that it can be opened on ("0,8-11"), or NULL */
    char *scale;          /* the text of the PMU's .scale file for it, or NULL */
    char *unit;           /* likewise */

    bool is_reference;
    bool is_optional; /* if it does not open, skip it with a warning */
    bool is_counted;  /* not sampled: a `counter`, or a follower in a group with `:S` */
    bool reads_group; /* `:S`, on a leader */
    /* A group is contiguous: the leader and then its followers. Both are 0 for a lone event. */
    uint32_t followers;       /* of a leader */
    uint32_t leader_distance; /* of a follower: how far before it its leader is */

    bool is_named;   /* by its `name` term */
    char *modifiers; /* "" or "u", with the group's */
};

static inline bool event_spec_is_waits(const struct event_spec *event)
{
    return event->min_wait != 0;
}

struct event_list {
    struct event_spec *items;
    size_t count;
    size_t capacity;
};

/* Where events are looked up. Wherever one is asked for, NULL means this host's own. */
struct event_roots {
    const char *pmus;    /* /sys/bus/event_source/devices */
    const char *tracefs; /* /sys/kernel/tracing */
};

enum event_use {
    EVENT_USE_REFERENCE,
    EVENT_USE_SAMPLED,
    EVENT_USE_OPTIONAL,
    EVENT_USE_COUNTER,
};

/*
 * Appends the events of `text`: one, a glob, a {group}, or several with commas between. -ENOENT if
 * this host lacks one, -EINVAL if it is misspelled; then the list is as it was.
 */
int event_list_parse(struct event_list *list, const char *text, enum event_use use,
                     const char *origin, const struct event_roots *roots, struct error *error);
/* Gives events whose names collide their modifiers, or fails. `other` may be NULL. */
int event_list_name(struct event_list *list, struct event_list *other, struct error *error);
bool event_list_equal(const struct event_list *left, const struct event_list *right);
void event_list_release(struct event_list *list);

/* Applies terms such as "time=10us,call-graph=fp" to an event that the caller made. */
int event_spec_apply_terms(struct event_spec *event, const char *text, struct error *error);
/* Gives a zeroed description the event's name, spelling, type, config and unit. */
int event_spec_describe(const struct event_spec *event, struct event_description *description);
void event_spec_release(struct event_spec *event);

/* `kind` is hardware, cache, software, pmu, tracepoint or breakpoint. A negative result ends it. */
typedef int event_visitor(void *context, const char *name, const char *kind);

/* Visits what this host can record. If tracepoints cannot be listed, `warning` says why. */
int event_catalog_visit(const struct event_roots *roots, event_visitor *visit, void *context,
                        struct error *warning);
