/*
 * The counters that `context = yes` records, for those who write and read them.
 *
 * Each is an event with EVENT_IS_CONTEXT, and a stream has only those that its host has. A reader
 * delivers their values as readings with NO_CPU. A reading's `subject` is NULL for the whole host,
 * a path such as "/system.slice/api.service" for a cgroup, or a name such as "vda" for a disk.
 *
 * - Readings come each `read-every`, but less often on a quiet host, and for calm cgroups where
 *   there are many. So go by each reading's own interval.
 * - A count of zero is not stored. The host's `context.rounds` has a reading for all the time that
 *   was watched.
 * - A gauge is the level at `until`. Gauges are never added up over time.
 * - A cgroup's values include those of the cgroups below it, except for throttling and the
 *   events of memory limits, which are those of its own limits, and OOM kills.
 *
 * So the readings that bear on a process are those whose subject holds its cgroup: see
 * context_cgroup_holds, and `cpu_cgroup` and `memory_cgroup` in struct process_info.
 */
#pragma once

#include "lib/format/event.h"

enum context_counter {
    CONTEXT_ROUNDS, /* how many times the host was read */

    /* Nanoseconds in which some tasks, or all that had work, waited for the resource. */
    CONTEXT_PRESSURE_CPU,
    CONTEXT_PRESSURE_CPU_FULL,
    CONTEXT_PRESSURE_MEMORY,
    CONTEXT_PRESSURE_MEMORY_FULL,
    CONTEXT_PRESSURE_IO,
    CONTEXT_PRESSURE_IO_FULL,

    /* Times are nanoseconds, summed over CPUs. The host has the sum of its cgroups' throttling. */
    CONTEXT_CPU_USED,
    CONTEXT_CPU_STOLEN, /* of the host only */
    CONTEXT_CPU_THROTTLED,
    CONTEXT_CPU_PERIODS, /* of a quota, in which the cgroup ran */
    CONTEXT_CPU_THROTTLED_PERIODS,

    /* Gauges of bytes. The host uses what is not available, and its limit is all that it has. */
    CONTEXT_MEMORY_USED,
    CONTEXT_MEMORY_LIMIT,
    CONTEXT_MEMORY_HIGH_EVENTS,  /* times that the cgroup was slowed for passing memory.high */
    CONTEXT_MEMORY_LIMIT_EVENTS, /* times that it reached its limit */
    CONTEXT_MEMORY_OOM_KILLS,    /* of its own processes, whatever the limit */
    CONTEXT_MEMORY_MAJOR_FAULTS,
    CONTEXT_MEMORY_RECLAIMED,      /* bytes; cgroup v1 does not count them */
    CONTEXT_MEMORY_RECLAIM_STALLS, /* of the host only: allocations that had to reclaim */
    CONTEXT_MEMORY_SWAPPED_IN,     /* likewise, in bytes */
    CONTEXT_MEMORY_SWAPPED_OUT,

    CONTEXT_DISK_BUSY, /* nanoseconds with a request in flight; the host has its busiest disk's */
    CONTEXT_DISK_REQUESTS, /* that ended */
    CONTEXT_DISK_WAIT,     /* the nanoseconds that those took, summed */

    CONTEXT_COUNTER_COUNT,
    CONTEXT_NONE = CONTEXT_COUNTER_COUNT,
};

/* A set of counters, with a bit for each. */
typedef uint32_t counter_mask;
#define COUNTER_BIT(counter) ((counter_mask)1 << (counter))
_Static_assert(CONTEXT_NONE < 32, "a mask has a bit for each counter");

enum context_unit {
    CONTEXT_IN_EVENTS,
    CONTEXT_IN_NANOSECONDS,
    CONTEXT_IN_BYTES,
};

struct context_definition {
    const char *name;
    enum context_unit unit;
    bool is_gauge;
};

extern const struct context_definition context_definitions[CONTEXT_COUNTER_COUNT];

/* CONTEXT_NONE for any other name or event. They compare names, so remember the answer. */
enum context_counter context_counter_named(const char *name);
enum context_counter context_counter_of(const struct event_description *event);

static inline bool context_subject_is_cgroup(const char *subject)
{
    return subject && subject[0] == '/';
}

/* Whether `cgroup` is the subject, or lies below it. False if either is NULL. */
bool context_cgroup_holds(const char *subject, const char *cgroup);
