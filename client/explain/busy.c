#include "client/explain/busy.h"

#include "client/explain/activity.h"

#define LONGEST_PREEMPTION (250 * MILLISECOND) /* between two samples of one stretch */
#define AROUND (30 * SECOND)                   /* what a stretch is compared with, on each side */
#define NOVEL 0.25 /* the most that code can usually take, and still be unusual */
/* A stretch without a turn is no accident if the thread would usually have made this many. */
#define MISSED_TURNS 10
#define FEW_TICKS 10
#define MANY_TICKS 30
#define EDGE_TICKS 3U
#define PERIODIC 3 /* stretches, of a thread that serves nobody */

/* A turn is a return to where the thread waits for work, or talks to its peers. */
static bool is_turn(const struct study *study, const struct task *task,
                    const struct past_wait *wait)
{
    const struct site *site = study_site(study, wait);
    if (wait->state == WAIT_RUNNABLE || activity_lock(study, wait) >= LOCK_NAMED ||
        site->kind <= SITE_MINOR_FAULT)
        return false;
    return site->kind != SITE_FUTEX || site->is_sleep ||
           wait->woken - wait->began > 2 * task->tick_period ||
           study_judge(study, task, wait).share > 0.3;
}

static bool is_turn_on_cpu(const struct study *study, const struct tick *tick)
{
    return site_is_exchange(site_of_tick(study->sites, tick->stack));
}

static size_t count_turns(const struct study *study, const struct task *task, struct period period)
{
    size_t turns = 0;
    TASK_FOR_EACH_WAIT(wait, task, period)
        turns += is_turn(study, task, wait);
    TASK_FOR_EACH_TICK(tick, task, period)
        turns += is_turn_on_cpu(study, tick);
    return turns;
}

/* The time from a tick to the next, in which the thread did not wait for a CPU. */
static uint64_t gap_after(const struct task *task, size_t tick)
{
    const struct period gap = {task->ticks.items[tick].time, task->ticks.items[tick + 1].time};
    return period_length(gap) - task_runnable_time(task, gap);
}

/* A thread that shares its CPU has few samples, but each time that it is preempted it is at work.
 */
static struct period with_preemptions(const struct task *task, struct period stretch)
{
    const struct past_wait *waits = task->waits.items;
    for (size_t i = task_find_wait(task, stretch.from);
         i-- > 0 && waits[i].state == WAIT_RUNNABLE &&
         waits[i].ended + 2 * task->tick_period >= stretch.from;)
        stretch.from = MIN(stretch.from, waits[i].began);
    for (size_t i = task_find_wait(task, stretch.until);
         i < task->waits.count && waits[i].state == WAIT_RUNNABLE &&
         waits[i].began <= stretch.until + 2 * task->tick_period;
         i++)
        stretch.until = waits[i].ended;
    return stretch;
}

/* Finds the next stretch without a turn, from the tick at `*next` on. False if there is none. */
static bool next_stretch(const struct study *study, const struct task *task, size_t *next,
                         struct period *stretch)
{
    const struct tick *ticks = task->ticks.items;
    while (*next < task->ticks.count && is_turn_on_cpu(study, &ticks[*next]))
        ++*next;
    if (*next >= task->ticks.count)
        return false;
    size_t first = *next, wait = task_find_wait(task, ticks[first].time);
    bool has_turned = false;
    for (++*next; *next < task->ticks.count; ++*next) {
        const struct tick *tick = &ticks[*next];
        for (; wait < task->waits.count && task->waits.items[wait].ended <= tick->time; wait++)
            has_turned |= is_turn(study, task, &task->waits.items[wait]);
        if (has_turned || is_turn_on_cpu(study, tick) ||
            tick->time - tick[-1].time > LONGEST_PREEMPTION + task->tick_period)
            break;
    }
    /* Sparse samples at its ends are of work between turns that were not sampled. */
    size_t last = *next - 1;
    const uint64_t sparse =
        2 * (ticks[last].time - ticks[first].time) / MAX(last - first, 1U) + task->tick_period;
    for (size_t i = first, edge = MIN(first + EDGE_TICKS, (first + last) / 2); i < edge; i++)
        first = gap_after(task, i) > sparse ? i + 1 : first;
    for (size_t i = last, edge = last - MIN(EDGE_TICKS, (last - first) / 2); i > edge; i--)
        last = gap_after(task, i - 1) > sparse ? i - 1 : last;
    *stretch = (struct period){time_subtract(ticks[first].time, task->tick_period / 2),
                               ticks[last].time + task->tick_period / 2};
    if (last > first + EDGE_TICKS)
        *stretch = with_preemptions(task, *stretch);
    return true;
}

