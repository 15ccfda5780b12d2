#include "client/explain/kills.h"

#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"

#define DYING (100 * MILLISECOND) /* from a thread's last wait to the record of its exit */

/* They rank as stalls of this many seconds do. */
#define WEIGHT_OF_OOM_KILL 30
#define WEIGHT_OF_CRASH 3

void kills_find(struct study *study)
{
    ARRAY_FOR_EACH(signal, &study->past->signals) {
        const struct task *victim = study_task(study, signal->victim);
        if (signal->effect < SIGNAL_CRASHED || !victim->is_selected)
            continue;
        const bool is_oom = signal->effect == SIGNAL_OOM_KILLED;
        struct stall stall = study_begin_stall(study, victim, is_oom ? CAUSE_OOM_KILL : CAUSE_CRASH,
                                               (struct period){signal->time, signal->time},
                                               is_oom ? WEIGHT_OF_OOM_KILL : WEIGHT_OF_CRASH);
        if (signal->sender != NOBODY)
            stall.finding.culprit = study_task(study, signal->sender)->actor;
        if (!is_oom)
            stall_describe(&stall, " died of SIG%s", sigabbrev_np(signal->number) ?: "?");
        else if (signal->limit_cgroup)
            stall_describe(&stall, " was killed when %s reached its memory limit of %s",
                           signal->limit_cgroup, quantity_size(signal->limit).text);
        else
            stall_describe(&stall, " was killed when %smemory ran out",
                           signal->is_limit_of_host ? "the host's " : "");
        study_report(study, &stall);
    }
}

/* The wait that its thread did not outlive; or NULL. */
static struct past_wait *last_wait(struct task *task)
{
    struct past_wait *longest = NULL;
    for (size_t i = task->waits.count; i-- > 0 && i + WAITS_OF_EXIT >= task->waits.count;) {
        struct past_wait *wait = &task->waits.items[i];
        if (time_add(wait->ended, DYING) >= task->life.until && wait->woken_by == WOKEN_BY_THREAD &&
            (!longest || wait->woken - wait->began > longest->woken - longest->began))
            longest = wait;
    }
    return longest;
}

/* By pid, the task that lived longest. False without memory. */
static bool find_last_threads(const struct past *past, struct map *last_threads)
{
    for (uint32_t i = 0; i < past->tasks.count; i++) {
        const struct task *task = &past->tasks.items[i];
        const uint32_t last = map_get(last_threads, (uint32_t)task->actor.pid, 0);
        if ((last == MAP_MISSING || past->tasks.items[last].life.until < task->life.until) &&
            !map_put(last_threads, (uint32_t)task->actor.pid, 0, i))
            return false;
    }
    return true;
}

bool kills_mark_waits(struct past *past, struct sites *sites)
{
    CLEANUP(map_free) struct map kills = {0}, at_locks = {0}, last_threads = {0};
    if (!find_last_threads(past, &last_threads))
        return false;
    ARRAY_FOR_EACH(signal, &past->signals)
        if (signal->effect != SIGNAL_STOPPED &&
            !map_put(&kills, (uint32_t)past->tasks.items[signal->victim].actor.pid, 0,
                     (uint32_t)(signal - past->signals.items)))
            return false;
    /* Giving up a mutex wakes one thread. What wakes several as they die is their process's exit.
     */
    ARRAY_FOR_EACH(task, &past->tasks) {
        const struct past_wait *wait = last_wait(task);
        if (!wait || site_of_wait(sites, wait->stack)->lock < LOCK_NAMED)
            continue;
        const uint32_t pid = (uint32_t)task->actor.pid;
        const struct task *last = &past->tasks.items[map_get(&last_threads, pid, 0)];
        if (last->life.until > time_add(task->life.until, DYING))
            continue; /* its process went on */
        if (!map_put(&at_locks, wait->waker, pid,
                     map_get(&at_locks, wait->waker, pid) != MAP_MISSING))
            return false;
    }
    ARRAY_FOR_EACH(task, &past->tasks) {
        struct past_wait *wait = last_wait(task);
        if (!wait)
            continue;
        const struct site *site = site_of_wait(sites, wait->stack);
        const uint32_t kill = map_get(&kills, (uint32_t)task->actor.pid, 0);
        const uint64_t killed = kill == MAP_MISSING ? TIME_NEVER : past->signals.items[kill].time;
        const bool is_exit = site->kind == SITE_FUTEX && site->lock == LOCK_CERTAIN &&
                             map_get(&at_locks, wait->waker, (uint32_t)task->actor.pid) == 1;
        if (!is_exit && (killed < wait->began || killed > wait->ended))
            continue;
        wait->is_open = wait->is_fatal = true;
        wait->woken_by = WOKEN_BY_NOTHING;
        wait->waker = wait->has_holder ? wait->waker : NOBODY;
    }
    return true;
}
