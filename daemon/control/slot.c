#include "daemon/control/slot.h"

#include <errno.h>

#include "daemon/calls/pt_capture.h"
#include "daemon/control/meter.h"
#include "daemon/counters/counters.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "daemon/store/writer.h"
#include "lib/base/quantity.h"
#include "lib/protocol/instant.h"
#include "lib/protocol/varlink.h"

/* Each may hold its rings, its batches and three threads. */
#define MAX_UNSTORED_RUNS 16

struct slot {
    const struct slot_context *context;
    struct recorder_config *settings;
    struct store *store;
    struct recorder *running;
    struct recorder *prepared;
    struct meter meter;

    struct event *timer;
    uint64_t stops_at;
    void (*on_end)(void *context);
    void *end_context;
};

static void on_time_up(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct slot *slot = context;
    slot_stop(slot);
    log_info("recorder %s has ended", slot->settings->name);
}

/* The recorder cannot be freed from within its own callback. */
static void on_scope_ended(void *context)
{
    struct slot *slot = context;
    event_active(slot->timer, EV_TIMEOUT, 0);
}

static void on_reading(void *context, const struct tally *tally)
{
    const struct slot *slot = context;
    slot->context->on_reading(slot->context->listener, slot->settings->name, tally);
}

int slot_new(const struct slot_context *context, struct recorder_config *settings,
             struct slot **slot, struct error *error)
{
    struct slot *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory(error);
    *made = (struct slot){
        .context = context,
        .settings = recorder_config_hold(settings),
        .timer = evtimer_new(context->base, on_time_up, made),
        .stops_at = TIME_NEVER,
    };
    const int result = made->timer ? store_set_open(context->stores, settings->name,
                                                    &settings->store, &made->store, error)
                                   : error_no_memory(error);
    if (result < 0) {
        slot_free(made);
        return result;
    }
    slot_measure(made);
    *slot = made;
    return 0;
}

void slot_free(struct slot *slot)
{
    slot_abandon(slot);
    slot_stop(slot);
    loop_free_event(slot->timer);
    meter_release(&slot->meter);
    recorder_config_drop(slot->settings);
    free(slot);
}

void slot_close_store(struct slot *slot)
{
    slot_abandon(slot);
    slot_stop(slot);
    store_close(TAKE_POINTER(slot->store));
}

const struct recorder_config *slot_settings(const struct slot *slot)
{
    return slot->settings;
}

bool slot_is_running(const struct slot *slot)
{
    return slot->running;
}

static struct store_status read_store(const struct slot *slot)
{
    struct store_status status;
    store_get_status(slot->store, &status);
    return status;
}

int64_t slot_oldest_wall(const struct slot *slot)
{
    const int64_t stored = read_store(slot).oldest_wall;
    if (stored || !slot->running)
        return stored;
    return wall_add((int64_t)recorder_started(slot->running), clock_wall_offset(0));
}

void slot_snapshot_trace(struct slot *slot)
{
    if (slot->running && recorder_extension_state(slot->running, &pt_capture_extension))
        recorder_cut(slot->running, CUT_SNAPSHOT);
}

int slot_prepare(struct slot *slot, const struct config *config,
                 const struct recorder_config *settings, struct error *error)
{
    const struct slot_context *context = slot->context;
    if (settings->scope.kind == SCOPE_COMMAND && context->command_pid == 0)
        return error_set(error, -EINVAL,
                         "recorder %s follows the command from its start, so it cannot start "
                         "later: give it another scope",
                         settings->name);
    if (writer_count_inputs(store_writer(slot->store), slot->store) >= MAX_UNSTORED_RUNS)
        return error_set(error, -EBUSY,
                         "recorder %s cannot start, since %d of its earlier runs still wait for "
                         "the disk: try again when that works",
                         settings->name, MAX_UNSTORED_RUNS);
    const struct recorder_options options = {
        .base = context->base,
        .background = context->background,
        .config = config,
        .settings = settings,
        .store = slot->store,
        .symbolizer = context->symbolizer,
        .command_pid = context->command_pid,
        .scope_ended = on_scope_ended,
        .context = slot,
    };
    return recorder_start(&options, &slot->prepared, error);
}

void slot_abandon(struct slot *slot)
{
    recorder_free(TAKE_POINTER(slot->prepared));
}

/* The caller frees the stream, which is no longer the slot's. */
static struct recorder *end_stream(struct slot *slot)
{
    struct recorder *recorder = TAKE_POINTER(slot->running);
    struct tally *tally = counters_tally(recorder);
    if (tally)
        tally_listen(tally, NULL, NULL);
    recorder_stop(recorder);
    meter_add_stream(&slot->meter, recorder);
    return recorder;
}

