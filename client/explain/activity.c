#include "client/explain/activity.h"

#include "client/explain/kin.h"
#include "lib/base/cleanup.h"

#define MAX_SITES 16     /* that are told apart in one period */
#define MAX_TICKS 400    /* that are looked at; more add nothing */
#define LEAST_KNOWN 0.25 /* of a period, for saying what a task did in it */
#define STEADY_WAKEUPS 7
#define STEADY_PARTS 4
#define SHORTEST_ROUTINE (400 * MILLISECOND)

enum lock_evidence activity_lock(const struct study *study, const struct past_wait *wait)
{
    const enum lock_evidence lock = study_site(study, wait)->lock;
    return wait->has_holder ? MAX(lock, LOCK_NAMED) : lock;
}

enum cause activity_cause(const struct study *study, const struct task *task,
                          const struct past_wait *wait)
{
    const struct site *site = study_site(study, wait);
    if (wait->state == WAIT_STOPPED || wait->state == WAIT_FROZEN)
        return CAUSE_STOPPED;
    if (site->kind <= SITE_MAJOR_FAULT || site->kind == SITE_MINOR_FAULT)
        return CAUSE_MEMORY;
    if (site->kind == SITE_DISK || wait->woken_by == WOKEN_BY_DISK)
        return CAUSE_DISK;
    if (site->kind == SITE_CONNECT)
        return CAUSE_NETWORK;
    if (activity_lock(study, wait) >= LOCK_NAMED)
        return CAUSE_BLOCKED;
    if (site->is_sleep && (site->kind == SITE_SLEEP || wait->woken_by != WOKEN_BY_THREAD))
        return CAUSE_SLEEP;
    enum woken_by woken_by = wait->woken_by;
    /* A timeout, or a wait without an end, was for whatever usually comes. */
    if (woken_by == WOKEN_BY_NOTHING || woken_by == WOKEN_BY_TIMER) {
        const enum woken_by usual = habit_woken_by(study_habit(study, task, wait));
        woken_by = usual == WOKEN_BY_NOTHING ? woken_by : usual;
    }
    switch (woken_by) {
    case WOKEN_BY_TIMER:
        return site->kind == SITE_SOCKET ? CAUSE_NETWORK : CAUSE_SLEEP;
    case WOKEN_BY_NETWORK:
        return CAUSE_NETWORK;
    case WOKEN_BY_DISK:
        return CAUSE_DISK;
    case WOKEN_BY_INTERRUPT:
        return wait->state == WAIT_UNINTERRUPTIBLE ? CAUSE_DISK : CAUSE_SLEEP;
    default:
        return CAUSE_BLOCKED;
    }
}

struct reading_total activity_throttling(const struct study *study, const struct task *task,
                                         struct period period)
{
    const char *cgroup = task->actor.process->cpu_cgroup;
    return cgroup ? past_reading(study->past, CONTEXT_CPU_THROTTLED, cgroup, period)
                  : (struct reading_total){0};
}

struct site_total {
    uint64_t key;
    double time;
    const struct past_wait *longest;
};

static struct site_total find_main_site(const struct study *study, const struct task *task,
                                        struct period period, bool but_locks)
{
    struct site_total totals[MAX_SITES], most = {0};
    size_t count = 0;
    TASK_FOR_EACH_WAIT(wait, task, period) {
        if (wait->state == WAIT_RUNNABLE || (but_locks && activity_lock(study, wait) != LOCK_NONE))
            continue;
        const struct site *site = study_site(study, wait);
        /* All waits for a disk, or for memory, are one trouble. */
        const uint64_t key = site->kind <= SITE_DISK ? site->kind : site_key(site) + 1;
        struct site_total *total = totals;
        while (total < totals + count && total->key != key)
            total++;
        if (total == totals + MAX_SITES)
            continue;
        if (total == totals + count)
            totals[count++] = (struct site_total){key, 0, wait};
        total->time +=
            (double)period_overlap((struct period){wait->began, wait->woken}, period) * wait->count;
        if (period_overlap(wait_spell(wait), period) >=
            period_overlap(wait_spell(total->longest), period))
            total->longest = wait;
        if (total->time >= most.time)
            most = *total;
    }
    return most;
}

