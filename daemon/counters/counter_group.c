#include "daemon/counters/counter_group.h"

#include <errno.h>

#include "lib/base/array.h"
#include "lib/base/clock.h"

DEFINE_CLEANUP(struct counter_group *, counter_group_close)

/*
 * For a task, the kernel's time enabled also grows while the task runs on other CPUs, which would
 * look like multiplexing. So a hardware group has a stopwatch: a software event with the same
 * target, which runs just when the group should.
 */
struct counter_group {
    enum target_kind target;
    struct kernel_event *stopwatch; /* or NULL */
    bool is_multiplexed;            /* it competes for hardware */
    uint64_t time_away;             /* enabled but not running, so far */
    size_t count;
    struct kernel_event *events[KERNEL_GROUP_MAX_EVENTS];
    struct kernel_count last[]; /* for each member */
};

static bool needs_hardware(const struct perf_event_attr *attributes)
{
    return attributes->type != PERF_TYPE_SOFTWARE && attributes->type != PERF_TYPE_TRACEPOINT;
}

static int open_members(struct counter_group *group, const struct counter_spec *specs,
                        const struct event_target *target, struct error *error)
{
    struct perf_event_attr attributes[KERNEL_GROUP_MAX_EVENTS];
    struct kernel_event *events[KERNEL_GROUP_MAX_EVENTS];
    for (size_t i = 0; i < group->count; i++) {
        attributes[i] = specs[i].attributes;
        group->is_multiplexed |= needs_hardware(&attributes[i]);
    }
    size_t failed = 0;
    int result = kernel_event_open_group(attributes, group->count, target, events, &failed);
    if (result < 0)
        return kernel_event_explain(error, result, specs[failed].name, &attributes[failed], target);
    for (size_t i = 0; i < group->count; i++)
        group->events[i] = events[i];
    for (size_t i = 0; i < group->count; i++)
        if (specs[i].filter && (result = kernel_event_set_filter(events[i], specs[i].filter)) < 0)
            return error_set_errno(error, result, "the kernel refuses the filter \"%s\" of %s",
                                   specs[i].filter, specs[i].name);
    return 0;
}

static int open_stopwatch(struct counter_group *group, const char *name,
                          const struct event_target *target, struct error *error)
{
    const struct perf_event_attr attributes = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = 1};
    const int result = kernel_event_open(&attributes, target, &group->stopwatch);
    return result < 0 ? kernel_event_explain(error, result, name, &attributes, target) : 0;
}

int counter_group_open(const struct counter_spec *specs, size_t count,
                       const struct event_target *target, struct counter_group **group,
                       struct error *error)
{
    if (count > KERNEL_GROUP_MAX_EVENTS)
        return error_set(error, -E2BIG, "the group of %s has over %d events; split it",
                         specs[0].name, KERNEL_GROUP_MAX_EVENTS);
    CLEANUP(counter_group_close_pointer)
    struct counter_group *made = calloc(1, sizeof *made + count * sizeof *made->last);
    if (!made)
        return error_no_memory(error);
    made->target = target->kind;
    made->count = count;
    int result = open_members(made, specs, target, error);
    const bool is_task = target->kind != TARGET_CPU && target->kind != TARGET_CGROUP;
    if (result == 0 && is_task && made->is_multiplexed)
        result = open_stopwatch(made, specs[0].name, target, error);
    if (result == 0)
        *group = TAKE_POINTER(made);
    return result;
}

void counter_group_close(struct counter_group *group)
{
    if (!group)
        return;
    kernel_event_close(group->stopwatch);
    for (size_t i = group->count; i > 0; i--)
        kernel_event_close(group->events[i - 1]);
    free(group);
}

int counter_group_enable(struct counter_group *group)
{
    if (group->target == TARGET_COMMAND)
        return 0;
    /* The stopwatch starts last and is read first, so it leads only if the group was held off. */
    const int result = kernel_event_enable(group->events[0]);
    return result == 0 && group->stopwatch ? kernel_event_enable(group->stopwatch) : result;
}

void counter_group_read(struct counter_group *group, struct reading_note *readings)
{
    struct kernel_count stopwatch = {0};
    if (group->stopwatch && kernel_event_read(group->stopwatch, &stopwatch) < 0)
        return;
    const uint64_t away_before = group->time_away;
    for (size_t i = 0; i < group->count; i++) {
        struct kernel_count now, *last = &group->last[i];
        if (kernel_event_read(group->events[i], &now) < 0)
            return;
        if (i == 0 && group->is_multiplexed) {
            const uint64_t enabled = group->stopwatch ? stopwatch.running : now.enabled;
            group->time_away = MAX(away_before, time_subtract(enabled, now.running));
        }
        /* A child that is exiting can be missed by one read, so sums may step back. */
        now.value = MAX(now.value, last->value);
        now.running = MAX(now.running, last->running);
        readings[i].value += now.value - last->value;
        readings[i].running += now.running - last->running;
        readings[i].enabled += now.running - last->running + group->time_away - away_before;
        *last = now;
    }
}
