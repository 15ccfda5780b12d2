#include "client/sched/timeline.h"

#include <inttypes.h>

#include "client/cli/text.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/map.h"
#include "lib/base/quantity.h"

enum {
    CPU_TRACKS = (1 << 22) + 1, /* above any pid */
};

struct timeline {
    struct threads *threads;
    struct json_writer json;
    bool utc;
    bool has_heading;
    struct trace_writer *trace;
    struct map named_cpus;
};

static const char *state_name(enum thread_state state)
{
    static const char *const names[] = {
        [THREAD_UNKNOWN] = "unknown",     [THREAD_NEW] = "new",
        [THREAD_PREEMPTED] = "preempted", [THREAD_EXITED] = "exited",
        [THREAD_SLEEPING] = "sleeping",   [THREAD_UNINTERRUPTIBLE] = "uninterruptible",
        [THREAD_STOPPED] = "sleeping",    [THREAD_IDLE] = "sleeping"};
    return names[state];
}

static const struct sched_thread *waker_of(const struct timeline *timeline,
                                           const struct slice *slice)
{
    const struct wakeup *wakeup = &slice->pause.wakeup;
    return wakeup->at.time && wakeup->waker != NO_THREAD
               ? threads_at(timeline->threads, wakeup->waker)
               : NULL;
}

static void put_details(const struct timeline *timeline, const struct slice *slice,
                        struct json_writer *json)
{
    thread_put_json(json, slice->thread);
    if (slice->state != THREAD_UNKNOWN)
        json_put_text(json, "state", state_name(slice->state));
    if (slice->pause.has_sleep)
        json_put_unsigned(
            json, slice->pause.state == THREAD_UNINTERRUPTIBLE ? "uninterruptible" : "sleep",
            slice->pause.whole_sleep);
    if (slice->pause.has_wait)
        json_put_unsigned(json, "wait", slice->pause.whole_wait);
    const struct sched_thread *waker = waker_of(timeline, slice);
    if (waker)
        json_put_signed(json, "waker", waker->tid);
    if (slice->pause.has_wait && slice->pause.ready.error)
        json_put_unsigned(json, "wait_uncertainty", slice->pause.ready.error);
    if (slice->from.error || slice->until.error)
        json_put_unsigned(json, "uncertainty", time_add(slice->from.error, slice->until.error));
    if (slice->is_cut)
        json_put_bool(json, "cut", true);
}

static int64_t wall_of(const struct slice *slice)
{
    return (int64_t)(slice->from.time + (uint64_t)slice->wall_offset);
}

static int print_json(void *context, const struct slice *slice, struct error *error)
{
    struct timeline *timeline = context;
    struct json_writer *json = &timeline->json;
    if (!slice->is_selected || !slice->has_run)
        return 0;
    json_begin_object(json, NULL);
    json_put_signed(json, "cpu", slice->cpu);
    json_put_unsigned(json, "from", slice->from.time);
    json_put_unsigned(json, "until", slice->until.time);
    json_put_wall(json, "wall", wall_of(slice));
    put_details(timeline, slice, json);
    json_end_object(json);
    return ferror(stdout) ? error_set(error, -EIO, "cannot write standard output") : 0;
}

static int print_text(void *context, const struct slice *slice, struct error *error)
{
    struct timeline *timeline = context;
    if (!slice->is_selected || !slice->has_run)
        return 0;
    const struct time_text time = text_time(wall_of(slice), 6, timeline->utc);
    if (!timeline->has_heading)
        printf("%-*s  CPU  %-16s %7s %10s %10s %10s  %-15s  WOKEN BY\n", (int)strlen(time.text),
               "FROM", "TASK", "TID", "SLEEP", "WAIT", "RUN", "THEN");
    timeline->has_heading = true;

    const struct sched_thread *waker = waker_of(timeline, slice);
    const char *waker_comm = slice->pause.wakeup.waker_comm;
    const uint64_t uncertainty = time_add(slice->from.error, slice->until.error);
    text_print(stdout, "%s  %3" PRId32 "  %-16s %7" PRId32 " %10s %10s %10s  %-15s  ", time.text,
               slice->cpu, slice->thread->comm, slice->thread->tid,
               slice->pause.has_sleep ? quantity_duration(slice->pause.whole_sleep).text : "-",
               slice->pause.has_wait ? quantity_duration(slice->pause.whole_wait).text : "-",
               quantity_duration(slice->until.time - slice->from.time).text,
               state_name(slice->state));
    if (waker)
        text_print(stdout, "%s %" PRId32, waker_comm ? waker_comm : waker->comm, waker->tid);
    else
        putchar('-');
    if (uncertainty)
        printf("  (run ±%s)", quantity_duration(uncertainty).text);
    if (slice->pause.has_wait && slice->pause.ready.error)
        printf("  (wait up to %s more)", quantity_duration(slice->pause.ready.error).text);
    putchar('\n');
    return ferror(stdout) ? error_set(error, -EIO, "cannot write standard output") : 0;
}

