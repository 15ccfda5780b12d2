#include "client/explain/rivals.h"

#include "client/explain/activity.h"
#include "lib/base/cleanup.h"

#define MAX_GENERATIONS 32
#define STORM_PROCESSES 4
#define CPU_SET_WORDS 16 /* higher CPUs share their bits */

/* A process that lasted, with the short-lived ones that it started. */
struct lead {
    struct actor actor;
    int64_t votes; /* by which the actor's program leads any other that the process ran */
    int32_t parent_pid;
    uint32_t process; /* or NOBODY */
    double rise;
    uint64_t used;
    uint64_t used_by_short;
    struct period active;
    uint32_t short_processes;
    double exchanges; /* samples that show it talking to peers, in nanoseconds of CPU */
    const struct task *top;
    uint64_t used_by_top;
};

struct search {
    struct study *study;
    const struct task *victim;
    enum resource resource;
    struct period period;
    uint64_t cpus[CPU_SET_WORDS];
    ARRAY(struct lead) leads;
    struct map lead_by_pid;
    struct map used_by_comm; /* microseconds of short processes, by comm and lead */
};

static void release_search(struct search *search)
{
    ARRAY_FREE(&search->leads);
    map_free(&search->lead_by_pid);
    map_free(&search->used_by_comm);
}

static uint64_t *cpu_word(struct search *search, int32_t cpu)
{
    return &search->cpus[(uint32_t)cpu / 64 % CPU_SET_WORDS];
}

static uint64_t cpu_bit(int32_t cpu)
{
    return UINT64_C(1) << (uint32_t)cpu % 64;
}

static bool uses_on_cpu(struct search *search, const struct tick *tick)
{
    const enum site_kind kind = site_of_tick(search->study->sites, tick->stack)->kind;
    switch (search->resource) {
    case RESOURCE_CPU:
        return *cpu_word(search, tick->cpu) & cpu_bit(tick->cpu);
    case RESOURCE_DISK:
        return kind == SITE_DISK;
    case RESOURCE_MEMORY:
        return kind == SITE_RECLAIM || kind == SITE_MINOR_FAULT;
    default:
        return true;
    }
}

static uint64_t use_of(struct search *search, const struct task *task, struct period period)
{
    uint64_t used = 0;
    TASK_FOR_EACH_TICK(tick, task, period)
        used += uses_on_cpu(search, tick) ? task->tick_period : 0;
    if (search->resource < RESOURCE_DISK)
        return used;
    TASK_FOR_EACH_WAIT(wait, task, period) {
        if (wait->state != WAIT_RUNNABLE &&
            (search->resource == RESOURCE_DISK
                 ? activity_cause(search->study, task, wait) == CAUSE_DISK
                 : study_site(search->study, wait)->kind == SITE_RECLAIM))
            used += (uint64_t)((double)period_overlap((struct period){wait->began, wait->woken},
                                                      period) *
                               wait->count);
    }
    return used;
}

static double exchanges_of(const struct study *study, const struct task *task, struct period period)
{
    double time = 0;
    TASK_FOR_EACH_TICK(tick, task, period) {
        const enum site_kind kind = site_of_tick(study->sites, tick->stack)->kind;
        time += kind >= SITE_SOCKET && kind <= SITE_POLL ? (double)task->tick_period : 0;
    }
    TASK_FOR_EACH_WAIT(wait, task, period) {
        const enum site_kind kind = study_site(study, wait)->kind;
        if (wait->state != WAIT_RUNNABLE && kind >= SITE_SOCKET && kind <= SITE_POLL)
            time += wait->count * (double)MILLISECOND;
        /* A pipeline that moves data waits too, but far less often than threads that take turns. */
        else if (wait->state != WAIT_RUNNABLE && (kind == SITE_PIPE || kind == SITE_FUTEX))
            time += wait->count * 2.0 * MICROSECOND;
    }
    return time;
}

