#include "client/explain/gather.h"

#include <signal.h>

#include "client/read/segment_state.h"
#include "client/threads/waits.h"
#include "lib/base/dictionary.h"
#include "lib/base/quantity.h"
#include "lib/format/process_events.h"

#define PARTS_OF_MEMORY 6 /* of which the records may fill one */
#define CHECK_EVERY 4096  /* samples */
#define SHORT_WAIT (5 * MILLISECOND)
#define KERNEL_THREADS_PARENT 2
/* A thread still runs for a while after the record of its exit. */
#define AFTER_EXIT SECOND

struct gather {
    struct reader *reader;
    struct call_tree *tree;
    struct gather_visitor visitor;
    struct gather_lacks *lacks;
    bool is_filtered;
    struct dictionary programs;

    struct past past;
    const struct event *clock; /* whose samples are this boot's ticks; or NULL */
    uint64_t turn_from;
    uint64_t samples;
    uint64_t charged;
};

/* ---- Boots ---- */

static bool has_event(const struct origin *origin, bool (*test)(const struct event_description *))
{
    ARRAY_FOR_EACH(event, &origin->stream->events)
        if (test(event) && origin->events[event - origin->stream->events.items]->is_selected)
            return true;
    return false;
}

static bool is_context(const struct event_description *event)
{
    return event->flags & EVENT_IS_CONTEXT;
}

static bool is_of_processes(const struct event_description *event)
{
    return event->flags & EVENT_IS_OF_PROCESSES;
}

static bool is_switch(const struct event_description *event)
{
    return event->tracepoint && strcmp(event->tracepoint, "sched:sched_switch") == 0;
}

/* How well its samples show time on a CPU; 0 if they do not. */
static int rank_as_clock(const struct event_description *event)
{
    const bool is_clock = event_is_clock(event);
    if (event->flags & (EVENT_IS_COUNTER | EVENT_IS_STAND_IN) || !(event->flags & EVENT_HAS_TID) ||
        (!is_clock && !(event->flags & EVENT_IS_REFERENCE && event->frequency)))
        return 0;
    return 1 + is_clock + 2 * !!(event->flags & EVENT_HAS_STACK);
}

static bool is_clock(const struct event_description *event)
{
    return rank_as_clock(event) > 0;
}

static bool boot_has(const struct reader *reader, uint32_t boot,
                     bool (*test)(const struct event_description *))
{
    ARRAY_FOR_EACH(span, &reader_coverage(reader)->spans)
        if (span->origin->boot == boot && has_event(span->origin, test))
            return true;
    return false;
}

static int compare_periods(const void *left, const void *right)
{
    return COMPARE(((const struct period *)left)->from, ((const struct period *)right)->from);
}

static bool find_spans(struct gather *gather, uint32_t boot)
{
    struct past *past = &gather->past;
    ARRAY_FOR_EACH(span, &reader_coverage(gather->reader)->spans) {
        if (span->origin->boot != boot ||
            !has_event(span->origin, past->is_from_switches ? is_switch : event_is_waits))
            continue;
        const char *scope = stream_attribute(span->origin->stream, "scope");
        if (scope && strcmp(scope, "system") != 0)
            gather->lacks->scope = scope;
        if (!ARRAY_PUSH(&past->spans, (struct period){span->from, span->until}))
            return false;
    }
    ARRAY_SORT(&past->spans, compare_periods);
    ARRAY_FOR_EACH(span, &past->spans) {
        if (span == past->spans.items)
            past->seen = *span;
        else
            span->from = MAX(span->from, past->seen.until);
        past->seen.until = MAX(past->seen.until, span->until);
    }
    return true;
}

static void choose_clock(struct gather *gather, uint32_t boot)
{
    int best = 0;
    gather->clock = NULL;
    ARRAY_FOR_EACH(span, &reader_coverage(gather->reader)->spans) {
        const struct origin *origin = span->origin;
        for (size_t i = 0; origin->boot == boot && i < origin->stream->events.count; i++) {
            const int rank = rank_as_clock(&origin->stream->events.items[i]);
            if (origin->events[i]->is_selected && rank > best) {
                best = rank;
                gather->clock = origin->events[i];
            }
        }
    }
}

