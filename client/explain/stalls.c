#include "client/explain/stalls.h"

#include <math.h>

#include "client/explain/summary.h"
#include "lib/base/cleanup.h"

#define MAX_COMPARED 1000 /* findings among which incidents are sought */

#define HIGHEST_ECHO 0.28 /* the score of a stall of about 300 ms that broke a routine */

struct stall_group {
    struct stall worst;
    double severity; /* of that one */
};

struct stall_member {
    uint32_t group;
    int32_t tid;
    int64_t from;
    int64_t until;
};

/* Stalls are alike if all this is. It has no padding. */
struct group_key {
    uint32_t boot;
    uint32_t cause;
    uint32_t program;
    uint32_t links;
    const void *function;
    const void *culprit;
    const void *culprit_function;
    const void *unit;
};

void stalls_release(struct stalls *stalls)
{
    ARRAY_FREE(&stalls->groups);
    ARRAY_FREE(&stalls->members);
    dictionary_free(&stalls->keys);
}

uint64_t stalls_weight(const struct stalls *stalls)
{
    return ARRAY_WEIGHT(&stalls->groups) + ARRAY_WEIGHT(&stalls->members);
}

static struct group_key key_of(const struct stall *stall)
{
    const struct finding *finding = &stall->finding;
    const enum cause cause = finding->cause;
    const struct process_info *culprit = finding->culprit.process;
    struct group_key key = {.boot = finding->origin->boot,
                            .cause = cause,
                            .program = stall->program,
                            .unit = finding->victim.process ? finding->victim.process->unit : NULL};
    /* The other causes strike wherever the victim happens to be. */
    if (cause == CAUSE_BLOCKED || cause == CAUSE_BUSY || cause == CAUSE_SLEEP ||
        cause == CAUSE_NETWORK)
        key.function = finding->place.function;
    if (cause == CAUSE_BLOCKED || cause == CAUSE_CPU_CONTENTION)
        key.culprit = culprit && culprit->executable ? culprit->executable : finding->culprit.comm;
    if (cause != CAUSE_BLOCKED || finding->waits > 1)
        return key;
    key.culprit_function = finding->culprit_place.function;
    /* An interpreter's lock stops its threads wherever they are. */
    if (finding->links > 0 && finding->chain[0].kind == LINK_HELD_GIL)
        key.function = NULL;
    /* Those that queue for one lock are alike, however many were ahead of them. */
    for (uint32_t i = 0; i < finding->links; i++)
        key.links += !finding->is_of_lock || finding->chain[i].place.function != key.function;
    return key;
}

bool stalls_add(struct stalls *stalls, const struct stall *stall, uint64_t in_window)
{
    const struct group_key key = key_of(stall);
    const struct finding *finding = &stall->finding;
    if (!ARRAY_RESERVE(&stalls->groups, 1))
        return false;
    const uint32_t index = dictionary_add(&stalls->keys, &key, sizeof key);
    if (index == MAP_MISSING)
        return false;
    if (index == stalls->groups.count)
        stalls->groups.items[stalls->groups.count++].severity = -1;
    struct stall_group *group = &stalls->groups.items[index];
    /* The far end of a chain tells the whole story. */
    const double severity = (double)in_window / SECOND * stall->weight * (1 + 0.02 * key.links);
    if (severity > group->severity)
        *group = (struct stall_group){*stall, severity};
    return ARRAY_PUSH(
        &stalls->members,
        (struct stall_member){index, finding->victim.tid, finding->wall_from, finding->wall_until});
}

static int compare_members(const void *left, const void *right)
{
    const struct stall_member *first = left, *second = right;
    return first->group != second->group ? COMPARE(first->group, second->group)
                                         : COMPARE(first->from, second->from);
}

static bool count_members(struct stalls *stalls)
{
    CLEANUP(map_free) struct map threads = {0};
    ARRAY_SORT(&stalls->members, compare_members);
    ARRAY_FOR_EACH(member, &stalls->members) {
        struct finding *finding = &stalls->groups.items[member->group].worst.finding;
        if (finding->times == 0)
            finding->wall_first = finding->wall_last = member->from;
        finding->times += finding->times == 0 || member->from > finding->wall_last;
        finding->wall_last = MAX(finding->wall_last, member->until);
        finding->threads += map_get(&threads, member->group, (uint32_t)member->tid) == MAP_MISSING;
        if (!map_put(&threads, member->group, (uint32_t)member->tid, 0))
            return false;
    }
    return true;
}

