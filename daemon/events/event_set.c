#include "daemon/events/event_set.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "daemon/drain/sideband.h"
#include "daemon/events/cpu_events.h"
#include "daemon/log.h"
#include "lib/base/quantity.h"

#define MAX_LANES 32
#define DESCRIPTORS_PER_LANE 4
#define SPARE_DESCRIPTORS 32 /* for files, clients and the symbolizer */

/* The kernel stops a CPU's events a little before it says that the CPU has gone. */
#define OFFLINE_NOTICE_DELAY (500 * MILLISECOND)

/* A thread that is being started is not listed yet, though it has taken its creator's events. */
#define THREAD_START_TIME (10 * MILLISECOND)
#define CHASE_THREADS_FOR SECOND

/* A CPU that the recorder wants, whether or not it is online. */
struct recorded_cpu {
    int number;
    struct cpu_events *events; /* NULL until it is first attached */
    bool is_attached;
    bool is_stuck;   /* in a gap, since an event could not be enabled or disabled */
    bool is_offline; /* in a gap, since it is offline or its events do not open */
    bool has_failed; /* to open, and the log has been told */
};

struct extension_use {
    const struct extension *operations;
    void *state;
};

struct event_set {
    const struct recorder_config *settings;
    const struct stream *stream;
    const lane_list *lanes;
    struct scope scope;
    struct plan plan;
    ARRAY(struct extension_use) extensions;
    ARRAY(struct recorded_cpu) cpus;
    cpu_list online;           /* at the start */
    kernel_event_list retired; /* disabled and forgotten, but not closed yet */
    uint64_t ring_size;
    size_t ring_count;
    bool has_late_threads; /* some began while events were being opened */
    bool may_miss_threads;
    bool is_recording;
    uint64_t started;
    struct event_tally *tallies;
};

/* Lists all the CPUs that it may ever record, and those that it can now. */
static int choose_cpus(struct event_set *set, struct error *error)
{
    CLEANUP(cpu_list_release) cpu_list online = {0};
    CLEANUP(cpu_list_release) cpu_list known = {0};
    int result = host_cpus("online", &online, error);
    if (result == 0)
        result = host_cpus(scope_is_of_tasks(&set->scope) ? "present" : "possible", &known, error);
    ARRAY_FOR_EACH(cpu, &known)
        if ((set->settings->cpus.count == 0 || cpu_list_has(&set->settings->cpus, *cpu)) &&
            (!ARRAY_PUSH(&set->cpus, (struct recorded_cpu){.number = *cpu}) ||
             (cpu_list_has(&online, *cpu) && !ARRAY_PUSH(&set->online, *cpu))))
            return error_no_memory(error);
    if (result < 0 || set->online.count > 0)
        return result;
    return error_set(error, -ENODEV,
                     "none of the CPUs in 'cpus' is online; see /sys/devices/system/cpu/online");
}

static size_t count_lanes(size_t cpus)
{
    return MIN((cpus + CPUS_PER_LANE - 1) / CPUS_PER_LANE, MAX_LANES);
}

static int make_room_for_descriptors(const struct event_set *set, struct error *error)
{
    /* All that will be open, but for probes, whose number only their extension knows. */
    const struct recorder_config *settings = set->settings;
    const uint64_t cpus = set->online.count, levels = settings->max_rate ? THINNING_LEVELS : 1;
    const uint64_t each = 1 + settings->events.count * levels + settings->counters.count;
    const uint64_t needed = host_open_descriptors() + settings->events.count + SPARE_DESCRIPTORS +
                            count_lanes(set->online.count) * DESCRIPTORS_PER_LANE +
                            cpus * (2 + each * MAX(set->scope.targets.count, 1U));
    /* Half of the limit is left for clients and later CPUs, where it can be. */
    const bool is_tight = needed > host_limit(RLIMIT_NOFILE) / 2 || set->settings->calls.count > 0;
    if (is_tight && host_raise_limit(RLIMIT_NOFILE))
        log_info("raised the limit on open files to %" PRIu64, host_limit(RLIMIT_NOFILE));
    if (needed <= host_limit(RLIMIT_NOFILE))
        return 0;
    return error_set(
        error, -EMFILE,
        "it needs %" PRIu64 " open files, and the limit is %" PRIu64
        "; raise that with 'ulimit -n' or LimitNOFILE=, or record fewer events or CPUs",
        needed, host_limit(RLIMIT_NOFILE));
}

