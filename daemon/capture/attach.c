#include "daemon/capture/attach.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "daemon/capture/closer.h"
#include "daemon/capture/tracker.h"
#include "daemon/log.h"
#include "lib/base/quantity.h"

/* The rest of the ring is the lane's time to wake up. */
#define WAKE_FRACTION 4

static bool takes_samples(const struct recorder_run *recorder)
{
    return recorder->settings->events.count > 0 || recorder->settings->calls.count > 0;
}

/*
 * The owner is a disabled event of our own thread. So the ring outlasts hotplug and the scope's
 * tasks, and polling it never reports a hang-up.
 */
static int map_ring(const struct recorder_run *recorder, struct recorded_cpu *cpu,
                    struct perf_event_mmap_page **control, struct error *error)
{
    const struct event_target self = {.kind = TARGET_THREAD, .cpu = cpu->number};
    struct perf_event_attr attributes = host_dummy_event();
    attributes.watermark = 1;
    attributes.wakeup_watermark = (uint32_t)(recorder->ring_size / WAKE_FRACTION);
    int result = kernel_event_open(&attributes, &self, &cpu->ring_owner);
    if (result < 0)
        return kernel_event_explain(error, result, "a ring", &attributes, &self);

    result =
        kernel_event_map(cpu->ring_owner, recorder->ring_size / (size_t)getpagesize(), control);
    if (result == 0)
        return 0;
    kernel_event_close(TAKE_POINTER(cpu->ring_owner));
    if (result != -EPERM)
        return error_set_errno(error, result, "cannot map a ring of %s",
                               quantity_size(recorder->ring_size).text);
    return error_set(error, -ENOBUFS,
                     "cannot lock memory for the rings, which need %s on each CPU; raise "
                     "'ulimit -l', LimitMEMLOCK= or kernel.perf_event_mlock_kb",
                     quantity_size(recorder->ring_size + (uint64_t)getpagesize()).text);
}

static int give_to_lane(struct recorder_run *recorder, struct recorded_cpu *cpu,
                        struct perf_event_mmap_page *control, struct error *error)
{
    cpu->lane = recorder->lanes.items[recorder->ring_count / CPUS_PER_LANE % recorder->lanes.count];
    if (lane_add_ring(cpu->lane, cpu->number, control, kernel_event_descriptor(cpu->ring_owner),
                      &cpu->ring) < 0) {
        kernel_event_close(TAKE_POINTER(cpu->ring_owner));
        return error_no_memory(error);
    }
    recorder->ring_count++;
    return 0;
}

/* A task's events cannot be added later, so they are opened on offline CPUs too. */
static bool is_wanted_at_start(const struct recorder_run *recorder, const struct recorded_cpu *cpu,
                               const cpu_list *online)
{
    return scope_is_of_tasks(&recorder->scope) || cpu_list_has(online, cpu->number);
}

static int map_all_rings(struct recorder_run *recorder, const cpu_list *online,
                         struct perf_event_mmap_page **controls, struct error *error)
{
    int result = 0;
    for (size_t i = 0; i < recorder->cpus.count && result == 0; i++)
        if (is_wanted_at_start(recorder, &recorder->cpus.items[i], online))
            result = map_ring(recorder, &recorder->cpus.items[i], &controls[i], error);
    if (result < 0)
        ARRAY_FOR_EACH(cpu, &recorder->cpus)
            kernel_event_close(TAKE_POINTER(cpu->ring_owner));
    return result;
}

static int make_rings(struct recorder_run *recorder, const cpu_list *online, struct error *error)
{
    const uint64_t page = (uint64_t)getpagesize();
    const uint64_t wanted = takes_samples(recorder) ? recorder->settings->ring_size : page;
    CLEANUP(free_pointer)
    struct perf_event_mmap_page **controls = calloc(recorder->cpus.count, sizeof(void *));
    if (!controls)
        return error_no_memory(error);

    int result;
    recorder->ring_size = wanted;
    while ((result = map_all_rings(recorder, online, controls, error)) == -ENOBUFS) {
        if (host_raise_limit(RLIMIT_MEMLOCK))
            log_info("raised the limit on locked memory, for the rings");
        else if (recorder->ring_size > page)
            recorder->ring_size /= 2;
        else
            break;
    }
    if (result == 0 && recorder->ring_size < wanted)
        log_warning("recorder %s has rings of %s, not %s, to fit the limit on locked memory; raise "
                    "'ulimit -l' or LimitMEMLOCK=, or grant CAP_IPC_LOCK",
                    recorder->settings->name, quantity_size(recorder->ring_size).text,
                    quantity_size(wanted).text);
    for (size_t i = 0; i < recorder->cpus.count && result == 0; i++)
        if (recorder->cpus.items[i].ring_owner)
            result = give_to_lane(recorder, &recorder->cpus.items[i], controls[i], error);
    return result;
}

