#include "client/sched/tracker.h"

#include "client/cli/text.h"
#include "client/sched/blind_spots.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

/* Of prev_state and common_flags, on every architecture. */
enum {
    STATE_ANY = 0xff, /* a bit above these marks preemption */
    STATE_UNINTERRUPTIBLE = 0x02,
    STATE_DEAD_OR_ZOMBIE = 0x30,
    STATE_DEAD_BEFORE_4_14 = 0x40,
    STATE_IDLE_BEFORE_4_14 = 0x400,
    FLAGS_IN_INTERRUPT = 0x08 | 0x10 | 0x40,
    MAX_CPUS = 65536,
};

struct tracked_task {
    struct task task;
    int32_t cpu; /* NO_CPU unless it is running */
    enum task_state state;
    struct moment left;
    struct wakeup wakeup; /* since it last got a CPU */
    uint64_t run_time;
    bool is_exiting;
    bool is_selected;
};

struct tracked_cpu {
    bool is_known;
    uint32_t task; /* NO_TASK while it idles */
    struct slice slice;
};

struct tracker {
    struct reader *reader;
    struct sched_events events;
    slice_visitor *visit;
    void *context;
    ARRAY(struct tracked_task) tasks;
    uint64_t order;
    uint64_t broken_slices;

    /* Of the boot being read. */
    const struct source *source; /* NULL before its first sample */
    struct map living;           /* from tid to task */
    ARRAY(struct tracked_cpu) cpus;
    struct blind_spots spots;
    struct moment first;
    struct moment now;
    int64_t wall_offset;
};

const char *task_state_name(enum task_state state)
{
    static const char *const names[] = {"unknown",         "new",   "preempted", "sleeping",
                                        "uninterruptible", "exited"};
    return names[state];
}

void task_put_json(struct json_writer *json, const struct task *task)
{
    json_put_text(json, "host", task->source->host_name);
    if (task->pid != NO_PID)
        json_put_signed(json, "pid", task->pid);
    json_put_signed(json, "tid", task->tid);
    json_put_text(json, "comm", task->comm);
}

int tracker_new(struct reader *reader, bool needs_wakeups, slice_visitor *visit, void *context,
                struct tracker **tracker, struct error *error)
{
    CLEANUP(tracker_free_pointer) struct tracker *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    *made = (struct tracker){.reader = reader, .visit = visit, .context = context};
    const int result = sched_events_find(&made->events, reader, needs_wakeups, error);
    if (result == 0)
        *tracker = TAKE_POINTER(made);
    return result;
}

void tracker_free(struct tracker *tracker)
{
    if (!tracker)
        return;
    free(tracker->events.sources);
    ARRAY_FREE(&tracker->tasks);
    ARRAY_FREE(&tracker->cpus);
    map_free(&tracker->living);
    blind_spots_release(&tracker->spots);
    free(tracker);
}

const struct task *tracker_task(const struct tracker *tracker, uint32_t index)
{
    return &tracker->tasks.items[index].task;
}

const struct sched_events *tracker_events(const struct tracker *tracker)
{
    return &tracker->events;
}

uint64_t tracker_broken_slices(const struct tracker *tracker)
{
    return tracker->broken_slices;
}

static uint64_t number_of(const struct field *field, const struct sample *sample)
{
    return field ? sample->values[field->first_value].number : 0;
}

/* Brings the name of a task that was met up to date. NULL for the idle task. */
static struct tracked_task *task_of(struct tracker *tracker, const struct sample *sample,
                                    const struct field *tid_field, const struct field *comm_field)
{
    const int32_t tid = (int32_t)number_of(tid_field, sample);
    const uint32_t index = map_get(&tracker->living, (uint32_t)tid, 0);
    if (index == MAP_MISSING)
        return NULL;
    struct tracked_task *task = &tracker->tasks.items[index];
    if (comm_field)
        *stpncpy(task->task.comm, field_text(comm_field, sample->values), TASK_COMM_SIZE - 1) =
            '\0';
    return task;
}

