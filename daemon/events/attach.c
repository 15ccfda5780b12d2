#include "daemon/events/attach.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "daemon/drain/tracker.h"
#include "daemon/events/attributes.h"
#include "daemon/kernel/closer.h"
#include "daemon/log.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

/* The rest of the ring is the lane's time to wake up. */
#define WAKE_FRACTION 4

/* A thread that is being started is not listed yet, though it has taken its creator's events. */
#define THREAD_START_TIME (10 * MILLISECOND)
#define CHASE_THREADS_FOR SECOND

/* Every living task is part of the way through a period, so a small shortfall means nothing. */
#define FEWEST_UNSAMPLED 8U
#define UNSAMPLED_SHARE 50 /* one period in this many */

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

static bool lacks(const struct recorded_cpu *cpu, const struct planned_event *planned)
{
    ARRAY_FOR_EACH(event, &cpu->lacking)
        if (*event == planned->event)
            return true;
    return planned->cpus.count && !cpu_list_has(&planned->cpus, cpu->number);
}

static int leave_out(struct recorded_cpu *cpu, struct planned_event *leader, struct error *error)
{
    if (!leader->is_partial)
        log_warning("%s is recorded only on the CPUs that have it, which CPU %d is not among",
                    leader->spec->name, cpu->number);
    leader->is_partial = true;
    for (size_t i = 0; i < leader->members; i++)
        if (!ARRAY_PUSH(&cpu->lacking, leader[i].event))
            return error_no_memory(error);
    return 0;
}

static int open_planned(struct recorded_cpu *cpu, struct planned_event *leader,
                        const struct event_target *target, struct error *error)
{
    int result = open_group(cpu, leader, 0, target, error);
    if (result < 0 && plan_is_elsewhere(leader, result, target))
        return leave_out(cpu, leader, error);
    for (unsigned level = 1; level < levels_of(leader) && result == 0; level++)
        result = open_group(cpu, leader, level, target, error);
    for (size_t i = 0; i < leader->members && result == 0; i++)
        if (leader[i].has_counter)
            result = open_counter(cpu, &leader[i], target, error);
    return result;
}