static int end_boot(struct gather *gather, struct error *error)
{
    struct past *past = &gather->past;
    const int result =
        past->spans.count == 0
            ? 0
            : gather->visitor.study(gather->visitor.context, past,
                                    (struct period){gather->turn_from, TIME_NEVER}, error);
    past_release(past);
    return result;
}

static int enter_boot(struct gather *gather, const struct segment *segment, struct error *error)
{
    struct past *past = &gather->past;
    const uint32_t boot = segment->origin->boot;
    if (past->origin && past->origin->boot == boot)
        return 0;
    const int result = end_boot(gather, error);
    if (result < 0)
        return result;
    past->origin = segment->origin;
    past->is_from_switches = !boot_has(gather->reader, boot, event_is_waits);
    gather->turn_from = 0;
    choose_clock(gather, boot);
    if (!find_spans(gather, boot))
        return error_no_memory(error);
    struct gather_lacks *lacks = gather->lacks;
    if (boot_has(gather->reader, boot, is_clock) || past->spans.count > 0) {
        lacks->waits |= past->is_from_switches;
        lacks->ticks |= !gather->clock;
        lacks->context |= !boot_has(gather->reader, boot, is_context);
        lacks->signals |= !boot_has(gather->reader, boot, is_of_processes);
    }
    return 0;
}

/* The newest eighth is left for the next turn, which also keeps the eighth before it. */
static int make_room(struct gather *gather, uint64_t now, struct error *error)
{
    struct past *past = &gather->past;
    if (++gather->samples % CHECK_EVERY != 0)
        return 0;
    /* Arrays may be twice as large as what they hold, and a study needs tables of its own. */
    const uint64_t weight = past_weight(past);
    int result = reader_charge(gather->reader, &gather->charged,
                               2 * weight + call_tree_weight(gather->tree), error);
    if (result < 0 || weight < reader_memory_limit(gather->reader) / PARTS_OF_MEMORY ||
        now <= past->seen.from)
        return result;
    const uint64_t eighth = (now - past->seen.from) / 8, end = past->seen.until;
    const struct period turn = {gather->turn_from, MAX(now - eighth, gather->turn_from)};
    past->seen.until = now;
    result = gather->visitor.study(gather->visitor.context, past, turn, error);
    past->seen.until = end;
    gather->turn_from = turn.until;
    return result < 0 || past_forget(past, now - 2 * eighth) ? result : error_no_memory(error);
}

/* ---- Processes and threads ---- */

struct note_walk {
    struct reader *reader;
    struct past *past;
    const struct segment *segment;
};

/* Recorders differ in how much they know of one process. */
static const struct process_info *better_known(const struct process_info *old,
                                               const struct process_info *new)
{
    const bool is_less = (old->executable && !new->executable) || (old->cgroup && !new->cgroup) ||
                         (old->cpu_cgroup && !new->cpu_cgroup) ||
                         (old->script && !new->script && old->executable == new->executable);
    return is_less ? old : new;
}

static int take_process(void *context, const struct note *note)
{
    const struct note_walk *walk = context;
    struct past *past = walk->past;
    const struct process_note *noted = &note->process;
    const struct thread_note *thread = segment_thread(walk->segment, noted->pid, noted->from);
    const bool has_begun = thread && noted->from > 0 && thread->from == noted->from;
    const bool is_forked = has_begun && thread->began_by == LIFE_FORK;

    uint32_t index = past_process(past, noted->pid, noted->from);
    const struct period life =
        index == NOBODY ? (struct period){0} : past->processes.items[index].life;
    if (index == NOBODY || noted->from > time_add(life.until, MILLISECOND) ||
        (is_forked && noted->from > life.from)) {
        const struct past_process process = {
            .life = {noted->from, noted->until},
            .earlier = map_get(&past->process_by_pid, (uint32_t)noted->pid, 0),
            .parent_pid = noted->parent};
        index = (uint32_t)past->processes.count;
        if (!ARRAY_PUSH(&past->processes, process) ||
            !map_put(&past->process_by_pid, (uint32_t)noted->pid, 0, index))
            return -ENOMEM;
    }
    struct past_process *process = &past->processes.items[index];
    if (noted->from < process->noted_from)
        return 0;
    process->life.until = noted->from > process->noted_from || noted->until != TIME_NEVER
                              ? noted->until
                              : process->life.until;
    process->noted_from = noted->from;
    process->is_copy = has_begun && thread->began_by != LIFE_RENAME ? is_forked : process->is_copy;
    const struct process_info *info = segment_process(walk->segment, noted->pid, noted->from);
    process->actor =
        (struct actor){noted->pid, noted->pid,
                       thread ? reader_keep_text(walk->reader, thread->comm) : process->actor.comm,
                       process->actor.process ? better_known(process->actor.process, info) : info};
    return 0;
}

