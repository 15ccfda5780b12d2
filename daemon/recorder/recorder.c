#include "daemon/recorder/recorder.h"

#include <errno.h>

#include "daemon/calls/pt_capture.h"
#include "daemon/counters/counters.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "daemon/recorder/meter.h"
#include "daemon/store/writer.h"
#include "lib/base/quantity.h"
#include "lib/protocol/instant.h"
#include "lib/protocol/varlink.h"
#include "lib/sched/waits.h"

/* While the writer's queue is full, each holds its rings, its batches and three threads. */
#define MAX_UNSTORED_RUNS 16

struct recorder {
    const struct recorder_context *context;
    struct recorder_config *settings;
    struct store *store;
    struct recorder_run *running;
    struct recorder_run *prepared;
    struct meter meter;

    struct event *timer; /* ends the run: at its time, or with its process */
    uint64_t stops_at;
    void (*on_end)(void *context);
    void *end_context;
};

static void on_time_up(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct recorder *recorder = context;
    recorder_stop(recorder);
    log_info("recorder %s has ended", recorder->settings->name);
}

static void on_reading(void *context, const struct tally *tally)
{
    const struct recorder *recorder = context;
    recorder->context->on_reading(recorder->context->listener, recorder->settings->name, tally);
}

int recorder_new(const struct recorder_context *context, struct recorder_config *settings,
                 struct recorder **recorder, struct error *error)
{
    struct recorder *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory(error);
    *made = (struct recorder){
        .context = context,
        .settings = recorder_config_hold(settings),
        .timer = evtimer_new(context->base, on_time_up, made),
        .stops_at = TIME_NEVER,
    };
    const int result = made->timer ? store_set_open(context->stores, settings->name,
                                                    &settings->store, &made->store, error)
                                   : error_no_memory(error);
    if (result < 0) {
        recorder_free(made);
        return result;
    }
    recorder_measure(made);
    *recorder = made;
    return 0;
}

void recorder_free(struct recorder *recorder)
{
    recorder_abandon(recorder);
    recorder_stop(recorder);
    loop_free_event(recorder->timer);
    meter_release(&recorder->meter);
    recorder_config_drop(recorder->settings);
    free(recorder);
}

void recorder_discard(struct recorder *recorder)
{
    struct store *store = recorder->store;
    recorder->on_end = NULL;
    recorder_free(recorder);
    store_close(store);
}

const struct recorder_config *recorder_settings(const struct recorder *recorder)
{
    return recorder->settings;
}

bool recorder_is_running(const struct recorder *recorder)
{
    return recorder->running;
}

static struct store_status read_store(const struct recorder *recorder)
{
    struct store_status status;
    store_get_status(recorder->store, &status);
    return status;
}

int64_t recorder_oldest_wall(const struct recorder *recorder)
{
    const int64_t stored = read_store(recorder).oldest_wall;
    if (stored || !recorder->running)
        return stored;
    return wall_add((int64_t)recorder_run_started(recorder->running), clock_wall_offset(0));
}

void recorder_snapshot_trace(struct recorder *recorder)
{
    if (recorder->running &&
        event_set_extension_state(recorder_run_events(recorder->running), &pt_capture_extension))
        recorder_run_cut(recorder->running, CUT_SNAPSHOT);
}

int recorder_prepare(struct recorder *recorder, const struct config *config,
                     const struct recorder_config *settings, struct error *error)
{
    const struct recorder_context *context = recorder->context;
    if (settings->scope.kind == SCOPE_COMMAND && context->command_pid == 0)
        return error_set(error, -EINVAL,
                         "recorder %s follows the command from its start, so it cannot start "
                         "later: give it another scope",
                         settings->name);
    struct writer *writer = store_writer(recorder->store);
    if (!queue_has_room(writer_queue(writer)) &&
        writer_count_inputs(writer, recorder->store) >= MAX_UNSTORED_RUNS)
        return error_set(error, -EBUSY,
                         "recorder %s cannot start, since %d of its earlier runs still wait for "
                         "the disk: try again when that works",
                         settings->name, MAX_UNSTORED_RUNS);
    const struct recorder_run_options options = {
        .base = context->base,
        .background = context->background,
        .config = config,
        .settings = settings,
        .store = recorder->store,
        .symbolizer = context->symbolizer,
        .command_pid = context->command_pid,
        .scope_ended = recorder->timer,
    };
    return recorder_run_start(&options, &recorder->prepared, error);
}

