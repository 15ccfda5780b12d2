#include "client/explain/usual.h"

#include "lib/base/cleanup.h"

#define SHORTEST_BUCKET (16 * MICROSECOND)
#define FIRST_LONG_BUCKET 8 /* occasions are not counted below it */
#define ENOUGH_SPELLS 8
#define FAR_SHORTER 8 /* times */
#define ABOUT_AS_LONG 2
#define SOME_WAITING (20 * MILLISECOND)
/* A thread that times out looks around for no longer than this before it waits again. */
#define RETRY_PAUSE (5 * MILLISECOND)

#define LONG_PIECE (50 * MILLISECOND)

struct long_spell {
    struct period period;
    uint32_t habit;
    float count;
};

struct learning {
    struct usual *usual;
    struct sites *sites;
    ARRAY(struct long_spell) long_spells;
};

static unsigned bucket_of(uint64_t length)
{
    const unsigned bits = 63U - (unsigned)__builtin_clzll(length / SHORTEST_BUCKET | 1);
    return MIN(bits, USUAL_BUCKETS - 1U);
}

static bool continues(struct sites *sites, const struct past_wait *last,
                      const struct past_wait *wait)
{
    const struct site *site = site_of_wait(sites, wait->stack);
    const bool is_long = last->ended - last->began > LONG_PIECE;
    if (site_key(site) != site_key(site_of_wait(sites, last->stack)))
        return false;
    /* A sleep goes on after a signal. Where it polls, even a timer's wakeup may have been one. */
    if (site->is_sleep)
        return is_long && wait->began < last->ended + RETRY_PAUSE / 5 &&
               (last->woken_by != WOKEN_BY_TIMER || site->kind == SITE_EVENTS);
    if (last->woken_by != WOKEN_BY_TIMER)
        return false;
    /* It did not get the lock, so if its next wait is there too, the piece between was not sampled.
     */
    if (is_long && site->lock >= LOCK_NAMED &&
        wait->began < last->ended + 4 * (last->ended - last->began))
        return true;
    /* Between two that were sampled lie others that were not. */
    const uint64_t unseen =
        last->count > 1 || wait->count > 1 ? 2 * MAX(wait_weight(last), wait_weight(wait)) : 0;
    return time_subtract(wait->began, last->ended) <=
           RETRY_PAUSE + (last->ended - last->began) / 16 + unseen;
}

static void join_spells(struct sites *sites, struct task *task)
{
    struct past_wait *last = NULL;
    ARRAY_FOR_EACH(wait, &task->waits) {
        wait->since = wait->began;
        wait->ends_spell = wait->state != WAIT_RUNNABLE;
        if (!wait->ends_spell)
            continue;
        if (last && continues(sites, last, wait)) {
            wait->since = last->since;
            last->ends_spell = false;
        }
        last = wait;
    }
}

void habit_count(struct habit *habit, uint64_t length, float count)
{
    habit->time += (uint64_t)((double)length * count);
    habit->counts[bucket_of(length)] += count;
}

static bool add_spell(struct learning *learning, struct map *map, uint32_t owner,
                      const struct past_wait *wait)
{
    struct usual *usual = learning->usual;
    const uint64_t key = site_key(site_of_wait(learning->sites, wait->stack));
    uint32_t index = map_get(map, key, owner);
    if (index == MAP_MISSING) {
        index = (uint32_t)usual->habits.count;
        if (!ARRAY_PUSH(&usual->habits, (struct habit){.first = wait->since, .waker = NOBODY}) ||
            !map_put(map, key, owner, index))
            return false;
    }
    struct habit *habit = &usual->habits.items[index];
    const uint64_t length = period_length(wait_spell(wait));
    const float count = wait->since == wait->began ? wait->count : 1;
    habit_count(habit, length, count);
    habit->last = MAX(habit->last, wait->ended);
    habit->woken[wait->woken_by] += count;
    /* A majority vote. */
    if (wait->waker != NOBODY) {
        habit->waker_lead += wait->waker == habit->waker ? count : -count;
        if (habit->waker_lead < 0) {
            habit->waker = wait->waker;
            habit->waker_lead = -habit->waker_lead;
        }
    }
    return bucket_of(length) < FIRST_LONG_BUCKET ||
           ARRAY_PUSH(&learning->long_spells, (struct long_spell){wait_spell(wait), index, count});
}

static int compare_spells(const void *left, const void *right)
{
    const struct long_spell *first = left, *second = right;
    return first->habit != second->habit ? COMPARE(first->habit, second->habit)
                                         : COMPARE(first->period.until, second->period.until);
}