static int take_exit(void *context, const struct note *note)
{
    const struct note_walk *walk = context;
    const struct thread_note *thread = &note->thread;
    const uint32_t index = map_get(&walk->past->task_by_tid, (uint32_t)thread->tid, 0);
    struct task *task = index == NOBODY ? NULL : &walk->past->tasks.items[index];
    if (task && thread->ended_by == LIFE_EXIT && thread->until > task->life.from)
        task->life.until = MIN(task->life.until, thread->until);
    return 0;
}

static bool runs_other_program(const struct task *task, const struct process_info *process)
{
    const struct process_info *known = task->actor.process;
    return known->executable && process->executable &&
           (known->executable != process->executable ||
            (known->script && process->script && known->script != process->script));
}

static bool name_task(struct gather *gather, struct task *task, const struct actor *actor)
{
    task->actor.comm = actor->comm ? actor->comm : task->actor.comm;
    task->actor.process = better_known(task->actor.process, actor->process);
    const struct process_info *process = task->actor.process;
    const char *const key[] = {process->executable ? process->executable : task->actor.comm,
                               process->script};
    const bool is_of_kernel =
        actor->pid == KERNEL_THREADS_PARENT ||
        (task->process != NOBODY &&
         gather->past.processes.items[task->process].parent_pid == KERNEL_THREADS_PARENT);
    task->has_user_code = process->executable || !is_of_kernel;
    return (task->program = dictionary_add(&gather->programs, key, sizeof key)) != MAP_MISSING;
}

/* `is_own` says that the thread gave the name itself, and that it is not only another's waker. */
static uint32_t find_task(struct gather *gather, const struct segment *segment,
                          const struct actor *actor, uint64_t time, bool is_own)
{
    struct past *past = &gather->past;
    uint32_t index = map_get(&past->task_by_tid, (uint32_t)actor->tid, 0);
    struct task *known = index == NOBODY ? NULL : &past->tasks.items[index];
    if (known && known->actor.pid == actor->pid &&
        time <= time_add(known->life.until, AFTER_EXIT)) {
        if (!is_own || (known->actor.comm == actor->comm && known->actor.process == actor->process))
            return index;
        if (!runs_other_program(known, actor->process))
            return name_task(gather, known, actor) ? index : NOBODY;
    }
    struct task task = {.actor = *actor,
                        .life = {0, TIME_NEVER},
                        .process = past_process(past, actor->pid, time),
                        .is_selected = !gather->is_filtered};
    const struct thread_note *thread = segment_thread(segment, actor->tid, time);
    if (thread && thread->from <= time)
        task.life = (struct period){thread->from,
                                    thread->ended_by == LIFE_EXIT ? thread->until : TIME_NEVER};
    if (known)
        known->life.until = MIN(known->life.until, MAX(task.life.from, known->life.from));
    index = (uint32_t)past->tasks.count;
    return name_task(gather, &task, actor) && ARRAY_PUSH(&past->tasks, task) &&
                   map_put(&past->task_by_tid, (uint32_t)actor->tid, 0, index)
               ? index
               : NOBODY;
}

