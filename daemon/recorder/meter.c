#include "daemon/recorder/meter.h"

#include "lib/format/packing.h"
#include "lib/protocol/varlink.h"

void meter_release(struct meter *meter)
{
    dictionary_free(&meter->event_names);
    ARRAY_FREE(&meter->ended_events);
}

static struct recorder_run_statistics totals_with(const struct meter *meter,
                                                  struct recorder_run *run)
{
    struct recorder_run_statistics totals = {0};
    if (run)
        recorder_run_read_statistics(run, &totals, NULL);
    totals.samples += meter->ended.samples;
    for (size_t cause = 0; cause < LOST_CAUSES; cause++)
        totals.lost[cause] += meter->ended.lost[cause];
    totals.shed_time += meter->ended.shed_time;
    totals.throttles += meter->ended.throttles;
    return totals;
}

/* One for each of the stream's events, for the caller to free. NULL without memory. */
static struct event_statistics *read_events(struct recorder_run *run)
{
    struct recorder_run_statistics totals;
    struct event_statistics *events =
        calloc(recorder_run_stream(run)->events.count + 1, sizeof *events);
    if (events)
        recorder_run_read_statistics(run, &totals, events);
    return events;
}

/* A stand-in's counts are in those of the event that it stands in for. Context has no samples. */
static bool has_status(const struct stream *stream, size_t event)
{
    return !(stream->events.items[event].flags & (EVENT_IS_STAND_IN | EVENT_IS_CONTEXT));
}

static void add_event(struct meter *meter, const char *name, const struct event_statistics *counts)
{
    if (!ARRAY_RESERVE(&meter->ended_events, 1))
        return;
    const uint32_t number = dictionary_add(&meter->event_names, name, strlen(name));
    if (number == MAP_MISSING)
        return;
    if (number == meter->ended_events.count)
        meter->ended_events.items[meter->ended_events.count++] =
            (struct event_statistics){.thinning = 1};
    meter->ended_events.items[number].samples += counts->samples;
    meter->ended_events.items[number].lost += counts->lost;
    meter->ended_events.items[number].shed_time += counts->shed_time;
}

void meter_add_run(struct meter *meter, struct recorder_run *stopped)
{
    meter->ended = totals_with(meter, stopped);
    const struct stream *stream = recorder_run_stream(stopped);
    CLEANUP(free_pointer) struct event_statistics *events = read_events(stopped);
    for (size_t i = 0; events && i < stream->events.count; i++)
        if (has_status(stream, i))
            add_event(meter, stream->events.items[i].name, &events[i]);
}

void meter_measure(struct meter *meter, struct recorder_run *running,
                   const struct store_status *store)
{
    meter->history[meter->measurements++ % METER_HISTORY] = (struct meter_point){
        clock_now(), totals_with(meter, running).samples, store->bytes_written};
}

/* Adds the store's losses, and returns the sum of all. */
static uint64_t complete_losses(struct recorder_run_statistics *totals,
                                const struct store_status *store)
{
    totals->lost[LOST_NO_MEMORY] += store->lost_no_memory;
    totals->lost[LOST_DISK_FULL] += store->lost_disk_full;
    totals->lost[LOST_WRITE_FAILED] += store->lost_write_failed;
    uint64_t sum = 0;
    for (size_t cause = 0; cause < LOST_CAUSES; cause++)
        sum += totals->lost[cause];
    return sum;
}

uint64_t meter_lost(const struct meter *meter, struct recorder_run *running,
                    const struct store_status *store)
{
    struct recorder_run_statistics totals = totals_with(meter, running);
    return complete_losses(&totals, store);
}

static bool append_event(json_t *list, const struct meter *meter, const char *name,
                         struct event_statistics counts)
{
    const uint32_t number = dictionary_find(&meter->event_names, name, strlen(name));
    if (number != MAP_MISSING) {
        counts.samples += meter->ended_events.items[number].samples;
        counts.lost += meter->ended_events.items[number].lost;
        counts.shed_time += meter->ended_events.items[number].shed_time;
    }
    json_auto_t *text = varlink_text(name);
    json_auto_t *shed = counts.shed_time ? json_real((double)counts.shed_time / SECOND) : NULL;
    return json_array_append_new(
               list, json_pack("{sO sI sI sI sO*}", "name", text, "samples",
                               (json_int_t)counts.samples, "lost", (json_int_t)counts.lost,
                               "thinning", (json_int_t)counts.thinning, "shed_seconds", shed)) == 0;
}

