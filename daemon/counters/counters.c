#include "daemon/counters/counters.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>

#include "daemon/config/config.h"
#include "daemon/context/sampler.h"
#include "daemon/counters/counter_group.h"
#include "daemon/counters/idle.h"
#include "daemon/events/attributes.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "lib/base/clock.h"
#include "lib/formula/formula.h"

struct open_group {
    struct counter_group *group;
    size_t first; /* its leader, among the counters */
};

struct cpu_counters {
    ARRAY(struct open_group) groups;
    ARRAY(int32_t) lacking; /* the stream's events that only other kinds of core have */
    size_t enabled_groups;
    uint64_t read_at;
    uint64_t *idle_taken; /* for each counter: the idle time that has been taken off it */
    bool is_whole_cpu;
};

/* The main thread owns it. */
struct counters {
    struct event_set *events;
    const struct recorder_config *settings;
    struct counter_spec *specs;
    struct reading_note *readings; /* scratch, for each counter */
    size_t count;
    size_t first_event; /* in the stream */
    ARRAY(struct cpu_counters) cpus;
    struct event *timer;
    uint64_t round_began;
    struct tally *tally;
    bool needs_idle_times;
    struct idle_times idle_times;

    struct sampler *sampler;                       /* NULL without context, and until it starts */
    int32_t context_events[CONTEXT_COUNTER_COUNT]; /* in the stream, or NO_EVENT */
    uint64_t context_round_began;
};

static bool is_clock_without_idle(const struct perf_event_attr *attributes)
{
    return attributes->exclude_idle && attributes_are_of_clock(attributes);
}

/* Idle time comes in ticks; what does not fit in this reading is taken off the next. */
static void take_off_idle(const struct counters *counters, int cpu, size_t counter)
{
    uint64_t *taken = &counters->cpus.items[cpu].idle_taken[counter];
    struct reading_note *reading = &counters->readings[counter];
    const uint64_t due = time_subtract(idle_time(&counters->idle_times, cpu), *taken);
    *taken += MIN(due, reading->value);
    reading->value -= MIN(due, reading->value);
}

static void read_cpu(struct counters *counters, int cpu, uint64_t now)
{
    struct cpu_counters *open = &counters->cpus.items[cpu];
    if (open->enabled_groups == 0)
        return;
    for (size_t i = 0; i < counters->count; i++)
        counters->readings[i] = (struct reading_note){.event = NO_EVENT};
    ARRAY_FOR_EACH(group, &open->groups) {
        counter_group_read(group->group, &counters->readings[group->first]);
        const size_t last =
            group->first + counters->settings->counters.items[group->first].followers;
        for (size_t i = group->first; i <= last; i++)
            counters->readings[i].event = (int32_t)(counters->first_event + i);
    }
    for (size_t i = 0; i < counters->count; i++) {
        if (counters->readings[i].event == NO_EVENT)
            continue;
        if (open->is_whole_cpu && is_clock_without_idle(&counters->specs[i].attributes))
            take_off_idle(counters, cpu, i);
        struct note note = {.type = NOTE_READING, .reading = counters->readings[i]};
        note.reading.cpu = cpu;
        note.reading.from = open->read_at;
        note.reading.until = now;
        event_set_add_note(counters->events, &note);
        tally_add(counters->tally, &note.reading);
    }
    open->read_at = now;
}

/* What a failure misses is taken off later readings. */
static uint64_t begin_reading(struct counters *counters)
{
    if (counters->needs_idle_times)
        (void)idle_times_update(&counters->idle_times);
    return clock_now();
}

static uint64_t read_all(struct counters *counters)
{
    const uint64_t now = begin_reading(counters);
    for (size_t cpu = 0; cpu < counters->cpus.count; cpu++)
        read_cpu(counters, (int)cpu, now);
    return now;
}

/* Readings end on multiples of wall time, so that those of all hosts line up. */
static void schedule_reading(struct counters *counters, uint64_t shortest_wait)
{
    const uint64_t every = counters->settings->read_every;
    uint64_t wait = every - clock_read(CLOCK_REALTIME) % every;
    if (wait < shortest_wait)
        wait += every;
    const struct timeval timeout = clock_timeval(wait + MICROSECOND);
    event_base_update_cache_time(event_get_base(counters->timer));
    if (evtimer_add(counters->timer, &timeout) < 0)
        log_error("recorder %s cannot set its timer, and now reads counters only as segments end",
                  counters->settings->name);
}