/* NULL without memory. */
static struct task *task_of_sample(struct gather *gather, const struct sample *sample, bool is_own)
{
    const struct actor actor = {sample->pid, sample->tid, sample->comm, sample->process};
    const uint32_t index = find_task(gather, sample->segment, &actor, sample->time, is_own);
    struct task *task = index == NOBODY ? NULL : &gather->past.tasks.items[index];
    if (task && !task->is_selected)
        task->is_selected = reader_selects(gather->reader, sample);
    return task;
}

/* ---- Records ---- */

static bool insert_wait(struct task *task, struct past_wait wait)
{
    /* One that outlasts a break in the recording comes once for each side of it. */
    task->waits.count -=
        task->waits.count > 0 && task->waits.items[task->waits.count - 1].began == wait.began;
    if (!ARRAY_PUSH(&task->waits, wait))
        return false;
    for (struct past_wait *at = &task->waits.items[task->waits.count - 1];
         at > task->waits.items && at[-1].ended > wait.ended; at--) {
        *at = at[-1];
        at[-1] = wait;
    }
    return true;
}

/* The scheduler's events give every wait. Short ones are thinned, as the `waits` event thins them.
 */
static bool keeps_switch_wait(struct task *task, struct past_wait *wait)
{
    const uint64_t length = wait->ended - wait->began;
    if (length >= SHORT_WAIT)
        return true;
    task->unkept_time += length;
    if (task->unkept_time < SHORT_WAIT)
        return false;
    task->unkept_time -= SHORT_WAIT;
    wait->count = (float)SHORT_WAIT / (float)length;
    return true;
}

static int take_wait(void *context, const struct wait *wait, struct error *error)
{
    struct gather *gather = context;
    const struct sample *sample = wait->sample;
    int result = enter_boot(gather, sample->segment, error);
    if (result < 0 || sample->tid <= 0 || wait->state == WAIT_IDLE)
        return result;
    const uint64_t ended = MAX(wait->is_open ? wait->until : wait->ran, wait->began);
    struct past_wait kept = {.began = wait->began,
                             .woken = MIN(MAX(wait->woken, wait->began), ended),
                             .ended = ended,
                             .count = (float)MAX(wait->count, 1),
                             .waker = NOBODY,
                             .cpu = (int16_t)sample->cpu,
                             .state = (uint8_t)wait->state,
                             .woken_by = (uint8_t)wait->woken_by,
                             .is_open = wait->is_open,
                             .is_older = wait->is_older};
    /* A local packet that no thread was sending had been delayed, or was sent again. */
    if (wait->woken_by == WOKEN_BY_THREAD && wait->waker_tid <= 0 && !wait->waker_comm &&
        !wait->is_from_switches)
        kept.woken_by = WOKEN_BY_NETWORK;
    struct actor waker = {wait->waker_pid, wait->waker_tid, wait->waker_comm, wait->waker_process};
    if (wait->holder_tid > 0 && wait->holder_tid != sample->tid) {
        waker = (struct actor){sample->pid, wait->holder_tid, NULL, sample->process};
        kept.has_holder = true;
    }
    struct call_path path;
    struct task *task;
    if ((waker.tid > 0 &&
         (kept.waker = find_task(gather, sample->segment, &waker, kept.woken, false)) == NOBODY) ||
        call_tree_add(gather->tree, sample->stack, &path) < 0 ||
        !(task = task_of_sample(gather, sample, true)))
        return error_no_memory(error);
    kept.stack = path.node;
    /* An open wait comes without its thread's birth, so it is all that is known of that thread. */
    const bool is_all = wait->is_open && task->waits.count + task->ticks.count == 0;
    task->life.from = is_all ? kept.began : MIN(task->life.from, kept.began);
    if (wait->is_from_switches && !keeps_switch_wait(task, &kept))
        return 0;
    const size_t before = task->waits.count;
    if (!insert_wait(task, kept))
        return error_no_memory(error);
    gather->past.waits += task->waits.count - before;
    return make_room(gather, sample->time, error);
}