/* Tries the events on the first target that still exists. A unit that is not running has none. */
static int make_plan(struct event_set *set, struct error *error)
{
    const struct event_target whole = {.kind = TARGET_CPU};
    const struct scope *scope = &set->scope;
    int result = -ESRCH;
    for (size_t i = 0; i < MAX(scope->targets.count, 1U) && result == -ESRCH; i++) {
        plan_release(&set->plan);
        result = plan_make(&set->plan, set->settings,
                           scope->targets.count ? &scope->targets.items[i] : &whole, &set->online,
                           error);
    }
    return result;
}

int event_set_new(const struct recorder_config *settings, int command_pid, struct event_set **set,
                  struct error *error)
{
    struct event_set *made = *set = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->settings = settings;
    int result;
    if ((result = scope_init(&made->scope, &settings->scope, command_pid, error)) < 0 ||
        (result = choose_cpus(made, error)) < 0 ||
        (result = make_room_for_descriptors(made, error)) < 0)
        return result;
    return make_plan(made, error);
}

int event_set_describe(struct event_set *set, const struct extension *const *extensions,
                       struct extension_context context, struct error *error)
{
    set->stream = context.stream;
    context.stream->cpu_count = (uint32_t)set->online.count;
    int result = plan_describe(&set->plan, context.stream, set->settings->max_rate > 0, error);
    for (; result == 0 && *extensions; extensions++) {
        void *state = NULL;
        if (!ARRAY_RESERVE(&set->extensions, 1))
            return error_no_memory(error);
        result = (*extensions)->create(&context, &state, error);
        if (state)
            set->extensions.items[set->extensions.count++] =
                (struct extension_use){*extensions, state};
    }
    set->tallies = calloc(set->stream->events.count + 1, sizeof *set->tallies);
    return result == 0 && !set->tallies ? error_no_memory(error) : result;
}

void *event_set_extension_state(const struct event_set *set, const struct extension *extension)
{
    ARRAY_FOR_EACH(use, &set->extensions)
        if (use->operations == extension)
            return use->state;
    return NULL;
}

void event_set_add_note(struct event_set *set, const struct note *note)
{
    if (set->is_recording)
        lane_add_note(set->lanes->items[0], note);
}

void event_set_add_gap(struct event_set *set, const char *cause, uint64_t from, uint64_t until,
                       int32_t cpu, int32_t event)
{
    if (set->is_recording)
        lane_add_gap(set->lanes->items[0], cause, from, until, cpu, event);
}

void event_set_add_open_wait(struct event_set *set, const struct wait_note *note,
                             const struct wait_dump *dump)
{
    lane_add_open_wait(set->lanes->items[0], note, dump);
}

bool event_set_is_behind(const struct event_set *set)
{
    return lane_is_behind(set->lanes->items[0]);
}

static bool takes_samples(const struct event_set *set)
{
    return set->stream->events.count > 0 &&
           (set->settings->events.count > 0 || set->settings->calls.count > 0 ||
            set->settings->process_events);
}

static int connect_ring(struct event_set *set, struct recorded_cpu *cpu, struct error *error)
{
    struct lane *lane = set->lanes->items[set->ring_count / CPUS_PER_LANE % set->lanes->count];
    const int result = cpu_events_connect(cpu->events, lane, error);
    if (result < 0)
        cpu_events_free(TAKE_POINTER(cpu->events));
    set->ring_count += result == 0;
    return result;
}

