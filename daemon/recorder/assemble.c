#include "daemon/recorder/assemble.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>

#include "daemon/events/attach.h"
#include "daemon/log.h"
#include "daemon/process/annotator.h"
#include "daemon/recorder/shedder.h"
#include "daemon/symbols/symbolizer.h"
#include "lib/base/clock.h"

#define MAX_LANES 32
#define DESCRIPTORS_PER_LANE 4
/* For files, clients and the symbolizer. */
#define SPARE_DESCRIPTORS 32

static bool is_configured(const struct recorder_config *settings, int cpu)
{
    ARRAY_FOR_EACH(configured, &settings->cpus)
        if (*configured == (uint32_t)cpu)
            return true;
    return settings->cpus.count == 0;
}

/* Lists all the CPUs that it may ever record, and those that it can now. */
static int choose_cpus(struct recorder_run *recorder, cpu_list *online, struct error *error)
{
    cpu_list known = {0};
    int result = host_cpus("online", &known, error);
    ARRAY_FOR_EACH(cpu, &known)
        if (result == 0 && is_configured(recorder->settings, *cpu) && !ARRAY_PUSH(online, *cpu))
            result = error_no_memory(error);
    if (result == 0 && online->count == 0)
        result = error_set(error, -ENODEV,
                           "none of the CPUs in 'cpus' is online; see "
                           "/sys/devices/system/cpu/online");
    known.count = 0;
    if (result == 0)
        result =
            host_cpus(scope_is_of_tasks(&recorder->scope) ? "present" : "possible", &known, error);
    ARRAY_FOR_EACH(cpu, &known)
        if (result == 0 && is_configured(recorder->settings, *cpu) &&
            !ARRAY_PUSH(&recorder->cpus, (struct recorded_cpu){.number = *cpu}))
            result = error_no_memory(error);
    ARRAY_FREE(&known);
    return result;
}

static size_t count_lanes(size_t cpus)
{
    return MIN((cpus + CPUS_PER_LANE - 1) / CPUS_PER_LANE, MAX_LANES);
}

/* All that will be open, but for probes, whose number only their extension knows. */
static uint64_t count_descriptors(const struct recorder_run *recorder, size_t cpus)
{
    const struct recorder_config *settings = recorder->settings;
    const uint64_t levels = settings->max_rate ? THINNING_LEVELS : 1;
    const uint64_t each = 1 + settings->events.count * levels + settings->counters.count;
    return host_open_descriptors() + settings->events.count + SPARE_DESCRIPTORS +
           count_lanes(cpus) * DESCRIPTORS_PER_LANE +
           cpus * (2 + each * MAX(recorder->scope.targets.count, 1U));
}

