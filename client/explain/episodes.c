#include "client/explain/episodes.h"

#include <math.h>

#include "client/explain/chain.h"
#include "client/explain/kin.h"
#include "client/explain/rivals.h"
#include "client/explain/series.h"
#include "lib/base/bisect.h"
#include "lib/base/quantity.h"

#define SLOW_DISK (50 * MILLISECOND) /* whatever is usual */
#define SLOWER 8                     /* times than is usual */
#define SHORTEST_SIDE (300 * MILLISECOND)
#define PART_OF_SLICE (250 * MICROSECOND)
#define RIVAL_UNSEEN (30 * MILLISECOND) /* that it may have run beyond its samples */
#define MOST_SEARCHED (2 * HOUR)
#define MAX_WAKERS 32

/* Episodes are sought at each of these shares, so that one is found above any steady level. */
static const double shares[] = {0.15, 0.35, 0.6, 0.8};

/* One task's episodes of one kind are being judged. */
struct inquiry {
    struct study *study;
    const struct task *task;
    struct series series;
    uint64_t slow_disk; /* the length from which a wait for the disk is slow */
};

/* An episode beside the calmer of its sides in which the thread had as much to do. */
struct contrast {
    struct period calm; /* empty if there is no such side */
    double share;       /* lost in the episode */
    double calm_share;
    unsigned sides; /* that would do */
};

struct kind {
    /* Whether a wait belongs to the series. */
    bool (*takes)(const struct inquiry *inquiry, const struct past_wait *wait);
    /* Fills the stall, if the episode is one. */
    bool (*judge)(struct inquiry *inquiry, const struct episode *episode,
                  const struct contrast *contrast, struct stall *stall);
    bool is_runnable; /* only the wait for a CPU is lost */
    bool has_faults;  /* so is time on the CPU for memory */
};

static double excess(const struct contrast *contrast)
{
    return contrast->sides ? contrast->share - contrast->calm_share : 0;
}

static struct stall begin_stall(const struct inquiry *inquiry, const struct episode *episode,
                                enum cause cause, double weight)
{
    struct study *study = inquiry->study;
    struct stall stall = study_begin_stall(study, inquiry->task, cause, episode->period, weight);
    /* A majority vote, by time, finds the stack of most of it. */
    const struct past_wait *typical = NULL;
    int64_t lead = 0;
    for (const struct delay *delay = episode->first; delay < episode->end; delay++) {
        const int64_t lost = (int64_t)period_length(delay->period);
        if (!delay->wait)
            continue;
        lead += typical && study_site(study, typical)->user_stack ==
                               study_site(study, delay->wait)->user_stack
                    ? lost
                    : -lost;
        if (lead < 0) {
            typical = delay->wait;
            lead = -lead;
        }
    }
    stall.finding.place = typical ? site_place(study->sites, typical->stack)
                                  : activity_hottest(study, inquiry->task, episode->period);
    stall.finding.duration = episode->lost;
    stall.finding.is_estimate = episode->is_estimate;
    stall.finding.waits = (uint64_t)(episode->waits + 0.5);
    stall.finding.is_open = (episode->end[-1].wait && episode->end[-1].wait->is_open &&
                             !episode->end[-1].wait->is_fatal) ||
                            episode->period.until + 50 * MILLISECOND > study->past->seen.until;
    return stall;
}

/* An episode of short waits must add up to more than one long wait need be. */
static bool is_long(const struct inquiry *inquiry, const struct episode *episode)
{
    return episode->longest >= inquiry->study->shortest ||
           episode->lost >= 2 * inquiry->study->shortest;
}

/* Whether the thread lost about as much all through a long life. */
static bool is_constant(const struct inquiry *inquiry, const struct contrast *contrast)
{
    const struct past *past = inquiry->study->past;
    const struct period life = past_visible(past, inquiry->task, past->seen);
    return period_length(life) > 30 * SECOND &&
           period_share(life, series_lost(&inquiry->series, life)) > 0.7 * contrast->share;
}