/* Threads that stall together do not make that stall usual. */
static void count_occasions(struct learning *learning)
{
    ARRAY_SORT(&learning->long_spells, compare_spells);
    uint64_t last_ends[USUAL_BUCKETS] = {0};
    ARRAY_FOR_EACH(spell, &learning->long_spells) {
        if (spell != learning->long_spells.items && spell[-1].habit != spell->habit)
            memset(last_ends, 0, sizeof last_ends);
        const unsigned own = bucket_of(period_length(spell->period));
        for (unsigned bucket = FIRST_LONG_BUCKET; bucket <= own; bucket++) {
            if (spell->period.from < last_ends[bucket])
                continue;
            learning->usual->habits.items[spell->habit].occasions[bucket] +=
                (uint32_t)MIN(spell->count + 0.5F, 1000);
            last_ends[bucket] = spell->period.until;
        }
    }
}

static bool learn_task(struct learning *learning, struct task *task, uint32_t index)
{
    struct usual *usual = learning->usual;
    uint64_t waiting = 0;
    join_spells(learning->sites, task);
    ARRAY_FOR_EACH(wait, &task->waits) {
        if (!wait->ends_spell)
            continue;
        waiting += wait->since == wait->began ? wait_weight(wait) : wait->ended - wait->since;
        if (!add_spell(learning, &usual->by_task, index, wait) ||
            !add_spell(learning, &usual->by_program, task->program, wait))
            return false;
    }
    return ARRAY_PUSH(&usual->waiting, waiting);
}

bool usual_learn(struct usual *usual, struct past *past, struct sites *sites)
{
    struct learning learning = {.usual = usual, .sites = sites};
    bool has_memory = true;
    for (uint32_t i = 0; has_memory && i < past->tasks.count; i++)
        has_memory = learn_task(&learning, &past->tasks.items[i], i);
    count_occasions(&learning);
    ARRAY_FREE(&learning.long_spells);
    return has_memory;
}

void usual_release(struct usual *usual)
{
    ARRAY_FREE(&usual->habits);
    ARRAY_FREE(&usual->waiting);
    map_free(&usual->by_task);
    map_free(&usual->by_program);
}

static const struct habit *find_habit(const struct usual *usual, const struct map *map,
                                      uint32_t owner, const struct site *site)
{
    const uint32_t index = map_get(map, site_key(site), owner);
    return index == MAP_MISSING ? NULL : &usual->habits.items[index];
}

const struct habit *usual_habit(const struct usual *usual, uint32_t task, const struct site *site)
{
    return find_habit(usual, &usual->by_task, task, site);
}

static double count_below(const struct habit *habit, unsigned buckets)
{
    double count = 0;
    for (unsigned i = 0; i < buckets; i++)
        count += habit->counts[i];
    return count;
}

uint64_t habit_typical(const struct habit *habit)
{
    const double all = habit ? count_below(habit, USUAL_BUCKETS) : 0;
    if (!habit || all < ENOUGH_SPELLS)
        return 0;
    unsigned bucket = 0;
    for (double below = habit->counts[0]; below < all / 2 && bucket + 1 < USUAL_BUCKETS;)
        below += habit->counts[++bucket];
    return (SHORTEST_BUCKET * 3 / 2) << bucket;
}

enum woken_by habit_woken_by(const struct habit *habit)
{
    enum woken_by most = WOKEN_BY_NOTHING;
    for (enum woken_by cause = WOKEN_BY_THREAD; habit && cause < WOKEN_BY_KINDS; cause++)
        if (habit->woken[cause] > (most == WOKEN_BY_NOTHING ? 0 : habit->woken[most]))
            most = cause;
    return most;
}

static struct judgement judge_by(const struct habit *habit, uint64_t length)
{
    if (!habit)
        return (struct judgement){0};
    const uint32_t occasions = habit->occasions[bucket_of(length / ABOUT_AS_LONG)];
    const uint32_t repeats = occasions - (occasions > 0);
    const double shorter = count_below(habit, bucket_of(length / FAR_SHORTER) + 1);
    if (shorter >= ENOUGH_SPELLS * (double)MAX(repeats, 1U))
        return (struct judgement){.verdict = VERDICT_UNUSUAL, .repeats = repeats};
    return (struct judgement){.verdict = repeats >= 2 ? VERDICT_USUAL : VERDICT_UNKNOWN,
                              .repeats = repeats};
}

struct judgement usual_judge(const struct usual *usual, const struct past *past, uint32_t task,
                             const struct site *site, uint64_t length)
{
    const struct habit *own = usual_habit(usual, task, site);
    struct judgement judgement = judge_by(own, length);
    if (judgement.verdict == VERDICT_UNKNOWN)
        judgement = judge_by(
            find_habit(usual, &usual->by_program, past->tasks.items[task].program, site), length);
    const uint64_t others = time_subtract(usual->waiting.items[task], length);
    judgement.share = others < SOME_WAITING
                          ? -1
                          : (double)time_subtract(own ? own->time : 0, length) / (double)others;
    return judgement;
}
