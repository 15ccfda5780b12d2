#include "client/explain/long_waits.h"

#include "client/explain/busy.h"
#include "client/explain/chain.h"
#include "client/explain/kin.h"

#define MAIN_SITE 0.3 /* of a thread's waiting: where it waits for work */
#define AT_ONCE (50 * MILLISECOND)
/* A job that was suspended, or a standby that waits for a file's lock, is soon just how things are.
 */
#define OLD_NEWS HOUR
#define MAX_DEADLOCKED 8 /* more threads that stop at once, with no routine, are an idle pool */

/* A spell that is being judged. */
struct spell {
    struct study *study;
    const struct task *task;
    const struct past_wait *wait;
    const struct site *site;
    struct period period;
    struct judgement judgement;
};

static struct spell spell_of(struct study *study, const struct task *task,
                             const struct past_wait *wait)
{
    return (struct spell){study,
                          task,
                          wait,
                          study_site(study, wait),
                          wait_spell(wait),
                          study_judge(study, task, wait)};
}

static struct stall begin_stall(const struct spell *spell, enum cause cause, double weight)
{
    struct stall stall = study_begin_stall(spell->study, spell->task, cause, spell->period, weight);
    stall.finding.place = site_place(spell->study->sites, spell->wait->stack);
    stall.finding.is_open = spell->wait->is_open && !spell->wait->is_fatal;
    stall.finding.is_fatal = spell->wait->is_fatal;
    stall.finding.is_older = spell->wait->is_older;
    return stall;
}

static bool is_off_main_site(const struct spell *spell)
{
    return spell->judgement.share >= 0 && spell->judgement.share < MAIN_SITE;
}

/* Whether the thread was at steady work, in which it never waited for so long. */
static bool breaks_routine(const struct spell *spell)
{
    return (spell->judgement.verdict == VERDICT_UNUSUAL ||
            (spell->judgement.verdict == VERDICT_UNKNOWN && is_off_main_site(spell))) &&
           activity_was_steady(spell->study, spell->task, spell->period);
}

static bool is_old_news(const struct spell *spell)
{
    return spell->wait->is_open &&
           (time_add(spell->period.from, OLD_NEWS) < spell->study->window.from ||
            spell->wait->is_older);
}

/* It may have been meant as a sleep, or have been for an answer that never came. */
static bool is_timeout_of_poll(const struct spell *spell)
{
    return !spell->site->is_sleep && spell->site->kind == SITE_POLL &&
           spell->wait->woken_by == WOKEN_BY_TIMER;
}

static void report_sleep(const struct spell *spell, double weight)
{
    struct stall stall = begin_stall(spell, CAUSE_SLEEP, weight);
    stall.finding.culprit = spell->task->actor;
    stall.finding.culprit_place = stall.finding.place;
    if (spell->study->past->is_from_switches)
        stall_describe(&stall, ", until an interrupt woke it: a timer's, or a device's");
    else if (is_timeout_of_poll(spell))
        stall_describe(&stall, ", until its poll or select timed out");
    study_report(spell->study, &stall);
}

/* A client that sleeps keeps nobody waiting, and neither does a thread that often sleeps so. */
static void judge_sleep(const struct spell *spell)
{
    if ((spell->site->is_sleep || (is_timeout_of_poll(spell) && is_off_main_site(spell))) &&
        spell->judgement.repeats < 2 && breaks_routine(spell) &&
        activity_resumed(spell->study, spell->task, spell->period) &&
        (spell->study->is_filtered ||
         !activity_is_client(spell->study, spell->task, spell->period)))
        report_sleep(spell, 0.8 * WEIGHT_UNUSUAL);
}