static void take_prepared(struct slot *slot)
{
    if (slot->running) {
        struct recorder *previous = end_stream(slot);
        const struct gap_note overlap = {
            .cause = GAP_OVERLAP,
            .from = recorder_started(slot->prepared),
            .until = clock_now(),
            .cpu = NO_CPU,
            .event = NO_EVENT,
            .certainty = GAP_EXACT,
        };
        recorder_add_note(slot->prepared, &(struct note){.type = NOTE_GAP, .gap = overlap});
        recorder_free(previous);
    }
    slot->running = TAKE_POINTER(slot->prepared);
    struct tally *tally = counters_tally(slot->running);
    if (tally)
        tally_listen(tally, on_reading, slot);
    slot->context->on_change(slot->context->listener);
}

static void cancel_deadline(struct slot *slot)
{
    event_del(slot->timer);
    slot->stops_at = TIME_NEVER;
}

void slot_commit(struct slot *slot, struct recorder_config *settings)
{
    struct recorder_config *previous = slot->settings;
    slot->settings = recorder_config_hold(settings);
    if (settings->autostart && !previous->autostart)
        cancel_deadline(slot);
    recorder_config_drop(previous);
    store_configure(slot->store, &settings->store);
    if (slot->prepared)
        take_prepared(slot);
    else if (slot->running)
        recorder_update(slot->running, settings);
}

int slot_start(struct slot *slot, uint64_t duration, struct error *error)
{
    if (slot->running && slot->stops_at >= time_add(clock_now(), duration))
        return 0;
    if (!slot->running) {
        const int result = slot_prepare(slot, slot->context->config, slot->settings, error);
        if (result < 0)
            return result;
    }
    if (duration == TIME_NEVER) {
        event_del(slot->timer);
    } else if (loop_set_timer(slot->timer, duration) < 0) {
        slot_abandon(slot);
        return error_no_memory(error);
    }
    slot->stops_at = time_add(clock_now(), duration);
    if (slot->prepared)
        take_prepared(slot);
    return 0;
}

void slot_stop(struct slot *slot)
{
    if (!slot->running)
        return;
    recorder_finish(end_stream(slot), slot->on_end, slot->end_context);
    cancel_deadline(slot);
    slot->context->on_change(slot->context->listener);
}

void slot_stop_and_report(struct slot *slot)
{
    if (!slot->running)
        return;
    CLEANUP(recorder_free_pointer) struct recorder *recorder = end_stream(slot);
    const struct tally *tally = counters_tally(recorder);
    if (tally && tally_print_totals(tally, stderr) < 0)
        log_warning("cannot print the totals of recorder %s", slot->settings->name);
    if (slot->meter.ended.samples == 0 && tally)
        return;
    if (slot->settings->store.mode == MODE_FLIGHT)
        log_info("recorder %s is in flight mode: of its %s samples, only those pinned are kept",
                 slot->settings->name, quantity_count(slot->meter.ended.samples).text);
    else
        log_info("recorded %s samples, %s lost, in %s/%s",
                 quantity_count(slot->meter.ended.samples).text,
                 quantity_count(slot_lost(slot)).text, slot->context->config->directory,
                 slot->settings->name);
}

void slot_watch_end(struct slot *slot, void (*on_end)(void *context), void *context)
{
    slot->on_end = on_end;
    slot->end_context = context;
}

static uint64_t drain_age(const struct slot *slot)
{
    return time_subtract(clock_now(), recorder_progress(slot->running));
}

bool slot_makes_progress(const struct slot *slot, uint64_t patience)
{
    return !slot->running || drain_age(slot) <= time_add(slot->settings->flush_every, patience);
}

void slot_measure(struct slot *slot)
{
    const struct store_status store = read_store(slot);
    meter_measure(&slot->meter, slot->running, &store);
}

uint64_t slot_lost(const struct slot *slot)
{
    const struct store_status store = read_store(slot);
    return meter_lost(&slot->meter, slot->running, &store);
}

static bool put_seconds(json_t *status, const char *key, uint64_t duration)
{
    return duration == TIME_NEVER ||
           json_object_set_new(status, key, json_real((double)duration / SECOND)) == 0;
}

static bool put_holdings(json_t *status, const struct store_status *store, uint64_t keep_for)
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

static bool put_stream(json_t *status, const struct slot *slot)
{
    const struct tally *tally = counters_tally(slot->running);
    return put_seconds(status, "drain_age_seconds", drain_age(slot)) &&
           (slot->stops_at == TIME_NEVER ||
            put_seconds(status, "stops_in_seconds", time_subtract(slot->stops_at, clock_now()))) &&
           (!tally || tally_add_status(tally, status) == 0);
}

json_t *slot_status(struct slot *slot)
{
    const struct store_status store = read_store(slot);
    json_auto_t *name = varlink_text(slot->settings->name);
    json_auto_t *counts = meter_status(&slot->meter, slot->running, &store);
    json_auto_t *status =
        json_pack("{sO ss ss}", "name", name, "state", slot->running ? "running" : "stopped",
                  "mode", store.mode == MODE_FLIGHT ? "flight" : "continuous");
    const bool is_whole = json_object_update(status, counts) == 0 &&
                          put_holdings(status, &store, slot->settings->store.keep_for) &&
                          (!slot->running || put_stream(status, slot));
    return is_whole ? json_incref(status) : NULL;
}