static int map_rings(struct event_set *set, struct error *error)
{
    int result = 0;
    /* A task's events cannot be added later, so they are opened on offline CPUs too. */
    ARRAY_FOR_EACH(cpu, &set->cpus)
        if (result == 0 &&
            (scope_is_of_tasks(&set->scope) || cpu_list_has(&set->online, cpu->number)))
            result = cpu_events_new(cpu->number, set->ring_size, &cpu->events, error);
    if (result < 0)
        ARRAY_FOR_EACH(cpu, &set->cpus)
            cpu_events_free(TAKE_POINTER(cpu->events));
    return result;
}

static int make_rings(struct event_set *set, struct error *error)
{
    const uint64_t page = (uint64_t)getpagesize();
    const uint64_t wanted = set->ring_size = takes_samples(set) ? set->settings->ring_size : page;
    int result;
    while ((result = map_rings(set, error)) == -ENOBUFS) {
        if (host_raise_limit(RLIMIT_MEMLOCK))
            log_info("raised the limit on locked memory, for the rings");
        else if (set->ring_size > page)
            set->ring_size /= 2;
        else
            break;
    }
    if (result == 0 && set->ring_size < wanted)
        log_warning("recorder %s has rings of %s, not %s, to fit the limit on locked memory; raise "
                    "'ulimit -l' or LimitMEMLOCK=, or grant CAP_IPC_LOCK",
                    set->settings->name, quantity_size(set->ring_size).text,
                    quantity_size(wanted).text);
    ARRAY_FOR_EACH(cpu, &set->cpus)
        if (result == 0 && cpu->events)
            result = connect_ring(set, cpu, error);
    return result;
}

static int open_sideband(const struct event_set *set, struct recorded_cpu *cpu,
                         const struct event_target *target, struct error *error)
{
    const struct plan *plan = &set->plan;
    const bool with_switches = scope_is_of_tasks(&set->scope) &&
                               (plan_has_untimed_event(plan) || set->settings->calls.count > 0);
    const struct perf_event_attr attributes =
        takes_samples(set) ? sideband_attributes(&plan->features, with_switches)
                           : host_dummy_event();
    return cpu_events_open(cpu->events, "the event that follows processes", &attributes, target,
                           (struct producer){.is_sideband = true}, error);
}

/* A scope's tasks run BPF programs that others load. Without the right to see that, we do without.
 */
static int open_host_sideband(const struct event_set *set, struct recorded_cpu *cpu,
                              const struct event_target *whole, struct error *error)
{
    if (!takes_samples(set))
        return 0;
    const struct perf_event_attr attributes = sideband_host_attributes(&set->plan.features);
    const int result =
        cpu_events_open(cpu->events, "the event that follows kernel code", &attributes, whole,
                        (struct producer){.is_sideband = true}, error);
    return result == -EPERM || result == -EACCES || result == -ENODEV ? 0 : result;
}

static int open_target(struct event_set *set, struct recorded_cpu *cpu, struct event_target target,
                       struct error *error)
{
    target.cpu = cpu->number;
    int result = scope_is_of_tasks(&set->scope) ? open_sideband(set, cpu, &target, error) : 0;
    struct packer *packer = set->plan.packing.events.packer;
    if (result == 0 && packer) {
        packer_set_cgroup(packer, set->scope.cgroup_inode);
        result = cpu_events_open_packing(cpu->events, packer, error);
    }
    ARRAY_FOR_EACH(planned, &set->plan.events)
        if (result == 0 && planned->members)
            result = cpu_events_open_group(cpu->events, planned, &target, error);
    /* Only samples can be told from their repeats, so a late thread gets no counters of its own. */
    ARRAY_FOR_EACH(use, &set->extensions) {
        if (set->has_late_threads)
            set->may_miss_threads |= use->operations->follows_threads;
        else if (result == 0 && use->operations->attach)
            result = use->operations->attach(use->state, &target, error);
    }
    const bool thread_has_gone = result == -ESRCH && target.kind == TARGET_FAMILY;
    return thread_has_gone ? 0 : result;
}