static struct period side_before(const struct inquiry *inquiry, const struct episode *episode)
{
    const struct period before = {time_subtract(episode->period.from, 3 * SECOND),
                                  time_subtract(episode->period.from, SECOND / 2)};
    return period_common(before, inquiry->study->past->seen);
}

/* On a saturated host every thread has episodes. Past a limit, only a program's worst are studied.
 */
static bool is_worth_search(struct inquiry *inquiry, const struct episode *episode)
{
    struct study *study = inquiry->study;
    const uint32_t lost = (uint32_t)MIN(episode->lost / MILLISECOND, MAP_MISSING - 1);
    const uint32_t worst = map_get(&study->worst_searched, inquiry->task->program, 0);
    if (worst == MAP_MISSING || lost > worst) {
        study->failed |= !map_put(&study->worst_searched, inquiry->task->program, 0, lost);
        return true;
    }
    study->searched_time += period_length(episode->period) + SECOND;
    study->has_skipped |= study->searched_time > MOST_SEARCHED;
    return !study->has_skipped;
}

/* ---- Waiting for a CPU ---- */

/* A server and its client that share a CPU wait for it all the time, but never for a time slice. */
static bool takes_runnable(const struct inquiry *inquiry, const struct past_wait *wait)
{
    (void)inquiry;
    return wait->ended - wait->woken >= PART_OF_SLICE;
}

static bool judge_throttling(struct inquiry *inquiry, const struct episode *episode,
                             struct reading_total throttled, struct stall *stall)
{
    struct study *study = inquiry->study;
    *stall = begin_stall(inquiry, episode, CAUSE_THROTTLED, WEIGHT_CERTAIN);
    stall->finding.duration = MIN(episode->lost, throttled.value);
    const struct reading_total periods =
        past_reading(study->past, CONTEXT_CPU_PERIODS, throttled.subject, episode->period);
    const struct reading_total spent = past_reading(study->past, CONTEXT_CPU_THROTTLED_PERIODS,
                                                    throttled.subject, episode->period);
    stall_describe(stall, " by the CPU quota of %s", throttled.subject);
    if (periods.subject == spent.subject && periods.value >= spent.value && spent.value > 0)
        stall_describe(stall, ", in %s of %s periods", quantity_count(spent.value).text,
                       quantity_count(periods.value).text);
    if (!is_worth_search(inquiry, episode))
        return stall->finding.duration >= study->shortest;
    const struct rival rival =
        rivals_find(study, inquiry->task, RESOURCE_QUOTA, episode->period, (struct period){0});
    if (rival.used > 2 * task_cpu_time(inquiry->task, episode->period))
        rival_blame(study, &rival, episode->period, &stall->finding);
    return stall->finding.duration >= study->shortest;
}

/* With no calm to compare with, only a thread that is plainly starved has stalled. */
static bool is_starved(const struct inquiry *inquiry, const struct episode *episode,
                       const struct contrast *contrast, const struct rival *rival)
{
    const struct task *task = inquiry->task;
    const uint64_t running = task_cpu_time(task, episode->period);
    if (!rival->task || rival->is_server || contrast->share < 0.6 || episode->lost < 3 * running ||
        episode->lost < 4 * inquiry->study->shortest || rival->task->program == task->program ||
        kin_is_family(inquiry->study->past, task, rival->task))
        return false;
    return activity_is_steady_in(inquiry->study, task, episode->period) ||
           (!is_constant(inquiry, contrast) && !rival->crowd.is_storm &&
            task_cpu_time(rival->task, episode->period) > 3 * running);
}