static bool meet_task(struct tracker *tracker, const struct sample *sample,
                      const struct field *tid_field)
{
    const int32_t tid = (int32_t)number_of(tid_field, sample);
    if (tid <= 0 || map_get(&tracker->living, (uint32_t)tid, 0) != MAP_MISSING)
        return true;
    /* Until a sample of its own says more, the task is selected only if a nameless one would be. */
    static const struct process no_process;
    struct sample nameless = *sample;
    nameless.tid = tid;
    nameless.pid = NO_PID;
    nameless.comm = NULL;
    nameless.process = &no_process;
    const struct tracked_task task = {
        .task = {(uint32_t)tracker->tasks.count, tid, NO_PID, .source = sample->source},
        .cpu = NO_CPU,
        .is_selected = reader_selects(tracker->reader, &nameless)};
    return ARRAY_PUSH(&tracker->tasks, task) &&
           map_put(&tracker->living, (uint32_t)tid, 0, task.task.index);
}

/* A sample's own process is that of the task that is running, unless it is all but gone. */
static void learn_from(const struct tracker *tracker, struct tracked_task *task,
                       const struct sample *sample)
{
    if (task->task.pid != NO_PID && (sample->pid <= 0 || sample->tid <= 0))
        return;
    task->task.pid = sample->pid > 0 ? sample->pid : NO_PID;
    task->is_selected = reader_selects(tracker->reader, sample);
    if (!task->task.comm[0] && sample->comm)
        *stpncpy(task->task.comm, sample->comm, TASK_COMM_SIZE - 1) = '\0';
}

static enum task_state state_of(uint64_t bits, bool is_exiting)
{
    if (!(bits & STATE_ANY))
        return TASK_PREEMPTED;
    if (bits & STATE_DEAD_OR_ZOMBIE || (is_exiting && bits & STATE_DEAD_BEFORE_4_14))
        return TASK_EXITED;
    return bits & STATE_UNINTERRUPTIBLE && !(bits & STATE_IDLE_BEFORE_4_14) ? TASK_UNINTERRUPTIBLE
                                                                            : TASK_SLEEPING;
}

static int end_slice(struct tracker *tracker, struct slice *slice, struct tracked_task *task,
                     enum task_state state, struct error *error)
{
    slice->task = &task->task;
    slice->wall_offset = tracker->wall_offset;
    slice->until = tracker->now;
    slice->until.time = MAX(slice->until.time, slice->from.time);
    slice->state = state;
    slice->is_selected = task->is_selected;
    slice->run_time_before = task->run_time;
    task->run_time += slice->until.time - slice->from.time;
    return tracker->visit(tracker->context, slice, error);
}

static int switch_out(struct tracker *tracker, const struct sample *sample,
                      const struct sched_layout *layout, struct error *error)
{
    struct tracked_cpu *cpu = &tracker->cpus.items[sample->cpu];
    struct tracked_task *task =
        task_of(tracker, sample, layout->previous_tid, layout->previous_comm);
    const uint32_t index = task ? task->task.index : NO_TASK;
    if (!cpu->is_known) {
        cpu->task = task && task->state == TASK_UNKNOWN && !task->wakeup.at.time ? index : NO_TASK;
        cpu->slice = (struct slice){.cpu = sample->cpu, .from = tracker->first, .is_cut = true};
    }
    if (cpu->task != index && cpu->task != NO_TASK) {
        struct tracked_task *vanished = &tracker->tasks.items[cpu->task];
        if (vanished->cpu == sample->cpu)
            *vanished =
                (struct tracked_task){vanished->task, NO_CPU, .run_time = vanished->run_time,
                                      .is_selected = vanished->is_selected};
        tracker->broken_slices++;
    }
    if (!task)
        return 0;

    learn_from(tracker, task, sample);
    const enum task_state state = state_of(number_of(layout->state, sample), task->is_exiting);
    int result = 0;
    if (cpu->task == index &&
        blind_spots_saw_all(&tracker->spots, sample->cpu, cpu->slice.from.time))
        result = end_slice(tracker, &cpu->slice, task, state, error);
    else
        tracker->broken_slices++;
    if (task->cpu == NO_CPU)
        task->wakeup = (struct wakeup){0};
    /* By estimated times, it may seem to run on another CPU already. */
    if (task->cpu == sample->cpu || task->cpu == NO_CPU) {
        task->cpu = NO_CPU;
        task->state = state;
        task->left = tracker->now;
    }
    if (state == TASK_EXITED)
        map_remove(&tracker->living, (uint32_t)task->task.tid, 0);
    return result;
}

