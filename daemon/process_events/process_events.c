#include "daemon/process_events/process_events.h"

#include <errno.h>

#include "daemon/bpf/process_watch.h"
#include "daemon/events/event_set.h"
#include "daemon/log.h"
#include "daemon/process_events/hit.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

/* Lanes read only `has_arguments`. */
struct process_events {
    struct event_set *events;
    struct process_watch *watch;
    bool has_arguments;
    int32_t stream_events[HIT_KINDS]; /* or NO_EVENT */
    struct map attached_cpus;
    uint64_t counted_at;
};

static void destroy(void *state)
{
    struct process_events *recorded = state;
    process_watch_free(recorded->watch);
    map_free(&recorded->attached_cpus);
    free(recorded);
}
DEFINE_CLEANUP(struct process_events *, destroy)

/* A signal's sample is not always of the thread that was running, so it has no cgroup. */
static struct perf_event_attr attributes_of(const struct process_events *recorded,
                                            enum hit_kind kind)
{
    const bool has_cgroup =
        kind != HIT_SIGNAL && event_set_plan(recorded->events)->features.gives_cgroups;
    return (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_BPF_OUTPUT,
                                    .sample_period = 1,
                                    .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                                   PERF_SAMPLE_RAW |
                                                   (has_cgroup ? PERF_SAMPLE_CGROUP : 0)};
}

static int describe(struct process_events *recorded, enum hit_kind kind, struct stream *stream,
                    struct error *error)
{
    const struct perf_event_attr attributes = attributes_of(recorded, kind);
    recorded->stream_events[kind] = (int32_t)stream->events.count;
    struct event_description *event = stream_add_event(stream);
    if (!event)
        return error_no_memory(error);
    *event =
        (struct event_description){.flags = EVENT_HAS_TID | EVENT_HAS_PID | EVENT_IS_OF_PROCESSES,
                                   .type = attributes.type,
                                   .config = attributes.config,
                                   .sample_type = attributes.sample_type,
                                   .period = 1,
                                   .time_resolution = 1};
    const int result = hit_describe(kind, recorded->has_arguments, event, error);
    for (const struct event_description *other = stream->events.items; result == 0 && other < event;
         other++)
        if (strcmp(other->name, event->name) == 0)
            return error_set(error, -EINVAL,
                             "process-events needs the name '%s': rename that event", event->name);
    return result;
}

static int create(const struct extension_context *context, void **state, struct error *error)
{
    static const char *const subjects[] = {
        [HIT_OOM_KILL] = "OOM kills", [HIT_SIGNAL] = "signals", [HIT_EXEC] = "execs"};
    const struct recorder_config *settings = context->settings;
    if (!settings->process_events)
        return 0;
    CLEANUP(destroy_pointer) struct process_events *recorded = calloc(1, sizeof *recorded);
    if (!recorded)
        return error_no_memory(error);
    recorded->events = context->events;
    recorded->has_arguments = settings->command_lines;
    recorded->counted_at = clock_now();
    const enum scope_kind scope = settings->scope.kind;
    const struct process_watch_scope watched = {scope == SCOPE_CGROUP || scope == SCOPE_UNIT,
                                                event_set_scope(context->events)->pid};
    struct error refusal;
    if (process_watch_new(watched, &recorded->watch, &refusal) < 0) {
        log_warning("recorder %s leaves out OOM kills, signals and execs, because %s",
                    settings->name, refusal.message);
        return 0;
    }
    for (enum hit_kind kind = 0; kind < HIT_MOVE; kind++) {
        recorded->stream_events[kind] = NO_EVENT;
        if (!process_watch_has(recorded->watch, kind)) {
            log_warning("recorder %s leaves out %s, because the kernel refuses their tracepoint",
                        settings->name, subjects[kind]);
            continue;
        }
        const int result = describe(recorded, kind, context->stream, error);
        if (result < 0)
            return result;
    }
    /* Moves are so few that they share the execs' event, which would count one that was lost. */
    recorded->stream_events[HIT_MOVE] = recorded->stream_events[HIT_EXEC];
    *state = TAKE_POINTER(recorded);
    return 0;
}