static bool judge_runnable(struct inquiry *inquiry, const struct episode *episode,
                           const struct contrast *contrast, struct stall *stall)
{
    struct study *study = inquiry->study;
    const struct reading_total throttled =
        activity_throttling(study, inquiry->task, episode->period);
    if (throttled.value >= episode->lost / 3)
        return judge_throttling(inquiry, episode, throttled, stall);
    const bool is_one_wait = episode->longest >= study->shortest && !is_constant(inquiry, contrast);
    const bool has_risen = excess(contrast) >= 0.2;
    if (!is_long(inquiry, episode) ||
        (!is_one_wait && !has_risen && (contrast->share < 0.6 || contrast->sides > 0)) ||
        !is_worth_search(inquiry, episode))
        return false;

    const struct rival rival = rivals_find(study, inquiry->task, RESOURCE_CPU, episode->period,
                                           contrast->sides ? contrast->calm : (struct period){0});
    const bool has_rival = rival.task && rival.rise >= 0.3 * MAX(excess(contrast), 0.5);
    /* Servers and their clients share the CPUs whenever the load is high. */
    const double slowdown = (1 - contrast->calm_share) / MAX(1 - contrast->share, 0.01);
    const bool is_crowded_out = has_risen && has_rival && (!rival.is_server || slowdown >= 6);
    const bool is_severe = has_risen && slowdown >= 6 && episode->lost >= 5 * study->shortest;
    /* With nobody to blame, one short wait for a CPU tells a person nothing. */
    const bool is_starved_once =
        is_one_wait && (has_rival || episode->longest >= 5 * study->shortest);
    if (!is_starved_once && !is_crowded_out && !is_severe &&
        !(contrast->sides == 0 && is_starved(inquiry, episode, contrast, &rival)))
        return false;

    /* What came before the rival, or after it, was not its doing. */
    struct episode part = *episode;
    if (has_rival)
        series_narrow(&part, (struct period){time_subtract(rival.active.from, RIVAL_UNSEEN),
                                             time_add(rival.active.until, RIVAL_UNSEEN)});
    episode = &part;
    /* What it would have lost anyway does not count towards its rank. */
    const double added = contrast->sides ? MIN(1.3 * excess(contrast), 1) : 0.6;
    *stall = begin_stall(inquiry, episode, CAUSE_CPU_CONTENTION,
                         (has_rival ? WEIGHT_CERTAIN : WEIGHT_PLAUSIBLE) * MAX(added, 0.3));
    stall->finding.duration =
        MAX(episode->lost, task_runnable_time(inquiry->task, episode->period));
    if (has_rival)
        rival_blame(study, &rival, episode->period, &stall->finding);
    else
        stall_describe(stall, ", but no recorded process stood out as holding it");
    const struct reading_total stolen =
        past_reading(study->past, CONTEXT_CPU_STOLEN, NULL, episode->period);
    if (stolen.value >= episode->lost / 4)
        stall_describe(stall, ". The hypervisor took %s from the host's CPUs",
                       quantity_duration(stolen.value).text);
    return true;
}

/* ---- Memory and disks ---- */

static bool has_cause(const struct inquiry *inquiry, const struct past_wait *wait, enum cause cause)
{
    return wait->state != WAIT_RUNNABLE && wait->state != WAIT_IDLE &&
           activity_cause(inquiry->study, inquiry->task, wait) == cause;
}

static bool takes_memory(const struct inquiry *inquiry, const struct past_wait *wait)
{
    const enum site_kind kind = study_site(inquiry->study, wait)->kind;
    return has_cause(inquiry, wait, CAUSE_MEMORY) ||
           (wait->state == WAIT_RUNNABLE && kind <= SITE_MAJOR_FAULT);
}

static void describe_memory_limit(const struct inquiry *inquiry, struct period period,
                                  struct stall *stall)
{
    const struct past *past = inquiry->study->past;
    const char *cgroup = inquiry->task->actor.process->memory_cgroup;
    if (!cgroup)
        return;
    const char *high = past_reading(past, CONTEXT_MEMORY_HIGH_EVENTS, cgroup, period).subject;
    const char *full = past_reading(past, CONTEXT_MEMORY_LIMIT_EVENTS, cgroup, period).subject;
    if (high || full)
        stall_describe(stall, ", with %s %s", high ? high : full,
                       high ? "over its memory.high" : "at its memory limit");
}

