#include "daemon/trigger/watch.h"

#include <errno.h>
#include <event2/event.h>
#include <stdio.h>

#include "daemon/drain/ring.h"
#include "daemon/kernel/host.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "lib/base/clock.h"

#define QUIET_TIME (100 * MILLISECOND)
#define CPU_CHECK_INTERVAL (5 * SECOND)

struct watched_cpu {
    int number;
    struct kernel_event *kernel; /* NULL while the CPU is offline */
    struct ring ring;
    struct event *readable;
};

struct watch {
    struct watch_options options;
    char *name;
    char *filter;
    ARRAY(struct watched_cpu) cpus;
    struct event *quiet_ends;
    struct event *cpu_check;
    bool is_quiet;
    bool has_failed; /* and the log has been told */
};

static void close_cpu(struct watched_cpu *cpu)
{
    loop_free_event(TAKE_POINTER(cpu->readable));
    kernel_event_close(TAKE_POINTER(cpu->kernel));
}

/* Empties the ring, and returns the time of its first hit or TIME_NEVER. */
static uint64_t take_hits(struct ring *ring)
{
    const uint64_t head = ring_head(ring);
    uint64_t time = TIME_NEVER;
    for (uint64_t position = ring->tail; position < head && time == TIME_NEVER;) {
        struct perf_event_header header;
        memcpy(&header, ring->data + (position & (ring->size - 1)), sizeof header);
        if (header.type == PERF_RECORD_SAMPLE)
            memcpy(&time, ring->data + ((position + sizeof header) & (ring->size - 1)),
                   sizeof time);
        position += MAX(header.size, sizeof header);
    }
    ring_consume(ring, head);
    return time;
}

/* While it is quiet the rings fill up, and a full ring wakes nobody: so a flood costs little. */
static void set_quiet(struct watch *watch, bool is_quiet)
{
    watch->is_quiet = is_quiet;
    ARRAY_FOR_EACH(cpu, &watch->cpus) {
        if (cpu->kernel && is_quiet)
            event_del(cpu->readable);
        else if (cpu->kernel)
            event_add(cpu->readable, NULL);
    }
}

static void on_look(evutil_socket_t descriptor, short what, void *context)
{
    struct watch *watch = context;
    (void)descriptor;
    (void)what;
    uint64_t first = TIME_NEVER;
    ARRAY_FOR_EACH(cpu, &watch->cpus) {
        const uint64_t time = cpu->kernel ? take_hits(&cpu->ring) : TIME_NEVER;
        first = MIN(first, time);
    }
    const struct timeval quiet = clock_timeval(QUIET_TIME);
    const bool is_quiet = first != TIME_NEVER && event_add(watch->quiet_ends, &quiet) == 0;
    if (is_quiet != watch->is_quiet)
        set_quiet(watch, is_quiet);
    if (first != TIME_NEVER)
        watch->options.on_hit(watch->options.context, first);
}

static int open_cpu(struct watch *watch, struct watched_cpu *cpu, struct error *error)
{
    const struct event_target target = {.kind = TARGET_CPU, .cpu = cpu->number};
    const struct perf_event_attr attributes = {
        .type = PERF_TYPE_TRACEPOINT,
        .config = watch->options.tracepoint_id,
        .sample_period = 1,
        /* The period keeps a tracepoint that counts many at a hit to one sample. */
        .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
        .watermark = 1,
        .wakeup_watermark = 1,
    };
    int result = kernel_event_open(&attributes, &target, &cpu->kernel);
    if (result < 0)
        return kernel_event_explain(error, result, watch->name, &attributes, &target);
    if (watch->filter && (result = kernel_event_set_filter(cpu->kernel, watch->filter)) < 0)
        return error_set(error, result,
                         "the kernel refused the filter \"%s\" of %s; its fields are listed in its "
                         "format file under /sys/kernel/tracing/events",
                         watch->filter, watch->name);

    struct perf_event_mmap_page *control;
    result = kernel_event_map(cpu->kernel, 1, &control);
    if (result < 0)
        return error_set_errno(error, result, "cannot lock memory for a ring for %s", watch->name);
    cpu->ring = ring_over(control);
    cpu->readable = event_new(watch->options.base, kernel_event_descriptor(cpu->kernel),
                              EV_READ | EV_PERSIST, on_look, watch);
    if (!cpu->readable || (!watch->is_quiet && event_add(cpu->readable, NULL) < 0))
        return error_no_memory(error);
    result = kernel_event_enable(cpu->kernel);
    return result < 0 ? error_set_errno(error, result, "cannot enable %s", watch->name) : 0;
}

static int follow_cpus(struct watch *watch, struct error *error)
{
    CLEANUP(cpu_list_release) cpu_list online = {0};
    int result = host_cpus("online", &online, error);
    ARRAY_FOR_EACH(cpu, &watch->cpus) {
        if (cpu->kernel && kernel_event_has_stopped(cpu->kernel))
            close_cpu(cpu);
        if (result < 0 || cpu->kernel || !cpu_list_has(&online, cpu->number))
            continue;
        result = open_cpu(watch, cpu, error);
        if (result < 0)
            close_cpu(cpu);
    }
    return result;
}

static void on_cpu_check(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor;
    (void)what;
    struct watch *watch = context;
    struct error error;
    const bool has_failed = follow_cpus(watch, &error) < 0;
    if (has_failed && !watch->has_failed)
        log_warning("a trigger does not watch every CPU for now: %s", error.message);
    watch->has_failed = has_failed;
}

static int build(struct watch *watch, struct error *error)
{
    const struct watch_options *options = &watch->options;
    const struct timeval interval = clock_timeval(CPU_CHECK_INTERVAL);
    watch->name = strdup(options->name);
    watch->filter = options->filter ? strdup(options->filter) : NULL;
    watch->quiet_ends = event_new(options->base, -1, 0, on_look, watch);
    watch->cpu_check = event_new(options->base, -1, EV_PERSIST, on_cpu_check, watch);
    if (!watch->name || (options->filter && !watch->filter) || !watch->quiet_ends ||
        !watch->cpu_check || event_add(watch->cpu_check, &interval) < 0)
        return error_no_memory(error);

    CLEANUP(cpu_list_release) cpu_list possible = {0};
    int result = host_cpus("possible", &possible, error);
    ARRAY_FOR_EACH(cpu, &possible)
        if (result == 0 && !ARRAY_PUSH(&watch->cpus, (struct watched_cpu){.number = *cpu}))
            result = error_no_memory(error);
    return result < 0 ? result : follow_cpus(watch, error);
}

int watch_open(const struct watch_options *options, struct watch **watch, struct error *error)
{
    struct watch *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->options = *options;
    const int result = build(made, error);
    if (result < 0)
        watch_close(made);
    else
        *watch = made;
    return result;
}

void watch_close(struct watch *watch)
{
    if (!watch)
        return;
    ARRAY_FOR_EACH(cpu, &watch->cpus)
        close_cpu(cpu);
    ARRAY_FREE(&watch->cpus);
    loop_free_event(watch->quiet_ends);
    loop_free_event(watch->cpu_check);
    free(watch->name);
    free(watch->filter);
    free(watch);
}
