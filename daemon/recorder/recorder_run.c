#include "daemon/recorder/recorder_run.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "daemon/calls/probes.h"
#include "daemon/calls/pt_capture.h"
#include "daemon/counters/counters.h"
#include "daemon/events/host_monitor.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "daemon/process/annotator.h"
#include "daemon/process_events/process_events.h"
#include "daemon/python/python_frames.h"
#include "daemon/recorder/shedder.h"
#include "daemon/recorder/unsampled.h"
#include "daemon/store/writer.h"
#include "daemon/symbols/symbolizer.h"
#include "daemon/waits/waits_event.h"
#include "lib/format/packing.h"

struct recorder_run {
    struct recorder_config *settings; /* held */
    struct stream *stream;
    struct event_set *events;
    lane_list lanes;
    struct cuts cuts;
    struct writer_input *output;
    struct annotator *annotator;
    struct host_monitor *monitor;
    struct shedder *shedder;
    struct event *cut_wanted;
    struct event *scope_ended; /* borrowed */
    uint64_t started;
    uint64_t unsampled_noted_at;
    bool has_stopped;

    struct background *background;
    struct background_task finishing;
    void (*finished)(void *context);
    void *finished_context;
};

static const struct extension *const extensions[] = {&python_extension,
                                                     &counters_extension,
                                                     &probes_extension,
                                                     &pt_capture_extension,
                                                     &waits_extension,
                                                     &process_events_extension,
                                                     NULL};

/* Readers must know that a thread may have run on a CPU that was not recorded. */
static int set_cpus(struct recorder_run *run)
{
    CLEANUP(buffer_free) struct buffer list = {0};
    ARRAY_FOR_EACH(cpu, &run->settings->cpus)
        buffer_printf(&list, "%s%" PRIu32, list.size ? "," : "", *cpu);
    if (list.failed)
        return -ENOMEM;
    return list.size ? stream_set_attribute(run->stream, "cpus", (const char *)list.data) : 0;
}

static int set_attributes(struct recorder_run *run, const struct config *config)
{
    char started[24];
    snprintf(started, sizeof started, "%" PRIu64, clock_now());
    int result = stream_set_attribute(run->stream, "started", started);
    char depth[24];
    snprintf(depth, sizeof depth, "%ld",
             host_setting("perf_event_max_stack", PERF_MAX_STACK_DEPTH));
    if (result == 0)
        result = stream_set_attribute(run->stream, MAX_STACK_ATTRIBUTE, depth);
    if (result == 0)
        result = stream_set_attribute(run->stream, "scope", run->settings->scope.text);
    if (result == 0)
        result = set_cpus(run);
    ARRAY_FOR_EACH(label, &config->labels) {
        struct buffer key = {0};
        buffer_printf(&key, STREAM_LABEL_PREFIX "%s", label->key);
        if (result == 0)
            result = key.failed ? -ENOMEM
                                : stream_set_attribute(run->stream, (char *)key.data, label->value);
        buffer_free(&key);
    }
    return result;
}

static int make_stream(struct recorder_run *run, const struct recorder_run_options *options,
                       struct error *error)
{
    const int result = stream_new_local(run->settings->name, &run->stream, error);
    if (result < 0)
        return result;
    if (set_attributes(run, options->config) < 0 ||
        (options->command_pid && stream_set_attribute(run->stream, "of-command", "yes") < 0))
        return error_no_memory(error);
    const struct extension_context context = {run->events, options->base, options->settings,
                                              run->stream, options->symbolizer};
    return event_set_describe(run->events, extensions, context, error);
}

/* Lanes, the annotator and the writer call the next five functions, on their own threads. */

static void wake_lanes(void *context)
{
    const struct recorder_run *run = context;
    ARRAY_FOR_EACH(lane, &run->lanes)
        lane_wake(*lane);
}

static void submit_batch(void *context, struct batch *batch)
{
    const struct recorder_run *run = context;
    annotator_submit(run->annotator, batch);
}

static void request_cut(void *context)
{
    const struct recorder_run *run = context;
    event_active(run->cut_wanted, 0, 0);
}

static void request_records(void *context, uint16_t lane)
{
    const struct recorder_run *run = context;
    lane_wake(run->lanes.items[lane]);
}

static void report_busy(void *context)
{
    const struct recorder_run *run = context;
    shedder_wake(run->shedder);
}