static bool judge_memory(struct inquiry *inquiry, const struct episode *episode,
                         const struct contrast *contrast, struct stall *stall)
{
    struct study *study = inquiry->study;
    const struct task *task = inquiry->task;
    uint64_t by_kind[SITE_OTHER + 1] = {0};
    for (const struct delay *delay = episode->first; delay < episode->end; delay++)
        if (delay->wait)
            by_kind[study_site(study, delay->wait)->kind] += period_length(delay->period);
    TASK_FOR_EACH_TICK(tick, task, episode->period)
        by_kind[site_of_tick(study->sites, tick->stack)->kind] += task->tick_period;
    const uint64_t reclaim = by_kind[SITE_RECLAIM], paging = by_kind[SITE_MAJOR_FAULT];
    /* Touching new memory is work, and a program that starts must read itself in. */
    const bool is_starting = task->life.from + SECOND > episode->period.from && reclaim == 0;
    if (!is_long(inquiry, episode) || 4 * (reclaim + paging) < episode->lost ||
        (contrast->share < 0.3 && excess(contrast) < 0.15) ||
        (is_starting && episode->lost < 5 * study->shortest))
        return false;
    *stall = begin_stall(inquiry, episode, CAUSE_MEMORY, WEIGHT_CERTAIN);
    stall_describe(stall, reclaim > paging ? ", reclaiming it" : ", faulting pages in");
    describe_memory_limit(inquiry, episode->period, stall);
    const struct period lead_up = {time_subtract(episode->period.from, SECOND / 2),
                                   episode->period.until};
    const struct rival rival =
        rivals_find(study, task, RESOURCE_MEMORY, lead_up, side_before(inquiry, episode));
    if (rival.rise >= 0.1) {
        rival_blame(study, &rival, episode->period, &stall->finding);
        stall->finding.is_culprit_inferred = true;
    }
    return true;
}

static bool takes_disk(const struct inquiry *inquiry, const struct past_wait *wait)
{
    return has_cause(inquiry, wait, CAUSE_DISK);
}

static uint64_t find_slow_disk(const struct inquiry *inquiry)
{
    struct habit all = {0};
    ARRAY_FOR_EACH(wait, &inquiry->task->waits)
        if (takes_disk(inquiry, wait))
            habit_count(&all, wait->woken - wait->began, wait->count);
    const uint64_t typical = habit_typical(&all);
    return typical ? MIN(SLOW_DISK, MAX(SLOWER * typical, 5 * MILLISECOND)) : SLOW_DISK;
}

static bool takes_slow_disk(const struct inquiry *inquiry, const struct past_wait *wait)
{
    return wait->woken - wait->began >= inquiry->slow_disk && takes_disk(inquiry, wait);
}

static void begin_disk_stall(struct inquiry *inquiry, const struct episode *episode, double weight,
                             struct stall *stall)
{
    struct study *study = inquiry->study;
    *stall = begin_stall(inquiry, episode, CAUSE_DISK, weight);
    const struct reading_total busy =
        past_reading(study->past, CONTEXT_DISK_BUSY, NULL, episode->period);
    if (study->past->is_from_switches)
        stall_describe(stall, ", or for another device");
    if (busy.subject && 2 * busy.value >= busy.time)
        stall_describe(stall, ", while %s was busy %.0f%% of the time", busy.subject,
                       MIN(100.0 * (double)busy.value / (double)busy.time, 100));
    const struct rival rival =
        rivals_find(study, inquiry->task, RESOURCE_DISK, episode->period, (struct period){0});
    /* A thread that was at steady work is a fellow victim. */
    if (rival.rise >= 0.3 && !activity_was_steady(study, rival.task, episode->period)) {
        rival_blame(study, &rival, episode->period, &stall->finding);
        stall->finding.is_culprit_inferred = true;
    }
}

