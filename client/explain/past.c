#include "client/explain/past.h"

#include "lib/base/bisect.h"
#include "lib/base/cleanup.h"

#define MAX_SUBJECTS 32 /* that one question compares */

static void release_task(struct task *task)
{
    ARRAY_FREE(&task->waits);
    ARRAY_FREE(&task->ticks);
}

void past_release(struct past *past)
{
    ARRAY_FOR_EACH(task, &past->tasks)
        release_task(task);
    ARRAY_FREE(&past->spans);
    ARRAY_FREE(&past->tasks);
    ARRAY_FREE(&past->processes);
    ARRAY_FREE(&past->readings);
    ARRAY_FREE(&past->signals);
    map_free(&past->task_by_tid);
    map_free(&past->process_by_pid);
    *past = (struct past){0};
}

uint64_t past_weight(const struct past *past)
{
    return past->waits * sizeof(struct past_wait) + past->ticks * sizeof(struct tick) +
           2 * past->tasks.count * sizeof(struct task) +
           2 * past->processes.count * sizeof(struct past_process) +
           past->readings.count * sizeof(struct past_reading) +
           past->signals.count * sizeof(struct past_signal);
}

#define DROP_FIRST(array, dropped)                                                                 \
    ((dropped) == (array)->count                                                                   \
         ? ARRAY_FREE(array)                                                                       \
         : (void)memmove((array)->items, (array)->items + (dropped),                               \
                         ((array)->count -= (dropped)) * sizeof *(array)->items))

static void forget_records(struct past *past, uint64_t time)
{
    ARRAY_FOR_EACH(task, &past->tasks) {
        const size_t waits = task_find_wait(task, time), ticks = task_find_tick(task, time);
        DROP_FIRST(&task->waits, waits);
        DROP_FIRST(&task->ticks, ticks);
        past->waits -= waits;
        past->ticks -= ticks;
    }
    size_t readings = 0, signals = 0;
    ARRAY_FOR_EACH(reading, &past->readings)
        if (reading->period.until > time)
            past->readings.items[readings++] = *reading;
    ARRAY_FOR_EACH(signal, &past->signals)
        if (signal->time >= time)
            past->signals.items[signals++] = *signal;
    past->readings.count = readings;
    past->signals.count = signals;
}

static void renumber(uint32_t *number, const uint32_t *numbers)
{
    if (*number != NOBODY)
        *number = numbers[*number];
}

/* `numbers` is scratch space. The maps only shrink, so they need no memory. */
static void forget_processes(struct past *past, uint64_t time, uint32_t *numbers)
{
    uint32_t kept = 0;
    map_clear(&past->process_by_pid);
    for (size_t i = 0; i < past->processes.count; i++) {
        struct past_process process = past->processes.items[i];
        numbers[i] = process.life.until < time ? NOBODY : kept;
        if (numbers[i] == NOBODY)
            continue;
        renumber(&process.earlier, numbers);
        (void)map_put(&past->process_by_pid, (uint32_t)process.actor.pid, 0, kept);
        past->processes.items[kept++] = process;
    }
    past->processes.count = kept;
    ARRAY_FOR_EACH(task, &past->tasks)
        renumber(&task->process, numbers);
}

