#include "daemon/events/attributes.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/unwind/machine.h"

static const char *const fed_systems[] = {
    "raw_syscalls", "syscalls", "block", "filemap", "iomap", "writeback",
    "btrfs",        "ext4",     "f2fs",  "xfs",     "sock",
};

bool attributes_are_of_clock(const struct perf_event_attr *attributes)
{
    return attributes->type == PERF_TYPE_SOFTWARE &&
           (attributes->config == PERF_COUNT_SW_CPU_CLOCK ||
            attributes->config == PERF_COUNT_SW_TASK_CLOCK);
}

/* Each hit counts as many nanoseconds, and without a period would give a sample for each. */
static bool counts_nanoseconds(const struct event_spec *spec)
{
    return spec->tracepoint_system && strcmp(spec->tracepoint_system, "sched") == 0 &&
           fnmatch("sched_stat_*", spec->tracepoint_name, 0) == 0;
}

static void ask_for_stacks(const struct event_spec *spec, struct perf_event_attr *attributes)
{
    attributes->sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN;
    attributes->sample_max_stack = (uint16_t)MIN(spec->max_stack, UINT16_MAX);
    attributes->exclude_callchain_kernel = attributes->exclude_kernel;
    if (spec->stack_size == 0 || !machine_native())
        return;
    attributes->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attributes->sample_regs_user = machine_native()->sample_mask;
    attributes->sample_stack_user = spec->stack_size;
}

struct perf_event_attr attributes_for(const struct event_spec *spec,
                                      const struct attribute_needs *needs)
{
    struct perf_event_attr attributes = spec->attr;
    attributes.use_clockid = 1;
    attributes.clockid = CLOCK_MONOTONIC;
    if (spec->is_counted) {
        attributes.freq = 0;
        attributes.sample_period = 0;
        return attributes;
    }

    /* The kernel does the same to a clock, whose period therefore need not be in each sample. */
    if (attributes_are_of_clock(&attributes) && attributes.sample_period) {
        const uint64_t period =
            attributes.freq ? SECOND / attributes.sample_freq : attributes.sample_period;
        attributes.freq = 0;
        attributes.sample_period = MAX(period, 1U);
    }

    attributes.read_format = needs->counts_lost ? PERF_FORMAT_LOST : 0;
    attributes.sample_type = PERF_SAMPLE_IDENTIFIER;
    if (spec->tracepoint_system)
        attributes.sample_type |=
            PERF_SAMPLE_RAW | (needs->payload_has_thread ? 0 : PERF_SAMPLE_TID);
    else
        attributes.sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_TID;
    if (spec->time_resolution)
        attributes.sample_type |= PERF_SAMPLE_TIME;
    if (spec->has_address)
        attributes.sample_type |= PERF_SAMPLE_ADDR;
    if (attributes.freq || (counts_nanoseconds(spec) && attributes.sample_period == 1))
        attributes.sample_type |= PERF_SAMPLE_PERIOD;
    if (spec->call_graph != CALL_GRAPH_NO)
        ask_for_stacks(spec, &attributes);
    /* An untimed tracepoint keeps its short record, and takes the cgroup that others show. */
    if (needs->gives_cgroups && attributes.sample_type & (PERF_SAMPLE_IP | PERF_SAMPLE_TIME))
        attributes.sample_type |= PERF_SAMPLE_CGROUP;
    if (spec->reads_group && spec->followers > 0) {
        attributes.sample_type |= PERF_SAMPLE_READ | (needs->is_inherited ? PERF_SAMPLE_TID : 0);
        attributes.read_format |= PERF_FORMAT_GROUP;
    }
    return attributes;
}

bool attributes_limit_rate(struct perf_event_attr *attributes, uint64_t limit)
{
    const uint64_t asked = attributes->sample_period;
    if (asked == 0 || limit == 0)
        return false;
    if (attributes->freq)
        attributes->sample_freq = MIN(asked, limit);
    else if (attributes_are_of_clock(attributes))
        attributes->sample_period = MAX(asked, SECOND / limit);
    return attributes->sample_period != asked;
}

bool attributes_allow_batching(const struct perf_event_attr *attributes)
{
    const uint64_t needs_interrupt = PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_READ;
    return attributes->precise_ip > 0 && attributes->sample_period > 0 && !attributes->freq &&
           !(attributes->sample_type & needs_interrupt) && attributes->type != PERF_TYPE_SOFTWARE &&
           attributes->type != PERF_TYPE_TRACEPOINT && attributes->type != PERF_TYPE_BREAKPOINT;
}

bool attributes_is_fed_by_daemon(const struct event_spec *spec)
{
    for (size_t i = 0; spec->tracepoint_system && i < COUNT_OF(fed_systems); i++)
        if (strcmp(spec->tracepoint_system, fed_systems[i]) == 0)
            return true;
    return false;
}
