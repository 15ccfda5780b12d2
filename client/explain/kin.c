#include "client/explain/kin.h"

#define MAX_GENERATIONS 32
/* Processes that start closer together were started as one. */
#define WELL_AFTER (50 * MILLISECOND)

/* The process of which this one is a copy, as a worker is of its master. */
static uint32_t founder_of(const struct past *past, uint32_t process)
{
    for (unsigned i = 0; process != NOBODY && i < MAX_GENERATIONS; i++) {
        const uint32_t parent = past_parent(past, process);
        if (parent == NOBODY)
            break;
        const struct past_process *own = &past->processes.items[process];
        const struct process_info *info = own->actor.process;
        const struct process_info *parents = past->processes.items[parent].actor.process;
        /* Of a process that is older than the recording, only its program can tell. */
        const bool looks_alike = own->life.from == 0 && info->executable &&
                                 info->executable == parents->executable &&
                                 info->script == parents->script;
        if (!own->is_copy && !looks_alike)
            break;
        process = parent;
    }
    return process;
}

static bool descends(const struct past *past, uint32_t process, uint32_t ancestor)
{
    for (unsigned i = 0; process != NOBODY && i < MAX_GENERATIONS; i++)
        if ((process = past_parent(past, process)) == ancestor)
            return ancestor != NOBODY;
    return false;
}

bool kin_is_family(const struct past *past, const struct task *first, const struct task *second)
{
    const uint32_t founder = founder_of(past, first->process);
    return first->actor.pid == second->actor.pid ||
           (founder != NOBODY && founder == founder_of(past, second->process));
}

/* A copy whose parent is not known may belong to a family of any age. */
static bool has_known_age(const struct past_process *founder)
{
    return !founder->is_copy;
}

bool kin_is_younger(const struct past *past, const struct task *first, const struct task *second)
{
    const uint32_t young = founder_of(past, first->process);
    const uint32_t old = founder_of(past, second->process);
    if (young == NOBODY || old == NOBODY)
        return false;
    const struct past_process *processes = past->processes.items;
    return has_known_age(&processes[young]) &&
           processes[young].life.from > time_add(processes[old].life.from, WELL_AFTER);
}

enum kin kin_of(const struct past *past, const struct task *waiter, const struct site *site,
                const struct task *waker)
{
    if (kin_is_family(past, waiter, waker))
        return KIN_PEER;
    if (descends(past, waker->process, waiter->process))
        return KIN_CHILD;
    if (descends(past, waiter->process, waker->process))
        return KIN_CLIENT;
    /* The ends of a pipe can start in any order. */
    if (site->kind == SITE_PIPE || site->kind == SITE_FUTEX)
        return KIN_PEER;
    if (kin_is_younger(past, waker, waiter))
        return KIN_CLIENT;
    return kin_is_younger(past, waiter, waker) ? KIN_SERVER : KIN_PEER;
}