static int compare_findings(const void *left, const void *right)
{
    const struct finding *first = left, *second = right;
    if (first->score != second->score)
        return COMPARE(second->score, first->score);
    return first->wall_from != second->wall_from ? COMPARE(first->wall_from, second->wall_from)
                                                 : COMPARE(first->victim.tid, second->victim.tid);
}

static bool coincide(const struct finding *first, const struct finding *second)
{
    return first->origin->boot == second->origin->boot && first->wall_from <= second->wall_until &&
           second->wall_from <= first->wall_until;
}

static bool is_own_doing(const struct finding *finding)
{
    return finding->cause == CAUSE_BUSY || finding->cause == CAUSE_SLEEP;
}

static bool is_root_of(const struct finding *root, const struct finding *finding)
{
    if (finding->culprit.pid != root->victim.pid || !coincide(finding, root))
        return false;
    if (finding->cause == CAUSE_CPU_CONTENTION)
        return root->cause == CAUSE_BUSY;
    return finding->links > 0 && root->cause != CAUSE_BLOCKED &&
           finding->chain[finding->links - 1].cause == root->cause;
}

static bool is_same_incident(const struct finding *first, const struct finding *second)
{
    return is_root_of(first, second) || is_root_of(second, first) ||
           (first->culprit.pid > 0 && first->culprit.pid == second->culprit.pid &&
            coincide(first, second));
}

/* A root says what happened, unless its victim waited for a lock or through others. */
static bool leads_before(const struct finding *root, const struct finding *finding)
{
    return is_root_of(root, finding) && (!is_own_doing(root) || finding->cause != CAUSE_BLOCKED ||
                                         (finding->links == 1 && !finding->is_of_lock));
}

/*
 * One incident gives several findings: its victims, their clients, and its root. The one that tells
 * it best keeps the incident's rank. The rest go behind any other incident of weight, the root
 * first.
 */
static void weigh_incidents(struct finding *findings, size_t count)
{
    bool is_placed[MAX_COMPARED] = {0};
    for (size_t worst = 0; worst < count; worst++) {
        if (is_placed[worst])
            continue;
        const double score = findings[worst].score;
        size_t lead = worst;
        for (size_t i = count; i-- > worst + 1;)
            lead = !is_placed[i] && leads_before(&findings[i], &findings[worst]) ? i : lead;
        for (size_t i = worst; i < count; i++) {
            struct finding *finding = &findings[i];
            if (is_placed[i] || (i != worst && !is_same_incident(finding, &findings[worst]) &&
                                 !is_same_incident(finding, &findings[lead])))
                continue;
            const double own = is_root_of(finding, &findings[worst]) ? score : finding->score;
            finding->score = i == lead ? score : MIN(HIGHEST_ECHO * own / (own + 0.5), 0.9 * own);
            is_placed[i] = true;
        }
    }
}

bool stalls_rank(struct stalls *stalls, struct reader *reader, struct findings *findings)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    if (!count_members(stalls))
        return false;
    ARRAY_FOR_EACH(group, &stalls->groups) {
        struct finding *finding = &group->worst.finding;
        finding->score = group->severity * (1 + 0.05 * MIN(log2(finding->threads), 4)) *
                         (1 + 0.5 * log2(finding->times));
        buffer_clear(&text);
        summary_write(&text, finding, group->worst.detail);
        if (text.failed ||
            !(finding->summary = reader_keep_text(reader, (const char *)text.data)) ||
            !ARRAY_PUSH(&findings->ranked, *finding))
            return false;
    }
    if (findings->ranked.count == 0)
        return true;
    ARRAY_SORT(&findings->ranked, compare_findings);
    weigh_incidents(findings->ranked.items, MIN(findings->ranked.count, MAX_COMPARED));
    ARRAY_SORT(&findings->ranked, compare_findings);
    return true;
}