/* To the list's last event. One that only counts has no samples to pack. */
static bool add_packing(json_t *list, const struct stream *stream,
                        const struct event_description *event)
{
    if (event->flags & EVENT_IS_COUNTER)
        return true;
    const struct event_packing packing = stream_packing(stream, event->name);
    const char *reason = packing.reason || !event->tracepoint ? packing.reason : PACKING_NO_PROGRAM;
    json_auto_t *members = json_pack("{sb ss*}", "packed", packing.is_packed, "unpacked_because",
                                     packing.is_packed ? NULL : reason);
    return json_object_update(json_array_get(list, json_array_size(list) - 1), members) == 0;
}

static json_t *list_events(const struct meter *meter, struct recorder_run *running)
{
    json_auto_t *list = json_array();
    if (!running) {
        for (uint32_t i = 0; i < meter->ended_events.count; i++)
            if (!append_event(list, meter,
                              (const char *)dictionary_at(&meter->event_names, i)->data,
                              (struct event_statistics){.thinning = 1}))
                return NULL;
        return json_incref(list);
    }
    const struct stream *stream = recorder_run_stream(running);
    CLEANUP(free_pointer) struct event_statistics *events = read_events(running);
    for (size_t i = 0; i < stream->events.count; i++)
        if (has_status(stream, i) &&
            (!events || !append_event(list, meter, stream->events.items[i].name, events[i]) ||
             !add_packing(list, stream, &stream->events.items[i])))
            return NULL;
    return json_incref(list);
}

static json_t *list_losses(const struct recorder_run_statistics *totals)
{
    static const char *const causes[LOST_CAUSES] = {
        [LOST_RING_FULL] = GAP_RING_FULL, [LOST_QUEUE_FULL] = GAP_QUEUE_FULL,
        [LOST_MISSED] = GAP_MISSED,       [LOST_HARDWARE] = GAP_HARDWARE,
        [LOST_DAMAGED] = GAP_DAMAGED,     [LOST_NO_MEMORY] = GAP_NO_MEMORY,
        [LOST_DISK_FULL] = GAP_DISK_FULL, [LOST_WRITE_FAILED] = GAP_WRITE_FAILED,
    };
    json_auto_t *list = json_array();
    for (size_t i = 0; i < LOST_CAUSES; i++)
        if (json_array_append_new(list, json_pack("{ss sI}", "cause", causes[i], "lost",
                                                  (json_int_t)totals->lost[i])) < 0)
            return NULL;
    return json_incref(list);
}

json_t *meter_status(const struct meter *meter, struct recorder_run *running,
                     const struct store_status *store)
{
    struct recorder_run_statistics totals = totals_with(meter, running);
    const struct meter_point *oldest =
        &meter->history[meter->measurements < METER_HISTORY ? 0
                                                            : meter->measurements % METER_HISTORY];
    const double seconds = (double)MAX(clock_now() - oldest->time, MILLISECOND) / SECOND;
    const uint64_t lost = complete_losses(&totals, store);
    json_auto_t *events = list_events(meter, running);
    json_auto_t *losses = list_losses(&totals);
    return json_pack("{sI sI sf sf sO sO sI sI sf}", "samples", (json_int_t)totals.samples, "lost",
                     (json_int_t)lost, "sample_rate",
                     (double)(totals.samples - oldest->samples) / seconds, "byte_rate",
                     (double)(store->bytes_written - oldest->bytes) / seconds, "events", events,
                     "losses", losses, "throttles", (json_int_t)totals.throttles, "max_rate",
                     (json_int_t)MIN(totals.max_rate, INT64_MAX), "shed_seconds",
                     (double)totals.shed_time / SECOND);
}
