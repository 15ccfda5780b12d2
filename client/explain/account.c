#include "client/explain/account.h"

#include "client/explain/activity.h"

static void add(struct accounting *accounting, struct study *study, enum cause cause,
                uint32_t stack, uint64_t time)
{
    accounting->account.durations[cause] += time;
    const uint32_t user_stack = site_of_tick(study->sites, stack)->user_stack;
    const uint32_t before = map_get(&accounting->time_by_stack, user_stack, cause);
    const uint32_t total =
        (uint32_t)MIN((before == MAP_MISSING ? 0 : before) + time / MILLISECOND, MAP_MISSING - 1);
    study->failed |= !map_put(&accounting->time_by_stack, user_stack, cause, total);
    if (total <= accounting->most[cause])
        return;
    accounting->most[cause] = total;
    if (accounting->account.places[cause].stack != stack)
        accounting->account.places[cause] = site_place(study->sites, stack);
}

static void add_period(struct accounting *accounting, struct study *study, const struct task *task,
                       struct period period)
{
    accounting->account.wall += period_length(period);
    TASK_FOR_EACH_WAIT(wait, task, period) {
        const uint64_t blocked = period_overlap((struct period){wait->began, wait->woken}, period);
        if (blocked > 0)
            add(accounting, study, activity_cause(study, task, wait), wait->stack,
                (uint64_t)((double)blocked * wait->count));
    }
    TASK_FOR_EACH_TICK(tick, task, period) {
        const bool is_memory = site_of_tick(study->sites, tick->stack)->kind <= SITE_MAJOR_FAULT;
        add(accounting, study, is_memory ? CAUSE_MEMORY : CAUSE_BUSY, tick->stack,
            task->tick_period);
    }
    /* Throttling looks like waiting for a CPU, and only the cgroup's counter tells how much it was.
     */
    const uint64_t runnable = task_runnable_time(task, period);
    const uint64_t throttled = runnable ? activity_throttling(study, task, period).value : 0;
    accounting->account.durations[CAUSE_THROTTLED] += MIN(throttled, runnable);
    accounting->account.durations[CAUSE_CPU_CONTENTION] += time_subtract(runnable, throttled);
}

/* A wait that is still going on is told of in a later turn, and then counts whole. */
static uint64_t known_until(const struct task *task, uint64_t time)
{
    if (time == TIME_NEVER || task->life.until <= time)
        return task->life.until;
    const size_t waits = task_find_wait(task, time), ticks = task_find_tick(task, time);
    return MAX(waits ? task->waits.items[waits - 1].ended : 0,
               ticks ? task->ticks.items[ticks - 1].time : 0);
}

void accounting_add(struct accounting *accounting, struct study *study, struct task *task)
{
    const struct past *past = study->past;
    /* Of a thread that is known only from a signal, not even its life is. */
    if (task->waits.count + task->ticks.count == 0 && task->accounted_until == 0)
        return;
    const struct period unaccounted = {MAX(task->life.from, task->accounted_until),
                                       known_until(task, study->turn.until)};
    const struct period wanted = period_common(study->window, unaccounted);
    task->accounted_until = MAX(task->accounted_until, unaccounted.until);
    const uint64_t before = accounting->account.wall;
    ARRAY_FOR_EACH(span, &past->spans)
        if (period_overlap(*span, wanted))
            add_period(accounting, study, task, period_common(*span, wanted));
    if (accounting->account.wall > before)
        study->failed |=
            !map_put(&accounting->threads, past->origin->boot, (uint32_t)task->actor.tid, 0);
}

struct account accounting_finish(const struct accounting *accounting)
{
    struct account account = accounting->account;
    account.threads = accounting->threads.count;
    uint64_t known = 0;
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        known += account.durations[cause];
    /* Samples can add up to a little more than there was. */
    const double scale = known > account.wall ? (double)account.wall / (double)known : 1;
    known = 0;
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        known += account.durations[cause] = (uint64_t)((double)account.durations[cause] * scale);
    enum cause rest = CAUSE_UNKNOWN;
    /* What is left then is only from rounding. */
    for (enum cause cause = 0; scale < 1 && cause < CAUSE_COUNT; cause++)
        rest = account.durations[cause] > account.durations[rest] ? cause : rest;
    account.durations[rest] += time_subtract(account.wall, known);
    return account;
}

void accounting_release(struct accounting *accounting)
{
    map_free(&accounting->threads);
    map_free(&accounting->time_by_stack);
}