static uint64_t time_in_memory(const struct study *study, const struct task *task,
                               struct period period)
{
    uint64_t time = 0;
    TASK_FOR_EACH_TICK(tick, task, period) {
        const enum site_kind kind = site_of_tick(study->sites, tick->stack)->kind;
        time += kind <= SITE_MAJOR_FAULT || kind == SITE_MINOR_FAULT ? task->tick_period : 0;
    }
    return time;
}

struct activity activity_main(struct study *study, const struct task *task, struct period period,
                              bool but_locks)
{
    const struct site_total site = find_main_site(study, task, period, but_locks);
    const uint64_t length = period_length(period);
    const uint64_t blocked = (uint64_t)MIN(site.time, (double)length);
    const uint64_t runnable = but_locks ? 0 : task_runnable_time(task, period);
    const uint64_t running = MIN(task_cpu_time(task, period), length);
    const uint64_t wanting = MIN(running + runnable, length);
    if (period_share(period, MAX(blocked, wanting)) < (but_locks ? 0.001 : LEAST_KNOWN))
        return (struct activity){.cause = CAUSE_UNKNOWN};
    if (site.longest && blocked >= wanting)
        return (struct activity){activity_cause(study, task, site.longest), blocked,
                                 site_place(study->sites, site.longest->stack), site.longest};

    const struct place place = activity_hottest(study, task, period);
    if (runnable > running / 2 && activity_throttling(study, task, period).value >= runnable / 2)
        return (struct activity){CAUSE_THROTTLED, runnable, place, NULL};
    /* Work that shares its CPU with one or two others is still the reason for the wait. */
    if (runnable > 3 * running)
        return (struct activity){CAUSE_CPU_CONTENTION, runnable, place, NULL};
    const bool is_memory = time_in_memory(study, task, period) > running * 2 / 3;
    return (struct activity){is_memory ? CAUSE_MEMORY : CAUSE_BUSY, wanting, place, NULL};
}

struct tick_range {
    size_t first;
    size_t end;
    size_t step;
};

static struct tick_range pick_ticks(const struct task *task, struct period period)
{
    const size_t first = task_find_tick(task, period.from);
    const size_t end = MAX(first, task_find_tick(task, period.until));
    return (struct tick_range){first, end, (end - first) / MAX_TICKS + 1};
}

double activity_share_in(const struct study *study, const struct task *task, struct period period,
                         const struct function *function)
{
    const struct call_node *nodes = study->sites->tree->nodes.items;
    const struct tick_range range = pick_ticks(task, period);
    size_t all = 0, inside = 0;
    for (size_t i = range.first; i < range.end; i += range.step, all++) {
        uint32_t stack = task->ticks.items[i].stack;
        while (stack != CALL_TREE_ROOT && nodes[stack].function != function)
            stack = nodes[stack].caller;
        inside += stack != CALL_TREE_ROOT;
    }
    return all ? (double)inside / (double)all : 0;
}

/* Stacks that differ only in the kernel count as one. */
static uint32_t commonest_stack(struct study *study, const struct task *task, struct period period)
{
    CLEANUP(map_free) struct map counts = {0};
    const struct tick_range range = pick_ticks(task, period);
    uint32_t commonest = CALL_TREE_ROOT, most = 0;
    for (size_t i = range.first; i < range.end; i += range.step) {
        const uint32_t stack = task->ticks.items[i].stack;
        const uint32_t user_stack = site_of_tick(study->sites, stack)->user_stack;
        const uint32_t key = user_stack ? user_stack : stack;
        const uint32_t before = map_get(&counts, key, 0);
        const uint32_t count = before == MAP_MISSING ? 1 : before + 1;
        study->failed |= !map_put(&counts, key, 0, count);
        if (count > most) {
            most = count;
            commonest = stack;
        }
    }
    return commonest;
}