static int open_target(struct recorder_run *recorder, struct recorded_cpu *cpu,
                       struct event_target target, struct error *error)
{
    target.cpu = cpu->number;
    int result =
        scope_is_of_tasks(&recorder->scope) ? open_tracker(recorder, cpu, &target, error) : 0;
    ARRAY_FOR_EACH(planned, &recorder->plan.events)
        if (result == 0 && planned->members && !lacks(cpu, planned))
            result = open_planned(cpu, planned, &target, error);
    /* Only samples can be told from their repeats, so a late thread gets no counters of its own. */
    ARRAY_FOR_EACH(use, &recorder->extensions) {
        if (recorder->first_late_thread)
            recorder->may_miss_threads |= use->operations->follows_threads;
        else if (result == 0 && use->operations->attach)
            result = use->operations->attach(use->state, &target, error);
    }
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

static int list_new_threads(struct recorder_run *recorder, struct error *error)
{
    const int result = scope_add_new_threads(&recorder->scope);
    return result < 0 ? error_set_errno(error, result, "cannot list the threads of process %d",
                                        recorder->scope.pid)
                      : 0;
}

static int open_threads_from(struct recorder_run *recorder, size_t first, struct error *error)
{
    int result = 0;
    for (size_t i = first; i < recorder->scope.targets.count; i++)
        ARRAY_FOR_EACH(cpu, &recorder->cpus)
            if (result == 0 && cpu->is_attached)
                result = open_target(recorder, cpu, recorder->scope.targets.items[i], error);
    return result;
}

/*
 * A thread that began while we opened events has inherited all, some or none of its creator's, and
 * the kernel does not say which. So it gets its own, until no new thread appears, and the lanes
 * drop the samples that then come twice.
 */
static int open_late_threads(struct recorder_run *recorder, struct error *error)
{
    const uint64_t began = clock_now();
    const size_t first = recorder->scope.targets.count;
    for (;;) {
        const size_t known = recorder->scope.targets.count;
        const uint64_t elapsed = clock_now() - began;
        int result = list_new_threads(recorder, error);
        const bool has_new = recorder->scope.targets.count > known;
        if (result == 0 && has_new) {
            recorder->first_late_thread = first;
            result = open_threads_from(recorder, known, error);
        }
        if (result < 0)
            return result;
        recorder->may_miss_threads |= has_new && elapsed > CHASE_THREADS_FOR;
        if (elapsed > (has_new ? CHASE_THREADS_FOR : THREAD_START_TIME))
            break;
        if (!has_new)
            usleep(THREAD_START_TIME / MICROSECOND / 4);
    }
    ARRAY_FOR_EACH(cpu, &recorder->cpus)
        if (cpu->is_attached && recorder->first_late_thread)
            cpu_ring_expect_repeats(cpu->ring);
    if (recorder->may_miss_threads)
        log_warning("recorder %s may miss threads that process %d started while it attached",
                    recorder->settings->name, recorder->scope.pid);
    return 0;
}

int attach_all(struct recorder_run *recorder, const cpu_list *online, struct error *error)
{
    const bool has_threads = recorder->scope.config->kind == SCOPE_PID;
    int result = make_rings(recorder, online, error);
    if (result == 0 && has_threads) {
        host_raise_limit(RLIMIT_NOFILE); /* for threads that we have not counted */
        result = list_new_threads(recorder, error);
    }
    ARRAY_FOR_EACH(cpu, &recorder->cpus) {
        if (result < 0 || !cpu->ring_owner)
            continue;
        result = attach_cpu(recorder, cpu, error);
        if (kernel_event_is_missing(result) && !cpu_list_has(online, cpu->number)) {
            attach_retire(recorder, cpu, false);
            result = 0;
        }
    }
    return result == 0 && has_threads ? open_late_threads(recorder, error) : result;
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

static void keep_failure(struct recorded_cpu *cpu, int result)
{
    if (result < 0)
        cpu->switch_failure = result;
}

static void switch_event(struct recorded_cpu *cpu, const struct open_event *opened, bool is_on)
{
    keep_failure(cpu, is_on ? kernel_event_enable(opened->kernel)
                            : kernel_event_disable(opened->kernel));
}

/* Begins a gap if an event has failed to switch. It lasts until attach_retry succeeds. */
static void report_failure(struct recorder_run *recorder, struct recorded_cpu *cpu, uint64_t since)
{
    if (cpu->switch_failure == 0 || cpu->is_stuck)
        return;
    cpu->is_stuck = true;
    log_warning("recorder %s cannot enable its events on CPU %d: %s; it tries again each second",
                recorder->settings->name, cpu->number, strerror(-cpu->switch_failure));
    recorder_add_gap(recorder, GAP_NOT_ENABLED, since, TIME_NEVER, cpu->number, NO_EVENT);
}

static bool is_due(const struct open_event *opened)
{
    const struct planned_event *planned = opened->planned;
    const bool is_follower = planned && planned->members == 0 && opened->level == 0;
    return !planned ||
           (is_follower ? planned->level != LEVEL_PAUSED : planned->level == opened->level);
}

static void enable_extensions(struct recorder_run *recorder, struct recorded_cpu *cpu)
{
    ARRAY_FOR_EACH(use, &recorder->extensions)
        if (cpu->is_attached && recorder->scope.targets.count > 0 && use->operations->enable)
            keep_failure(cpu, use->operations->enable(use->state, cpu->number));
}

void attach_enable_trackers(struct recorded_cpu *cpu)
{
    ARRAY_FOR_EACH(opened, &cpu->events)
        if (opened->is_tracker && !opened->starts_at_exec)
            switch_event(cpu, opened, true);
}

void attach_enable_events(struct recorder_run *recorder, struct recorded_cpu *cpu)
{
    const uint64_t began = clock_now();
    /* A thread that is being started can copy an event just before it is enabled. */
    for (int pass = recorder->scope.config->kind == SCOPE_PID ? 2 : 1; pass > 0; pass--) {
        /* Backwards, so that a group's followers are settled before its leader starts it. */
        for (size_t i = cpu->events.count; i-- > 0;) {
            const struct open_event *opened = &cpu->events.items[i];
            if (!opened->starts_at_exec && (is_due(opened) || opened->planned->members == 0))
                switch_event(cpu, opened, is_due(opened));
        }
    }
    enable_extensions(recorder, cpu);
    report_failure(recorder, cpu, began);

    ARRAY_FOR_EACH(event, &cpu->lacking)
        recorder_add_gap(recorder, GAP_UNSUPPORTED, began, TIME_NEVER, cpu->number,
                         (int32_t)*event);
    if (recorder->may_miss_threads)
        recorder_add_gap(recorder, GAP_THREADS_MISSED, began, TIME_NEVER, NO_CPU, NO_EVENT);
}

void attach_retry(struct recorder_run *recorder, struct recorded_cpu *cpu)
{
    if (!cpu->is_stuck)
        return;
    cpu->switch_failure = 0;
    ARRAY_FOR_EACH(opened, &cpu->events)
        switch_event(cpu, opened, is_due(opened));
    enable_extensions(recorder, cpu);
    if (cpu->switch_failure < 0)
        return;
    cpu->is_stuck = false;
    const uint64_t now = clock_now();
    log_info("recorder %s has enabled its events on CPU %d", recorder->settings->name, cpu->number);
    recorder_add_gap(recorder, GAP_NOT_ENABLED, now, now, cpu->number, NO_EVENT);
    lane_note_missed_processes(cpu->lane);
}

void attach_set_level(struct recorder_run *recorder, struct planned_event *planned, unsigned level)
{
    const uint64_t began = clock_now();
    /* On before off, so that no hit falls in between. The lane counts none twice. */
    ARRAY_FOR_EACH(cpu, &recorder->cpus) {
        ARRAY_FOR_EACH(opened, &cpu->events)
            if (opened->planned == planned && opened->level == level)
                switch_event(cpu, opened, true);
        ARRAY_FOR_EACH(opened, &cpu->events)
            if (opened->planned == planned && opened->level == planned->level)
                switch_event(cpu, opened, false);
        report_failure(recorder, cpu, began);
    }
    planned->level = level;
}

/* Whether the kernel's count of the event says how many samples it should have given. */
static bool has_known_rate(const struct planned_event *planned)
{
    const struct perf_event_attr *attributes = &planned->attributes;
    return !attributes->freq && attributes->sample_period > 1 && !planned->stand_in &&
           !(attributes_are_of_clock(attributes) && planned->spec->has_privilege);
}

static uint64_t count_periods(const struct recorder_run *recorder,
                              const struct planned_event *planned)
{
    uint64_t total = 0;
    ARRAY_FOR_EACH(cpu, &recorder->cpus)
        ARRAY_FOR_EACH(opened, &cpu->events) {
            struct kernel_count count;
            if (opened->planned == planned && opened->level == 0 &&
                kernel_event_read(opened->kernel, &count) == 0)
                total += count.value;
        }
    return total / planned->attributes.sample_period;
}

void attach_note_unsampled(struct recorder_run *recorder)
{
    if (!scope_is_of_tasks(&recorder->scope) || recorder->first_late_thread)
        return;
    const uint64_t from = MAX(recorder->started, recorder->unsampled_checked_at);
    const uint64_t now = recorder->unsampled_checked_at = clock_now();
    ARRAY_FOR_EACH(planned, &recorder->plan.events) {
        if (!has_known_rate(planned))
            continue;
        /* The count comes first, so that every sample which it covers has been drained. */
        const uint64_t periods = count_periods(recorder, planned);
        ARRAY_FOR_EACH(lane, &recorder->lanes)
            lane_drain(*lane);
        recorder_tally(recorder);
        const struct event_tally *tally = &recorder->tallies[planned->event];
        const uint64_t missing =
            time_subtract(periods, tally->samples + tally->lost + planned->unsampled);
        if (missing < MAX(FEWEST_UNSAMPLED, (periods - planned->periods) / UNSAMPLED_SHARE))
            continue;
        planned->periods = periods;
        planned->unsampled += missing;
        const struct gap_note gap = {GAP_UNSAMPLED,           from,    now,        NO_CPU,
                                     (int32_t)planned->event, missing, GAP_AT_MOST};
        recorder_add_note(recorder, &(struct note){.type = NOTE_GAP, .gap = gap});
    }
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
        ARRAY_FREE(&cpu->lacking);
        kernel_event_close(cpu->ring_owner);
    }
    ARRAY_FREE(&recorder->cpus);
}