static struct actor parent_actor(const struct past *past, uint32_t process)
{
    const struct past_process *child = &past->processes.items[process];
    const uint32_t parent = past_parent(past, process);
    if (parent != NOBODY)
        return past->processes.items[parent].actor;
    return (struct actor){child->parent_pid, child->parent_pid, child->actor.process->parent, NULL};
}

static struct lead lead_of(const struct search *search, const struct task *task)
{
    const struct past *past = search->study->past;
    const uint64_t short_life = MIN(SECOND, period_length(search->period) / 3);
    struct lead lead = {.actor = task->actor, .process = task->process};
    for (unsigned i = 0; lead.process != NOBODY && i < MAX_GENERATIONS; i++) {
        const struct past_process *process = &past->processes.items[lead.process];
        lead.parent_pid = process->parent_pid;
        if (period_length(process->life) >= short_life || process->parent_pid <= 0)
            break;
        lead = (struct lead){.actor = parent_actor(past, lead.process),
                             .process = past_parent(past, lead.process)};
    }
    return lead;
}

static bool can_be_rival(const struct search *search, const struct task *task)
{
    if (task == search->victim)
        return false;
    if (search->resource == RESOURCE_CPU)
        return true;
    /* The kernel's threads do others' work, and the victim's own threads suffer with it. */
    return task->has_user_code && task->actor.pid != search->victim->actor.pid &&
           (search->resource != RESOURCE_QUOTA ||
            task->actor.process->cpu_cgroup == search->victim->actor.process->cpu_cgroup);
}

static struct period widen(struct period period, struct period other)
{
    if (period.until == 0 || other.until == 0)
        return period.until ? period : other;
    return (struct period){MIN(period.from, other.from), MAX(period.until, other.until)};
}

static struct period active_period(const struct task *task, struct period period)
{
    const size_t first = task_find_tick(task, period.from),
                 end = task_find_tick(task, period.until);
    return first < end
               ? (struct period){task->ticks.items[first].time, task->ticks.items[end - 1].time}
               : (struct period){0};
}

/* A process that execs is known by the program under which most was used, and not by its first. */
static void vote_for_name(struct lead *lead, const struct actor *actor, uint64_t used)
{
    const struct process_info *known = lead->actor.process, *other = actor->process;
    const bool is_same = !known || !other ||
                         (known->executable == other->executable && known->script == other->script);
    lead->votes += is_same ? (int64_t)used : -(int64_t)used;
    if (lead->votes < 0) {
        lead->actor = *actor;
        lead->votes = -lead->votes;
    }
}

static bool add_task(struct search *search, const struct task *task, struct period calm)
{
    const uint64_t used = use_of(search, task, search->period);
    const uint64_t used_before = use_of(search, task, calm);
    if (used + used_before == 0)
        return true;
    const struct lead found = lead_of(search, task);
    uint32_t index = map_get(&search->lead_by_pid, (uint32_t)found.actor.pid, 0);
    if (index == MAP_MISSING) {
        index = (uint32_t)search->leads.count;
        if (!ARRAY_PUSH(&search->leads, found) ||
            !map_put(&search->lead_by_pid, (uint32_t)found.actor.pid, 0, index))
            return false;
    }
    struct lead *lead = &search->leads.items[index];
    vote_for_name(lead, &found.actor, used);
    lead->rise += period_share(search->period, used) - period_share(calm, used_before);
    lead->used += used;
    lead->active = widen(lead->active, active_period(task, search->period));
    lead->exchanges += exchanges_of(search->study, task, search->period);
    uint64_t rank = used;
    if (found.actor.pid != task->actor.pid && used > 0) {
        lead->used_by_short += used;
        lead->short_processes += task->actor.pid == task->actor.tid;
        const uint32_t before = map_get(&search->used_by_comm, (uintptr_t)task->actor.comm, index);
        rank = ((before == MAP_MISSING ? 0 : before) * MICROSECOND + used);
        if (!map_put(&search->used_by_comm, (uintptr_t)task->actor.comm, index,
                     (uint32_t)MIN(rank / MICROSECOND, MAP_MISSING - 1)))
            return false;
    }
    if (rank > lead->used_by_top) {
        lead->used_by_top = rank;
        lead->top = task;
    }
    return true;
}

