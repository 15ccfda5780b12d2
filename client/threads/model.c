#include "client/threads/model.h"

#include "client/read/budget.h"
#include "client/read/segment_state.h"
#include "lib/base/clock.h"
#include "lib/base/map.h"

#define MAX_CPUS 65536

struct thread_record {
    struct sched_thread thread;
    const struct process_info *process; /* lasting; or NULL */
    bool is_selected;
    bool is_exiting;
    uint64_t run_time;

    int32_t cpu; /* NO_CPU unless it is running */
    enum thread_state state;
    struct moment left;
    struct wakeup wakeup; /* the last since it got a CPU */
    /* The end of the last sleep that had no wakeup, since an untimed one may be placed later. */
    uint64_t unexplained_until;
};

struct cpu_record {
    bool is_known;
    bool was_offline;
    uint32_t thread; /* NO_THREAD while it idles */
    struct slice slice;
    uint64_t blind_until;
    uint64_t seen_at;

    /* Its last switch. */
    const struct event_description *switch_event;
    uint64_t switched_at;
    int32_t previous_tid;
    int32_t next_tid;
    uint32_t previous;
};

struct thread_model {
    struct reader *reader;
    struct thread_visitor visitor;
    ARRAY(struct thread_record) threads;
    struct thread_counts counts;
    uint64_t charged;
    uint64_t order;

    struct map living; /* from tid to thread */
    ARRAY(struct cpu_record) cpus;
    const struct followed_origin *origin; /* of the last sample */
    struct moment now;
    int64_t wall_offset;
    uint64_t counting_from;     /* TIME_NEVER while samples only set the state */
    uint64_t blind_until;       /* the end of the latest gap on any CPU */
    uint64_t all_blind_until;   /* the end of the latest gap on all of them */
    struct moment first_switch; /* since then; its time is 0 until there is one */
};

struct thread_model *thread_model_new(struct reader *reader, struct thread_visitor visitor)
{
    struct thread_model *model = malloc(sizeof *model);
    if (model)
        *model = (struct thread_model){.reader = reader, .visitor = visitor};
    return model;
}

void thread_model_free(struct thread_model *model)
{
    if (!model)
        return;
    ARRAY_FREE(&model->threads);
    ARRAY_FREE(&model->cpus);
    map_free(&model->living);
    free(model);
}

const struct sched_thread *thread_model_thread(const struct thread_model *model, uint32_t index)
{
    return &model->threads.items[index].thread;
}

const struct thread_counts *thread_model_counts(const struct thread_model *model)
{
    return &model->counts;
}

void thread_model_reset(struct thread_model *model)
{
    map_clear(&model->living);
    model->cpus.count = 0;
    model->counting_from = TIME_NEVER;
    model->blind_until = model->all_blind_until = 0;
    model->first_switch = model->now = (struct moment){0};
}

void thread_model_start_counting(struct thread_model *model, uint64_t time, int64_t wall_offset)
{
    model->counting_from = time;
    model->wall_offset = wall_offset;
}

static bool is_counting(const struct thread_model *model)
{
    return model->counting_from != TIME_NEVER;
}

static bool has_all_switches(const struct thread_model *model)
{
    return model->origin->limit == LIMIT_NONE;
}

static uint64_t number_of(const struct field *field, const struct sample *sample)
{
    return field ? sample->values[field->first_value].number : 0;
}

static struct thread_record *thread_at(const struct thread_model *model, uint32_t index)
{
    return index == NO_THREAD ? NULL : &model->threads.items[index];
}

/* Telling of slices */

static void clip(struct moment *moment, uint64_t earliest)
{
    if (moment->time < earliest)
        *moment = (struct moment){.time = earliest, .order = moment->order};
}

/* Clips the slice to the window, and passes on whatever is left of it. */
static int tell(struct thread_model *model, struct slice slice, struct thread_record *record,
                struct error *error)
{
    const uint64_t start = model->counting_from;
    struct pause *pause = &slice.pause;
    if (slice.until.time < start)
        return 0;
    if (slice.from.time < start) {
        *pause = (struct pause){0};
        slice.is_cut = true;
    }
    pause->whole_sleep = pause->has_sleep ? pause->ready.time - pause->left.time : 0;
    pause->whole_wait = pause->has_wait ? slice.from.time - pause->ready.time : 0;
    clip(&pause->left, start);
    clip(&pause->ready, start);
    clip(&slice.from, start);
    if (!slice.has_run && !pause->has_sleep && !pause->has_wait)
        return 0;
    model->counts.slices++;
    slice.thread = &record->thread;
    slice.wall_offset = model->wall_offset;
    slice.is_selected = record->is_selected;
    slice.run_time_before = record->run_time;
    record->run_time += slice.until.time - slice.from.time;
    return model->visitor.slice(model->visitor.context, &slice, error);
}