static void on_timer(evutil_socket_t descriptor, short what, void *state)
{
    (void)descriptor;
    (void)what;
    struct counters *counters = state;
    const uint64_t every = counters->settings->read_every, now = read_all(counters);
    schedule_reading(counters, every / 2);
    /* The first can be too short to judge a formula by. */
    if (now - counters->round_began >= every / 2) {
        counters->round_began = now;
        tally_end_round(counters->tally);
    }
}

static void take_context(void *state, const struct context_round *round)
{
    struct counters *counters = state;
    ARRAY_FOR_EACH(reading, &round->readings) {
        struct note note = {.type = NOTE_CONTEXT,
                            .reading = {.event = counters->context_events[reading->counter],
                                        .cpu = NO_CPU,
                                        .from = reading->from,
                                        .until = round->until,
                                        .value = reading->value,
                                        .subject = context_round_subject(round, reading)}};
        if (note.reading.event == NO_EVENT)
            continue;
        event_set_add_note(counters->events, &note);
        if (!note.reading.subject)
            note.reading.from = round->from;
        if (!note.reading.subject || context_subject_is_cgroup(note.reading.subject))
            tally_add(counters->tally, &note.reading);
    }
    if (round->is_partial)
        event_set_add_gap(counters->events, GAP_NO_MEMORY, round->from, round->until, NO_CPU,
                          counters->context_events[CONTEXT_ROUNDS]);
    if (counters->context_round_began == 0)
        counters->context_round_began = round->from;
    if (round->is_on_time &&
        round->until - counters->context_round_began >= counters->settings->read_every / 2) {
        counters->context_round_began = round->until;
        tally_end_context_round(counters->tally);
    }
}

static void before_cut(void *state, enum cut_reason reason)
{
    (void)reason;
    struct counters *counters = state;
    if (counters->sampler)
        sampler_catch_up(counters->sampler);
    read_all(counters);
}

static void close_cpu(struct cpu_counters *open)
{
    ARRAY_FOR_EACH(group, &open->groups)
        counter_group_close(group->group);
    ARRAY_FREE(&open->groups);
    ARRAY_FREE(&open->lacking);
    free(open->idle_taken);
    *open = (struct cpu_counters){0};
}

static void detach(void *state, int cpu)
{
    struct counters *counters = state;
    if ((size_t)cpu >= counters->cpus.count)
        return;
    read_cpu(counters, cpu, begin_reading(counters));
    close_cpu(&counters->cpus.items[cpu]);
}

static int enable(void *state, int cpu)
{
    struct counters *counters = state;
    if ((size_t)cpu >= counters->cpus.count)
        return 0;
    struct cpu_counters *open = &counters->cpus.items[cpu];
    if (open->enabled_groups == 0) {
        open->read_at = begin_reading(counters);
        for (size_t i = 0; open->idle_taken && i < counters->count; i++)
            open->idle_taken[i] = idle_time(&counters->idle_times, cpu);
    }
    if ((counters->count > 0 || !counters->sampler) && !evtimer_pending(counters->timer, NULL)) {
        counters->round_began = open->read_at;
        schedule_reading(counters, 0);
    }
    ARRAY_FOR_EACH(event, &open->lacking)
        event_set_add_gap(counters->events, GAP_UNSUPPORTED, open->read_at, TIME_NEVER, cpu,
                          *event);
    for (; open->enabled_groups < open->groups.count; open->enabled_groups++) {
        const int result = counter_group_enable(open->groups.items[open->enabled_groups].group);
        if (result < 0)
            return result;
    }
    return 0;
}