/* 0 if they have one name, script and unit. */
static int compare_kinds(const struct lead *first, const struct lead *second)
{
    static const struct process_info unknown;
    const struct process_info *one = first->actor.process ? first->actor.process : &unknown;
    const struct process_info *other = second->actor.process ? second->actor.process : &unknown;
    const char *const keys[][3] = {{first->actor.comm, one->script, one->unit},
                                   {second->actor.comm, other->script, other->unit}};
    return memcmp(keys[0], keys[1], sizeof keys[0]);
}

static int compare_leads(const void *left, const void *right)
{
    const struct lead *first = left, *second = right;
    const int order = compare_kinds(first, second);
    return order ? order : COMPARE(second->rise, first->rise);
}

static struct rival rival_of(const struct past *past, const struct lead *leads, size_t count)
{
    struct lead sum = {0};
    uint32_t members = 0;
    bool has_one_parent = leads->process != NOBODY;
    for (; members < count && leads[members].top && leads[members].rise > leads->rise / 8;
         members++) {
        has_one_parent &= leads[members].parent_pid == leads->parent_pid;
        sum.rise += leads[members].rise;
        sum.used += leads[members].used;
        sum.active = widen(sum.active, leads[members].active);
        sum.used_by_short += leads[members].used_by_short;
        sum.short_processes += leads[members].short_processes;
        sum.exchanges += leads[members].exchanges;
    }
    if (members == 0)
        return (struct rival){0};
    struct rival rival = {
        leads->top,       leads->top->actor, .active = sum.active,
        .used = sum.used, .rise = sum.rise,  .is_server = sum.exchanges > 0.05 * (double)sum.used};
    const struct actor parent =
        has_one_parent ? parent_actor(past, leads->process) : (struct actor){0};
    if (sum.short_processes >= STORM_PROCESSES && 3 * sum.used_by_short > sum.used) {
        /* The loops that a script runs side by side are copies of it. */
        const bool is_script =
            members > 1 && has_one_parent && past->processes.items[leads->process].is_copy;
        rival.actor = is_script ? parent : leads->actor;
        rival.crowd =
            (struct crowd){sum.short_processes, true, leads->top->actor.comm, rival.actor};
    } else if (members > 1) {
        rival.crowd = (struct crowd){members, false, leads->top->actor.comm, parent};
    }
    return rival;
}

struct rival rivals_find(struct study *study, const struct task *victim, enum resource resource,
                         struct period period, struct period calm)
{
    CLEANUP(release_search) struct search search = {study, victim, resource, .period = period};
    TASK_FOR_EACH_WAIT(wait, victim, period)
        if (wait->ended > wait->woken)
            *cpu_word(&search, wait->cpu) |= cpu_bit(wait->cpu);
    ARRAY_FOR_EACH(task, &study->past->tasks)
        if ((period_overlap(task->life, period) || period_overlap(task->life, calm)) &&
            can_be_rival(&search, task))
            study->failed |= !add_task(&search, task, calm);

    ARRAY_SORT(&search.leads, compare_leads);
    const struct lead *leads = search.leads.items;
    struct rival worst = {0};
    for (size_t first = 0, end; first < search.leads.count; first = end) {
        for (end = first + 1;
             end < search.leads.count && compare_kinds(&leads[first], &leads[end]) == 0;)
            end++;
        const struct rival rival = rival_of(study->past, &leads[first], end - first);
        if (rival.rise > worst.rise)
            worst = rival;
    }
    return worst;
}

void rival_blame(struct study *study, const struct rival *rival, struct period period,
                 struct finding *finding)
{
    finding->culprit = rival->actor;
    finding->crowd = rival->crowd;
    if (!rival->crowd.is_storm)
        finding->culprit_place = activity_main(study, rival->task, period, false).place;
    if (!rival->crowd.is_storm && finding->cause == CAUSE_CPU_CONTENTION)
        finding->culprit_place = activity_hottest(study, rival->task, period);
}