int timeline_print(struct reader *reader, const struct invocation *invocation, struct error *error)
{
    struct timeline timeline = {.json.out = stdout, .utc = invocation->utc};
    const struct thread_visitor visitor = {&timeline,
                                           .slice = invocation->json ? print_json : print_text};
    int result = threads_new(reader, NEEDS_SYSTEM_SCOPE, 0, visitor, &timeline.threads, error);
    if (result == 0)
        result = threads_read(timeline.threads, error);
    if (result == 0)
        result = threads_check(timeline.threads, error);
    threads_free(timeline.threads);
    if (json_writer_finish(&timeline.json) < 0 && result == 0)
        return error_no_memory(error);
    if (result == 0)
        reader_print_gaps(reader, stderr);
    return result;
}

static int write_slice(void *context, const struct slice *slice, struct error *error)
{
    struct timeline *timeline = context;
    const struct trace_track track = {CPU_TRACKS, CPU_TRACKS + 1 + slice->cpu};
    if (!slice->is_selected || !slice->has_run)
        return 0;
    if (map_get(&timeline->named_cpus, (uint32_t)slice->cpu, 0) == MAP_MISSING) {
        char name[32];
        snprintf(name, sizeof name, "CPU %" PRId32, slice->cpu);
        if (timeline->named_cpus.count == 0)
            trace_name_track(timeline->trace, (struct trace_track){CPU_TRACKS, -1}, "CPUs");
        trace_name_track(timeline->trace, track, name);
        if (!map_put(&timeline->named_cpus, (uint32_t)slice->cpu, 0, 0))
            return error_no_memory(error);
    }
    trace_begin_slice(timeline->trace, track, "sched", slice->thread->comm, slice->from.time,
                      slice->until.time);
    struct json_writer *json = trace_arguments(timeline->trace);
    json_put_signed(json, "cpu", slice->cpu);
    put_details(timeline, slice, json);
    trace_end_event(timeline->trace);
    return 0;
}

static int begin_trace(struct trace_writer *writer, struct reader *reader, void **state,
                       struct error *error)
{
    struct timeline *timeline = *state = calloc(1, sizeof *timeline);
    if (!timeline)
        return error_no_memory(error);
    timeline->trace = writer;
    /* A recording that cannot be followed has no slices, and its samples remain. */
    const struct thread_visitor visitor = {timeline, .slice = write_slice};
    const int result =
        threads_new(reader, NEEDS_SYSTEM_SCOPE, 0, visitor, &timeline->threads, error);
    return result == -ENOMEM ? result : 0;
}

static int add_to_trace(void *state, const struct sample *sample, struct error *error)
{
    const struct timeline *timeline = state;
    return timeline->threads ? threads_add_sample(timeline->threads, sample, error) : 0;
}

static int end_segment(void *state, const struct segment *segment, struct error *error)
{
    const struct timeline *timeline = state;
    (void)segment;
    return timeline->threads ? threads_end_segment(timeline->threads, error) : 0;
}

static int finish_trace(void *state, struct error *error)
{
    const struct timeline *timeline = state;
    return timeline->threads ? threads_finish(timeline->threads, error) : 0;
}

static void free_trace(void *state)
{
    struct timeline *timeline = state;
    if (!timeline)
        return;
    threads_free(timeline->threads);
    map_free(&timeline->named_cpus);
    free(timeline);
}

const struct trace_part timeline_trace_part = {.begin = begin_trace,
                                               .add_sample = add_to_trace,
                                               .add_segment = end_segment,
                                               .finish = finish_trace,
                                               .free = free_trace,
                                               .is_unfiltered = true};
