#include "client/sched/script.h"

#include "lib/base/clock.h"

void script_release(struct script *script)
{
    ARRAY_FOR_EACH(task, &script->tasks)
        ARRAY_FREE(&task->steps);
    ARRAY_FREE(&script->tasks);
}

static bool reach_task(struct script *script, uint32_t index)
{
    while (script->tasks.count <= index)
        if (!ARRAY_PUSH(&script->tasks,
                        (struct task_script){.task = (uint32_t)script->tasks.count}))
            return false;
    return true;
}

static uint64_t ready_time(const struct slice *slice)
{
    return slice->pause.has_wait ? slice->pause.ready.time : slice->from.time;
}

static bool add_steps(struct script *script, const struct slice *slice, bool is_first)
{
    const bool is_sleep = thread_state_is_sleep(slice->pause.state);
    const uint64_t ready = ready_time(slice);
    const bool is_from_start = is_first || !slice->pause.has_sleep;
    const struct wakeup *wakeup = &slice->pause.wakeup;
    const struct step pause = {.order = slice->from.order,
                               .run_time = slice->run_time_before,
                               .duration = is_from_start ? ready : ready - slice->pause.left.time,
                               .other = wakeup->at.time ? wakeup->waker : NO_THREAD,
                               .signal = script->signals,
                               .kind = is_sleep ? STEP_SLEEP : STEP_START,
                               .is_from_start = is_from_start};
    script->steps++;
    if (!ARRAY_PUSH(&script->tasks.items[slice->thread->index].steps, pause))
        return false;
    if (pause.other == NO_THREAD)
        return true;
    const struct step wake = {.order = wakeup->at.order,
                              .run_time = wakeup->waker_run_time,
                              .other = slice->thread->index,
                              .signal = script->signals++,
                              .kind = STEP_WAKE};
    script->steps++;
    return reach_task(script, pause.other) &&
           ARRAY_PUSH(&script->tasks.items[pause.other].steps, wake);
}

int script_add(void *context, const struct slice *slice, struct error *error)
{
    struct script *script = context;
    if (!slice->has_run)
        return 0;
    if (script->origin && script->origin->boot != slice->thread->origin->boot)
        return error_set(error, -EINVAL,
                         "the recordings are of several hosts or boots: replay one at a time");
    if (script->steps >= SCRIPT_MAX_STEPS)
        return error_set(error, -E2BIG,
                         "it holds more than %u sleeps and wakeups: choose a shorter window with "
                         "--since and --until",
                         SCRIPT_MAX_STEPS);
    script->origin = slice->thread->origin;
    if (!reach_task(script, slice->thread->index))
        return error_no_memory(error);
    struct task_script *task = &script->tasks.items[slice->thread->index];
    const bool is_first = task->until == 0;
    if (is_first)
        task->from = ready_time(slice);
    task->until = slice->until.time;
    task->is_selected |= slice->is_selected;
    task->run_time = slice->run_time_before + slice->until.time - slice->from.time;
    task->wait_time += slice->pause.has_wait ? slice->from.time - slice->pause.ready.time : 0;
    task->wakeups += thread_state_is_sleep(slice->pause.state);
    const bool has_paused = is_first || thread_state_is_sleep(slice->pause.state);
    return !has_paused || add_steps(script, slice, is_first) ? 0 : error_no_memory(error);
}

static int compare_steps(const void *left, const void *right)
{
    return COMPARE(((const struct step *)left)->order, ((const struct step *)right)->order);
}

/* What a task that is not replayed ended becomes a timer. */
static void settle_steps(const struct script *script, struct task_script *task)
{
    ARRAY_SORT(&task->steps, compare_steps);
    size_t kept = 0;
    ARRAY_FOR_EACH(step, &task->steps) {
        if (step->other != NO_THREAD && !script->tasks.items[step->other].is_selected)
            step->other = NO_THREAD;
        if (step->is_from_start)
            step->duration = time_subtract(step->duration, script->from);
        step->run_time = MIN(step->run_time, task->run_time);
        if (step->kind != STEP_WAKE || step->other != NO_THREAD)
            task->steps.items[kept++] = *step;
    }
    task->steps.count = kept;
}

int script_finish(struct script *script, struct error *error)
{
    size_t selected = 0;
    script->from = TIME_NEVER;
    ARRAY_FOR_EACH(task, &script->tasks) {
        if (!task->is_selected)
            continue;
        selected++;
        script->from = MIN(script->from, task->from);
        script->until = MAX(script->until, task->until);
    }
    if (selected == 0)
        return error_set(error, -ENODATA,
                         "no task that ran is selected: 'perftape sched' lists them");
    if (selected > SCRIPT_MAX_TASKS)
        return error_set(error, -E2BIG,
                         "it holds %zu tasks, and at most %d are replayed: choose some with "
                         "--comm, --pid or a window",
                         selected, SCRIPT_MAX_TASKS);
    ARRAY_FOR_EACH(task, &script->tasks)
        if (task->is_selected)
            settle_steps(script, task);
    size_t kept = 0;
    ARRAY_FOR_EACH(task, &script->tasks)
        if (task->is_selected)
            script->tasks.items[kept++] = *task;
        else
            ARRAY_FREE(&task->steps);
    script->tasks.count = kept;
    return 0;
}