static bool judge_slow_disk(struct inquiry *inquiry, const struct episode *episode,
                            const struct contrast *contrast, struct stall *stall)
{
    const bool was_steady = activity_was_steady(inquiry->study, inquiry->task, episode->period);
    /* A thread that only flushes now and then is there so that others need not wait. */
    if (!is_long(inquiry, episode) || contrast->share < 0.4 || is_constant(inquiry, contrast) ||
        (!was_steady && episode->lost < 2 * inquiry->study->shortest))
        return false;
    begin_disk_stall(inquiry, episode, was_steady ? WEIGHT_CERTAIN : WEIGHT_UNUSUAL, stall);
    return true;
}

static bool breaks_routine(const struct inquiry *inquiry, const struct episode *episode,
                           const struct contrast *contrast, double least_excess)
{
    return episode->lost >= 2 * inquiry->study->shortest && excess(contrast) >= least_excess &&
           activity_is_steady_in(inquiry->study, inquiry->task, contrast->calm);
}

static bool judge_disk(struct inquiry *inquiry, const struct episode *episode,
                       const struct contrast *contrast, struct stall *stall)
{
    if (!breaks_routine(inquiry, episode, contrast, 0.5))
        return false;
    begin_disk_stall(inquiry, episode, WEIGHT_UNUSUAL, stall);
    return true;
}

/* ---- Locks, peers and sleeps ---- */

/* A spell that is long by itself is another finder's. */
static bool is_short(const struct inquiry *inquiry, const struct past_wait *wait)
{
    const struct past_wait *end = inquiry->task->waits.items + inquiry->task->waits.count;
    const uint64_t limit = wait->since + inquiry->study->shortest;
    while (!wait->ends_spell && wait + 1 < end && wait->woken < limit)
        wait++;
    return wait->woken < limit;
}

static bool takes_lock(const struct inquiry *inquiry, const struct past_wait *wait)
{
    return wait->state != WAIT_RUNNABLE && activity_lock(inquiry->study, wait) != LOCK_NONE &&
           is_short(inquiry, wait);
}

/*
 * Every member of a convoy wakes the next. The one to name is that which most often hands the lock
 * on, and which itself spends the least time in the queue.
 */
static struct chain follow_episode(const struct inquiry *inquiry, const struct episode *episode,
                                   bool is_of_lock)
{
    struct study *study = inquiry->study;
    struct {
        const struct past_wait *wait;
        uint64_t lost;
    } wakers[MAX_WAKERS];
    size_t count = 0;
    for (const struct delay *delay = episode->first; delay < episode->end; delay++) {
        size_t i = 0;
        while (i < count && wakers[i].wait->waker != delay->wait->waker)
            i++;
        if (delay->wait->waker == NOBODY || i == MAX_WAKERS)
            continue;
        if (i == count)
            wakers[count++] = (__typeof__(wakers[0])){delay->wait, 0};
        wakers[i].lost += period_length(delay->period);
    }
    struct chain chain = {0};
    double most = -1;
    for (size_t i = 0; i < count; i++) {
        const struct task *waker = study_task(study, wakers[i].wait->waker);
        const struct activity activity = activity_main(study, waker, episode->period, true);
        const double rank =
            (double)wakers[i].lost *
            (is_of_lock ? 0.01 + period_share(episode->period, activity.duration) : 1);
        if (rank <= most)
            continue;
        most = rank;
        chain = (struct chain){
            .links = {chain_link(study, waker, chain_link_kind(study, wakers[i].wait), &activity)},
            .count = 1,
            .first = waker};
        if (!is_of_lock)
            chain = chain_follow(study, inquiry->task, wakers[i].wait, episode->period);
    }
    return chain;
}