/* Opens whatever the CPU lacks, disabled. On failure, retire it. */
static int attach(struct event_set *set, struct recorded_cpu *cpu, struct error *error)
{
    int result = 0;
    if (!cpu->events &&
        ((result = cpu_events_new(cpu->number, set->ring_size, &cpu->events, error)) < 0 ||
         (result = connect_ring(set, cpu, error)) < 0))
        return result;
    cpu->is_attached = true;

    /* For a cgroup too it sees all processes, since any may be moved in after it has begun. */
    const struct event_target whole = {.kind = TARGET_CPU, .cpu = cpu->number};
    if (cpu_events_open_count(cpu->events) == 0)
        result = scope_is_of_tasks(&set->scope) ? open_host_sideband(set, cpu, &whole, error)
                                                : open_sideband(set, cpu, &whole, error);
    ARRAY_FOR_EACH(target, &set->scope.targets)
        if (result == 0)
            result = open_target(set, cpu, *target, error);
    return result;
}

static void retire(struct event_set *set, struct recorded_cpu *cpu, bool keep_sideband)
{
    if (!cpu->is_attached)
        return;
    cpu->is_attached = keep_sideband;
    cpu_events_retire(cpu->events, keep_sideband, &set->retired);
    ARRAY_FOR_EACH(use, &set->extensions)
        if (use->operations->detach)
            use->operations->detach(use->state, cpu->number);
}

static int open_threads_from(struct event_set *set, size_t first, struct error *error)
{
    int result = 0;
    for (size_t i = first; i < set->scope.targets.count; i++)
        ARRAY_FOR_EACH(cpu, &set->cpus)
            if (result == 0 && cpu->is_attached)
                result = open_target(set, cpu, set->scope.targets.items[i], error);
    return result;
}

/*
 * A thread that began while we opened events has inherited all, some or none of its creator's, and
 * the kernel does not say which. So it gets its own, until no new thread appears, and the lanes
 * drop the samples that then come twice.
 */
static int open_late_threads(struct event_set *set, struct error *error)
{
    const uint64_t began = clock_now();
    for (;;) {
        const size_t known = set->scope.targets.count;
        const uint64_t elapsed = clock_now() - began;
        int result = scope_add_new_threads(&set->scope, error);
        const bool has_new = set->scope.targets.count > known;
        if (result == 0 && has_new) {
            set->has_late_threads = true;
            result = open_threads_from(set, known, error);
        }
        if (result < 0)
            return result;
        set->may_miss_threads |= has_new && elapsed > CHASE_THREADS_FOR;
        if (elapsed > (has_new ? CHASE_THREADS_FOR : THREAD_START_TIME))
            break;
        if (!has_new)
            usleep(THREAD_START_TIME / MICROSECOND / 4);
    }
    ARRAY_FOR_EACH(cpu, &set->cpus)
        if (cpu->is_attached && set->has_late_threads)
            cpu_events_expect_repeats(cpu->events);
    if (set->may_miss_threads)
        log_warning("recorder %s may miss threads that process %d started while it attached",
                    set->settings->name, set->scope.pid);
    return 0;
}

int event_set_open(struct event_set *set, const lane_list *lanes, struct error *error)
{
    const bool has_threads = set->scope.config->kind == SCOPE_PID;
    set->lanes = lanes;
    int result = make_rings(set, error);
    if (result == 0 && has_threads) {
        host_raise_limit(RLIMIT_NOFILE); /* for threads that we have not counted */
        result = scope_add_new_threads(&set->scope, error);
    }
    ARRAY_FOR_EACH(cpu, &set->cpus) {
        if (result < 0 || !cpu->events)
            continue;
        result = attach(set, cpu, error);
        if (kernel_event_is_missing(result) && !cpu_list_has(&set->online, cpu->number)) {
            retire(set, cpu, false);
            result = 0;
        }
    }
    kernel_event_close_all(&set->plan.trials);
    return result == 0 && has_threads ? open_late_threads(set, error) : result;
}