/* Takes the kernel's event even if it fails. Without a source, the event writes no records. */
static int keep(struct recorded_cpu *cpu, struct open_event opened, struct source *source,
                struct error *error)
{
    if (!ARRAY_PUSH(&cpu->events, opened)) {
        kernel_event_close(opened.kernel);
        return error_no_memory(error);
    }
    if (!source)
        return 0;
    const int result = kernel_event_redirect(opened.kernel, cpu->ring_owner);
    if (result < 0)
        return error_set_errno(error, result, "cannot send an event to the ring of CPU %d",
                               cpu->number);
    source->kernel = opened.kernel;
    source->id = kernel_event_id(opened.kernel);
    return lane_add_source(cpu->lane, cpu->ring, source) < 0 ? error_no_memory(error) : 0;
}

static int open_tracker(const struct recorder_run *recorder, struct recorded_cpu *cpu,
                        const struct event_target *target, struct error *error)
{
    const struct plan *plan = &recorder->plan;
    const bool with_switches =
        scope_is_of_tasks(&recorder->scope) &&
        (plan_has_untimed_event(plan) || recorder->settings->calls.count > 0);
    const struct perf_event_attr attributes =
        takes_samples(recorder) ? tracker_attributes(&plan->features, with_switches)
                                : host_dummy_event();
    struct open_event opened = {.is_tracker = true,
                                .starts_at_exec = target->kind == TARGET_COMMAND};
    const int result = kernel_event_open(&attributes, target, &opened.kernel);
    if (result < 0)
        return kernel_event_explain(error, result, "the event that follows processes", &attributes,
                                    target);
    return keep(cpu, opened, &(struct source){.is_tracker = true}, error);
}

/* A scope of tasks runs BPF programs that others load. Without the right to see that, it does
 * without. */
static int open_host_tracker(const struct recorder_run *recorder, struct recorded_cpu *cpu,
                             const struct event_target *whole, struct error *error)
{
    const struct perf_event_attr attributes = tracker_host_attributes(&recorder->plan.features);
    struct open_event opened = {.is_tracker = true};
    const int result =
        takes_samples(recorder) ? kernel_event_open(&attributes, whole, &opened.kernel) : -EPERM;
    if (result == -EPERM || result == -EACCES || result == -ENODEV)
        return 0;
    if (result < 0)
        return kernel_event_explain(error, result, "the event that follows kernel code",
                                    &attributes, whole);
    return keep(cpu, opened, &(struct source){.is_tracker = true}, error);
}

static int keep_member(struct recorded_cpu *cpu, struct open_event opened, bool is_inherited,
                       struct error *error)
{
    const struct planned_event *planned = opened.planned;
    struct source source = {
        .is_batched = planned->is_batched,
        .is_inherited = is_inherited,
        .omits_own_work = planned->omits_own_work,
        .event = opened.level ? planned->stand_in : planned->event,
        .weight = planned->attributes.sample_period * thinning_factor(opened.level),
        .level = (uint8_t)opened.level,
        .counted = planned->attributes.sample_type & PERF_SAMPLE_READ ? planned->members - 1 : 0,
    };
    const bool is_sampled = sample_layout_init(&source.layout, &planned->attributes) == 0;
    return keep(cpu, opened, is_sampled ? &source : NULL, error);
}

static int open_group(struct recorded_cpu *cpu, const struct planned_event *leader, unsigned level,
                      const struct event_target *target, struct error *error)
{
    struct kernel_event *events[KERNEL_GROUP_MAX_EVENTS];
    int result = plan_open_group(leader, level, target, events, error);
    if (result < 0)
        return result;
    const bool is_inherited = target->kind >= TARGET_FAMILY && !leader->without_children;
    for (size_t i = 0; i < leader->members; i++) {
        const struct open_event opened = {events[i], &leader[i], level,
                                          .starts_at_exec = target->kind == TARGET_COMMAND};
        if (result == 0)
            result = keep_member(cpu, opened, is_inherited, error);
        else
            kernel_event_close(events[i]);
    }
    return result;
}