void recorder_abandon(struct recorder *recorder)
{
    recorder_run_free(TAKE_POINTER(recorder->prepared));
}

/* The caller frees the run. */
static struct recorder_run *end_run(struct recorder *recorder)
{
    struct recorder_run *run = TAKE_POINTER(recorder->running);
    struct tally *tally = counters_tally(recorder_run_events(run));
    if (tally)
        tally_listen(tally, NULL, NULL);
    recorder_run_stop(run);
    meter_add_run(&recorder->meter, run);
    return run;
}

static void take_prepared(struct recorder *recorder)
{
    if (recorder->running) {
        counters_hand_over(recorder_run_events(recorder->running),
                           recorder_run_events(recorder->prepared));
        struct recorder_run *previous = end_run(recorder);
        const struct gap_note overlap = {
            .cause = GAP_OVERLAP,
            .from = recorder_run_started(recorder->prepared),
            .until = clock_now(),
            .cpu = NO_CPU,
            .event = NO_EVENT,
            .certainty = GAP_EXACT,
        };
        event_set_add_note(recorder_run_events(recorder->prepared),
                           &(struct note){.type = NOTE_GAP, .gap = overlap});
        recorder_run_free(previous);
    }
    recorder->running = TAKE_POINTER(recorder->prepared);
    struct tally *tally = counters_tally(recorder_run_events(recorder->running));
    if (tally)
        tally_listen(tally, on_reading, recorder);
    recorder->context->on_change(recorder->context->listener);
}

static void cancel_deadline(struct recorder *recorder)
{
    event_del(recorder->timer);
    recorder->stops_at = TIME_NEVER;
}

void recorder_commit(struct recorder *recorder, struct recorder_config *settings)
{
    struct recorder_config *previous = recorder->settings;
    recorder->settings = recorder_config_hold(settings);
    if (settings->autostart && !previous->autostart)
        cancel_deadline(recorder);
    recorder_config_drop(previous);
    store_configure(recorder->store, &settings->store);
    if (recorder->prepared)
        take_prepared(recorder);
    else if (recorder->running)
        recorder_run_update(recorder->running, settings);
}

int recorder_start(struct recorder *recorder, uint64_t duration, struct error *error)
{
    if (recorder->running && recorder->stops_at >= time_add(clock_now(), duration))
        return 0;
    if (!recorder->running) {
        const int result =
            recorder_prepare(recorder, recorder->context->config, recorder->settings, error);
        if (result < 0)
            return result;
    }
    if (duration == TIME_NEVER) {
        event_del(recorder->timer);
    } else if (loop_set_timer(recorder->timer, duration) < 0) {
        recorder_abandon(recorder);
        return error_no_memory(error);
    }
    recorder->stops_at = time_add(clock_now(), duration);
    if (recorder->prepared)
        take_prepared(recorder);
    return 0;
}

void recorder_stop(struct recorder *recorder)
{
    if (!recorder->running)
        return;
    recorder_run_finish(end_run(recorder), recorder->on_end, recorder->end_context);
    cancel_deadline(recorder);
    recorder->context->on_change(recorder->context->listener);
}

void recorder_stop_and_report(struct recorder *recorder)
{
    if (!recorder->running)
        return;
    CLEANUP(recorder_run_free_pointer) struct recorder_run *run = end_run(recorder);
    const struct tally *tally = counters_tally(recorder_run_events(run));
    if (tally && tally_print_totals(tally, stderr) < 0)
        log_warning("cannot print the totals of recorder %s", recorder->settings->name);
    if (recorder->meter.ended.samples == 0 && tally)
        return;
    if (recorder->settings->store.mode == MODE_FLIGHT)
        log_info("recorder %s is in flight mode: of its %s samples, only those pinned are kept",
                 recorder->settings->name, quantity_count(recorder->meter.ended.samples).text);
    else
        log_info("recorded %s samples, %s lost, in %s/%s",
                 quantity_count(recorder->meter.ended.samples).text,
                 quantity_count(recorder_lost(recorder)).text, recorder->context->config->directory,
                 recorder->settings->name);
}