static bool judge_convoy(struct inquiry *inquiry, const struct episode *episode,
                         const struct contrast *contrast, struct stall *stall)
{
    const struct period seen = inquiry->study->past->seen;
    uint64_t at_mutex = 0;
    for (const struct delay *delay = episode->first; delay < episode->end; delay++)
        if (activity_lock(inquiry->study, delay->wait) == LOCK_CERTAIN)
            at_mutex += period_length(delay->period);
    /* Half of a thread's time at a mutex is never healthy, unless it has always been so. */
    const bool is_jammed = period_share(episode->period, at_mutex) >= 0.45 &&
                           episode->lost >= 2 * inquiry->study->shortest &&
                           !is_constant(inquiry, contrast) &&
                           period_share(seen, period_length(episode->period)) < 0.9;
    if (!is_jammed && !breaks_routine(inquiry, episode, contrast, 0.35))
        return false;
    /* What may be a lock is a queue for work, if the thread does much of its waiting there. */
    const struct past_wait *middle = episode->first[(episode->end - episode->first) / 2].wait;
    struct study *study = inquiry->study;
    if (activity_lock(study, middle) == LOCK_POSSIBLE &&
        usual_judge(study->usual, study->past, study_number(study, inquiry->task),
                    study_site(study, middle), episode->lost)
                .share > 0.4)
        return false;
    const struct chain chain = follow_episode(inquiry, episode, true);
    *stall = begin_stall(inquiry, episode, CAUSE_BLOCKED,
                         2 * at_mutex > episode->lost ? WEIGHT_CERTAIN : 1.2 * WEIGHT_UNUSUAL);
    stall->finding.is_of_lock = true;
    chain_blame(&chain, &stall->finding);
    return true;
}

static bool takes_slow_peer(const struct inquiry *inquiry, const struct past_wait *wait)
{
    const struct site *site = study_site(inquiry->study, wait);
    const uint64_t length = wait->woken - wait->began;
    if (length < 4 * MILLISECOND || !site_is_exchange(site) || site->kind == SITE_LISTEN ||
        (wait->woken_by != WOKEN_BY_THREAD && wait->woken_by != WOKEN_BY_NETWORK) ||
        (wait->woken_by == WOKEN_BY_NETWORK && site->kind == SITE_EVENTS) ||
        site->lock != LOCK_NONE || !is_short(inquiry, wait))
        return false;
    const uint64_t typical = habit_typical(study_habit(inquiry->study, inquiry->task, wait));
    return typical && length >= SLOWER * typical;
}

static bool judge_slow_peer(struct inquiry *inquiry, const struct episode *episode,
                            const struct contrast *contrast, struct stall *stall)
{
    struct study *study = inquiry->study;
    if (!breaks_routine(inquiry, episode, contrast, 0.5))
        return false;
    const struct past_wait *middle = episode->first[(episode->end - episode->first) / 2].wait;
    if (middle->woken_by == WOKEN_BY_NETWORK) {
        *stall = begin_stall(inquiry, episode, CAUSE_NETWORK, 0.8 * WEIGHT_UNUSUAL);
        /* A server whose client slows down waits longer too, but has nothing else to wait for. */
        return contrast->sides == 2 ||
               activity_main(study, inquiry->task, contrast->calm, false).cause == CAUSE_SLEEP;
    }
    const struct chain chain = follow_episode(inquiry, episode, false);
    /* A server that has more clients answers each more slowly, and is at its usual work. */
    if (!chain.first || chain.passes_client ||
        kin_of(study->past, inquiry->task, study_site(study, middle), chain.first) != KIN_SERVER ||
        chain.activity.cause == CAUSE_UNKNOWN || chain.activity.cause == CAUSE_CPU_CONTENTION ||
        chain.activity.cause == CAUSE_BLOCKED ||
        period_share(episode->period, chain.activity.duration) < 0.5 ||
        (chain.activity.cause == CAUSE_BUSY &&
         activity_share_in(study, chain.root, contrast->calm, chain.activity.place.function) > 0.2))
        return false;
    *stall = begin_stall(inquiry, episode, CAUSE_BLOCKED, 0.8 * WEIGHT_UNUSUAL);
    chain_blame(&chain, &stall->finding);
    return true;
}

