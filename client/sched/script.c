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

static bool add_steps(struct script *script, const struct slice *slice, bool is_first)
{
    const bool is_sleep = task_state_is_sleep(slice->earlier_state);
    const uint64_t ready = slice->ready.time ? slice->ready.time : slice->from.time;
    const struct wakeup *wakeup = &slice->wakeup;
    const struct step pause = {.order = slice->from.order,
                               .run_time = slice->run_time_before,
                               .duration =
                                   is_first || !slice->left.time ? ready : ready - slice->left.time,
                               .other = wakeup->at.time ? wakeup->waker : NO_TASK,
                               .signal = script->signals,
                               .kind = is_sleep ? STEP_SLEEP : STEP_START,
                               .is_from_start = is_first || !slice->left.time};
    script->steps++;
    if (!ARRAY_PUSH(&script->tasks.items[slice->task->index].steps, pause))
        return false;
    if (pause.other == NO_TASK)
        return true;
    const struct step wake = {.order = wakeup->at.order,
                              .run_time = wakeup->waker_run_time,
                              .other = slice->task->index,
                              .signal = script->signals++,
                              .kind = STEP_WAKE};
    script->steps++;
    return reach_task(script, pause.other) &&
           ARRAY_PUSH(&script->tasks.items[pause.other].steps, wake);
}

int script_add(void *context, const struct slice *slice, struct error *error)
{
    struct script *script = context;
    if (script->source && script->source->boot != slice->task->source->boot)
        return error_set(error, -EINVAL,
                         "the recordings are of several hosts or boots: replay one at a time");
    if (script->steps >= SCRIPT_MAX_STEPS)
        return error_set(error, -E2BIG,
                         "it holds more than %u sleeps and wakeups: choose a shorter window with "
                         "--since and --until",
                         SCRIPT_MAX_STEPS);
    script->source = slice->task->source;
    if (!reach_task(script, slice->task->index))
        return error_no_memory(error);
    struct task_script *task = &script->tasks.items[slice->task->index];
    const bool is_first = task->until == 0;
    if (is_first)
        task->from = slice->ready.time ? slice->ready.time : slice->from.time;
    task->until = slice->until.time;
    task->is_selected |= slice->is_selected;
    task->run_time = slice->run_time_before + slice->until.time - slice->from.time;
    task->wait_time += slice->is_wait_known ? slice->from.time - slice->ready.time : 0;
    task->wakeups += task_state_is_sleep(slice->earlier_state);
    const bool has_paused = is_first || task_state_is_sleep(slice->earlier_state);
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
        if (step->other != NO_TASK && !script->tasks.items[step->other].is_selected)
            step->other = NO_TASK;
        if (step->is_from_start)
            step->duration = time_subtract(step->duration, script->from);
        step->run_time = MIN(step->run_time, task->run_time);
        if (step->kind != STEP_WAKE || step->other != NO_TASK)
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