static int make_lanes(struct recorder_run *run, size_t count, const struct symbolizer *symbolizer,
                      struct error *error)
{
    const struct packed_events *packed = &event_set_plan(run->events)->packing.events;
    cuts_init(&run->cuts, run->stream->id, (unsigned)count, wake_lanes, run);
    if (!ARRAY_RESERVE(&run->lanes, count))
        return error_no_memory(error);
    for (; run->lanes.count < count; run->lanes.count++) {
        const struct lane_options options = {
            .stream = run->stream,
            .cuts = &run->cuts,
            .number = (uint16_t)run->lanes.count,
            .counts_lost = event_set_plan(run->events)->features.counts_lost,
            .scope_pid = event_set_scope(run->events)->pid,
            .stacks = symbolizer ? symbolizer_stacks(symbolizer) : NULL,
            .packed = packed->packer ? packed : NULL,
            .submit = submit_batch,
            .request_cut = request_cut,
            .report_busy = report_busy,
            .context = run,
        };
        const int result = lane_new(&options, &run->lanes.items[options.number], error);
        if (result < 0)
            return result;
    }
    return 0;
}

/* Opens all that the run needs of the kernel, and starts nothing. */
static int open_events(struct recorder_run *run, const struct recorder_run_options *options,
                       struct error *error)
{
    run->settings = recorder_config_hold((struct recorder_config *)options->settings);
    run->background = options->background;
    int result = event_set_new(run->settings, options->command_pid, &run->events, error);
    if (result == 0)
        result = make_stream(run, options, error);
    if (result == 0)
        result = make_lanes(run, event_set_status(run->events).lanes, options->symbolizer, error);
    return result < 0 ? result : event_set_open(run->events, &run->lanes, error);
}

static void on_cut_wanted(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    recorder_run_cut(context, CUT_ROUTINE);
}

static void on_process_ended(void *context)
{
    const struct recorder_run *run = context;
    event_active(run->scope_ended, EV_TIMEOUT, 0);
}

static int configure_lanes(struct recorder_run *run, const struct recorder_config *settings)
{
    const uint64_t busy_samples =
        run->shedder && settings->max_rate ? shedder_configure(run->shedder, settings) : 0;
    int result = 0;
    ARRAY_FOR_EACH(lane, &run->lanes)
        if (result == 0)
            result = lane_configure(*lane, settings->flush_every, busy_samples);
    return result;
}

static int connect_to_store(struct recorder_run *run, const struct recorder_run_options *options,
                            struct error *error)
{
    run->output = writer_input_open(options->store, request_cut, run);
    if (!run->output)
        return error_no_memory(error);
    const struct annotator_options annotating = {
        .stream = run->stream,
        .output = run->output,
        .symbolizer = options->symbolizer,
        .python = python_frames_finder(run->events),
        .lane_count = (uint16_t)run->lanes.count,
        .wants_symbols = run->settings->symbols,
        .wants_arguments = run->settings->command_lines,
        .wants_runtimes = recorder_config_wants_runtimes(run->settings),
        .scope_pid = event_set_scope(run->events)->pid,
        .scope_cgroup = event_set_scope(run->events)->cgroup,
        .request_cut = request_cut,
        .request_records = request_records,
        .context = run,
    };
    return annotator_new(&annotating, &run->annotator, error);
}

static int start_threads(struct recorder_run *run, const struct recorder_run_options *options,
                         struct error *error)
{
    run->scope_ended = options->scope_ended;
    run->cut_wanted = event_new(options->base, -1, 0, on_cut_wanted, run);
    if (!run->cut_wanted ||
        (run->settings->max_rate &&
         !(run->shedder = shedder_new(run->events, run->stream, options->base))) ||
        configure_lanes(run, run->settings) < 0)
        return error_no_memory(error);
    const struct host_monitor_options monitoring = {options->base, run->events,      &run->cuts,
                                                    request_cut,   on_process_ended, run};
    int result = host_monitor_new(&monitoring, &run->monitor, error);
    if (result == 0)
        result = connect_to_store(run, options, error);
    if (result < 0)
        return result;

    cuts_start(&run->cuts);
    run->started = run->unsampled_noted_at = cuts_latest(&run->cuts).time;
    ARRAY_FOR_EACH(lane, &run->lanes) {
        const int started = lane_start(*lane, error);
        result = started < 0 ? started : result;
    }
    if (result == 0)
        event_set_enable(run->events, run->started);
    annotator_scan(run->annotator);
    return result;
}

int recorder_run_start(const struct recorder_run_options *options, struct recorder_run **run,
                       struct error *error)
{
    CLEANUP(recorder_run_free_pointer) struct recorder_run *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    int result = open_events(made, options, error);
    if (result == 0)
        result = start_threads(made, options, error);
    if (result == 0)
        *run = TAKE_POINTER(made);
    return result;
}

static void report_packing(const struct recorder_run *run, struct buffer *report)
{
    ARRAY_FOR_EACH(planned, &event_set_plan(run->events)->events) {
        const char *name = planned->spec->name;
        const struct event_packing packing = stream_packing(run->stream, name);
        buffer_printf(report, "# recorder %s: %s ", run->settings->name, name);
        if (packing.is_packed)
            buffer_printf(report, "is packed\n");
        else
            buffer_printf(report, "uses perf events, because %s\n",
                          packing.reason ? packing.reason : PACKING_NO_PROGRAM);
    }
}