static int tell_pause(struct thread_model *model, struct thread_record *record, struct pause pause,
                      struct moment end, struct error *error)
{
    const struct slice slice = {.pause = pause, .cpu = NO_CPU, .from = end, .until = end};
    return tell(model, slice, record, error);
}

/* Pauses */

static uint64_t earliest_time(const struct wakeup *wakeup)
{
    return wakeup->at.time - wakeup->at.error;
}

/* Whether it was woken after it had left its CPU, beyond doubt. */
static bool is_surely_woken(const struct thread_record *record)
{
    return record->wakeup.at.time && earliest_time(&record->wakeup) >= record->left.time;
}

/* The pause that the thread is in, as it is if it ends at `end`. */
static struct pause pause_until(const struct thread_model *model,
                                const struct thread_record *record, struct moment end)
{
    struct pause pause = {.state = record->state, .left = record->left, .ready = end};
    const bool is_preempted = record->state == THREAD_PREEMPTED;
    if (is_preempted) {
        pause.ready = record->left;
    } else if (record->wakeup.at.time) {
        pause.wakeup = record->wakeup;
        pause.ready = record->wakeup.at;
        clip(&pause.ready, record->left.time);
        pause.state = record->state == THREAD_UNKNOWN ? THREAD_SLEEPING : record->state;
    }
    if (pause.ready.time > end.time) {
        pause.ready.error = time_subtract(pause.ready.error, pause.ready.time - end.time);
        pause.ready.time = end.time;
    }
    pause.left.time = MIN(pause.left.time, pause.ready.time);
    if (pause.wakeup.at.time && record->left.time)
        pause.ready.error = MIN(pause.ready.error, pause.ready.time - pause.left.time);
    pause.has_sleep = thread_state_is_sleep(record->state) && pause.left.time >= model->blind_until;
    pause.has_wait = (is_preempted || pause.wakeup.at.time) &&
                     time_subtract(pause.ready.time, pause.ready.error) >= model->blind_until;
    return pause;
}

static void forget_pause(struct thread_record *record)
{
    record->state = THREAD_UNKNOWN;
    record->left = (struct moment){0};
    record->wakeup = (struct wakeup){0};
}

/* For a thread that got a CPU unseen. Only a sleep that a wakeup ended is still known. */
static int abandon_pause(struct thread_model *model, struct thread_record *record,
                         struct error *error)
{
    struct pause pause = pause_until(model, record, model->now);
    const bool is_ended = pause.wakeup.at.time && is_surely_woken(record);
    model->counts.unended_pauses += is_counting(model) && record->is_selected &&
                                    record->left.time && (pause.has_sleep || pause.has_wait) &&
                                    !is_ended;
    forget_pause(record);
    pause.has_wait = false;
    return is_ended ? tell_pause(model, record, pause, pause.ready, error) : 0;
}

/* A thread that was woken and nothing more may have been on its CPU all along. */
static bool may_be_running(const struct thread_model *model, const struct thread_record *record)
{
    const size_t cpu = (size_t)record->wakeup.target_cpu;
    return record->state == THREAD_UNKNOWN &&
           (cpu >= model->cpus.count || !model->cpus.items[cpu].is_known);
}

/* Tells of a pause that is still going on, as far as the absence of events proves it. */
static int cut_pause(struct thread_model *model, struct thread_record *record, struct moment end,
                     uint64_t *count, struct error *error)
{
    if (!is_surely_woken(record) || may_be_running(model, record))
        record->wakeup = (struct wakeup){0};
    const bool is_asleep = thread_state_is_sleep(record->state) && !record->wakeup.at.time;
    if (!has_all_switches(model) && !(is_asleep && model->origin->has_all_wakeups))
        return abandon_pause(model, record, error);
    struct pause pause = pause_until(model, record, end);
    pause.is_open = true;
    forget_pause(record);
    *count += is_counting(model) && record->is_selected && (pause.has_sleep || pause.has_wait);
    return tell_pause(model, record, pause, end, error);
}