static bool is_long_work(const struct study *study, const struct task *task, struct period stretch)
{
    if (period_length(stretch) < study->shortest)
        return false;
    const uint64_t running = task_cpu_time(task, stretch);
    const uint64_t runnable = task_runnable_time(task, stretch);
    return period_share(stretch, running + runnable) > 0.7 && 3 * running >= runnable &&
           !(runnable > running / 2 &&
             activity_throttling(study, task, stretch).value >= runnable / 2);
}

static struct period side_of(const struct study *study, const struct task *task,
                             struct period period, uint64_t length, bool is_before)
{
    const struct period before = {time_subtract(period.from, length), period.from};
    const struct period after = {period.until, time_add(period.until, length)};
    return past_visible(study->past, task, is_before ? before : after);
}

/* The function's share of the task's CPU time on both sides of the period. */
static double share_around(const struct study *study, const struct task *task, struct period period,
                           const struct function *function)
{
    double inside = 0, all = 0;
    for (int is_before = 0; is_before <= 1; is_before++) {
        const struct period side = side_of(study, task, period, AROUND, is_before);
        const double time = (double)task_cpu_time(task, side);
        inside += time * activity_share_in(study, task, side, function);
        all += time;
    }
    return all > 0 ? inside / all : 0;
}

/* Whether the thread used much less CPU on some side of the period. */
static bool has_calm_side(const struct study *study, const struct task *task, struct period period)
{
    for (int is_before = 0; is_before <= 1; is_before++) {
        const struct period side = side_of(study, task, period, SECOND, is_before);
        if (period_length(side) >= study->shortest &&
            period_share(side, task_cpu_time(task, side) + task_runnable_time(task, side)) < 0.7)
            return true;
    }
    return false;
}

bool busy_is_unbroken(const struct study *study, const struct task *task, struct period period)
{
    /* Its ends may hold turns from before the stall, and the wakeup that ended it. */
    const uint64_t edge = period_length(period) / 10;
    const struct period middle = {period.from + edge, period.until - edge};
    const uint64_t ticks = task->tick_period ? task_cpu_time(task, middle) / task->tick_period : 0;
    return ticks >= FEW_TICKS && count_turns(study, task, middle) <= ticks / (2 * MANY_TICKS);
}

bool busy_is_unusual(struct study *study, const struct task *task, struct period period)
{
    const struct function *function = activity_hottest(study, task, period).function;
    const struct period before = side_of(study, task, period, SECOND, true);
    return period_length(before) >= study->shortest &&
           (has_calm_side(study, task, period) ||
            (function && share_around(study, task, period, function) < NOVEL));
}

static bool is_in(const struct study *study, const struct task *task, const struct tick *tick,
                  const struct function *function)
{
    return activity_share_in(study, task, (struct period){tick->time, tick->time + 1}, function) >
           0;
}

/* The samples at its ends may be of the thread's usual work, if its turns were not sampled. */
static struct period trim(const struct study *study, const struct task *task, struct period stretch,
                          const struct function *function)
{
    if (!function || activity_share_in(study, task, stretch, function) < 0.55)
        return stretch;
    const struct tick *first = &task->ticks.items[task_find_tick(task, stretch.from)];
    const struct tick *last = &task->ticks.items[task_find_tick(task, stretch.until) - 1];
    const uint64_t half = task->tick_period / 2;
    for (; first < last && !is_in(study, task, first, function); first++)
        stretch.from = MAX(first->time + half, time_subtract(first[1].time, half));
    for (; first < last && !is_in(study, task, last, function); last--)
        stretch.until = last[-1].time + half;
    return stretch;
}