int recorder_run_check(const struct recorder_run_options *options, struct buffer *report,
                       struct error *error)
{
    CLEANUP(recorder_run_free_pointer) struct recorder_run *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    const int result = open_events(made, options, error);
    if (result == 0 && report)
        report_packing(made, report);
    return result;
}

static bool is_recording(const struct recorder_run *run)
{
    return run->events && event_set_status(run->events).is_recording;
}

static void prepare_cut(struct recorder_run *run, enum cut_reason reason)
{
    event_set_before_cut(run->events, reason);
    const uint64_t now = clock_now();
    unsampled_note_gaps(run->events, run->unsampled_noted_at, now);
    run->unsampled_noted_at = now;
    if (run->shedder)
        shedder_note_gaps(run->shedder);
}

void recorder_run_stop(struct recorder_run *run)
{
    if (is_recording(run)) {
        event_set_disable(run->events);
        prepare_cut(run, CUT_SNAPSHOT);
        event_set_stop(run->events);
    }
    host_monitor_free(TAKE_POINTER(run->monitor));
    if (run->annotator && !run->has_stopped)
        writer_input_end(run->output, cuts_end_stream(&run->cuts));
    run->has_stopped = true;
}

/* In the background, since the annotator may wait for the disk, and the lanes for the annotator. */
static void join_threads(void *context)
{
    const struct recorder_run *run = context;
    ARRAY_FOR_EACH(lane, &run->lanes)
        lane_join(*lane);
    annotator_free(run->annotator);
}

static void destroy(void *context)
{
    CLEANUP(free_pointer) struct recorder_run *run = context;
    if (run->output)
        writer_input_close(run->output);
    shedder_free(run->shedder);
    loop_free_event(run->cut_wanted);
    ARRAY_FOR_EACH(lane, &run->lanes)
        lane_free(*lane);
    ARRAY_FREE(&run->lanes);
    if (run->cuts.lane_count > 0)
        cuts_release(&run->cuts);
    event_set_free(run->events);
    stream_free(run->stream);
    recorder_config_drop(run->settings);
    if (run->finished)
        run->finished(run->finished_context);
}

void recorder_run_finish(struct recorder_run *run, void (*done)(void *context), void *context)
{
    recorder_run_stop(run);
    event_set_close(run->events);
    run->finished = done;
    run->finished_context = context;
    if (!run->annotator) {
        destroy(run);
        return;
    }
    run->finishing =
        (struct background_task){.work = join_threads, .done = destroy, .context = run};
    background_run(run->background, &run->finishing);
}

void recorder_run_free(struct recorder_run *run)
{
    if (run)
        recorder_run_finish(run, NULL, NULL);
}

void recorder_run_cut(struct recorder_run *run, enum cut_reason reason)
{
    if (!is_recording(run))
        return;
    prepare_cut(run, reason);
    cuts_request(&run->cuts);
}

void recorder_run_update(struct recorder_run *run, const struct recorder_config *settings)
{
    if (is_recording(run) && configure_lanes(run, settings) < 0)
        log_warning("recorder %s keeps its old flush-every: out of memory", settings->name);
}

const struct stream *recorder_run_stream(const struct recorder_run *run)
{
    return run->stream;
}

uint64_t recorder_run_started(const struct recorder_run *run)
{
    return run->started;
}

uint64_t recorder_run_progress(const struct recorder_run *run)
{
    uint64_t progress = TIME_NEVER;
    ARRAY_FOR_EACH(lane, &run->lanes) {
        const uint64_t flushed_at = lane_progress(*lane);
        progress = MIN(progress, flushed_at);
    }
    return progress;
}

struct event_set *recorder_run_events(const struct recorder_run *run)
{
    return run->events;
}

void recorder_run_read_statistics(struct recorder_run *run, struct recorder_run_statistics *totals,
                                  struct event_statistics *events)
{
    struct loss_tally losses = {0};
    const struct event_tally *tallies = event_set_tally(run->events, false, &losses);
    *totals = (struct recorder_run_statistics){
        .lost = {[LOST_RING_FULL] = losses.in_rings,
                 [LOST_QUEUE_FULL] = losses.in_queue,
                 [LOST_MISSED] = losses.missed,
                 [LOST_HARDWARE] = losses.in_hardware,
                 [LOST_DAMAGED] = losses.damaged,
                 [LOST_NO_MEMORY] = losses.no_memory + annotator_lost_samples(run->annotator)},
        .throttles = losses.throttles,
    };
    for (size_t i = 0; i < run->stream->events.count; i++) {
        const struct event_tally *tally = &tallies[i];
        totals->samples += tally->samples;
        if (events)
            events[i] = (struct event_statistics){tally->samples, tally->lost, .thinning = 1};
    }
    if (run->shedder)
        shedder_read_statistics(run->shedder, totals, events);
}