static int cut_pauses(struct thread_model *model, struct moment end, uint64_t *count,
                      struct error *error)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < model->living.capacity; i++) {
        struct thread_record *record = thread_at(model, model->living.slots[i].value);
        if (record && record->cpu == NO_CPU)
            result = cut_pause(model, record, end, count, error);
    }
    return result;
}

/* Runs */

/* Ends the CPU's slice. If `is_seen` is false its end is not known, and only its pause counts. */
static int end_slice(struct thread_model *model, struct cpu_record *cpu, bool is_seen,
                     struct moment end, struct error *error)
{
    struct thread_record *record = thread_at(model, cpu->thread);
    struct slice slice = cpu->slice;
    cpu->thread = NO_THREAD;
    if (!record)
        return 0;
    if (record->cpu == slice.cpu) {
        record->cpu = NO_CPU;
        if (slice.state == THREAD_UNKNOWN)
            forget_pause(record);
    }
    clip(&end, slice.from.time);
    is_seen &= slice.from.time >= MAX(cpu->blind_until, model->all_blind_until);
    slice.is_cut |= slice.state == THREAD_UNKNOWN;
    model->counts.broken_slices += is_counting(model) && !is_seen;
    if (!is_seen || (slice.is_cut && end.time == slice.from.time))
        return tell_pause(model, record, slice.pause, slice.from, error);
    slice.has_run = true;
    slice.until = end;
    return tell(model, slice, record, error);
}

/* Tells of a run that is still going on, and forgets what the CPU is doing. */
static int cut_slice(struct thread_model *model, struct cpu_record *cpu, struct moment end,
                     struct error *error)
{
    const struct thread_record *record = thread_at(model, cpu->thread);
    cpu->is_known = false;
    return record ? end_slice(model, cpu, record->cpu == cpu->slice.cpu && has_all_switches(model),
                              end, error)
                  : 0;
}

static void begin_slice(struct cpu_record *cpu, struct thread_record *record, struct slice slice)
{
    cpu->is_known = true;
    cpu->thread = record ? record->thread.index : NO_THREAD;
    cpu->slice = slice;
    if (!record)
        return;
    forget_pause(record);
    record->cpu = slice.cpu;
}

/* Any sample shows which thread is on its CPU. Some kernels leave out some threads' switches. */
static int see_running(struct thread_model *model, const struct sample *sample,
                       struct thread_record *record, struct error *error)
{
    const int32_t number = sample->cpu;
    struct cpu_record *cpu = &model->cpus.items[number];
    if (cpu->is_known && thread_at(model, cpu->thread) == record)
        return 0;
    /* With no switch on this CPU while others were recorded, the thread has held it throughout. */
    const bool is_unbroken = !cpu->is_known && has_all_switches(model) && record &&
                             record->state == THREAD_UNKNOWN && record->cpu == NO_CPU &&
                             model->first_switch.time;
    const struct moment seen = {.time = sample->time_max, .order = model->now.order};
    const struct slice slice = {
        .cpu = number, .from = is_unbroken ? model->first_switch : seen, .is_cut = true};
    model->counts.broken_slices += is_counting(model) && cpu->is_known && record;
    int result = end_slice(model, cpu, false, model->now, error);
    if (result == 0 && record && record->cpu == NO_CPU)
        result = abandon_pause(model, record, error);
    /* By estimated times, it may seem to run on another CPU already. */
    const int32_t elsewhere = record ? record->cpu : NO_CPU;
    begin_slice(cpu, record, slice);
    if (elsewhere != NO_CPU && model->now.error)
        record->cpu = elsewhere;
    return result;
}

int thread_model_stop_counting(struct thread_model *model, uint64_t time, struct error *error)
{
    const struct moment end = {.time = time, .order = ++model->order};
    uint64_t open = 0;
    int result = cut_pauses(model, end, &open, error);
    ARRAY_FOR_EACH(cpu, &model->cpus)
        if (result == 0)
            result = cut_slice(model, cpu, end, error);
    return result;
}

/* Gaps */

static struct cpu_record *reach_cpu(struct thread_model *model, int32_t number)
{
    while (model->cpus.count <= (size_t)number)
        if (!ARRAY_PUSH(&model->cpus, (struct cpu_record){.thread = NO_THREAD}))
            return NULL;
    return &model->cpus.items[number];
}

