#include "client/explain/chain.h"

#include "client/explain/kin.h"

#define MAX_STEPS 128 /* a queue for one lock can be this long */

struct step {
    uint32_t task; /* or NOBODY */
    enum link_kind kind;
};

enum link_kind chain_link_kind(const struct study *study, const struct past_wait *wait)
{
    if (!wait->has_holder)
        return LINK_WOKE;
    /* The holders of other locks are recorded only for mutexes, while the wait is open. */
    if (study_site(study, wait)->lock == LOCK_CERTAIN || wait->is_open)
        return LINK_HELD;
    const struct call_node *nodes = study->sites->tree->nodes.items;
    for (uint32_t stack = wait->stack; stack != CALL_TREE_ROOT; stack = nodes[stack].caller)
        if (nodes[stack].function->runtime && strcmp(nodes[stack].function->runtime, "python") == 0)
            return LINK_HELD_GIL;
    return LINK_HELD;
}

struct link chain_link(const struct study *study, const struct task *task, enum link_kind kind,
                       const struct activity *activity)
{
    /* A thread that is blocked may only be trying to take its monitor. */
    const struct function *taker = activity->cause == CAUSE_BLOCKED
                                       ? NULL
                                       : site_monitor_taker(study->sites, activity->place.stack);
    return (struct link){task->actor,     kind, activity->cause, activity->duration,
                         activity->place, taker};
}

static struct step step_from(const struct study *study, const struct task *task,
                             const struct past_wait *wait)
{
    if (wait->waker != NOBODY)
        return (struct step){wait->waker, chain_link_kind(study, wait)};
    const struct habit *habit = study_habit(study, task, wait);
    /* Whoever last gave up a lock need not hold it now, but a peer stays the same. */
    if (wait->woken_by == WOKEN_BY_THREAD || habit_woken_by(habit) != WOKEN_BY_THREAD ||
        (wait->is_open && activity_lock(study, wait) != LOCK_NONE))
        return (struct step){.task = NOBODY};
    return (struct step){habit->waker, LINK_LIKELY};
}

static bool is_among(const uint32_t *tasks, size_t count, uint32_t task)
{
    for (size_t i = 0; i < count; i++)
        if (tasks[i] == task)
            return true;
    return false;
}

/* A long queue for one lock is shown by its last member, and a long chain by its two ends. */
static void add_link(struct chain *chain, struct link link, bool is_queued)
{
    const struct link *last = chain->count ? &chain->links[chain->count - 1] : NULL;
    if (is_queued && last && last->cause == CAUSE_BLOCKED &&
        last->place.function == link.place.function)
        return;
    chain->count -= chain->count == CHAIN_MAX_LINKS;
    chain->links[chain->count++] = link;
}

struct chain chain_follow(struct study *study, const struct task *task,
                          const struct past_wait *wait, struct period period)
{
    struct chain chain = {.period = period};
    uint32_t visited[MAX_STEPS] = {study_number(study, task)};
    for (size_t steps = 1; steps < MAX_STEPS; steps++) {
        const struct step step = step_from(study, task, wait);
        if (step.task == NOBODY)
            break;
        if (is_among(visited, steps, step.task)) {
            chain.is_cycle = wait->has_holder && wait->is_open;
            break;
        }
        const struct task *next = study_task(study, visited[steps] = step.task);
        const bool is_lock = activity_lock(study, wait) >= LOCK_NAMED;
        if (steps > 1) {
            if (!chain.parent && study_site(study, wait)->kind == SITE_CHILD) {
                chain.parent = task;
                chain.parents_wait = wait;
            }
            chain.passes_lock |= is_lock;
            chain.passes_client |=
                !is_lock && kin_of(study->past, task, study_site(study, wait), next) == KIN_CLIENT;
        }
        const struct activity activity = activity_main(study, next, period, false);
        chain.is_root_new = activity.cause == CAUSE_UNKNOWN &&
                            2 * period_overlap(next->life, period) < period_length(period);
        /* Nothing is gained by naming a thread of which nothing is known. */
        if (activity.cause == CAUSE_UNKNOWN &&
            (step.kind == LINK_LIKELY || (steps > 1 && chain.is_root_new)))
            break;

        add_link(&chain, chain_link(study, next, step.kind, &activity),
                 is_lock && activity.cause == CAUSE_BLOCKED);
        chain.first = chain.first ? chain.first : next;
        chain.root = task = next;
        chain.activity = activity;
        chain.period = period;
        wait = activity.wait;
        /* A thread that waits again and again is at work. */
        if (activity.cause != CAUSE_BLOCKED ||
            4 * period_overlap(wait_spell(wait), period) < period_length(period))
            break;
        period = period_common(period, wait_spell(wait));
    }
    return chain;
}

void chain_blame(const struct chain *chain, struct finding *finding)
{
    if (chain->count == 0)
        return;
    memcpy(finding->chain, chain->links, sizeof chain->links);
    finding->links = chain->count;
    finding->culprit = chain->links[chain->count - 1].actor;
    finding->culprit_place = chain->links[chain->count - 1].place;
    for (uint32_t i = 0; i < chain->count; i++)
        finding->is_culprit_inferred |= chain->links[i].kind >= LINK_LIKELY;
}