static int take_tick(struct gather *gather, const struct sample *sample, struct error *error)
{
    struct call_path path;
    struct task *task = task_of_sample(gather, sample, true);
    if (!task || call_tree_add(gather->tree, sample->stack, &path) < 0)
        return error_no_memory(error);
    const uint64_t last = task->ticks.count ? task->ticks.items[task->ticks.count - 1].time : 0;
    if (!ARRAY_PUSH(&task->ticks, (struct tick){MAX(sample->time, last), path.node, sample->cpu}))
        return error_no_memory(error);
    const uint64_t period = event_is_clock(sample->description)
                                ? sample->period
                                : SECOND / MAX(sample->description->frequency, 1U);
    task->tick_period = MIN(MAX(period, 10 * MICROSECOND), SECOND);
    gather->past.ticks++;
    return make_room(gather, sample->time, error);
}

static int64_t number_of(const struct sample *sample, const char *name)
{
    const struct field *field = event_find_field(sample->description, name);
    return field && !field_is_bytes(field) ? (int64_t)sample->values[field->first_value].number : 0;
}

static const char *text_of(const struct sample *sample, const char *name)
{
    const struct field *field = event_find_field(sample->description, name);
    return field && field_is_bytes(field) ? field_text(field, sample->values) : "";
}

static bool is_crash(int number)
{
    return number == SIGSEGV || number == SIGABRT || number == SIGBUS || number == SIGILL ||
           number == SIGFPE || number == SIGSYS || number == SIGXCPU;
}

static int take_signal(struct gather *gather, const struct sample *sample, struct error *error)
{
    struct past_signal signal = {
        .time = sample->time, .number = (int)number_of(sample, "signal"), .sender = NOBODY};
    const bool is_signal = strcmp(sample->description->name, PROCESS_EVENT_SIGNAL) == 0;
    if (strcmp(sample->description->name, PROCESS_EVENT_OOM_KILL) == 0)
        signal.effect = SIGNAL_OOM_KILLED;
    else if (is_signal && strcmp(text_of(sample, "effect"), "stop") == 0)
        signal.effect = SIGNAL_STOPPED;
    else if (is_signal && strcmp(text_of(sample, "effect"), "kill") == 0)
        signal.effect = is_crash(signal.number) ? SIGNAL_CRASHED : SIGNAL_ENDED;
    else
        return 0;
    signal.is_limit_of_host = strcmp(text_of(sample, "limit_of"), "host") == 0;
    signal.limit = (uint64_t)number_of(sample, "limit");
    if (*text_of(sample, "limit_cgroup") && signal.limit > 0)
        signal.limit_cgroup = reader_keep_text(gather->reader, text_of(sample, "limit_cgroup"));

    struct sample of_victim = *sample;
    of_victim.pid = (int32_t)number_of(sample, "victim_pid");
    of_victim.tid = (int32_t)number_of(sample, "victim_tid");
    of_victim.comm = reader_keep_text(gather->reader, text_of(sample, "victim_comm"));
    of_victim.process = segment_process(sample->segment, of_victim.pid, sample->time);
    const struct task *task = task_of_sample(gather, &of_victim, true);
    if (!task)
        return error_no_memory(error);
    signal.victim = (uint32_t)(task - gather->past.tasks.items);
    if (sample->tid > 0 && strcmp(text_of(sample, "sent_by"), "kernel") != 0) {
        if (!(task = task_of_sample(gather, sample, true)))
            return error_no_memory(error);
        signal.sender = (uint32_t)(task - gather->past.tasks.items);
    }
    return ARRAY_PUSH(&gather->past.signals, signal) ? 0 : error_no_memory(error);
}

static int take_sample(void *context, const struct sample *sample, struct error *error)
{
    struct gather *gather = context;
    const int result = enter_boot(gather, sample->segment, error);
    if (result < 0)
        return result;
    if (sample->event == gather->clock)
        return sample->tid > 0 ? take_tick(gather, sample, error) : 0;
    return is_of_processes(sample->description) ? take_signal(gather, sample, error) : 0;
}

