#include "lib/format/context.h"

const struct context_definition context_definitions[CONTEXT_COUNTER_COUNT] = {
    [CONTEXT_ROUNDS] = {"context.rounds", CONTEXT_IN_EVENTS, false},
    [CONTEXT_PRESSURE_CPU] = {"pressure.cpu", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_PRESSURE_CPU_FULL] = {"pressure.cpu-full", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_PRESSURE_MEMORY] = {"pressure.memory", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_PRESSURE_MEMORY_FULL] = {"pressure.memory-full", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_PRESSURE_IO] = {"pressure.io", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_PRESSURE_IO_FULL] = {"pressure.io-full", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_CPU_USED] = {"cpu.used", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_CPU_STOLEN] = {"cpu.stolen", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_CPU_THROTTLED] = {"cpu.throttled", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_CPU_PERIODS] = {"cpu.periods", CONTEXT_IN_EVENTS, false},
    [CONTEXT_CPU_THROTTLED_PERIODS] = {"cpu.throttled-periods", CONTEXT_IN_EVENTS, false},
    [CONTEXT_MEMORY_USED] = {"memory.used", CONTEXT_IN_BYTES, true},
    [CONTEXT_MEMORY_LIMIT] = {"memory.limit", CONTEXT_IN_BYTES, true},
    [CONTEXT_MEMORY_HIGH_EVENTS] = {"memory.high-events", CONTEXT_IN_EVENTS, false},
    [CONTEXT_MEMORY_LIMIT_EVENTS] = {"memory.limit-events", CONTEXT_IN_EVENTS, false},
    [CONTEXT_MEMORY_OOM_KILLS] = {"memory.oom-kills", CONTEXT_IN_EVENTS, false},
    [CONTEXT_MEMORY_MAJOR_FAULTS] = {"memory.major-faults", CONTEXT_IN_EVENTS, false},
    [CONTEXT_MEMORY_RECLAIMED] = {"memory.reclaimed", CONTEXT_IN_BYTES, false},
    [CONTEXT_MEMORY_RECLAIM_STALLS] = {"memory.reclaim-stalls", CONTEXT_IN_EVENTS, false},
    [CONTEXT_MEMORY_SWAPPED_IN] = {"memory.swapped-in", CONTEXT_IN_BYTES, false},
    [CONTEXT_MEMORY_SWAPPED_OUT] = {"memory.swapped-out", CONTEXT_IN_BYTES, false},
    [CONTEXT_DISK_BUSY] = {"disk.busy", CONTEXT_IN_NANOSECONDS, false},
    [CONTEXT_DISK_REQUESTS] = {"disk.requests", CONTEXT_IN_EVENTS, false},
    [CONTEXT_DISK_WAIT] = {"disk.wait", CONTEXT_IN_NANOSECONDS, false},
};

enum context_counter context_counter_named(const char *name)
{
    enum context_counter counter = 0;
    while (counter < CONTEXT_COUNTER_COUNT && strcmp(context_definitions[counter].name, name) != 0)
        counter++;
    return counter;
}

enum context_counter context_counter_of(const struct event_description *event)
{
    return event->flags & EVENT_IS_CONTEXT ? context_counter_named(event->name) : CONTEXT_NONE;
}

bool context_cgroup_holds(const char *subject, const char *cgroup)
{
    if (!context_subject_is_cgroup(subject) || !cgroup)
        return false;
    const size_t length = strlen(subject);
    return strncmp(subject, cgroup, length) == 0 &&
           (length == 1 || cgroup[length] == '\0' || cgroup[length] == '/');
}