static int open_counter(struct recorded_cpu *cpu, const struct planned_event *planned,
                        const struct event_target *target, struct error *error)
{
    struct open_event opened = {.planned = planned, .level = LEVEL_PAUSED};
    const int result = plan_open_counter(planned, target, &opened.kernel, error);
    return result < 0 ? result : keep(cpu, opened, NULL, error);
}

static unsigned levels_of(const struct planned_event *planned)
{
    return planned->stand_in ? THINNING_LEVELS : 1;
}

static int open_events(struct recorder_run *recorder, struct recorded_cpu *cpu,
                       const struct event_target *target, struct error *error)
{
    int result = 0;
    ARRAY_FOR_EACH(planned, &recorder->plan.events) {
        if (!planned->members ||
            (planned->cpus.count && !cpu_list_has(&planned->cpus, cpu->number)))
            continue;
        for (unsigned level = 0; level < levels_of(planned) && result == 0; level++)
            result = open_group(cpu, planned, level, target, error);
        for (size_t i = 0; i < planned->members && result == 0; i++)
            if (planned[i].has_counter)
                result = open_counter(cpu, &planned[i], target, error);
    }
    ARRAY_FOR_EACH(use, &recorder->extensions)
        if (result == 0 && use->operations->attach)
            result = use->operations->attach(use->state, target, error);
    return result;
}

static int open_target(struct recorder_run *recorder, struct recorded_cpu *cpu,
                       struct event_target target, struct error *error)
{
    target.cpu = cpu->number;
    int result =
        scope_is_of_tasks(&recorder->scope) ? open_tracker(recorder, cpu, &target, error) : 0;
    if (result == 0)
        result = open_events(recorder, cpu, &target, error);
    const bool thread_has_gone = result == -ESRCH && target.kind == TARGET_FAMILY;
    return thread_has_gone ? 0 : result;
}

int attach_cpu(struct recorder_run *recorder, struct recorded_cpu *cpu, struct error *error)
{
    int result = 0;
    if (!cpu->ring_owner) {
        struct perf_event_mmap_page *control = NULL;
        result = map_ring(recorder, cpu, &control, error);
        if (result == 0)
            result = give_to_lane(recorder, cpu, control, error);
        if (result < 0)
            return result;
    }
    cpu->is_attached = true;

    /* For a cgroup too it sees all processes, since any may be moved in after it has begun. */
    const struct event_target whole = {.kind = TARGET_CPU, .cpu = cpu->number};
    if (cpu->events.count == 0)
        result = scope_is_of_tasks(&recorder->scope)
                     ? open_host_tracker(recorder, cpu, &whole, error)
                     : open_tracker(recorder, cpu, &whole, error);
    ARRAY_FOR_EACH(target, &recorder->scope.targets)
        if (result == 0)
            result = open_target(recorder, cpu, *target, error);
    return result;
}

int attach_all(struct recorder_run *recorder, const cpu_list *online, struct error *error)
{
    int result = make_rings(recorder, online, error);
    ARRAY_FOR_EACH(cpu, &recorder->cpus) {
        if (result < 0 || !cpu->ring_owner)
            continue;
        result = attach_cpu(recorder, cpu, error);
        if (kernel_event_is_missing(result) && !cpu_list_has(online, cpu->number)) {
            attach_retire(recorder, cpu, false);
            result = 0;
        }
    }
    return result;
}

int recorder_add_source(struct recorder_run *recorder, const struct extension_source *given,
                        struct error *error)
{
    struct recorded_cpu *cpu = recorder->cpus.items;
    while (cpu->number != given->target.cpu)
        cpu++;

    struct perf_event_attr attributes = given->attributes;
    attributes.sample_type |= PERF_SAMPLE_IDENTIFIER;
    attributes.use_clockid = 1;
    attributes.clockid = CLOCK_MONOTONIC;
    attributes.read_format |= recorder->plan.features.counts_lost ? PERF_FORMAT_LOST : 0;
    struct source source = {
        .sees_outsiders = scope_is_of_tasks(&recorder->scope) && given->target.kind == TARGET_CPU &&
                          (attributes.sample_type & PERF_SAMPLE_TID),
        .event = given->event,
        .weight = attributes.sample_period,
        .extension = given->extension,
        .extension_state = recorder_extension_state(recorder, given->extension),
        .cookie = given->cookie,
    };
    struct open_event opened = {.starts_at_exec = given->target.kind == TARGET_COMMAND};
    int result = sample_layout_init(&source.layout, &attributes);
    if (result == 0)
        result = kernel_event_open(&attributes, &given->target, &opened.kernel);
    if (result < 0)
        return kernel_event_explain(error, result, given->name, &attributes, &given->target);
    return keep(cpu, opened, &source, error);
}