static void judge_stop(const struct spell *spell)
{
    const struct past *past = spell->study->past;
    if (is_old_news(spell))
        return;
    /* All of a process's threads stop, and its first is the one to name. */
    const bool is_first = spell->task->actor.tid == spell->task->actor.pid;
    struct stall stall = begin_stall(spell, CAUSE_STOPPED, (is_first ? 1.05 : 1) * WEIGHT_CERTAIN);
    const struct past_signal *stop = NULL;
    ARRAY_FOR_EACH(signal, &past->signals)
        if (signal->effect == SIGNAL_STOPPED && signal->time <= spell->period.from + AT_ONCE &&
            signal->time + 5 * SECOND > spell->period.from &&
            past->tasks.items[signal->victim].actor.pid == spell->task->actor.pid)
            stop = signal;
    if (spell->wait->state == WAIT_FROZEN)
        stall_describe(&stall, " was frozen");
    else if (stop)
        stall_describe(&stall, " was stopped by SIG%s", sigabbrev_np(stop->number) ?: "?");
    else
        stall_describe(&stall, " was stopped by a signal or a debugger");
    if (stop && stop->sender != NOBODY && spell->wait->state != WAIT_FROZEN) {
        stall.finding.culprit = past->tasks.items[stop->sender].actor;
    } else if (spell->wait->waker != NOBODY) {
        stall.finding.culprit = past->tasks.items[spell->wait->waker].actor;
        stall.finding.is_culprit_inferred = true;
    }
    study_report(spell->study, &stall);
}

/* A process that was started for this one request. */
static bool is_one_request(const struct spell *spell)
{
    const struct period life = spell->task->life;
    return spell->task->actor.pid == spell->task->actor.tid && life.from > 0 &&
           life.from + SECOND > spell->period.from && life.until < spell->period.until + SECOND;
}

/* A server that hears nothing from the network is idle, and it waits on many sockets at once. */
static void judge_network(const struct spell *spell)
{
    const enum site_kind kind = spell->site->kind;
    double weight = WEIGHT_UNUSUAL;
    if (kind == SITE_LISTEN)
        return;
    if (kind == SITE_CONNECT)
        weight = WEIGHT_CERTAIN;
    else if ((kind == SITE_SOCKET || kind == SITE_POLL) && is_one_request(spell))
        weight = WEIGHT_PLAUSIBLE;
    else if (!breaks_routine(spell) ||
             !(kind == SITE_FULL || (is_off_main_site(spell) && kind != SITE_EVENTS) ||
               ((kind != SITE_EVENTS || is_off_main_site(spell)) && spell->judgement.repeats < 2 &&
                activity_resumed(spell->study, spell->task, spell->period))))
        return;
    struct stall stall = begin_stall(spell, CAUSE_NETWORK, weight);
    if (spell->wait->woken_by == WOKEN_BY_NETWORK)
        stall_describe(&stall, ", until a packet came");
    else if (spell->wait->woken_by == WOKEN_BY_TIMER)
        stall_describe(&stall, ", until it timed out");
    study_report(spell->study, &stall);
}

/* Whether the root was doing something that it does not usually do, for most of the wait. */
static bool is_root_in_trouble(const struct spell *spell, const struct chain *chain, enum kin kin)
{
    struct study *study = spell->study;
    const struct activity *activity = &chain->activity;
    if (period_share(spell->period, activity->duration) < 0.5)
        return false;
    if (chain->passes_lock)
        return true;
    /* A child that was started for one step has no routine, but its parent has. */
    if (chain->parent && (activity->cause == CAUSE_SLEEP || activity->cause == CAUSE_BUSY)) {
        const struct spell parent = spell_of(study, chain->parent, chain->parents_wait);
        return kin == KIN_SERVER || (parent.judgement.repeats < 2 && breaks_routine(&parent));
    }
    if (activity->cause == CAUSE_BUSY)
        return kin == KIN_SERVER ||
               (busy_is_unbroken(study, chain->root, chain->period) &&
                (is_off_main_site(spell) || busy_is_unusual(study, chain->root, chain->period)));
    if (!activity->wait)
        return true;

    const struct spell root = spell_of(study, chain->root, activity->wait);
    switch (activity->cause) {
    case CAUSE_BLOCKED:
        return activity_lock(study, root.wait) >= LOCK_NAMED;
    case CAUSE_NETWORK:
        return kin == KIN_SERVER || (root.site->kind != SITE_EVENTS && breaks_routine(&root));
    case CAUSE_SLEEP:
        if (kin == KIN_SERVER)
            return root.site->is_sleep
                       ? root.judgement.verdict != VERDICT_USUAL || breaks_routine(spell)
                       : is_off_main_site(&root);
        if (root.site->is_sleep && is_off_main_site(spell) &&
            root.judgement.verdict != VERDICT_USUAL)
            return true;
        /* A producer that pauses again and again is pacing itself. */
        return root.judgement.repeats < 2 && breaks_routine(&root) &&
               (root.site->is_sleep || is_off_main_site(&root) || study->past->is_from_switches);
    default:
        return true;
    }
}