int event_set_open_for_extension(struct event_set *set, const struct extension_event *given,
                                 struct error *error)
{
    struct recorded_cpu *cpu = set->cpus.items;
    while (cpu->number != given->target.cpu)
        cpu++;

    struct perf_event_attr attributes = given->attributes;
    attributes.sample_type |= PERF_SAMPLE_IDENTIFIER;
    attributes.use_clockid = 1;
    attributes.clockid = CLOCK_MONOTONIC;
    attributes.read_format |= set->plan.features.counts_lost ? PERF_FORMAT_LOST : 0;
    const struct producer producer = {
        .sees_outsiders = scope_is_of_tasks(&set->scope) && given->target.kind == TARGET_CPU &&
                          (attributes.sample_type & PERF_SAMPLE_TID) && !given->is_scoped,
        .event = given->event,
        .weight = attributes.sample_period,
        .translate = given->extension->translate,
        .tell = given->extension->tell,
        .translator = event_set_extension_state(set, given->extension),
        .cookie = given->cookie,
    };
    const int result =
        cpu_events_open(cpu->events, given->name, &attributes, &given->target, producer, error);
    if (result == 0 && given->descriptor)
        *given->descriptor = cpu_events_last_descriptor(cpu->events);
    return result;
}

int event_set_open_preface(struct event_set *set, int number, struct error *error)
{
    struct recorded_cpu *cpu = set->cpus.items;
    while (cpu->number != number)
        cpu++;
    const struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE,
                                               .config = PERF_COUNT_SW_BPF_OUTPUT,
                                               .sample_period = 1,
                                               .sample_type = PERF_SAMPLE_IDENTIFIER |
                                                              PERF_SAMPLE_TID | PERF_SAMPLE_RAW,
                                               .use_clockid = 1,
                                               .clockid = CLOCK_MONOTONIC};
    const int result =
        cpu_events_open(cpu->events, "the event for interpreters' frames", &attributes,
                        &(struct event_target){.kind = TARGET_CPU, .cpu = number},
                        (struct producer){.is_preface = true}, error);
    return result < 0 ? result : cpu_events_last_descriptor(cpu->events);
}

/* Begins a gap if an event has failed to switch. It lasts until event_set_retry succeeds. */
static void report_failure(struct event_set *set, struct recorded_cpu *cpu, int result,
                           uint64_t since)
{
    if (result == 0 || cpu->is_stuck)
        return;
    cpu->is_stuck = true;
    log_warning("recorder %s cannot enable its events on CPU %d: %s; it tries again each second",
                set->settings->name, cpu->number, strerror(-result));
    event_set_add_gap(set, GAP_NOT_ENABLED, since, TIME_NEVER, cpu->number, NO_EVENT);
}

static int enable(struct event_set *set, struct recorded_cpu *cpu, enum enabling which)
{
    if (!cpu->is_attached)
        return 0;
    const uint64_t began = clock_now();
    int failure = cpu_events_enable(cpu->events, which);
    ARRAY_FOR_EACH(use, &set->extensions) {
        const bool is_due =
            which != ENABLE_SIDEBAND && set->scope.targets.count > 0 && use->operations->enable;
        const int result = is_due ? use->operations->enable(use->state, cpu->number) : 0;
        failure = MIN(failure, result);
    }
    report_failure(set, cpu, failure, began);
    return failure;
}