static int open_output(struct process_events *recorded, int cpu, enum hit_kind kind,
                       struct error *error)
{
    int descriptor;
    const struct extension_event event = {.extension = &process_events_extension,
                                          .attributes = attributes_of(recorded, kind),
                                          .target = {.kind = TARGET_CPU, .cpu = cpu},
                                          .event = (uint32_t)recorded->stream_events[kind],
                                          .cookie = kind,
                                          .name = "process-events",
                                          .is_scoped = true,
                                          .descriptor = &descriptor};
    int result = event_set_open_for_extension(recorded->events, &event, error);
    if (result == 0 &&
        (result = process_watch_set_output(recorded->watch, cpu, kind, descriptor)) < 0)
        return error_set_errno(error, result, "cannot connect process-events to CPU %d", cpu);
    return result;
}

static int attach(void *state, const struct event_target *target, struct error *error)
{
    struct process_events *recorded = state;
    if (map_get(&recorded->attached_cpus, (uint64_t)target->cpu, 0) != MAP_MISSING)
        return 0;
    if (!map_put(&recorded->attached_cpus, (uint64_t)target->cpu, 0, 0))
        return error_no_memory(error);
    process_watch_set_cgroup(recorded->watch, event_set_scope(recorded->events)->cgroup_inode);
    int result = 0;
    for (enum hit_kind kind = 0; kind < HIT_KINDS && result == 0; kind++)
        if (recorded->stream_events[kind] != NO_EVENT)
            result = open_output(recorded, target->cpu, kind, error);
    return result;
}

static void detach(void *state, int cpu)
{
    struct process_events *recorded = state;
    map_remove(&recorded->attached_cpus, (uint64_t)cpu, 0);
}

static void add_gap(const struct process_events *recorded, struct gap_note gap)
{
    if (gap.lost > 0 && gap.event != NO_EVENT)
        event_set_add_note(recorded->events, &(struct note){.type = NOTE_GAP, .gap = gap});
}

static void before_cut(void *state, enum cut_reason reason)
{
    (void)reason;
    struct process_events *recorded = state;
    const uint64_t now = clock_now();
    for (enum hit_kind kind = 0; kind < HIT_MOVE; kind++) {
        const int32_t event = recorded->stream_events[kind];
        const struct shed_hits shed = process_watch_take_shed(recorded->watch, kind);
        const uint64_t from = shed.first ? shed.first : recorded->counted_at;
        add_gap(recorded, (struct gap_note){GAP_SHED, from, MAX(from, shed.last) + 1, NO_CPU, event,
                                            shed.count, GAP_EXACT});
        add_gap(recorded,
                (struct gap_note){GAP_MISSED, recorded->counted_at, now, NO_CPU, event,
                                  process_watch_take_missed(recorded->watch, kind), GAP_AT_MOST});
    }
    recorded->counted_at = now;
}

static bool translate(void *state, uint64_t cookie, struct stored_sample *sample,
                      struct bytes registers, uint8_t *scratch)
{
    (void)registers;
    const struct process_events *recorded = state;
    return hit_translate((enum hit_kind)cookie, recorded->has_arguments, sample, scratch);
}

static void tell(void *state, uint64_t cookie, const struct stored_sample *sample,
                 process_record_sink *sink, void *context)
{
    const struct process_events *recorded = state;
    hit_tell((enum hit_kind)cookie, recorded->has_arguments, sample, sink, context);
}

const struct extension process_events_extension = {
    .create = create,
    .destroy = destroy,
    .attach = attach,
    .detach = detach,
    .before_cut = before_cut,
    .translate = translate,
    .tell = tell,
};