static void forget_tasks(struct past *past, uint32_t *numbers)
{
    struct task *tasks = past->tasks.items;
    for (size_t i = 0; i < past->tasks.count; i++)
        numbers[i] =
            tasks[i].waits.count || tasks[i].ticks.count ||
                    (tasks[i].accounted_until && tasks[i].accounted_until < tasks[i].life.until)
                ? 0
                : NOBODY;
    ARRAY_FOR_EACH(task, &past->tasks)
        ARRAY_FOR_EACH(wait, &task->waits)
            if (wait->waker != NOBODY)
                numbers[wait->waker] = 0;
    ARRAY_FOR_EACH(signal, &past->signals) {
        numbers[signal->victim] = 0;
        if (signal->sender != NOBODY)
            numbers[signal->sender] = 0;
    }

    uint32_t kept = 0;
    map_clear(&past->task_by_tid);
    for (size_t i = 0; i < past->tasks.count; i++) {
        if (numbers[i] == NOBODY)
            continue;
        (void)map_put(&past->task_by_tid, (uint32_t)tasks[i].actor.tid, 0, kept);
        numbers[i] = kept;
        tasks[kept++] = tasks[i];
    }
    past->tasks.count = kept;
    ARRAY_FOR_EACH(task, &past->tasks)
        ARRAY_FOR_EACH(wait, &task->waits)
            renumber(&wait->waker, numbers);
    ARRAY_FOR_EACH(signal, &past->signals) {
        renumber(&signal->victim, numbers);
        renumber(&signal->sender, numbers);
    }
}

bool past_forget(struct past *past, uint64_t time)
{
    CLEANUP(free_pointer)
    uint32_t *numbers = calloc(MAX(past->tasks.count, past->processes.count) + 1, sizeof *numbers);
    if (!numbers)
        return false;
    forget_records(past, time);
    forget_processes(past, time, numbers);
    forget_tasks(past, numbers);
    past->seen.from = MAX(past->seen.from, time);
    return true;
}

uint32_t past_process(const struct past *past, int32_t pid, uint64_t time)
{
    const struct past_process *processes = past->processes.items;
    uint32_t index = map_get(&past->process_by_pid, (uint32_t)pid, 0);
    while (index != NOBODY && processes[index].life.from > time &&
           processes[index].earlier != NOBODY)
        index = processes[index].earlier;
    return index;
}

uint32_t past_parent(const struct past *past, uint32_t process)
{
    const struct past_process *child = &past->processes.items[process];
    return child->parent_pid > 0 && child->parent_pid != child->actor.pid
               ? past_process(past, child->parent_pid, child->life.from)
               : NOBODY;
}

struct period past_visible(const struct past *past, const struct task *task, struct period period)
{
    return period_common(period_common(period, past->seen), task->life);
}

static bool is_about(const struct past_reading *reading, const char *cgroup)
{
    if (cgroup)
        return context_cgroup_holds(reading->subject, cgroup);
    return (reading->subject != NULL) == (reading->counter >= CONTEXT_DISK_BUSY);
}

struct reading_total past_reading(const struct past *past, enum context_counter counter,
                                  const char *cgroup, struct period period)
{
    struct reading_total totals[MAX_SUBJECTS], most = {0};
    size_t count = 0;
    ARRAY_FOR_EACH(reading, &past->readings) {
        if (reading->counter != counter || !period_overlap(reading->period, period) ||
            !is_about(reading, cgroup))
            continue;
        size_t i = 0;
        while (i < count && totals[i].subject != reading->subject)
            i++;
        if (i == MAX_SUBJECTS)
            continue;
        if (i == count)
            totals[count++] = (struct reading_total){.subject = reading->subject};
        totals[i].value += reading->value;
        totals[i].time += period_length(reading->period);
        if (totals[i].value > most.value)
            most = totals[i];
    }
    return most;
}

size_t task_find_wait(const struct task *task, uint64_t time)
{
    return BISECT(i, task->waits.count, task->waits.items[i].ended <= time);
}

size_t task_find_tick(const struct task *task, uint64_t time)
{
    return BISECT(i, task->ticks.count, task->ticks.items[i].time < time);
}

uint64_t task_cpu_time(const struct task *task, struct period period)
{
    if (period_length(period) == 0)
        return 0;
    return (task_find_tick(task, period.until) - task_find_tick(task, period.from)) *
           task->tick_period;
}

uint64_t task_runnable_time(const struct task *task, struct period period)
{
    double time = 0;
    TASK_FOR_EACH_WAIT(wait, task, period)
        time +=
            (double)period_overlap((struct period){wait->woken, wait->ended}, period) * wait->count;
    return (uint64_t)MIN(time, (double)period_length(period));
}