void recorder_watch_end(struct recorder *recorder, void (*on_end)(void *context), void *context)
{
    recorder->on_end = on_end;
    recorder->end_context = context;
}

static uint64_t drain_age(const struct recorder *recorder)
{
    return time_subtract(clock_now(), recorder_run_progress(recorder->running));
}

bool recorder_makes_progress(const struct recorder *recorder, uint64_t patience)
{
    return !recorder->running ||
           drain_age(recorder) <= time_add(recorder->settings->flush_every, patience);
}

void recorder_measure(struct recorder *recorder)
{
    const struct store_status store = read_store(recorder);
    meter_measure(&recorder->meter, recorder->running, &store);
}

uint64_t recorder_lost(const struct recorder *recorder)
{
    const struct store_status store = read_store(recorder);
    return meter_lost(&recorder->meter, recorder->running, &store);
}

static bool put_seconds(json_t *status, const char *key, uint64_t duration)
{
    return duration == TIME_NEVER ||
           json_object_set_new(status, key, json_real((double)duration / SECOND)) == 0;
}

static bool put_store(json_t *status, const struct store_status *store, uint64_t keep_for)
{
    json_auto_t *counts =
        json_pack("{sI sI sI sI sI}", "rotations", (json_int_t)store->rotations, "bytes_written",
                  (json_int_t)store->bytes_written, "bytes_held", (json_int_t)store->bytes_held,
                  "files", (json_int_t)store->files, "quota",
                  (json_int_t)(store->quota == CONFIG_UNLIMITED ? 0 : store->quota));
    const uint64_t held = time_subtract(clock_read(CLOCK_REALTIME), (uint64_t)store->oldest_wall);
    return json_object_update(status, counts) == 0 &&
           put_seconds(status, "keep_for_seconds", keep_for) &&
           (store->quota_lasts == TIME_NEVER ||
            put_seconds(status, "quota_seconds", MIN(store->quota_lasts, keep_for))) &&
           (store->oldest_wall == 0 ||
            (json_object_set_new(status, "wall_oldest", wall_to_json(store->oldest_wall)) == 0 &&
             put_seconds(status, "held_seconds", held))) &&
           (!store->problem[0] ||
            json_object_set_new(status, "write_error", varlink_text(store->problem)) == 0);
}

static bool put_run(json_t *status, const struct recorder *recorder)
{
    const struct tally *tally = counters_tally(recorder_run_events(recorder->running));
    const char *missing =
        stream_attribute(recorder_run_stream(recorder->running), WAITS_MISSING_ATTRIBUTE);
    return put_seconds(status, "drain_age_seconds", drain_age(recorder)) &&
           (!missing || json_object_set_new(status, "waits_missing", varlink_text(missing)) == 0) &&
           (recorder->stops_at == TIME_NEVER ||
            put_seconds(status, "stops_in_seconds",
                        time_subtract(recorder->stops_at, clock_now()))) &&
           (!tally || tally_add_status(tally, status) == 0);
}

json_t *recorder_status(struct recorder *recorder)
{
    const struct store_status store = read_store(recorder);
    json_auto_t *name = varlink_text(recorder->settings->name);
    json_auto_t *counts = meter_status(&recorder->meter, recorder->running, &store);
    json_auto_t *status =
        json_pack("{sO ss ss}", "name", name, "state", recorder->running ? "running" : "stopped",
                  "mode", store.mode == MODE_FLIGHT ? "flight" : "continuous");
    const bool is_whole = json_object_update(status, counts) == 0 &&
                          put_store(status, &store, recorder->settings->store.keep_for) &&
                          (!recorder->running || put_run(status, recorder));
    return is_whole ? json_incref(status) : NULL;
}
