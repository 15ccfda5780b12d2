/* The events that have the same name on every machine. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/config/event_kinds.h"
#include "daemon/kernel/kernel_event.h"
#include "lib/sched/waits.h"

struct generic_event {
    uint32_t type;
    uint64_t config;
    const char *name;
    const char *alias;
};

static const struct generic_event generic_events[] = {
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, "cycles", "cpu-cycles"},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, "instructions", NULL},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES, "cache-references", NULL},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES, "cache-misses", NULL},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS, "branch-instructions", "branches"},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES, "branch-misses", NULL},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_BUS_CYCLES, "bus-cycles", NULL},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, "stalled-cycles-frontend",
     "idle-cycles-frontend"},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND, "stalled-cycles-backend",
     "idle-cycles-backend"},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES, "ref-cycles", NULL},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, "cpu-clock", NULL},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK, "task-clock", NULL},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, "page-faults", "faults"},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES, "context-switches", "cs"},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS, "cpu-migrations", "migrations"},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN, "minor-faults", NULL},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ, "major-faults", NULL},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_ALIGNMENT_FAULTS, "alignment-faults", NULL},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_EMULATION_FAULTS, "emulation-faults", NULL},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, "dummy", NULL},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CGROUP_SWITCHES, "cgroup-switches", NULL},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT, WAITS_EVENT, NULL},
};

/* Each is indexed by the kernel's number for it. */
static const char *const caches[] = {"L1-dcache", "L1-icache", "LLC", "dTLB",
                                     "iTLB",      "branch",    "node"};
static const char *const cache_operations[][2] = {
    {"loads", "load-misses"}, {"stores", "store-misses"}, {"prefetches", "prefetch-misses"}};

#define CACHE_EVENT_COUNT (COUNT_OF(caches) * COUNT_OF(cache_operations) * 2)

struct cache_event {
    char name[32];
    uint64_t config;
};

static struct cache_event cache_event_at(size_t index)
{
    const size_t is_miss = index % 2, operation = index / 2 % COUNT_OF(cache_operations);
    const size_t cache = index / 2 / COUNT_OF(cache_operations);
    struct cache_event event = {.config = cache | operation << 8 | is_miss << 16};
    snprintf(event.name, sizeof event.name, "%s-%s", caches[cache],
             cache_operations[operation][is_miss]);
    return event;
}

static bool select_event(struct perf_event_attr *attr, uint32_t type, uint64_t config)
{
    attr->type = type;
    attr->config = config;
    return true;
}

bool generic_event_find(const char *name, struct perf_event_attr *attr)
{
    for (size_t i = 0; i < COUNT_OF(generic_events); i++) {
        const struct generic_event *event = &generic_events[i];
        if (text_equal(name, event->name) || text_equal(name, event->alias))
            return select_event(attr, event->type, event->config);
    }
    for (size_t i = 0; i < CACHE_EVENT_COUNT; i++) {
        const struct cache_event event = cache_event_at(i);
        if (strcasecmp(name, event.name) == 0)
            return select_event(attr, PERF_TYPE_HW_CACHE, event.config);
    }
    if (name[0] != 'r')
        return false;
    const char *digits = name + (strncmp(name, "r0x", 3) == 0 ? 3 : 1);
    const size_t count = strspn(digits, "0123456789abcdefABCDEF");
    return count > 0 && count <= 16 && !digits[count] &&
           select_event(attr, PERF_TYPE_RAW, strtoull(digits, NULL, 16));
}

static bool host_has(uint32_t type, uint64_t config)
{
    const struct perf_event_attr attr = {
        .type = type, .config = config, .exclude_kernel = 1, .exclude_hv = 1};
    const struct event_target this_thread = {.kind = TARGET_THREAD, .cpu = -1};
    const int result = kernel_event_try(&attr, &this_thread);
    return result == 0 ||
           (type == PERF_TYPE_SOFTWARE ? !kernel_event_is_missing(result)
                                       : kernel_event_is_elsewhere(result, &attr, &this_thread));
}

int generic_event_visit(bool is_probed, event_visitor *visit, void *context)
{
    int result = 0;
    for (size_t i = 0; result >= 0 && i < COUNT_OF(generic_events); i++) {
        const struct generic_event *event = &generic_events[i];
        if (!is_probed || host_has(event->type, event->config))
            result = visit(context, event->name,
                           event->type == PERF_TYPE_HARDWARE ? "hardware" : "software");
    }
    for (size_t i = 0; result >= 0 && i < CACHE_EVENT_COUNT; i++) {
        const struct cache_event event = cache_event_at(i);
        if (!is_probed || host_has(PERF_TYPE_HW_CACHE, event.config))
            result = visit(context, event.name, "cache");
    }
    return result;
}