/* Whether the waker had long been waiting for this thread, which woke it and at once waited. */
static bool was_asked(const struct spell *spell, const struct task *waker)
{
    const struct period start = {time_subtract(spell->period.from, AT_ONCE),
                                 spell->period.from + AT_ONCE};
    TASK_FOR_EACH_WAIT(wait, waker, start)
        if (wait->waker == study_number(spell->study, spell->task) && wait->ended < start.until &&
            period_length(wait_spell(wait)) >= 2 * AT_ONCE)
            return true;
    return false;
}

static enum kin find_kin(const struct spell *spell, const struct task *waker)
{
    const enum kin kin = kin_of(spell->study->past, spell->task, spell->site, waker);
    if (kin == KIN_PEER && waker->actor.pid != spell->task->actor.pid &&
        spell->judgement.verdict == VERDICT_UNKNOWN && spell->site->kind != SITE_FUTEX &&
        was_asked(spell, waker))
        return KIN_SERVER;
    return kin;
}

/* The weight of a wait for a peer that may be no stall; 0 if it is none. */
static double weigh_wait_for_peer(const struct spell *spell, const struct chain *chain,
                                  enum kin kin)
{
    const struct past *past = spell->study->past;
    if (kin == KIN_CLIENT && spell->site->kind != SITE_FULL)
        return 0;
    /* What was started for this wait is a job, and takes as long as it takes. */
    if ((kin == KIN_CHILD || kin == KIN_PEER) &&
        chain->first->life.from + AT_ONCE > spell->period.from)
        return 0;
    if (chain->is_root_new)
        return 0;
    /* When the load pauses, all that is downstream of it waits. */
    if (chain->passes_client && !chain->passes_lock &&
        !(kin == KIN_SERVER && kin_is_younger(past, spell->task, chain->root)))
        return 0;

    const bool has_trouble = is_root_in_trouble(spell, chain, kin);
    if (!breaks_routine(spell))
        return has_trouble && kin == KIN_SERVER &&
                       period_share(spell->period, chain->activity.duration) > 0.75
                   ? WEIGHT_PLAUSIBLE
                   : 0;
    if (has_trouble)
        return WEIGHT_UNUSUAL;
    return kin == KIN_SERVER && chain->links[0].kind == LINK_WOKE &&
                   chain->activity.cause != CAUSE_NETWORK &&
                   activity_resumed(spell->study, spell->task, spell->period)
               ? 0.8 * WEIGHT_UNUSUAL
               : 0;
}

/* A thread that kept others waiting by sleeping or working has stalled too. */
static void report_root(const struct spell *spell, const struct chain *chain, enum kin kin)
{
    struct study *study = spell->study;
    const struct activity *activity = &chain->activity;
    if (!chain->root || !chain->root->is_selected || chain->parent ||
        (kin != KIN_SERVER && !activity_was_steady(study, chain->root, chain->period)))
        return;
    if (activity->cause == CAUSE_BUSY)
        busy_report_during(study, chain->root, chain->period);
    if (activity->cause != CAUSE_SLEEP)
        return;
    const struct spell root = spell_of(study, chain->root, activity->wait);
    if (period_length(root.period) >= study->shortest &&
        (root.site->is_sleep || is_off_main_site(&root) || study->past->is_from_switches))
        report_sleep(&root, WEIGHT_PLAUSIBLE);
}

/* A futex or semaphore that may be a lock, where the thread does not usually wait. */
static bool acts_as_lock(const struct spell *spell, const struct chain *chain)
{
    if (!chain->first || chain->is_root_new || spell->judgement.share >= MAIN_SITE ||
        chain->first->life.from > spell->period.from || chain->links[0].kind == LINK_LIKELY ||
        period_share(spell->period, chain->activity.duration) < 0.5)
        return false;
    if (breaks_routine(spell))
        return activity_resumed(spell->study, spell->task, spell->period) ||
               is_root_in_trouble(spell, chain, KIN_PEER);
    /*
     * With no routine to go by: a holder is in its long step before the victim comes, whereas a
     * thread that starts others to wait for it goes on to its own step afterwards.
     */
    const struct past_wait *held = chain->activity.wait;
    const struct period before = {time_subtract(spell->period.from, AT_ONCE), spell->period.from};
    if (chain->activity.cause == CAUSE_BUSY)
        return task_cpu_time(chain->root, before) > 0 &&
               spell->task->life.from > chain->root->life.from &&
               chain->root->actor.tid != chain->root->actor.pid;
    const bool is_starter = chain->root->actor.tid == chain->root->actor.pid;
    return held &&
           held->since + (is_starter ? AT_ONCE / 2 : 0) < spell->period.from + MILLISECOND &&
           chain->activity.cause != CAUSE_BLOCKED && chain->activity.cause != CAUSE_NETWORK &&
           (chain->activity.cause != CAUSE_SLEEP || study_site(spell->study, held)->is_sleep) &&
           study_judge(spell->study, chain->root, held).verdict != VERDICT_USUAL;
}