static void switch_in(struct tracker *tracker, const struct sample *sample,
                      const struct sched_layout *layout)
{
    struct tracked_cpu *cpu = &tracker->cpus.items[sample->cpu];
    struct tracked_task *task = task_of(tracker, sample, layout->tid, layout->comm);
    *cpu = (struct tracked_cpu){
        true, task ? task->task.index : NO_TASK, {.cpu = sample->cpu, .from = tracker->now}};
    if (!task)
        return;
    struct slice *slice = &cpu->slice;
    const bool is_woken = task->wakeup.at.time && task->state != TASK_PREEMPTED;
    if (task->cpu == NO_CPU) {
        slice->earlier_state =
            is_woken && task->state == TASK_UNKNOWN ? TASK_SLEEPING : task->state;
        slice->left = task->left;
        slice->wakeup = is_woken ? task->wakeup : (struct wakeup){0};
        /* A wakeup can catch a task that is still on its way off the CPU. */
        slice->ready = task->state == TASK_PREEMPTED            ? task->left
                       : !is_woken                              ? slice->from
                       : task->wakeup.at.time < task->left.time ? task->left
                                                                : task->wakeup.at;
        slice->ready.time = MIN(slice->ready.time, slice->from.time);
        slice->left.time = MIN(slice->left.time, slice->ready.time);
        slice->is_wait_known = (is_woken || task->state == TASK_PREEMPTED) &&
                               blind_spots_saw_all(&tracker->spots, NO_CPU, slice->ready.time);
        slice->is_sleep_known = task_state_is_sleep(task->state) &&
                                blind_spots_saw_all(&tracker->spots, NO_CPU, slice->left.time);
    }
    task->cpu = sample->cpu;
    task->wakeup = (struct wakeup){0};
}

static void wake(struct tracker *tracker, const struct sample *sample,
                 const struct sched_layout *layout, enum sched_kind kind)
{
    struct tracked_task *task = task_of(tracker, sample, layout->tid, layout->comm);
    if (!task)
        return;
    if (kind != SCHED_EVENT_WAKING && task->state == TASK_UNKNOWN && task->cpu == NO_CPU)
        task->state = TASK_NEW;
    const struct tracked_cpu *cpu = &tracker->cpus.items[sample->cpu];
    task->wakeup = (struct wakeup){.at = tracker->now, .waker = NO_TASK};
    if (!cpu->is_known || cpu->task == NO_TASK || cpu->task == task->task.index ||
        number_of(layout->flags, sample) & FLAGS_IN_INTERRUPT)
        return;
    task->wakeup.waker = cpu->task;
    task->wakeup.waker_run_time = tracker->tasks.items[cpu->task].run_time +
                                  time_subtract(tracker->now.time, cpu->slice.from.time);
}

int tracker_finish(struct tracker *tracker, struct error *error)
{
    int result = 0;
    ARRAY_FOR_EACH(cpu, &tracker->cpus) {
        if (result != 0 || !cpu->is_known || cpu->task == NO_TASK)
            continue;
        cpu->slice.is_cut = true;
        if (blind_spots_saw_all(&tracker->spots, cpu->slice.cpu, cpu->slice.from.time))
            result = end_slice(tracker, &cpu->slice, &tracker->tasks.items[cpu->task], TASK_UNKNOWN,
                               error);
    }
    tracker->source = NULL;
    tracker->cpus.count = 0;
    map_clear(&tracker->living);
    blind_spots_release(&tracker->spots);
    return result;
}