/* A thread that is off the CPUs may run unseen on any that is not recorded. */
static int go_blind(struct thread_model *model, int32_t number, uint64_t from, uint64_t until,
                    struct error *error)
{
    const struct moment end = {.time = from, .order = ++model->order};
    int result = from > model->blind_until
                     ? cut_pauses(model, end, &model->counts.pauses_at_gaps, error)
                     : 0;
    ARRAY_FOR_EACH(cpu, &model->cpus) {
        if (result != 0 || (number != NO_CPU && cpu != &model->cpus.items[number]))
            continue;
        const uint64_t lost =
            model->counts.broken_slices + (is_counting(model) && cpu->thread != NO_THREAD);
        result = cut_slice(model, cpu, end, error);
        model->counts.broken_slices = lost;
        cpu->blind_until = MAX(cpu->blind_until, until);
    }
    model->blind_until = MAX(model->blind_until, until);
    if (number == NO_CPU)
        model->all_blind_until = MAX(model->all_blind_until, until);
    model->first_switch = (struct moment){0};
    return result;
}

int thread_model_add_gap(struct thread_model *model, const struct gap_note *gap,
                         struct error *error)
{
    const bool has_cpu = gap->cpu >= 0 && gap->cpu < MAX_CPUS;
    struct cpu_record *cpu = has_cpu ? reach_cpu(model, gap->cpu) : NULL;
    if (has_cpu && !cpu)
        return error_no_memory(error);
    /* An offline CPU runs nothing, so it hides nothing until it comes back. */
    if (cpu && strcmp(gap->cause, GAP_CPU_OFFLINE) == 0) {
        cpu->was_offline = true;
        cpu->blind_until = MAX(cpu->blind_until, gap->until);
        return cut_slice(model, cpu, (struct moment){.time = gap->from}, error);
    }
    /* A checkpoint keeps nothing from before a gap on any CPU, and must give the same state. */
    return go_blind(model, cpu && is_counting(model) ? gap->cpu : NO_CPU, gap->from, gap->until,
                    error);
}

/* Threads */

static void set_comm(struct sched_thread *thread, const char *comm)
{
    *stpncpy(thread->comm, comm, THREAD_COMM_SIZE - 1) = '\0';
}

/* Sets `index` to NO_THREAD for the idle thread. */
static bool meet(struct thread_model *model, const struct sample *sample,
                 const struct field *tid_field, const struct field *comm_field, uint32_t *index)
{
    const int32_t tid = (int32_t)number_of(tid_field, sample);
    *index = tid > 0 ? map_get(&model->living, (uint32_t)tid, 0) : NO_THREAD;
    if (tid > 0 && *index == MAP_MISSING) {
        *index = (uint32_t)model->threads.count;
        const struct thread_record record = {
            .thread = {*index, tid, NO_PID, .origin = sample->origin}, .cpu = NO_CPU};
        if (!ARRAY_PUSH(&model->threads, record) ||
            !map_put(&model->living, (uint32_t)tid, 0, *index))
            return false;
    }
    if (tid > 0 && comm_field)
        set_comm(&model->threads.items[*index].thread, field_text(comm_field, sample->values));
    return true;
}

/* A sample's process is that of the thread that is running, unless that is all but gone. */
static void learn_from_own(const struct thread_model *model, struct thread_record *record,
                           const struct sample *sample)
{
    if (record->thread.pid != NO_PID && (sample->pid <= 0 || sample->tid <= 0))
        return;
    record->thread.pid = sample->pid > 0 ? sample->pid : NO_PID;
    record->process = sample->process;
    record->is_selected = reader_selects(model->reader, sample);
    if (!record->thread.comm[0] && sample->comm)
        set_comm(&record->thread, sample->comm);
}

/* A thread that another's sample names may have none of its own. This stands in for one. */
static struct sample as_own(const struct thread_model *model, struct thread_record *record,
                            const struct sched_event *event, const struct sample *sample)
{
    static const struct process_info no_process;
    /* In a PID namespace, notes and tracepoints number threads differently. */
    const bool ids_agree = sample->tid == (int32_t)number_of(event->current, sample);
    const struct thread_note *note =
        !record->process && ids_agree
            ? segment_thread(sample->segment, record->thread.tid, sample->time)
            : NULL;
    if (note && note->pid > 0) {
        record->thread.pid = note->pid;
        record->process = segment_process(sample->segment, note->pid, sample->time);
    }
    struct sample own = *sample;
    own.tid = record->thread.tid;
    own.pid = record->thread.pid;
    own.comm = reader_keep_text(model->reader, record->thread.comm);
    own.process = record->process ? record->process : &no_process;
    own.stack = NULL;
    if (event->target_cpu)
        own.cpu = (int32_t)number_of(event->target_cpu, sample);
    return own;
}