static const struct past_wait *open_wait(const struct task *task)
{
    for (size_t i = task->waits.count; i-- > 0 && i + WAITS_OF_EXIT >= task->waits.count;)
        if (task->waits.items[i].is_open)
            return &task->waits.items[i];
    return NULL;
}

/* Whether it was at work just before it stopped for good, and not where it waits for work. */
static bool stopped_at_work(const struct spell *spell)
{
    if (spell->wait->is_older || spell->judgement.share >= MAIN_SITE)
        return false;
    const struct period before = {time_subtract(spell->period.from, AT_ONCE), spell->period.from};
    TASK_FOR_EACH_WAIT(wait, spell->task, before)
        if (wait != spell->wait && study_site(spell->study, wait)->is_sleep)
            return true;
    return activity_was_steady(spell->study, spell->task, spell->period);
}

/* Another thread that is stuck on a lock, and has been for most nearly as long. */
static const struct task *find_fellow(const struct spell *spell, enum lock_evidence lock)
{
    struct study *study = spell->study;
    const struct task *fellow = NULL;
    uint64_t nearest = TIME_NEVER;
    size_t stuck = 1;
    ARRAY_FOR_EACH(task, &study->past->tasks) {
        const struct past_wait *wait = open_wait(task);
        if (!wait || task == spell->task || study_site(study, wait)->kind != spell->site->kind ||
            (task->actor.pid != spell->task->actor.pid && spell->site->kind == SITE_FUTEX) ||
            activity_lock(study, wait) < MIN(lock, LOCK_NAMED))
            continue;
        const uint64_t apart =
            MAX(wait->since, spell->period.from) - MIN(wait->since, spell->period.from);
        if (apart > 2 * SECOND)
            continue;
        const struct spell other = spell_of(study, task, wait);
        if (lock == LOCK_POSSIBLE && !stopped_at_work(&other))
            continue;
        stuck++;
        /* One that waits at the same site is more likely just the next in the queue. */
        const uint64_t distance =
            apart + (site_key(other.site) == site_key(spell->site) ? 2 * SECOND : 0);
        if (distance < nearest) {
            nearest = distance;
            fellow = task;
        }
    }
    return lock == LOCK_POSSIBLE && stuck > MAX_DEADLOCKED &&
                   !activity_was_steady(study, spell->task, spell->period)
               ? NULL
               : fellow;
}

static void judge_endless_lock(const struct spell *spell, enum lock_evidence lock)
{
    if ((spell->site->kind != SITE_FUTEX && spell->site->kind != SITE_KERNEL_LOCK &&
         is_old_news(spell)) ||
        (lock == LOCK_POSSIBLE && !stopped_at_work(spell)))
        return;
    const struct chain chain = chain_follow(spell->study, spell->task, spell->wait, spell->period);
    const struct task *fellow = chain.first ? NULL : find_fellow(spell, lock);
    if (lock == LOCK_POSSIBLE && !fellow)
        return;
    struct stall stall =
        begin_stall(spell, CAUSE_BLOCKED, lock == LOCK_POSSIBLE ? WEIGHT_UNUSUAL : WEIGHT_CERTAIN);
    stall.finding.is_of_lock = true;
    chain_blame(&chain, &stall.finding);
    if (chain.is_cycle)
        stall_describe(&stall, ". It is a deadlock: their locks' holders wait for each other");
    if (fellow) {
        const struct past_wait *wait = open_wait(fellow);
        const struct chain guess = {
            .links = {{fellow->actor, LINK_STUCK, CAUSE_BLOCKED, period_length(wait_spell(wait)),
                       site_place(spell->study->sites, wait->stack), NULL}},
            .count = 1};
        chain_blame(&guess, &stall.finding);
        stall_describe(&stall, ". It may be a deadlock, but who holds the locks is not known");
    }
    study_report(spell->study, &stall);
}