static bool advance(struct tracker *tracker, const struct sample *sample)
{
    const uint64_t error = MAX(sample->time - sample->time_min, sample->time_max - sample->time);
    tracker->now = (struct moment){sample->time, error, ++tracker->order};
    tracker->wall_offset = sample->segment->wall_offset;
    if (!tracker->source)
        tracker->first = tracker->now;
    tracker->source = sample->source;
    while (tracker->cpus.count <= (size_t)sample->cpu)
        if (!ARRAY_PUSH(&tracker->cpus, (struct tracked_cpu){.task = NO_TASK}))
            return false;
    return blind_spots_advance(&tracker->spots, &tracker->events, sample) == 0;
}

int tracker_add_sample(struct tracker *tracker, const struct sample *sample, struct error *error)
{
    const struct sched_layout *layouts = tracker->events.sources[sample->source->index].layouts;
    if (!layouts[SCHED_EVENT_SWITCH].is_present || sample->cpu < 0 || sample->cpu >= MAX_CPUS)
        return 0;
    const enum sched_kind kind = sched_kind_of(&tracker->events, sample);
    const struct sched_layout *layout = &layouts[kind];
    const bool is_next_boot = tracker->source && tracker->source->boot != sample->source->boot;
    int result = is_next_boot ? tracker_finish(tracker, error) : 0;
    /* Events start one by one, so only the first switch shows that switches are being recorded. */
    if (result != 0 || (!tracker->source && kind != SCHED_EVENT_SWITCH))
        return result;
    if (kind == SCHED_EVENT_FORK)
        map_remove(&tracker->living, (uint32_t)number_of(layout->tid, sample), 0);
    if (!advance(tracker, sample) || !meet_task(tracker, sample, layout->tid) ||
        !meet_task(tracker, sample, layout->previous_tid))
        return error_no_memory(error);

    const uint32_t running = tracker->cpus.items[sample->cpu].task;
    if (kind == SCHED_EVENT_SWITCH) {
        result = switch_out(tracker, sample, layout, error);
        switch_in(tracker, sample, layout);
        return result < 0 ? result : 1;
    }
    if (running != NO_TASK && tracker->tasks.items[running].task.tid == sample->tid)
        learn_from(tracker, &tracker->tasks.items[running], sample);
    if (kind == SCHED_EVENT_EXIT) {
        struct tracked_task *task = task_of(tracker, sample, layout->tid, layout->comm);
        if (task)
            task->is_exiting = true;
    } else if (kind != SCHED_EVENT_OTHER) {
        wake(tracker, sample, layout, kind);
    }
    return 0;
}

static int take_sample(void *context, const struct sample *sample, struct error *error)
{
    const int result = tracker_add_sample(context, sample, error);
    return MIN(result, 0);
}

int tracker_read(struct tracker *tracker, struct error *error)
{
    const struct consumer consumer = {
        .flags = READ_ORDERED_BY_BOOT | READ_UNFILTERED, .context = tracker, .sample = take_sample};
    int result = reader_read(tracker->reader, &consumer, error);
    if (result == 0)
        result = tracker_finish(tracker, error);
    if (result < 0)
        return result;
    if (tracker->tasks.count == 0)
        return error_set(error, -ENODATA, "the recording holds no sample of sched:sched_switch%s",
                         tracker->order ? " that names a task" : " with its CPU");

    const struct sched_events *events = &tracker->events;
    if (events->untimed_switch)
        text_warn("%s has no exact times, so all durations are estimates: record it with time=1",
                  events->untimed_switch);
    if (events->untimed_wakeup)
        text_warn("%s has no exact times, so waits are estimates and short ones are missed: record "
                  "it with time=1",
                  events->untimed_wakeup);
    if (!events->has_wakeups)
        text_warn("without sched:sched_waking or sched:sched_wakeup, the wait after a wakeup "
                  "counts as sleep");
    if (tracker->broken_slices)
        text_warn("slices left out, because a switch into or out of them is missing: %s",
                  quantity_count(tracker->broken_slices).text);
    return 0;
}