static void learn_from_other(const struct thread_model *model, struct thread_record *record,
                             const struct sched_event *event, const struct sample *sample)
{
    if (record->process && reader_selects_all(model->reader))
        return;
    const struct sample own = as_own(model, record, event, sample);
    record->is_selected = reader_selects(model->reader, &own);
}

/* Events */

static enum thread_state state_of(uint64_t bits, bool is_exiting)
{
    if (!(bits & SCHED_STATE_ANY))
        return THREAD_PREEMPTED;
    if (bits & SCHED_STATE_EXITED || (is_exiting && bits & SCHED_STATE_DEAD_BEFORE_4_14))
        return THREAD_EXITED;
    if (bits & SCHED_STATE_UNINTERRUPTIBLE)
        return bits & SCHED_STATE_IDLE_BEFORE_4_14 ? THREAD_IDLE : THREAD_UNINTERRUPTIBLE;
    return bits & SCHED_STATE_STOPPED ? THREAD_STOPPED
           : bits & SCHED_STATE_IDLE  ? THREAD_IDLE
                                      : THREAD_SLEEPING;
}

static int tell_leaving(const struct thread_model *model, uint32_t index,
                        const struct sample *sample, bool is_repeat, struct error *error)
{
    const struct thread_visitor *visitor = &model->visitor;
    const struct thread_record *record = thread_at(model, index);
    return record && visitor->leave
               ? visitor->leave(visitor->context, &record->thread, sample, is_repeat, error)
               : 0;
}

static int switch_out(struct thread_model *model, struct thread_record *record,
                      const struct sched_event *event, const struct sample *sample,
                      struct error *error)
{
    struct cpu_record *cpu = &model->cpus.items[sample->cpu];
    const enum thread_state state = state_of(number_of(event->state, sample), record->is_exiting);
    cpu->slice.state = state;
    const int result = end_slice(model, cpu, true, model->now, error);
    if (state == THREAD_EXITED)
        map_remove(&model->living, (uint32_t)record->thread.tid, 0);
    if (result != 0 || state == THREAD_EXITED || record->cpu != NO_CPU)
        return result;
    record->state = state;
    record->left = model->now;
    /* Most wakeups of a running thread only keep it from going to sleep. */
    if (time_add(record->wakeup.at.time, SCHED_EARLY_WAKEUP) < sample->time_min)
        record->wakeup = (struct wakeup){0};
    return tell_leaving(model, record->thread.index, sample, false, error);
}

static void switch_in(struct thread_model *model, struct thread_record *record,
                      const struct sched_event *event, const struct sample *sample)
{
    struct slice slice = {.cpu = sample->cpu, .from = model->now};
    if (record)
        learn_from_other(model, record, event, sample);
    if (record && record->cpu == NO_CPU) {
        slice.pause = pause_until(model, record, model->now);
        if (record->state != THREAD_PREEMPTED && !record->wakeup.at.time)
            record->unexplained_until = model->now.time;
    }
    begin_slice(&model->cpus.items[sample->cpu], record, slice);
}

/* For a thread that is woken from a sleep whose beginning was not seen. */
static int begin_at_wakeup(struct thread_model *model, struct thread_record *record,
                           const struct sched_event *event, const struct sample *sample,
                           struct error *error)
{
    forget_pause(record);
    record->state = event->kind == SCHED_EVENT_WAKING ? THREAD_UNKNOWN : THREAD_NEW;
    const struct sample own = as_own(model, record, event, sample);
    record->is_selected = reader_selects(model->reader, &own);
    return tell_leaving(model, record->thread.index, &own, false, error);
}