void attach_enable_trackers(struct recorded_cpu *cpu)
{
    ARRAY_FOR_EACH(opened, &cpu->events)
        if (opened->is_tracker && !opened->starts_at_exec)
            kernel_event_enable(opened->kernel);
}

void attach_enable_events(struct recorder_run *recorder, struct recorded_cpu *cpu)
{
    ARRAY_FOR_EACH(opened, &cpu->events) {
        const struct planned_event *planned = opened->planned;
        const bool is_follower = planned && planned->members == 0 && opened->level == 0;
        if (is_follower && planned->level == LEVEL_PAUSED)
            kernel_event_disable(opened->kernel);
        const bool is_due = !planned || (!is_follower && planned->level == opened->level);
        if (is_due && !opened->is_tracker && !opened->starts_at_exec)
            kernel_event_enable(opened->kernel);
    }
    ARRAY_FOR_EACH(use, &recorder->extensions)
        if (cpu->is_attached && recorder->scope.targets.count > 0 && use->operations->enable)
            use->operations->enable(use->state, cpu->number);
}

void attach_set_level(struct recorder_run *recorder, struct planned_event *planned, unsigned level)
{
    /* On before off, so that no hit falls in between. The lane counts none twice. */
    ARRAY_FOR_EACH(cpu, &recorder->cpus) {
        ARRAY_FOR_EACH(opened, &cpu->events)
            if (opened->planned == planned && opened->level == level)
                kernel_event_enable(opened->kernel);
        ARRAY_FOR_EACH(opened, &cpu->events)
            if (opened->planned == planned && opened->level == planned->level)
                kernel_event_disable(opened->kernel);
    }
    planned->level = level;
}

bool attach_count_hits(struct recorder_run *recorder, const struct planned_event *planned,
                       uint64_t *hits)
{
    bool is_whole = true;
    ARRAY_FOR_EACH(cpu, &recorder->cpus) {
        ARRAY_FOR_EACH(opened, &cpu->events) {
            if (opened->planned != planned || opened->level != LEVEL_PAUSED)
                continue;
            struct kernel_count count = {.value = opened->hits};
            is_whole &= kernel_event_read(opened->kernel, &count) == 0;
            *hits += count.value - opened->hits;
            opened->hits = count.value;
        }
    }
    return is_whole;
}

void attach_disable(struct recorded_cpu *cpu, bool keep_trackers)
{
    /* Backwards, so that samples end before the records that explain them. */
    for (size_t i = cpu->events.count; i-- > 0;)
        if (!keep_trackers || !cpu->events.items[i].is_tracker)
            kernel_event_disable(cpu->events.items[i].kernel);
}

void attach_retire(struct recorder_run *recorder, struct recorded_cpu *cpu, bool keep_trackers)
{
    if (!cpu->is_attached)
        return;
    cpu->is_attached = keep_trackers;
    attach_disable(cpu, keep_trackers);
    lane_remove_sources(cpu->lane, cpu->ring, keep_trackers);
    ARRAY_FOR_EACH(use, &recorder->extensions)
        if (use->operations->detach)
            use->operations->detach(use->state, cpu->number);

    for (; cpu->events.count > 0; cpu->events.count--) {
        const struct open_event *last = &cpu->events.items[cpu->events.count - 1];
        if (keep_trackers && last->is_tracker)
            break;
        if (!ARRAY_PUSH(&recorder->retired, last->kernel))
            kernel_event_close(last->kernel);
    }
}

void attach_close_retired(struct recorder_run *recorder)
{
    closer_close(recorder->retired.items, recorder->retired.count);
    ARRAY_FREE(&recorder->retired);
}

void attach_release(struct recorder_run *recorder)
{
    attach_close_retired(recorder);
    ARRAY_FOR_EACH(cpu, &recorder->cpus) {
        while (cpu->events.count > 0)
            kernel_event_close(cpu->events.items[--cpu->events.count].kernel);
        ARRAY_FREE(&cpu->events);
        kernel_event_close(cpu->ring_owner);
    }
    ARRAY_FREE(&recorder->cpus);
}