void event_set_enable(struct event_set *set, uint64_t started)
{
    set->is_recording = true;
    set->started = started;
    ARRAY_FOR_EACH(cpu, &set->cpus)
        enable(set, cpu, ENABLE_SIDEBAND);
    /* A thread that is being started can copy an event just before it is enabled. */
    for (int pass = set->scope.config->kind == SCOPE_PID ? 2 : 1; pass > 0; pass--)
        ARRAY_FOR_EACH(cpu, &set->cpus)
            enable(set, cpu, ENABLE_ALL);
    if (set->may_miss_threads)
        event_set_add_gap(set, GAP_THREADS_MISSED, started, TIME_NEVER, NO_CPU, NO_EVENT);
}

/* Ends a CPU's gap, in which records of processes were missed too. */
static void end_gap(struct event_set *set, const struct recorded_cpu *cpu, const char *cause)
{
    const uint64_t now = clock_now();
    event_set_add_gap(set, cause, now, now, cpu->number, NO_EVENT);
    lane_note_missed_processes(set->lanes->items[0]);
}

void event_set_retry(struct event_set *set)
{
    ARRAY_FOR_EACH(cpu, &set->cpus) {
        if (!cpu->is_stuck || enable(set, cpu, ENABLE_AGAIN) < 0)
            continue;
        cpu->is_stuck = false;
        log_info("recorder %s has enabled its events on CPU %d", set->settings->name, cpu->number);
        end_gap(set, cpu, GAP_NOT_ENABLED);
    }
}

static void begin_offline(struct event_set *set, struct recorded_cpu *cpu, uint64_t since)
{
    if (!cpu->is_offline)
        event_set_add_gap(set, GAP_CPU_OFFLINE, since, TIME_NEVER, cpu->number, NO_EVENT);
    cpu->is_offline = true;
}

/* A CPU whose events do not open is treated as offline: it is a gap, and is tried again. */
static bool resume(struct event_set *set, struct recorded_cpu *cpu, uint64_t since)
{
    struct error error;
    const bool has_failed = attach(set, cpu, &error) < 0;
    if (has_failed && !cpu->has_failed)
        log_warning("recorder %s leaves out CPU %d for now: %s", set->settings->name, cpu->number,
                    error.message);
    if (has_failed) {
        retire(set, cpu, false);
        begin_offline(set, cpu, since);
    }
    enable(set, cpu, ENABLE_SIDEBAND);
    enable(set, cpu, ENABLE_ALL);
    cpu->has_failed = has_failed;
    return !has_failed;
}

static bool follow_cpu(struct event_set *set, struct recorded_cpu *cpu, bool is_online,
                       uint64_t since)
{
    if (cpu->is_attached && (!is_online || cpu_events_have_stopped(cpu->events))) {
        log_info("recorder %s: CPU %d went offline", set->settings->name, cpu->number);
        begin_offline(set, cpu, MAX(set->started, since - OFFLINE_NOTICE_DELAY));
        retire(set, cpu, false);
    }
    if (cpu->is_attached || !is_online)
        return true;
    begin_offline(set, cpu, since);
    if (!resume(set, cpu, since))
        return false;
    log_info("recorder %s: recording CPU %d", set->settings->name, cpu->number);
    cpu->is_offline = false;
    end_gap(set, cpu, GAP_CPU_OFFLINE);
    return true;
}

bool event_set_follow_cpus(struct event_set *set, uint64_t since)
{
    CLEANUP(cpu_list_release) cpu_list online = {0};
    if (host_cpus("online", &online, NULL) < 0)
        return false;
    bool is_settled = true;
    ARRAY_FOR_EACH(cpu, &set->cpus)
        is_settled &= follow_cpu(set, cpu, cpu_list_has(&online, cpu->number), since);
    kernel_event_close_all(&set->retired);
    return is_settled;
}