static void report(struct study *study, const struct task *task, struct period stretch,
                   double weight)
{
    const struct activity activity = activity_main(study, task, stretch, false);
    if (activity.cause != CAUSE_BUSY && activity.cause != CAUSE_MEMORY)
        return;
    stretch = trim(study, task, stretch, activity.place.function);
    struct stall stall = study_begin_stall(study, task, activity.cause, stretch, weight);
    stall.finding.place = stall.finding.culprit_place = activity.place;
    stall.finding.culprit = task->actor;
    stall.finding.is_open = stretch.until + 3 * task->tick_period >= study->past->seen.until;
    if (activity.cause == CAUSE_MEMORY)
        stall_describe(&stall, ", taking page faults or reclaiming on its CPU");
    study_report(study, &stall);
}

void busy_report_during(struct study *study, const struct task *task, struct period period)
{
    const struct period reach = {time_subtract(period.from, AROUND), period.until};
    struct period stretch;
    for (size_t next = task_find_tick(task, reach.from);
         next_stretch(study, task, &next, &stretch) && stretch.from < period.until;)
        if (2 * period_overlap(stretch, period) > period_length(period) &&
            is_long_work(study, task, stretch))
            report(study, task, stretch, WEIGHT_PLAUSIBLE);
}

/* Whether requests come to it through sockets or pipes. */
static bool is_serving(const struct study *study, const struct task *task, struct period stretch)
{
    double requests = 0;
    const struct period before = side_of(study, task, stretch, 2 * SECOND, true);
    TASK_FOR_EACH_WAIT(wait, task, before)
        if (wait->woken_by != WOKEN_BY_TIMER && site_is_exchange(study_site(study, wait)))
            requests += wait->count;
    return requests >= MISSED_TURNS;
}

static bool misses_turns(const struct study *study, const struct task *task, struct period stretch)
{
    double turns = 0, running = 0;
    for (int is_before = 0; is_before <= 1; is_before++) {
        const struct period side = side_of(study, task, stretch, AROUND, is_before);
        turns += (double)count_turns(study, task, side);
        running += (double)task_cpu_time(task, side);
    }
    return turns * (double)task_cpu_time(task, stretch) >= MISSED_TURNS * running;
}

static size_t count_long_stretches(const struct study *study, const struct task *task)
{
    size_t count = 0;
    struct period stretch;
    for (size_t next = 0; next_stretch(study, task, &next, &stretch);)
        count += is_long_work(study, task, stretch);
    return count;
}

void busy_find(struct study *study, const struct task *task)
{
    if (task->waits.count == 0 || task->ticks.count * task->tick_period < study->shortest / 4)
        return;
    size_t stretches = 0; /* counted when it is first needed */
    struct period stretch;
    for (size_t next = 0; next_stretch(study, task, &next, &stretch);) {
        if (!study_wants(study, stretch) || !is_long_work(study, task, stretch) ||
            !activity_was_steady(study, task, stretch))
            continue;
        const bool has_lasted = stretch.until + SECOND / 2 >= study->past->seen.until;
        if (!has_lasted && !activity_resumed(study, task, stretch) &&
            task->life.until < stretch.until + SECOND / 2)
            continue;
        /* Compilers, collectors and timed jobs work in bursts, and keep nobody waiting. */
        if (!is_serving(study, task, stretch)) {
            stretches = stretches ? stretches : count_long_stretches(study, task);
            if (stretches >= PERIODIC || period_length(stretch) < 2 * study->shortest)
                continue;
        }
        const struct function *function = activity_hottest(study, task, stretch).function;
        const double usual_share = function ? share_around(study, task, stretch, function) : 1;
        /* A few samples can fall together by chance, as a thread catches up with its work. */
        const uint64_t ticks = task_cpu_time(task, stretch) / task->tick_period;
        if ((ticks >= FEW_TICKS && usual_share < NOVEL / 4) ||
            (ticks >= MANY_TICKS && (usual_share < NOVEL || (misses_turns(study, task, stretch) &&
                                                             has_calm_side(study, task, stretch)))))
            report(study, task, stretch, WEIGHT_UNUSUAL);
    }
}