static bool is_wanted(enum context_counter counter)
{
    return counter == CONTEXT_CPU_THROTTLED || counter == CONTEXT_CPU_PERIODS ||
           counter == CONTEXT_CPU_THROTTLED_PERIODS || counter == CONTEXT_CPU_STOLEN ||
           counter == CONTEXT_MEMORY_HIGH_EVENTS || counter == CONTEXT_MEMORY_LIMIT_EVENTS ||
           counter == CONTEXT_DISK_BUSY;
}

static int take_note(void *context, const struct segment *segment, const struct note *note,
                     struct error *error)
{
    struct gather *gather = context;
    if (note->type != NOTE_READING)
        return 0;
    const struct reading_note *noted = &note->reading;
    const struct past_reading reading = {
        {noted->from, noted->until},
        noted->value,
        noted->subject,
        context_counter_of(&segment->origin->stream->events.items[noted->event])};
    return !is_wanted(reading.counter) || ARRAY_PUSH(&gather->past.readings, reading)
               ? 0
               : error_no_memory(error);
}

static int begin_segment(void *context, const struct segment *segment, struct error *error)
{
    struct gather *gather = context;
    struct past *past = &gather->past;
    const int result = enter_boot(gather, segment, error);
    if (result < 0)
        return result;
    past->wall_offset = segment->wall_offset;
    struct note_walk walk = {gather->reader, past, segment};
    return segment_visit_notes(segment, NOTE_PROCESS, take_process, &walk) < 0
               ? error_no_memory(error)
               : 0;
}

static int end_segment(void *context, const struct segment *segment, struct error *error)
{
    struct gather *gather = context;
    struct note_walk walk = {gather->reader, &gather->past, segment};
    return segment_visit_notes(segment, NOTE_THREAD, take_exit, &walk) < 0 ? error_no_memory(error)
                                                                           : 0;
}

/* ---- Reading ---- */

/* Decoding a trace of every switch would take longer than all the rest. */
static bool is_needed(const struct reader *reader, const struct origin *origin)
{
    if (origin->stream->events.count == 0 || !boot_has(reader, origin->boot, event_is_waits))
        return true;
    return has_event(origin, event_is_waits) || has_event(origin, is_clock) ||
           has_event(origin, is_context) || has_event(origin, is_of_processes);
}

static int read_all(struct gather *gather, struct error *error)
{
    CLEANUP(waits_free_pointer) struct waits *waits = NULL;
    const unsigned flags = READ_STACKS | READ_UNFILTERED;
    const struct consumer consumer = {
        flags | READ_ORDERED_BY_BOOT, gather, begin_segment, end_segment, take_note, take_sample};
    int result =
        waits_new(gather->reader, flags, (struct wait_visitor){gather, take_wait}, &waits, error);
    if (result == -ENODATA)
        return error_prefix(error, result,
                            "finding stalls takes 'event = waits/call-graph=auto/', or else the "
                            "scheduler's events");
    if (result < 0 || (result = waits_read_with(waits, &consumer, error)) < 0)
        return result;
    gather->lacks->why_no_waits = waits_evidence(waits)->why_missing;
    return end_boot(gather, error);
}

int gather_read(struct reader *reader, struct call_tree *tree, struct gather_visitor visitor,
                struct gather_lacks *lacks, struct error *error)
{
    struct gather gather = {reader, tree, visitor, lacks,
                            .is_filtered = !reader_selects_all(reader)};
    size_t count;
    struct origin *const *origins = reader_origins(reader, &count);
    CLEANUP(free_pointer) bool *is_skipped = calloc(count + 1, sizeof *is_skipped);
    if (!is_skipped)
        return error_no_memory(error);
    int result = reader_find_spans(reader, error);
    if (result < 0)
        return result;
    for (size_t i = 0; i < count; i++) {
        is_skipped[i] = origins[i]->is_selected && !is_needed(reader, origins[i]);
        origins[i]->is_selected &= !is_skipped[i];
    }
    result = read_all(&gather, error);
    for (size_t i = 0; i < count; i++)
        origins[i]->is_selected |= is_skipped[i];
    past_release(&gather.past);
    dictionary_free(&gather.programs);
    if (result == 0)
        result = reader_charge(reader, &gather.charged, 0, error);
    return result;
}