/* A thread that lives by waiting its turn at a lock, as a leader's followers do. */
static bool lives_at_lock(const struct spell *spell)
{
    const struct study *study = spell->study;
    const struct habit *habit = study_habit(study, spell->task, spell->wait);
    const struct period life = past_visible(study->past, spell->task, study->past->seen);
    return spell->judgement.verdict == VERDICT_USUAL && spell->judgement.repeats >= 8 &&
           period_share(life, habit->time) > 0.8 && period_length(life) > 10 * SECOND;
}

static void judge_blocked(const struct spell *spell)
{
    const enum lock_evidence lock = activity_lock(spell->study, spell->wait);
    /* Setting things up in the kernel can take a while, and keeps nobody waiting. */
    const bool is_in_kernel = spell->wait->state == WAIT_UNINTERRUPTIBLE &&
                              (period_length(spell->period) >= 5 * spell->study->shortest ||
                               activity_was_steady(spell->study, spell->task, spell->period));
    if (spell->site->kind == SITE_CHILD || spell->site->kind == SITE_LISTEN ||
        (lock >= LOCK_NAMED ? lives_at_lock(spell) : spell->judgement.verdict == VERDICT_USUAL))
        return;
    if (spell->wait->is_open && lock != LOCK_NONE) {
        if (spell->task->is_selected)
            judge_endless_lock(spell, lock);
        return;
    }
    const struct chain chain = chain_follow(spell->study, spell->task, spell->wait, spell->period);
    const enum kin kin = chain.first ? find_kin(spell, chain.first) : KIN_PEER;
    const bool is_lock =
        lock >= LOCK_NAMED || (lock == LOCK_POSSIBLE && acts_as_lock(spell, &chain));
    if (spell->site->kind == SITE_KERNEL_LOCK &&
        period_length(spell->period) < 5 * spell->study->shortest &&
        spell->task->life.until < spell->period.until + AT_ONCE)
        return; /* it was only tidying up as it exited */
    /* The kernel's own threads take a process's locks now and then, as it starts or ends. */
    if (spell->site->kind == SITE_KERNEL_LOCK && !is_in_kernel && chain.root &&
        !chain.root->has_user_code)
        return;
    double weight = 0;
    if (is_lock || (is_in_kernel && spell->site->user_stack))
        weight = lock == LOCK_POSSIBLE ? 1.2 * WEIGHT_UNUSUAL : WEIGHT_CERTAIN;
    else if (chain.first)
        weight = weigh_wait_for_peer(spell, &chain, kin);
    if (weight == 0)
        return;
    struct stall stall = begin_stall(spell, CAUSE_BLOCKED, weight);
    stall.finding.is_of_lock = is_lock;
    chain_blame(&chain, &stall.finding);
    if (!chain.first && spell->wait->woken_by == WOKEN_BY_TIMER)
        stall_describe(&stall, ", until it timed out");
    if (spell->task->is_selected)
        study_report(spell->study, &stall);
    report_root(spell, &chain, is_lock ? KIN_PEER : kin);
}

void long_waits_find(struct study *study, const struct task *task)
{
    ARRAY_FOR_EACH(wait, &task->waits) {
        /* The time that it then waited for a CPU is another finder's. */
        if (!wait->ends_spell || wait->state == WAIT_IDLE ||
            wait->woken - wait->since < study->shortest || !study_wants(study, wait_spell(wait)))
            continue;
        const struct spell spell = spell_of(study, task, wait);
        const enum cause cause = activity_cause(study, task, wait);
        if (cause == CAUSE_BLOCKED)
            judge_blocked(&spell);
        else if (!task->is_selected)
            continue;
        else if (cause == CAUSE_STOPPED)
            judge_stop(&spell);
        else if (cause == CAUSE_SLEEP)
            judge_sleep(&spell);
        else if (cause == CAUSE_NETWORK && spell.judgement.verdict != VERDICT_USUAL)
            judge_network(&spell);
    }
}
