#include "daemon/recorder/recorder_run.h"

#include <errno.h>
#include <event2/event.h>

#include "daemon/events/host_monitor.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "daemon/process/annotator.h"
#include "daemon/recorder/assemble.h"
#include "daemon/recorder/shedder.h"
#include "daemon/store/writer.h"
#include "lib/base/clock.h"

static void request_cut(void *context)
{
    recorder_run_request_cut(context);
}

static void request_records(void *context, uint16_t lane)
{
    const struct recorder_run *recorder = context;
    lane_wake(recorder->lanes.items[lane]);
}

static void on_cut_wanted(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor;
    (void)what;
    recorder_run_cut(context, CUT_ROUTINE);
}

static int configure_lanes(struct recorder_run *recorder, const struct recorder_config *settings)
{
    const uint64_t busy_samples = recorder->shedder && settings->max_rate
                                      ? shedder_configure(recorder->shedder, settings)
                                      : 0;
    int result = 0;
    ARRAY_FOR_EACH(lane, &recorder->lanes)
        if (result == 0)
            result = lane_configure(*lane, settings->flush_every, busy_samples);
    return result;
}

static int connect_to_store(struct recorder_run *recorder,
                            const struct recorder_run_options *options, struct error *error)
{
    recorder->output = writer_input_open(options->store, request_cut, recorder);
    if (!recorder->output)
        return error_no_memory(error);
    const struct annotator_options annotating = {
        .stream = recorder->stream,
        .output = recorder->output,
        .symbolizer = options->symbolizer,
        .lane_count = (uint16_t)recorder->lanes.count,
        .wants_symbols = recorder->settings->symbols,
        .scope_pid = event_set_scope(recorder->events)->pid,
        .scope_cgroup = event_set_scope(recorder->events)->cgroup,
        .request_cut = request_cut,
        .request_records = request_records,
        .context = recorder,
    };
    return annotator_new(&annotating, &recorder->annotator, error);
}

static void on_process_ended(void *context)
{
    const struct recorder_run *recorder = context;
    if (recorder->scope_ended)
        recorder->scope_ended(recorder->context);
}

static int run(struct recorder_run *recorder, const struct recorder_run_options *options,
               struct error *error)
{
    recorder->cut_wanted = event_new(recorder->base, -1, 0, on_cut_wanted, recorder);
    if (!recorder->cut_wanted ||
        (recorder->settings->max_rate &&
         !(recorder->shedder = shedder_new(recorder->events, recorder->stream, recorder->base))) ||
        configure_lanes(recorder, recorder->settings) < 0)
        return error_no_memory(error);
    const struct host_monitor_options monitoring = {
        recorder->base, recorder->events, &recorder->cuts, request_cut, on_process_ended, recorder};
    int result = host_monitor_new(&monitoring, &recorder->monitor, error);
    if (result == 0)
        result = connect_to_store(recorder, options, error);
    if (result < 0)
        return result;

    cuts_start(&recorder->cuts);
    recorder->started = cuts_latest(&recorder->cuts).time;
    ARRAY_FOR_EACH(lane, &recorder->lanes) {
        const int started = lane_start(*lane, error);
        result = started < 0 ? started : result;
    }
    if (result == 0)
        event_set_enable(recorder->events, recorder->started);
    annotator_scan(recorder->annotator);
    return result;
}

int recorder_run_start(const struct recorder_run_options *options, struct recorder_run **recorder,
                       struct error *error)
{
    CLEANUP(recorder_run_free_pointer) struct recorder_run *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    int result = assemble_recorder(made, options, error);
    if (result == 0)
        result = run(made, options, error);
    if (result == 0)
        *recorder = TAKE_POINTER(made);
    return result;
}

int recorder_run_check(const struct recorder_run_options *options, struct error *error)
{
    struct recorder_run recorder = {0};
    const int result = assemble_recorder(&recorder, options, error);
    assemble_release(&recorder);
    return result;
}

static bool is_recording(const struct recorder_run *recorder)
{
    return recorder->events && event_set_status(recorder->events).is_recording;
}

static void prepare_cut(struct recorder_run *recorder, enum cut_reason reason)
{
    event_set_before_cut(recorder->events, reason);
    if (recorder->shedder)
        shedder_note_gaps(recorder->shedder);
}