/* Passes over a group that only other kinds of core have. Any other refusal is returned. */
static int leave_out(struct counters *counters, size_t first, int refusal,
                     const struct event_target *target, struct error *error)
{
    struct counter_spec *leader = &counters->specs[first];
    const size_t count = counters->settings->counters.items[first].followers + 1;
    bool is_elsewhere = false;
    for (size_t i = 0; i < count && !is_elsewhere; i++)
        is_elsewhere = kernel_event_is_elsewhere(refusal, &leader[i].attributes, target);
    if (!is_elsewhere)
        return refusal;
    if (!leader->is_partial)
        log_warning("%s is counted only on the CPUs that have it, which CPU %d is not among",
                    leader->name, target->cpu);
    leader->is_partial = true;
    for (size_t i = first; i < first + count; i++)
        if (!ARRAY_PUSH(&counters->cpus.items[target->cpu].lacking,
                        (int32_t)(counters->first_event + i)))
            return error_no_memory(error);
    return 0;
}

/* A PMU that a whole socket shares is read through one of its CPUs. Negative without memory. */
static int is_counted_on(const struct event_spec *event, int cpu)
{
    if (!event->pmu_cpus)
        return true;
    CLEANUP(cpu_list_release) cpu_list cpus = {0};
    const int result = cpu_list_parse(event->pmu_cpus, &cpus);
    return result < 0 ? result : cpu_list_has(&cpus, cpu);
}

static int attach(void *state, const struct event_target *target, struct error *error)
{
    struct counters *counters = state;
    while (counters->cpus.count <= (size_t)target->cpu)
        if (!ARRAY_PUSH(&counters->cpus, (struct cpu_counters){0}))
            return error_no_memory(error);
    struct cpu_counters *open = &counters->cpus.items[target->cpu];
    if (!open->idle_taken && !(open->idle_taken = calloc(counters->count + 1, sizeof(uint64_t))))
        return error_no_memory(error);
    open->is_whole_cpu = target->kind == TARGET_CPU;

    const struct event_spec *events = counters->settings->counters.items;
    for (size_t first = 0; first < counters->count; first += events[first].followers + 1) {
        const int is_counted = is_counted_on(&events[first], target->cpu);
        if (is_counted == 0)
            continue;
        if (is_counted < 0 || !ARRAY_RESERVE(&open->groups, 1))
            return error_no_memory(error);
        struct open_group group = {.first = first};
        int result = counter_group_open(&counters->specs[first], events[first].followers + 1,
                                        target, &group.group, error);
        if (result == 0)
            open->groups.items[open->groups.count++] = group;
        else if ((result = leave_out(counters, first, result, target, error)) < 0)
            return result;
    }
    return 0;
}

static void destroy(void *state)
{
    struct counters *counters = state;
    sampler_free(counters->sampler);
    loop_free_event(counters->timer);
    ARRAY_FOR_EACH(open, &counters->cpus)
        close_cpu(open);
    ARRAY_FREE(&counters->cpus);
    tally_free(counters->tally);
    idle_times_release(&counters->idle_times);
    free(counters->specs);
    free(counters->readings);
    free(counters);
}

static bool may_count_kernel(void)
{
    const struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE,
                                               .config = PERF_COUNT_SW_DUMMY};
    return kernel_event_try(&attributes, &(struct event_target){.kind = TARGET_THREAD}) != -EACCES;
}

static int add_counter(struct counters *counters, size_t index, bool with_kernel,
                       struct stream *stream)
{
    const struct event_spec *event = &counters->settings->counters.items[index];
    struct counter_spec *spec = &counters->specs[index];
    *spec = (struct counter_spec){event->name, event->filter, event->attr, false};
    spec->attributes.freq = 0;
    spec->attributes.sample_period = 0;
    spec->attributes.precise_ip = 0;
    if (!with_kernel && !event->has_privilege && !event->tracepoint_name) {
        spec->attributes.exclude_kernel = spec->attributes.exclude_hv = 1;
        log_warning("%s counts in user space only: the kernel's part needs CAP_PERFMON",
                    event->name);
    }
    counters->needs_idle_times |=
        counters->settings->scope.kind == SCOPE_SYSTEM && is_clock_without_idle(&spec->attributes);

    struct event_description *description = stream_add_event(stream);
    if (!description)
        return -ENOMEM;
    description->flags = EVENT_IS_COUNTER |
                         (spec->attributes.exclude_user ? EVENT_EXCLUDES_USER : 0) |
                         (spec->attributes.exclude_kernel ? EVENT_EXCLUDES_KERNEL : 0);
    return event_spec_describe(event, description);
}