/* Sleeps that are not the thread's own pace: a backoff, or polling for a lock. */
static bool takes_odd_sleep(const struct inquiry *inquiry, const struct past_wait *wait)
{
    const struct study *study = inquiry->study;
    if (wait->state == WAIT_RUNNABLE || !study_site(study, wait)->is_sleep ||
        !is_short(inquiry, wait))
        return false;
    const struct habit *habit = study_habit(study, inquiry->task, wait);
    return habit &&
           habit->last - habit->first <
               period_length(past_visible(study->past, inquiry->task, study->past->seen)) / 10 * 9;
}

static bool judge_backoff(struct inquiry *inquiry, const struct episode *episode,
                          const struct contrast *contrast, struct stall *stall)
{
    struct study *study = inquiry->study;
    if (!breaks_routine(inquiry, episode, contrast, 0.6) || contrast->sides < 2 ||
        !activity_was_steady(study, inquiry->task, episode->period) ||
        !activity_resumed(study, inquiry->task, episode->period) ||
        activity_is_client(study, inquiry->task, episode->period))
        return false;
    *stall = begin_stall(inquiry, episode, CAUSE_SLEEP, 0.8 * WEIGHT_UNUSUAL);
    stall->finding.culprit = inquiry->task->actor;
    stall->finding.culprit_place = stall->finding.place;
    /* A language's own threads poll so whenever the program is at work. */
    return !stall->finding.place.function || !site_is_of_language(stall->finding.place.function);
}

static const struct kind kinds[] = {
    {takes_runnable, judge_runnable, .is_runnable = true},
    {takes_memory, judge_memory, .has_faults = true},
    {takes_slow_disk, .judge = judge_slow_disk},
    {takes_disk, .judge = judge_disk},
    {takes_lock, .judge = judge_convoy},
    {takes_slow_peer, .judge = judge_slow_peer},
    {takes_odd_sleep, .judge = judge_backoff},
};

/* ---- Finding them ---- */

static uint64_t fill_series(struct inquiry *inquiry, const struct kind *kind)
{
    const struct task *task = inquiry->task;
    series_clear(&inquiry->series);
    ARRAY_FOR_EACH(wait, &task->waits)
        if (kind->takes(inquiry, wait))
            series_add_wait(
                &inquiry->series, wait,
                (struct period){kind->is_runnable ? wait->woken : wait->began, wait->ended});
    for (size_t i = 0; kind->has_faults && i < task->ticks.count; i++) {
        const struct tick *tick = &task->ticks.items[i];
        const enum site_kind site = site_of_tick(inquiry->study->sites, tick->stack)->kind;
        if (site <= SITE_MAJOR_FAULT || site == SITE_MINOR_FAULT)
            series_add_time(
                &inquiry->series,
                (struct period){time_subtract(tick->time, task->tick_period), tick->time});
    }
    return series_finish(&inquiry->series);
}

static bool had_as_much_to_do(const struct inquiry *inquiry, const struct episode *episode,
                              struct period side)
{
    const struct task *task = inquiry->task;
    const double running = period_share(episode->period, task_cpu_time(task, episode->period));
    if (running <= 1.5 * period_share(side, task_cpu_time(task, side)) + 0.04)
        return task_cpu_time(task, side) > 0 || activity_wakeups(task, side) >= 2;
    /* What costs more CPU for each piece of work leaves the thread fewer other waits. */
    const double side_rate = activity_wakeups(task, side) / (double)period_length(side);
    const double rate = (activity_wakeups(task, episode->period) - episode->waits) /
                        (double)period_length(episode->period);
    return episode->first->wait &&
           activity_lock(inquiry->study, episode->first->wait) != LOCK_NONE &&
           side_rate * SECOND >= 20 && rate <= side_rate;
}

