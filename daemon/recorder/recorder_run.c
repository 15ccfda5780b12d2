#include "daemon/recorder/recorder_run.h"

#include <errno.h>
#include <event2/event.h>

#include "daemon/events/attach.h"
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
        .scope_pid = recorder->scope.pid,
        .scope_cgroup = recorder->scope.cgroup,
        .request_cut = request_cut,
        .request_records = request_records,
        .context = recorder,
    };
    return annotator_new(&annotating, &recorder->annotator, error);
}

static int run(struct recorder_run *recorder, const struct recorder_run_options *options,
               struct error *error)
{
    recorder->cut_wanted = event_new(recorder->base, -1, 0, on_cut_wanted, recorder);
    if (!recorder->cut_wanted ||
        (recorder->settings->max_rate && !(recorder->shedder = shedder_new(recorder))) ||
        configure_lanes(recorder, recorder->settings) < 0)
        return error_no_memory(error);
    int result = follower_new(recorder, &recorder->follower, error);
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
    if (result == 0) {
        recorder->is_recording = true;
        ARRAY_FOR_EACH(cpu, &recorder->cpus)
            attach_enable_trackers(cpu);
        ARRAY_FOR_EACH(cpu, &recorder->cpus)
            attach_enable_events(recorder, cpu);
    }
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

static void prepare_cut(struct recorder_run *recorder, enum cut_reason reason)
{
    ARRAY_FOR_EACH(use, &recorder->extensions)
        if (use->operations->before_cut)
            use->operations->before_cut(use->state, reason);
    follower_note_gaps(recorder->follower);
    if (recorder->shedder)
        shedder_note_gaps(recorder->shedder);
}

void recorder_run_stop(struct recorder_run *recorder)
{
    if (recorder->is_recording) {
        ARRAY_FOR_EACH(cpu, &recorder->cpus)
            attach_disable(cpu, true);
        prepare_cut(recorder, CUT_SNAPSHOT);
        ARRAY_FOR_EACH(cpu, &recorder->cpus)
            attach_retire(recorder, cpu, false);
        recorder->is_recording = false;
    }
    follower_free(TAKE_POINTER(recorder->follower));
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
    assemble_close_events(recorder);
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
    if (!recorder->is_recording)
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
    if (recorder->is_recording && configure_lanes(recorder, settings) < 0)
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

void *recorder_extension_state(const struct recorder_run *recorder,
                               const struct extension *extension)
{
    ARRAY_FOR_EACH(use, &recorder->extensions)
        if (use->operations == extension)
            return use->state;
    return NULL;
}

void recorder_add_note(struct recorder_run *recorder, const struct note *note)
{
    if (recorder->is_recording)
        lane_add_note(recorder->lanes.items[0], note);
}

void recorder_add_gap(struct recorder_run *recorder, const char *cause, uint64_t from,
                      uint64_t until, int32_t cpu, int32_t event)
{
    const struct gap_note gap = {cause, from, until, cpu, event, 0, GAP_UNKNOWN};
    recorder_add_note(recorder, &(struct note){.type = NOTE_GAP, .gap = gap});
}

void recorder_tally(struct recorder_run *recorder)
{
    struct event_tally *tallies = recorder->tallies;
    memset(tallies, 0, recorder->stream->events.count * sizeof *tallies);
    recorder->losses = (struct loss_tally){0};
    ARRAY_FOR_EACH(lane, &recorder->lanes)
        lane_add_tallies(*lane, &recorder->losses, tallies);
    ARRAY_FOR_EACH(planned, &recorder->plan.events) {
        if (!planned->stand_in)
            continue;
        tallies[planned->event].samples += tallies[planned->stand_in].samples;
        tallies[planned->event].lost += tallies[planned->stand_in].lost;
        tallies[planned->stand_in] = (struct event_tally){0};
    }
}

void recorder_run_read_statistics(struct recorder_run *recorder,
                                  struct recorder_run_statistics *totals,
                                  struct event_statistics *events)
{
    const struct loss_tally *losses = &recorder->losses;
    recorder_tally(recorder);
    *totals = (struct recorder_run_statistics){
        .lost = {[LOST_RING_FULL] = losses->in_rings,
                 [LOST_QUEUE_FULL] = losses->in_queue,
                 [LOST_MISSED] = losses->missed,
                 [LOST_HARDWARE] = losses->in_hardware,
                 [LOST_DAMAGED] = losses->damaged,
                 [LOST_NO_MEMORY] = losses->no_memory},
        .throttles = losses->throttles,
        .ring_size = recorder->ring_size,
        .lanes = (uint32_t)recorder->lanes.count,
    };
    ARRAY_FOR_EACH(cpu, &recorder->cpus) {
        totals->cpus += cpu->is_attached;
        totals->descriptors += (uint32_t)cpu->events.count + (cpu->ring_owner != NULL);
    }
    for (size_t i = 0; i < recorder->stream->events.count; i++) {
        const struct event_tally *tally = &recorder->tallies[i];
        totals->samples += tally->samples;
        if (events)
            events[i] = (struct event_statistics){tally->samples, tally->lost, .thinning = 1};
    }
    if (recorder->shedder)
        shedder_read_statistics(recorder->shedder, totals, events);
}