static int add_context(struct counters *counters, struct stream *stream, struct error *error)
{
    const counter_mask available = sampler_available();
    for (size_t i = 0; i < CONTEXT_COUNTER_COUNT; i++) {
        const struct context_definition *definition = &context_definitions[i];
        counters->context_events[i] = NO_EVENT;
        if (!(available & COUNTER_BIT(i)))
            continue;
        ARRAY_FOR_EACH(other, &stream->events)
            if (strcmp(other->name, definition->name) == 0)
                return error_set(error, -EINVAL, "context needs the name '%s': rename that event",
                                 other->name);
        counters->context_events[i] = (int32_t)stream->events.count;
        struct event_description *event = stream_add_event(stream);
        if (!event || !(event->name = strdup(definition->name)))
            return error_no_memory(error);
        event->type = EVENT_TYPE_NONE;
        event->flags =
            EVENT_IS_COUNTER | EVENT_IS_CONTEXT | (definition->is_gauge ? EVENT_IS_GAUGE : 0);
    }
    return 0;
}

/* Context is the host's, so it is read even while the scope's unit is not running. */
static int start_context(struct counters *counters, struct event_base *base, struct error *error)
{
    const struct sampler_options options = {base, counters->settings->read_every,
                                            counters->settings->flush_every, take_context,
                                            counters};
    const int result = sampler_start(&options, &counters->sampler);
    return result < 0 ? error_set_errno(error, result, "cannot start reading the context") : 0;
}

static int describe(struct counters *counters, struct stream *stream)
{
    const struct recorder_config *settings = counters->settings;
    char every[24];
    snprintf(every, sizeof every, "%" PRIu64, settings->read_every);
    int result = stream_set_attribute(stream, READ_EVERY_ATTRIBUTE, every);
    if (result == 0 && settings->formula_definitions)
        result = stream_set_attribute(stream, FORMULA_ATTRIBUTE, settings->formula_definitions);
    const bool with_kernel = may_count_kernel();
    counters->first_event = stream->events.count;
    for (size_t i = 0; result == 0 && i < counters->count; i++)
        result = add_counter(counters, i, with_kernel, stream);
    return result;
}

static int create(const struct extension_context *context, void **state, struct error *error)
{
    const struct recorder_config *settings = context->settings;
    if (settings->counters.count == 0 && !settings->formula_definitions && !settings->context)
        return 0;
    struct counters *counters = calloc(1, sizeof *counters);
    if (!counters)
        return error_no_memory(error);
    counters->events = context->events;
    counters->settings = context->settings;
    counters->count = context->settings->counters.count;
    counters->specs = calloc(counters->count + 1, sizeof *counters->specs);
    counters->readings = calloc(counters->count + 1, sizeof *counters->readings);
    counters->timer = evtimer_new(context->base, on_timer, counters);
    const bool is_made = counters->specs && counters->readings && counters->timer &&
                         describe(counters, context->stream) == 0;
    int result = is_made ? 0 : error_no_memory(error);
    if (result == 0 && settings->context)
        result = add_context(counters, context->stream, error);
    if (result == 0)
        result = tally_new(context->stream, &counters->tally, error);
    if (result == 0 && settings->context && context->symbolizer)
        result = start_context(counters, context->base, error);
    if (result < 0)
        destroy(counters);
    else
        *state = counters;
    return result;
}

const struct extension counters_extension = {
    .follows_threads = true,
    .create = create,
    .destroy = destroy,
    .attach = attach,
    .enable = enable,
    .detach = detach,
    .before_cut = before_cut,
};

struct tally *counters_tally(const struct event_set *set)
{
    const struct counters *counters = event_set_extension_state(set, &counters_extension);
    return counters ? counters->tally : NULL;
}

void counters_hand_over(const struct event_set *old_set, const struct event_set *new_set)
{
    struct counters *old = event_set_extension_state(old_set, &counters_extension);
    struct counters *new = event_set_extension_state(new_set, &counters_extension);
    if (!old || !new)
        return;
    begin_reading(old);
    const uint64_t now = begin_reading(new);
    for (size_t cpu = 0; cpu < MIN(old->cpus.count, new->cpus.count); cpu++) {
        read_cpu(new, (int)cpu, now);
        read_cpu(old, (int)cpu, now);
        old->cpus.items[cpu].enabled_groups = 0;
    }
}