static int make_room_for_descriptors(const struct recorder_run *recorder, size_t cpus,
                                     struct error *error)
{
    const uint64_t needed = count_descriptors(recorder, cpus);
    /* Half of the limit is left for clients and later CPUs, where it can be. */
    const bool is_tight =
        needed > host_limit(RLIMIT_NOFILE) / 2 || recorder->settings->calls.count > 0;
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

static int make_plan(struct recorder_run *recorder, const cpu_list *online, struct error *error)
{
    const struct event_target whole = {.kind = TARGET_CPU};
    if (recorder->scope.targets.count == 0)
        return plan_make(&recorder->plan, recorder->settings, &whole, online, error);

    int result = -ESRCH;
    for (size_t i = 0; i < recorder->scope.targets.count && result == -ESRCH; i++) {
        plan_release(&recorder->plan);
        result = plan_make(&recorder->plan, recorder->settings, &recorder->scope.targets.items[i],
                           online, error);
    }
    return result;
}

static int set_attributes(struct recorder_run *recorder, const struct config *config)
{
    char started[24];
    snprintf(started, sizeof started, "%" PRIu64, clock_now());
    int result = stream_set_attribute(recorder->stream, "started", started);
    char depth[24];
    snprintf(depth, sizeof depth, "%ld",
             host_setting("perf_event_max_stack", PERF_MAX_STACK_DEPTH));
    if (result == 0)
        result = stream_set_attribute(recorder->stream, MAX_STACK_ATTRIBUTE, depth);
    if (result == 0)
        result = stream_set_attribute(recorder->stream, "scope", recorder->settings->scope.text);
    ARRAY_FOR_EACH(label, &config->labels) {
        struct buffer key = {0};
        buffer_printf(&key, STREAM_LABEL_PREFIX "%s", label->key);
        if (result == 0)
            result = key.failed
                         ? -ENOMEM
                         : stream_set_attribute(recorder->stream, (char *)key.data, label->value);
        buffer_free(&key);
    }
    return result;
}

static int make_stream(struct recorder_run *recorder, const struct config *config, size_t cpus,
                       struct error *error)
{
    const int result = stream_new_local(recorder->settings->name, &recorder->stream, error);
    if (result < 0)
        return result;
    recorder->stream->cpu_count = (uint32_t)cpus;
    if (set_attributes(recorder, config) < 0)
        return error_no_memory(error);
    return plan_describe(&recorder->plan, recorder->stream, recorder->settings->max_rate > 0,
                         error);
}

static int create_extensions(struct recorder_run *recorder,
                             const struct recorder_run_options *options, struct error *error)
{
    const struct extension_context context = {
        .recorder = recorder,
        .base = options->base,
        .config = options->config,
        .settings = options->settings,
        .stream = recorder->stream,
        .symbolizer = options->symbolizer,
        .command_pid = options->command_pid,
        .cgroup = recorder->scope.cgroup,
    };
    for (const struct extension *const *extension = recorder_extensions; *extension; extension++) {
        void *state = NULL;
        if (!ARRAY_RESERVE(&recorder->extensions, 1))
            return error_no_memory(error);
        const int result = (*extension)->create(&context, &state, error);
        if (result < 0)
            return result;
        if (state)
            recorder->extensions.items[recorder->extensions.count++] =
                (struct extension_use){*extension, state};
    }
    return 0;
}

static void wake_lanes(void *context)
{
    const struct recorder_run *recorder = context;
    ARRAY_FOR_EACH(lane, &recorder->lanes)
        lane_wake(*lane);
}

static void submit_batch(void *context, struct batch *batch)
{
    const struct recorder_run *recorder = context;
    annotator_submit(recorder->annotator, batch);
}

static void request_cut(void *context)
{
    recorder_run_request_cut(context);
}

static void report_busy(void *context)
{
    const struct recorder_run *recorder = context;
    shedder_wake(recorder->shedder);
}

static int make_lanes(struct recorder_run *recorder, size_t count,
                      const struct symbolizer *symbolizer, struct error *error)
{
    cuts_init(&recorder->cuts, recorder->stream->id, (unsigned)count, wake_lanes, recorder);
    recorder->tallies = calloc(recorder->stream->events.count + 1, sizeof *recorder->tallies);
    if (!recorder->tallies || !ARRAY_RESERVE(&recorder->lanes, count))
        return error_no_memory(error);
    for (; recorder->lanes.count < count; recorder->lanes.count++) {
        const struct lane_options options = {
            .stream = recorder->stream,
            .cuts = &recorder->cuts,
            .number = (uint16_t)recorder->lanes.count,
            .counts_lost = recorder->plan.features.counts_lost,
            .scope_pid = recorder->scope.pid,
            .stacks = symbolizer ? symbolizer_stacks(symbolizer) : NULL,
            .submit = submit_batch,
            .request_cut = request_cut,
            .report_busy = report_busy,
            .context = recorder,
        };
        const int result = lane_new(&options, &recorder->lanes.items[options.number], error);
        if (result < 0)
            return result;
    }
    return 0;
}

int assemble_recorder(struct recorder_run *recorder, const struct recorder_run_options *options,
                      struct error *error)
{
    recorder->settings = recorder_config_hold((struct recorder_config *)options->settings);
    recorder->base = options->base;
    recorder->background = options->background;
    recorder->scope_ended = options->scope_ended;
    recorder->context = options->context;

    cpu_list online = {0};
    int result =
        scope_init(&recorder->scope, &recorder->settings->scope, options->command_pid, error);
    if (result == 0)
        result = choose_cpus(recorder, &online, error);
    if (result == 0)
        result = make_room_for_descriptors(recorder, online.count, error);
    if (result == 0)
        result = make_plan(recorder, &online, error);
    if (result == 0)
        result = make_stream(recorder, options->config, online.count, error);
    if (result == 0 && options->command_pid &&
        stream_set_attribute(recorder->stream, "of-command", "yes") < 0)
        result = error_no_memory(error);
    if (result == 0)
        result = create_extensions(recorder, options, error);
    if (result == 0)
        result = make_lanes(recorder, count_lanes(online.count), options->symbolizer, error);
    if (result == 0)
        result = attach_all(recorder, &online, error);
    plan_close_trials(&recorder->plan);
    ARRAY_FREE(&online);
    return result;
}

void assemble_close_events(struct recorder_run *recorder)
{
    ARRAY_FOR_EACH(cpu, &recorder->cpus)
        attach_retire(recorder, cpu, false);
    ARRAY_FOR_EACH(use, &recorder->extensions)
        if (use->operations->destroy)
            use->operations->destroy(use->state);
    ARRAY_FREE(&recorder->extensions);
    attach_close_retired(recorder);
}

void assemble_release(struct recorder_run *recorder)
{
    assemble_close_events(recorder);
    ARRAY_FOR_EACH(lane, &recorder->lanes)
        lane_free(*lane);
    ARRAY_FREE(&recorder->lanes);
    if (recorder->cuts.lane_count > 0)
        cuts_release(&recorder->cuts);
    attach_release(recorder);
    plan_release(&recorder->plan);
    scope_release(&recorder->scope);
    stream_free(recorder->stream);
    free(recorder->tallies);
    recorder_config_drop(recorder->settings);
}
