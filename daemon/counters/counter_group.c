#include "daemon/counters/counter_group.h"

#include <assert.h>

#include "lib/base/array.h"
#include "lib/base/clock.h"

/* Before Linux 6.2, software and hardware events are switched in and out at different times. */
#define SKEW_TIME (100 * MICROSECOND)
#define SKEW_SHARE 100 /* one part in this many */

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
    struct kernel_count last_lap;   /* of the stopwatch */
    uint64_t lead;                  /* by how much the group outran it in the last reading */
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
    struct kernel_event **events = group->events;
    for (size_t i = 0; i < group->count; i++) {
        attributes[i] = specs[i].attributes;
        group->is_multiplexed |= needs_hardware(&attributes[i]);
    }
    size_t failed = 0;
    int result = kernel_event_open_group(attributes, group->count, target, events, &failed);
    if (result < 0)
        return kernel_event_explain(error, result, specs[failed].name, &attributes[failed], target);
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
    assert(count <= KERNEL_GROUP_MAX_EVENTS);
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
    const int result = kernel_event_enable(group->events[0]);
    return result == 0 && group->stopwatch ? kernel_event_enable(group->stopwatch) : result;
}

/* A child that is exiting can be missed by one read, so the kernel's sums may step back. */
static struct kernel_count advance(struct kernel_count *last, const struct kernel_count *now)
{
    const struct kernel_count step = {.value = time_subtract(now->value, last->value),
                                      .enabled = time_subtract(now->enabled, last->enabled),
                                      .running = time_subtract(now->running, last->running)};
    last->value += step.value;
    last->enabled += step.enabled;
    last->running += step.running;
    return step;
}

/* For how long other events kept the group off the hardware, during the leader's last step. */
static uint64_t time_away(struct counter_group *group, const struct kernel_count *step,
                          const struct kernel_count *stopwatch)
{
    if (!group->stopwatch)
        return group->is_multiplexed ? time_subtract(step->enabled, step->running) : 0;
    const struct kernel_count lap = advance(&group->last_lap, stopwatch);
    const double share_here = lap.enabled ? (double)lap.running / (double)lap.enabled : 0;
    const uint64_t due = (uint64_t)((double)step->enabled * share_here);
    /* The stopwatch is read first, so what the group gains on it meanwhile comes back next time. */
    const uint64_t away = time_subtract(due, step->running + group->lead);
    group->lead = time_subtract(step->running, due);
    const bool has_run = group->last[0].running > 0;
    return has_run && away < MAX(SKEW_TIME, due / SKEW_SHARE) ? 0 : away;
}

void counter_group_read(struct counter_group *group, struct reading_note *readings)
{
    struct kernel_count stopwatch = {0};
    if (group->stopwatch && kernel_event_read(group->stopwatch, &stopwatch) < 0)
        return;
    uint64_t away = 0;
    for (size_t i = 0; i < group->count; i++) {
        struct kernel_count now;
        if (kernel_event_read(group->events[i], &now) < 0)
            return;
        const struct kernel_count step = advance(&group->last[i], &now);
        if (i == 0)
            away = time_away(group, &step, &stopwatch);
        readings[i].value += step.value;
        readings[i].running += step.running;
        readings[i].enabled += step.running + away;
    }
}
