#include "daemon/recorder/assemble.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "daemon/calls/probes.h"
#include "daemon/calls/pt_capture.h"
#include "daemon/counters/counters.h"
#include "daemon/log.h"
#include "daemon/process/annotator.h"
#include "daemon/recorder/shedder.h"
#include "daemon/symbols/symbolizer.h"
#include "lib/base/clock.h"

static const struct extension *const extensions[] = {&counters_extension, &probes_extension,
                                                     &pt_capture_extension, NULL};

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

static int make_stream(struct recorder_run *recorder, const struct recorder_run_options *options,
                       struct error *error)
{
    const int result = stream_new_local(recorder->settings->name, &recorder->stream, error);
    if (result < 0)
        return result;
    if (set_attributes(recorder, options->config) < 0 ||
        (options->command_pid && stream_set_attribute(recorder->stream, "of-command", "yes") < 0))
        return error_no_memory(error);
    const struct extension_context context = {recorder->events, options->base, options->settings,
                                              recorder->stream, options->symbolizer};
    return event_set_describe(recorder->events, extensions, context, error);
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
    if (!ARRAY_RESERVE(&recorder->lanes, count))
        return error_no_memory(error);
    for (; recorder->lanes.count < count; recorder->lanes.count++) {
        const struct lane_options options = {
            .stream = recorder->stream,
            .cuts = &recorder->cuts,
            .number = (uint16_t)recorder->lanes.count,
            .counts_lost = event_set_plan(recorder->events)->features.counts_lost,
            .scope_pid = event_set_scope(recorder->events)->pid,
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

    int result = event_set_new(recorder->settings, options->command_pid, &recorder->events, error);
    if (result == 0)
        result = make_stream(recorder, options, error);
    if (result == 0)
        result = make_lanes(recorder, event_set_status(recorder->events).lanes, options->symbolizer,
                            error);
    return result < 0 ? result : event_set_open(recorder->events, &recorder->lanes, error);
}

void assemble_release(struct recorder_run *recorder)
{
    event_set_close(recorder->events);
    ARRAY_FOR_EACH(lane, &recorder->lanes)
        lane_free(*lane);
    ARRAY_FREE(&recorder->lanes);
    if (recorder->cuts.lane_count > 0)
        cuts_release(&recorder->cuts);
    event_set_free(recorder->events);
    stream_free(recorder->stream);
    recorder_config_drop(recorder->settings);
}