void recorder_run_stop(struct recorder_run *recorder)
{
    if (is_recording(recorder)) {
        event_set_disable(recorder->events);
        prepare_cut(recorder, CUT_SNAPSHOT);
        event_set_stop(recorder->events);
    }
    host_monitor_free(TAKE_POINTER(recorder->monitor));
    if (recorder->annotator && !recorder->has_ended)
        writer_input_end(recorder->output, cuts_end_stream(&recorder->cuts));
    recorder->has_ended = true;
}

/* In the background, since the annotator may wait for the disk, and the lanes for the annotator. */
static void join_threads(void *context)
{
    const struct recorder_run *recorder = context;
    ARRAY_FOR_EACH(lane, &recorder->lanes)
        lane_join(*lane);
    annotator_free(recorder->annotator);
}

static void destroy(void *context)
{
    CLEANUP(free_pointer) struct recorder_run *recorder = context;
    if (recorder->output)
        writer_input_close(recorder->output);
    shedder_free(recorder->shedder);
    loop_free_event(recorder->cut_wanted);
    assemble_release(recorder);
    if (recorder->finished)
        recorder->finished(recorder->finished_context);
}

void recorder_run_finish(struct recorder_run *recorder, void (*done)(void *context), void *context)
{
    recorder_run_stop(recorder);
    event_set_close(recorder->events);
    recorder->finished = done;
    recorder->finished_context = context;
    if (!recorder->annotator) {
        destroy(recorder);
        return;
    }
    recorder->finishing =
        (struct background_task){.work = join_threads, .done = destroy, .context = recorder};
    background_run(recorder->background, &recorder->finishing);
}

void recorder_run_free(struct recorder_run *recorder)
{
    if (recorder)
        recorder_run_finish(recorder, NULL, NULL);
}

uint64_t recorder_run_cut(struct recorder_run *recorder, enum cut_reason reason)
{
    if (!is_recording(recorder))
        return cuts_latest(&recorder->cuts).number;
    prepare_cut(recorder, reason);
    return cuts_request(&recorder->cuts);
}

void recorder_run_request_cut(struct recorder_run *recorder)
{
    event_active(recorder->cut_wanted, 0, 0);
}

void recorder_run_update(struct recorder_run *recorder, const struct recorder_config *settings)
{
    if (is_recording(recorder) && configure_lanes(recorder, settings) < 0)
        log_warning("recorder %s keeps its old flush-every: out of memory", settings->name);
}

const struct stream *recorder_run_stream(const struct recorder_run *recorder)
{
    return recorder->stream;
}

uint64_t recorder_run_started(const struct recorder_run *recorder)
{
    return recorder->started;
}

uint64_t recorder_run_progress(const struct recorder_run *recorder)
{
    uint64_t progress = TIME_NEVER;
    ARRAY_FOR_EACH(lane, &recorder->lanes) {
        const uint64_t flushed_at = lane_progress(*lane);
        progress = MIN(progress, flushed_at);
    }
    return progress;
}

struct event_set *recorder_run_events(const struct recorder_run *recorder)
{
    return recorder->events;
}

void recorder_run_read_statistics(struct recorder_run *recorder,
                                  struct recorder_run_statistics *totals,
                                  struct event_statistics *events)
{
    const struct event_set_status status = event_set_status(recorder->events);
    struct loss_tally losses = {0};
    const struct event_tally *tallies = event_set_tally(recorder->events, false, &losses);
    *totals = (struct recorder_run_statistics){
        .lost = {[LOST_RING_FULL] = losses.in_rings,
                 [LOST_QUEUE_FULL] = losses.in_queue,
                 [LOST_MISSED] = losses.missed,
                 [LOST_HARDWARE] = losses.in_hardware,
                 [LOST_DAMAGED] = losses.damaged,
                 [LOST_NO_MEMORY] = losses.no_memory},
        .throttles = losses.throttles,
        .ring_size = status.ring_size,
        .cpus = status.cpus,
        .lanes = status.lanes,
        .descriptors = status.descriptors,
    };
    for (size_t i = 0; i < recorder->stream->events.count; i++) {
        const struct event_tally *tally = &tallies[i];
        totals->samples += tally->samples;
        if (events)
            events[i] = (struct event_statistics){tally->samples, tally->lost, .thinning = 1};
    }
    if (recorder->shedder)
        shedder_read_statistics(recorder->shedder, totals, events);
}
