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
    struct tracker *tracker;
    struct json_writer json;
    bool utc;
    bool has_heading;
    struct trace_writer *trace;
    struct map named_cpus;
};

static const struct task *waker_of(const struct timeline *timeline, const struct slice *slice)
{
    const struct wakeup *wakeup = &slice->wakeup;
    return wakeup->at.time && wakeup->waker != NO_TASK
               ? tracker_task(timeline->tracker, wakeup->waker)
               : NULL;
}

static void put_details(struct timeline *timeline, const struct slice *slice)
{
    struct json_writer *json = &timeline->json;
    task_put_json(json, slice->task);
    if (slice->state != TASK_UNKNOWN)
        json_put_text(json, "state", task_state_name(slice->state));
    if (slice->is_sleep_known)
        json_put_unsigned(json, slice->earlier_state == TASK_SLEEPING ? "sleep" : "uninterruptible",
                          slice->ready.time - slice->left.time);
    if (slice->is_wait_known)
        json_put_unsigned(json, "wait", slice->from.time - slice->ready.time);
    const struct task *waker = waker_of(timeline, slice);
    if (waker)
        json_put_signed(json, "waker", waker->tid);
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
    if (!slice->is_selected)
        return 0;
    json_begin_object(json, NULL);
    json_put_signed(json, "cpu", slice->cpu);
    json_put_unsigned(json, "from", slice->from.time);
    json_put_unsigned(json, "until", slice->until.time);
    json_put_wall(json, "wall", wall_of(slice));
    put_details(timeline, slice);
    json_end_object(json);
    return ferror(stdout) ? error_set(error, -EIO, "cannot write standard output") : 0;
}

static int print_text(void *context, const struct slice *slice, struct error *error)
{
    struct timeline *timeline = context;
    if (!slice->is_selected)
        return 0;
    const struct time_text time = text_time(wall_of(slice), 6, timeline->utc);
    if (!timeline->has_heading)
        printf("%-*s  CPU  %-16s %7s %10s %10s %10s  %-15s  WOKEN BY\n", (int)strlen(time.text),
               "FROM", "TASK", "TID", "SLEEP", "WAIT", "RUN", "THEN");
    timeline->has_heading = true;

    const struct task *waker = waker_of(timeline, slice);
    const uint64_t uncertainty = time_add(slice->from.error, slice->until.error);
    text_print(
        stdout, "%s  %3" PRId32 "  %-16s %7" PRId32 " %10s %10s %10s  %-15s  ", time.text,
        slice->cpu, slice->task->comm, slice->task->tid,
        slice->is_sleep_known ? quantity_duration(slice->ready.time - slice->left.time).text : "-",
        slice->is_wait_known ? quantity_duration(slice->from.time - slice->ready.time).text : "-",
        quantity_duration(slice->until.time - slice->from.time).text,
        task_state_name(slice->state));
    if (waker)
        text_print(stdout, "%s %" PRId32, waker->comm, waker->tid);
    else
        putchar('-');
    if (uncertainty)
        printf("  (run ±%s)", quantity_duration(uncertainty).text);
    putchar('\n');
    return ferror(stdout) ? error_set(error, -EIO, "cannot write standard output") : 0;
}

int timeline_print(struct reader *reader, const struct invocation *invocation, struct error *error)
{
    struct timeline timeline = {.json.out = stdout, .utc = invocation->utc};
    int result = tracker_new(reader, false, invocation->json ? print_json : print_text, &timeline,
                             &timeline.tracker, error);
    if (result == 0)
        result = tracker_read(timeline.tracker, error);
    tracker_free(timeline.tracker);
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
    if (!slice->is_selected)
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
    json_begin_object(&timeline->json, NULL);
    json_put_signed(&timeline->json, "cpu", slice->cpu);
    put_details(timeline, slice);
    const char *arguments = trace_end_arguments(&timeline->json);
    if (!arguments)
        return error_no_memory(error);
    trace_write_slice(timeline->trace, track, "sched", slice->task->comm, slice->from.time,
                      slice->until.time, arguments);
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
    const int result = tracker_new(reader, false, write_slice, timeline, &timeline->tracker, error);
    if (result == -EINVAL)
        text_warn("no scheduler slices: %s", error->message);
    return result == -ENOMEM ? result : 0;
}

static int add_to_trace(void *state, const struct sample *sample, struct error *error)
{
    const struct timeline *timeline = state;
    return timeline->tracker ? tracker_add_sample(timeline->tracker, sample, error) : 0;
}

static int finish_trace(void *state, struct error *error)
{
    const struct timeline *timeline = state;
    return timeline->tracker ? tracker_finish(timeline->tracker, error) : 0;
}

static void free_trace(void *state)
{
    struct timeline *timeline = state;
    if (!timeline)
        return;
    tracker_free(timeline->tracker);
    buffer_free(&timeline->json.pending);
    map_free(&timeline->named_cpus);
    free(timeline);
}

const struct trace_part timeline_trace_part = {.begin = begin_trace,
                                               .add_sample = add_to_trace,
                                               .finish = finish_trace,
                                               .free = free_trace,
                                               .is_unfiltered = true};
