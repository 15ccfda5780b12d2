#include "client/explain/findings.h"

static void put_actor_members(struct json_writer *json, const struct actor *actor)
{
    if (actor->pid > 0)
        json_put_signed(json, "pid", actor->pid);
    if (actor->tid > 0)
        json_put_signed(json, "tid", actor->tid);
    json_put_text(json, "comm", actor->comm);
    if (!actor->process)
        return;
    json_put_text(json, "unit", actor->process->unit);
    json_put_text(json, "cgroup", actor->process->cgroup);
    json_put_text(json, "container", actor->process->container);
    json_put_text(json, "exe", actor->process->executable);
    json_put_text(json, "script", actor->process->script);
}

static void put_place(struct json_writer *json, const struct call_tree *tree, struct place place)
{
    json_put_text(json, "function", place.function ? function_title(place.function) : NULL);
    json_begin_array(json, "stack");
    for (uint32_t node = place.stack; node != CALL_TREE_ROOT;
         node = tree->nodes.items[node].caller) {
        const struct function *function = tree->nodes.items[node].function;
        json_begin_object(json, NULL);
        json_put_text(json, "symbol", function->name);
        json_put_text(json, "dso", function->dso);
        json_put_text(json, "runtime", function->runtime);
        json_end_object(json);
    }
    json_end_array(json);
}

static void put_culprit(struct json_writer *json, const struct call_tree *tree,
                        const struct finding *finding)
{
    const struct crowd *crowd = &finding->crowd;
    json_begin_object(json, "culprit");
    put_actor_members(json, &finding->culprit);
    if (finding->is_culprit_inferred)
        json_put_bool(json, "inferred", true);
    if (crowd->processes > 0)
        json_put_unsigned(json, "processes", crowd->processes);
    if (crowd->is_storm)
        json_put_text(json, "storm", crowd->comm ? crowd->comm : "");
    if (actor_exists(&crowd->parent)) {
        json_begin_object(json, "parent");
        put_actor_members(json, &crowd->parent);
        json_end_object(json);
    }
    if (finding->culprit_place.stack != CALL_TREE_ROOT)
        put_place(json, tree, finding->culprit_place);
    json_end_object(json);
}

static void put_chain(struct json_writer *json, const struct call_tree *tree,
                      const struct finding *finding)
{
    static const char *const evidence[] = {[LINK_WOKE] = "woke",
                                           [LINK_HELD] = "held",
                                           [LINK_HELD_GIL] = "held-gil",
                                           [LINK_LIKELY] = "usually-wakes",
                                           [LINK_STUCK] = "also-stuck"};
    json_begin_array(json, "chain");
    for (const struct link *link = finding->chain; link < finding->chain + finding->links; link++) {
        json_begin_object(json, NULL);
        put_actor_members(json, &link->actor);
        json_put_text(json, "evidence", evidence[link->kind]);
        if (link->cause != CAUSE_UNKNOWN) {
            json_put_text(json, "cause", cause_name(link->cause));
            json_put_unsigned(json, "duration", link->duration);
        }
        json_put_text(json, "monitor_taken_in",
                      link->monitor_taker ? function_title(link->monitor_taker) : NULL);
        put_place(json, tree, link->place);
        json_end_object(json);
    }
    json_end_array(json);
}

static void put_finding(struct json_writer *json, const struct call_tree *tree,
                        const struct finding *finding)
{
    json_begin_object(json, NULL);
    json_put_text(json, "cause", cause_name(finding->cause));
    json_put_text(json, "host", finding->origin->host_name);
    json_put_wall(json, "wall_from", finding->wall_from);
    json_put_wall(json, "wall_until", finding->wall_until);
    if (finding->duration > 0)
        json_put_unsigned(json, "duration", finding->duration);
    json_begin_object(json, "victim");
    put_actor_members(json, &finding->victim);
    json_end_object(json);
    if (actor_exists(&finding->culprit))
        put_culprit(json, tree, finding);
    if (finding->place.stack != CALL_TREE_ROOT)
        put_place(json, tree, finding->place);
    if (finding->links > 0)
        put_chain(json, tree, finding);
    json_put_text(json, "summary", finding->summary);
    if (finding->waits > 1)
        json_put_unsigned(json, "waits", finding->waits);
    if (finding->is_estimate)
        json_put_bool(json, "estimated", true);
    if (finding->is_open)
        json_put_bool(json, "open", true);
    json_put_unsigned(json, "threads", finding->threads);
    json_put_unsigned(json, "times", finding->times);
    json_put_wall(json, "wall_first", finding->wall_first);
    json_put_wall(json, "wall_last", finding->wall_last);
    json_end_object(json);
}

static void put_account(struct json_writer *json, const struct findings *findings)
{
    const struct account *account = &findings->account;
    json_begin_object(json, "account");
    json_put_unsigned(json, "threads", account->threads);
    json_put_unsigned(json, "wall", account->wall);
    json_begin_array(json, "causes");
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++) {
        if (account->durations[cause] == 0)
            continue;
        json_begin_object(json, NULL);
        json_put_text(json, "cause", cause_name(cause));
        json_put_unsigned(json, "duration", account->durations[cause]);
        if (account->places[cause].stack != CALL_TREE_ROOT)
            put_place(json, &findings->tree, account->places[cause]);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}

void findings_put_json(const struct findings *findings, size_t top, struct json_writer *json)
{
    json_begin_array(json, "findings");
    for (size_t i = 0; i < MIN(top, findings->ranked.count); i++)
        put_finding(json, &findings->tree, &findings->ranked.items[i]);
    json_end_array(json);
    if (findings->ranked.count > top)
        json_put_unsigned(json, "more_findings", findings->ranked.count - top);
    if (findings->has_account)
        put_account(json, findings);
    json_begin_array(json, "not_known");
    ARRAY_FOR_EACH(text, &findings->unknowns)
        json_put_text(json, NULL, *text);
    json_end_array(json);
}