static struct contrast find_contrast(const struct inquiry *inquiry, const struct episode *episode)
{
    const struct period period = episode->period;
    const uint64_t reach = MIN(MAX(period_length(period), SECOND), 10 * SECOND);
    const struct period sides[] = {{time_subtract(period.from, reach), period.from},
                                   {period.until, time_add(period.until, reach)}};
    struct contrast contrast = {.share = period_share(period, episode->lost)};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        const struct period side = past_visible(inquiry->study->past, inquiry->task, sides[i]);
        if (period_length(side) < SHORTEST_SIDE || !had_as_much_to_do(inquiry, episode, side))
            continue;
        const double share = period_share(side, series_lost(&inquiry->series, side));
        if (contrast.sides++ == 0 || share < contrast.calm_share) {
            contrast.calm = side;
            contrast.calm_share = share;
        }
    }
    return contrast;
}

struct candidate {
    struct stall stall;
    struct period period;
    double fit;      /* how well its bounds divide the stall from the calm */
    double best_sum; /* of the fits of some that do not overlap, among those up to this one */
    size_t earlier;  /* how many end before it begins */
    bool is_chosen;  /* for that sum */
};

static int compare_candidates(const void *left, const void *right)
{
    return COMPARE(((const struct candidate *)left)->period.until,
                   ((const struct candidate *)right)->period.until);
}

/* One stall is found at several shares, and two can run together. This picks the best division. */
static void report_best(struct study *study, struct candidate *candidates, size_t count)
{
    for (struct candidate *candidate = candidates; candidate < candidates + count; candidate++) {
        const size_t before = (size_t)(candidate - candidates);
        candidate->earlier =
            BISECT(i, before, candidates[i].period.until <= candidate->period.from);
        const double without = before ? candidate[-1].best_sum : 0;
        const double with =
            candidate->fit + (candidate->earlier ? candidates[candidate->earlier - 1].best_sum : 0);
        candidate->is_chosen = with > without;
        candidate->best_sum = MAX(with, without);
    }
    while (count > 0) {
        const struct candidate *last = &candidates[count - 1];
        if (last->is_chosen)
            study_report(study, &last->stall);
        count = last->is_chosen ? last->earlier : count - 1;
    }
}

static void find_kind(struct inquiry *inquiry, const struct kind *kind)
{
    struct study *study = inquiry->study;
    if (fill_series(inquiry, kind) < study->shortest)
        return;
    const struct period near = {time_subtract(study->window.from, 10 * SECOND),
                                time_add(study->window.until, 10 * SECOND)};
    ARRAY(struct candidate) candidates = {0};
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        struct episode episode;
        for (size_t next = 0; series_next_episode(&inquiry->series, shares[i], &next, &episode);) {
            if (episode.lost < study->shortest || !period_overlap(episode.period, near))
                continue;
            const struct contrast contrast = find_contrast(inquiry, &episode);
            struct candidate candidate = {0};
            if (!kind->judge(inquiry, &episode, &contrast, &candidate.stall))
                continue;
            candidate.period = study_period(study, &candidate.stall);
            /* A higher power would cut a stall down to its peaks, and a lower would join two. */
            const double step = MAX(contrast.share - contrast.calm_share, 0.1);
            candidate.fit = (double)period_length(candidate.period) * step * sqrt(step);
            study->failed |= !ARRAY_PUSH(&candidates, candidate);
        }
    }
    ARRAY_SORT(&candidates, compare_candidates);
    if (candidates.count > 0)
        report_best(study, candidates.items, candidates.count);
    ARRAY_FREE(&candidates);
}

void episodes_find(struct study *study, const struct task *task)
{
    struct inquiry inquiry = {.study = study, .task = task};
    inquiry.slow_disk = find_slow_disk(&inquiry);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        find_kind(&inquiry, &kinds[i]);
    study->failed |= inquiry.series.failed;
    series_release(&inquiry.series);
}