static int wake(struct thread_model *model, struct thread_record *record,
                const struct sched_event *event, const struct sample *sample, struct error *error)
{
    const struct cpu_record *cpu = &model->cpus.items[sample->cpu];
    const struct thread_record *waker = thread_at(model, cpu->thread);
    if (sample->time_min < record->unexplained_until || waker == record)
        return 0;
    int result = 0;
    /* Only a thread that has run since its last wakeup can be woken again. */
    if (sample->is_exact && thread_state_is_sleep(record->state) && is_surely_woken(record))
        result = abandon_pause(model, record, error);
    if (result == 0 && record->cpu == NO_CPU && record->left.time <= model->blind_until)
        result = begin_at_wakeup(model, record, event, sample, error);

    const bool is_from_interrupt =
        number_of(event->flags, sample) & SCHED_FLAGS_IN_INTERRUPT || sample->tid == 0;
    record->wakeup = (struct wakeup){
        .at = {sample->time_max, sample->time_max - sample->time_min, model->now.order},
        .is_from_interrupt = is_from_interrupt,
        .waker = NO_THREAD,
        .waker_comm = is_from_interrupt ? NULL : sample->comm,
        .target_cpu = event->target_cpu ? (int32_t)number_of(event->target_cpu, sample) : NO_CPU};
    if (waker && !is_from_interrupt) {
        const uint64_t running_since = MAX(cpu->slice.from.time, model->counting_from);
        record->wakeup.waker = waker->thread.index;
        record->wakeup.waker_run_time =
            waker->run_time + time_subtract(model->now.time, running_since);
    }
    return result;
}

static bool repeats_last_switch(struct cpu_record *cpu, const struct sched_event *event,
                                const struct sample *sample)
{
    const int32_t previous = (int32_t)number_of(event->current, sample);
    const int32_t next = (int32_t)number_of(event->tid, sample);
    if (cpu->switch_event != sample->description && cpu->previous_tid == previous &&
        cpu->next_tid == next && sample->time_min < time_add(cpu->switched_at, SCHED_SAME_SWITCH))
        return true;
    cpu->switch_event = sample->description;
    cpu->switched_at = sample->time_max;
    cpu->previous_tid = previous;
    cpu->next_tid = next;
    return false;
}

/* Moves the clock on, and goes blind for any loss that the sample itself reveals. */
static int advance(struct thread_model *model, struct cpu_record *cpu,
                   const struct sched_event *event, const struct sample *sample,
                   struct error *error)
{
    const uint64_t last_seen = MAX(cpu->seen_at, cpu->blind_until);
    int result = 0;
    if ((sample->follows_loss && cpu->blind_until < cpu->seen_at) || cpu->was_offline)
        result = go_blind(model, is_counting(model) ? sample->cpu : NO_CPU,
                          MIN(last_seen, sample->time), sample->time, error);
    const uint64_t slack = MAX(sample->time - sample->time_min, sample->time_max - sample->time);
    model->now = (struct moment){sample->time, slack, ++model->order};
    model->wall_offset = sample->segment->wall_offset;
    cpu->was_offline = false;
    cpu->seen_at = sample->time;
    if (event->kind == SCHED_EVENT_SWITCH && !model->first_switch.time &&
        sample->time >= model->blind_until)
        model->first_switch = model->now;
    return result;
}

int thread_model_add_sample(struct thread_model *model, const struct followed_origin *origin,
                            const struct sched_event *event, const struct sample *sample,
                            struct error *error)
{
    if (sample->cpu < 0 || sample->cpu >= MAX_CPUS)
        return 0;
    struct cpu_record *cpu = reach_cpu(model, sample->cpu);
    if (!cpu)
        return error_no_memory(error);
    const bool is_switch = event->kind == SCHED_EVENT_SWITCH;
    if (is_switch && repeats_last_switch(cpu, event, sample))
        return tell_leaving(model, cpu->previous, sample, true, error);
    model->origin = origin;
    int result = advance(model, cpu, event, sample, error);
    if (event->kind == SCHED_EVENT_FORK)
        map_remove(&model->living, (uint32_t)number_of(event->tid, sample), 0);

    const size_t known = model->threads.count;
    uint32_t current_index, other_index;
    if (!meet(model, sample, event->current, event->current_comm, &current_index) ||
        !meet(model, sample, event->tid, event->comm, &other_index))
        return error_no_memory(error);
    if (result == 0 && model->threads.count > known)
        result = reader_charge(model->reader, &model->charged,
                               ARRAY_WEIGHT(&model->threads) + map_weight(&model->living), error);
    struct thread_record *current = thread_at(model, current_index);
    struct thread_record *other = thread_at(model, other_index);
    if (current)
        learn_from_own(model, current, sample);
    if (result == 0 && event->current)
        result = see_running(model, sample, current, error);
    if (result != 0)
        return result;

    if (is_switch) {
        cpu->previous = current_index;
        result = current ? switch_out(model, current, event, sample, error) : 0;
        switch_in(model, other, event, sample);
    } else if (other && event->kind == SCHED_EVENT_EXIT) {
        other->is_exiting = true;
    } else if (other) {
        result = wake(model, other, event, sample, error);
    }
    return result;
}