struct place activity_hottest(struct study *study, const struct task *task, struct period period)
{
    const struct call_node *nodes = study->sites->tree->nodes.items;
    struct place place = {commonest_stack(study, task, period), NULL};
    const struct function *native = NULL, *named = NULL;
    for (uint32_t stack = place.stack; stack != CALL_TREE_ROOT; stack = nodes[stack].caller) {
        const struct function *function = nodes[stack].function;
        const bool is_own = site_is_own_code(function);
        if (!function_title(function) || (native && !function->runtime) || (named && !is_own) ||
            activity_share_in(study, task, period, function) < 0.55)
            continue;
        if (is_own && function->runtime)
            return (struct place){place.stack, function};
        native = is_own ? function : native;
        named = named ? named : function;
    }
    place.function = native ? native : named;
    return place;
}

double activity_wakeups(const struct task *task, struct period period)
{
    double count = 0;
    TASK_FOR_EACH_WAIT(wait, task, period)
        if (wait->state != WAIT_RUNNABLE && !wait->is_open && wait->ended <= period.until)
            count += wait->count;
    return count;
}

bool activity_is_steady_in(const struct study *study, const struct task *task, struct period period)
{
    period = past_visible(study->past, task, period);
    const uint64_t length = period_length(period);
    if (length < SHORTEST_ROUTINE || activity_wakeups(task, period) < STEADY_WAKEUPS)
        return false;
    /* A burst, as when a program starts, is no routine. */
    unsigned active_parts = 0;
    for (unsigned i = 0; i < STEADY_PARTS; i++) {
        const struct period part = {period.from + length / STEADY_PARTS * i,
                                    period.from + length / STEADY_PARTS * (i + 1)};
        const size_t next = task_find_wait(task, part.from);
        const struct past_wait *wait = next < task->waits.count ? &task->waits.items[next] : NULL;
        active_parts +=
            task_cpu_time(task, part) > 0 ||
            (wait &&
             (wait->ended <= part.until ||
              (wait->count > 1 && time_subtract(wait->ended, wait_weight(wait)) <= part.until)));
    }
    return active_parts >= STEADY_PARTS - 1;
}

/* A longer stall stands out against a slower routine, but may have come soon after the start. */
static bool is_steady_beside(const struct study *study, const struct task *task,
                             struct period stall, bool is_before)
{
    const uint64_t longest = MIN(MAX(period_length(stall), 2 * SECOND), MINUTE);
    const uint64_t lengths[] = {SECOND, longest, SHORTEST_ROUTINE};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const struct period before = {time_subtract(stall.from, lengths[i]), stall.from};
        const struct period after = {stall.until, time_add(stall.until, lengths[i])};
        if (activity_is_steady_in(study, task, is_before ? before : after))
            return true;
    }
    return false;
}

bool activity_was_steady(const struct study *study, const struct task *task, struct period stall)
{
    return is_steady_beside(study, task, stall, true);
}

bool activity_resumed(const struct study *study, const struct task *task, struct period stall)
{
    return is_steady_beside(study, task, stall, false);
}

bool activity_is_client(const struct study *study, const struct task *task, struct period stall)
{
    const struct period around = {time_subtract(stall.from, 2 * SECOND),
                                  time_add(stall.until, 2 * SECOND)};
    uint32_t last = NOBODY;
    TASK_FOR_EACH_WAIT(wait, task, around) {
        const struct site *site = study_site(study, wait);
        if (wait->waker == NOBODY || wait->waker == last ||
            !(site_is_exchange(site) || site->kind == SITE_OTHER))
            continue;
        last = wait->waker;
        const enum kin kin = kin_of(study->past, task, site, study_task(study, last));
        if (kin == KIN_SERVER || kin == KIN_CHILD)
            return true;
    }
    return false;
}