bool event_set_follow_cgroup(struct event_set *set, uint64_t since)
{
    if (!scope_refresh(&set->scope))
        return true;
    bool is_settled = true;
    ARRAY_FOR_EACH(cpu, &set->cpus) {
        retire(set, cpu, true);
        is_settled &= !cpu->is_attached || resume(set, cpu, since);
    }
    event_set_add_gap(set, GAP_SCOPE_RESTARTED, since, clock_now(), NO_CPU, NO_EVENT);
    /* Only now, since closing a tracepoint's last descriptor is slow. */
    kernel_event_close_all(&set->retired);
    log_info("recorder %s follows the new cgroup %s", set->settings->name, set->scope.cgroup);
    return is_settled;
}

void event_set_change_level(struct event_set *set, struct planned_event *planned, unsigned level)
{
    const uint64_t began = clock_now();
    ARRAY_FOR_EACH(cpu, &set->cpus)
        if (cpu->is_attached)
            report_failure(set, cpu, cpu_events_set_level(cpu->events, planned, level), began);
    planned->level = level;
}

bool event_set_count(struct event_set *set, const struct planned_event *planned, unsigned level,
                     uint64_t *total)
{
    bool is_whole = true;
    ARRAY_FOR_EACH(cpu, &set->cpus)
        is_whole &= !cpu->is_attached || cpu_events_count(cpu->events, planned, level, total);
    return is_whole;
}

const struct event_tally *event_set_tally(struct event_set *set, bool drains_first,
                                          struct loss_tally *losses)
{
    struct event_tally *tallies = set->tallies;
    memset(tallies, 0, set->stream->events.count * sizeof *tallies);
    ARRAY_FOR_EACH(lane, set->lanes) {
        if (drains_first)
            lane_drain(*lane);
        lane_add_tallies(*lane, losses ? losses : &(struct loss_tally){0}, tallies);
    }
    ARRAY_FOR_EACH(planned, &set->plan.events) {
        if (!planned->stand_in)
            continue;
        tallies[planned->event].samples += tallies[planned->stand_in].samples;
        tallies[planned->event].lost += tallies[planned->stand_in].lost;
        tallies[planned->stand_in] = (struct event_tally){0};
    }
    return tallies;
}

void event_set_before_cut(struct event_set *set, enum cut_reason reason)
{
    ARRAY_FOR_EACH(use, &set->extensions)
        if (use->operations->before_cut)
            use->operations->before_cut(use->state, reason);
}

void event_set_disable(struct event_set *set)
{
    ARRAY_FOR_EACH(cpu, &set->cpus)
        if (cpu->is_attached)
            cpu_events_disable(cpu->events, true);
}

void event_set_stop(struct event_set *set)
{
    ARRAY_FOR_EACH(cpu, &set->cpus)
        retire(set, cpu, false);
    set->is_recording = false;
}

void event_set_close(struct event_set *set)
{
    if (!set)
        return;
    event_set_stop(set);
    packer_detach(set->plan.packing.events.packer);
    ARRAY_FOR_EACH(use, &set->extensions)
        use->operations->destroy(use->state);
    ARRAY_FREE(&set->extensions);
    kernel_event_close_all(&set->retired);
}

void event_set_free(struct event_set *set)
{
    if (!set)
        return;
    ARRAY_FOR_EACH(cpu, &set->cpus)
        cpu_events_free(cpu->events);
    ARRAY_FREE(&set->cpus);
    ARRAY_FREE(&set->online);
    plan_release(&set->plan);
    scope_release(&set->scope);
    free(set->tallies);
    free(set);
}

struct event_set_status event_set_status(const struct event_set *set)
{
    struct event_set_status status = {.is_recording = set->is_recording,
                                      .has_late_threads = set->has_late_threads,
                                      .lanes = (uint32_t)count_lanes(set->online.count)};
    ARRAY_FOR_EACH(cpu, &set->cpus)
        status.cpus += cpu->is_attached;
    return status;
}

struct plan *event_set_plan(struct event_set *set)
{
    return &set->plan;
}

struct scope *event_set_scope(struct event_set *set)
{
    return &set->scope;
}
