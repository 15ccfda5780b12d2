#include "client/explain/summary.h"

#include "lib/base/quantity.h"

const char *cause_name(enum cause cause)
{
    static const char *const names[CAUSE_COUNT] = {
        [CAUSE_BLOCKED] = "blocked",
        [CAUSE_BUSY] = "busy",
        [CAUSE_CPU_CONTENTION] = "cpu-contention",
        [CAUSE_THROTTLED] = "throttled",
        [CAUSE_DISK] = "disk",
        [CAUSE_NETWORK] = "network",
        [CAUSE_SLEEP] = "sleep",
        [CAUSE_MEMORY] = "memory",
        [CAUSE_OOM_KILL] = "oom-kill",
        [CAUSE_STOPPED] = "stopped",
        [CAUSE_CRASH] = "crash",
        [CAUSE_UNKNOWN] = "unknown",
    };
    return names[cause];
}

/* What a thread did, to be followed by its place. */
static const char *const deeds[CAUSE_COUNT] = {
    [CAUSE_BLOCKED] = "waited",
    [CAUSE_BUSY] = "ran",
    [CAUSE_CPU_CONTENTION] = "waited for a CPU",
    [CAUSE_THROTTLED] = "was held back by its CPU quota",
    [CAUSE_DISK] = "waited for a disk",
    [CAUSE_NETWORK] = "waited for the network",
    [CAUSE_SLEEP] = "slept",
    [CAUSE_MEMORY] = "waited for memory",
    [CAUSE_STOPPED] = "was stopped",
    [CAUSE_UNKNOWN] = "was not recorded meanwhile",
};

/* What `known` already said of its process or unit is left out. */
static void write_actor(struct buffer *out, const struct actor *actor, const struct actor *known)
{
    buffer_printf(out, "%s", actor->comm ? actor->comm : "process");
    if (actor->pid > 0)
        buffer_printf(out, " %d", actor->pid);
    if (actor->tid > 0 && actor->tid != actor->pid)
        buffer_printf(out, "/%d", actor->tid);
    const struct process_info *process = actor->process, *other = known ? known->process : NULL;
    if (!process)
        return;
    const char *script = other && other->script == process->script ? NULL : process->script;
    const char *unit = other && other->unit == process->unit ? NULL : process->unit;
    if (script || unit)
        buffer_printf(out, " (%s%s%s)", script ? script : "", script && unit ? ", " : "",
                      unit ? unit : "");
}

static void write_place(struct buffer *out, struct place place)
{
    if (place.function && function_title(place.function))
        buffer_printf(out, " in %s", function_title(place.function));
}

static void write_deed(struct buffer *out, enum cause cause, struct place place)
{
    buffer_printf(out, " %s", deeds[cause]);
    /* A thread is stopped anywhere at all, but a runtime's function says what it was at. */
    if (cause != CAUSE_STOPPED || (place.function && place.function->runtime))
        write_place(out, place);
}

static void write_chain(struct buffer *out, const struct finding *finding)
{
    static const char *const wording[][2] = {
        [LINK_WOKE] = {", until ", " woke it, which"},
        [LINK_HELD] = {", for a lock held by ", ", which"},
        [LINK_HELD_GIL] = {", for the GIL, held by ", ", which"},
        [LINK_LIKELY] = {", probably for ", ", which usually wakes it there, and which"},
        [LINK_STUCK] = {", and from about the same time ", ""},
    };
    for (uint32_t i = 0; i < finding->links; i++) {
        const struct link *link = &finding->chain[i];
        const bool is_many = i == 0 && finding->waits > 1;
        buffer_printf(out, "%s",
                      is_many && link->kind == LINK_WOKE ? ", above all for "
                                                         : wording[link->kind][0]);
        write_actor(out, &link->actor, i ? &link[-1].actor : &finding->victim);
        buffer_printf(out, "%s", is_many ? ", which" : wording[link->kind][1]);
        write_deed(out, link->cause, link->place);
        if (link->monitor_taker)
            buffer_printf(out, ", holding a monitor");
        if (link->monitor_taker && link->monitor_taker != link->place.function)
            buffer_printf(out, " that it took in %s", function_title(link->monitor_taker));
    }
}

static void write_rival(struct buffer *out, const struct finding *finding)
{
    const struct crowd *crowd = &finding->crowd;
    if (crowd->is_storm) {
        buffer_printf(out, "a storm of short processes (%s sampled, above all %s) started by ",
                      quantity_count(crowd->processes).text, crowd->comm ? crowd->comm : "?");
        write_actor(out, &finding->culprit, NULL);
        return;
    }
    write_actor(out, &finding->culprit, &finding->victim);
    if (crowd->processes > 1)
        buffer_printf(out, " and %s more like it", quantity_count(crowd->processes - 1).text);
    if (crowd->processes > 1 && crowd->parent.pid > 0) {
        buffer_printf(out, ", started by ");
        write_actor(out, &crowd->parent, &finding->culprit);
        buffer_printf(out, ",");
    }
}

/* For the causes that have no chain. */
static void write_culprit(struct buffer *out, const struct finding *finding)
{
    static const char *const wording[CAUSE_COUNT][2] = {
        [CAUSE_CPU_CONTENTION] = {", while ", " ran"},
        [CAUSE_THROTTLED] = {", while ", " used the most of it"},
        [CAUSE_DISK] = {". At that time ", " did the most I/O"},
        [CAUSE_MEMORY] = {". At that time ", " allocated the most"},
        [CAUSE_OOM_KILL] = {", as ", " asked for more"},
        [CAUSE_STOPPED] = {" from ", ""},
        [CAUSE_CRASH] = {" from ", ""},
    };
    const char *const *words = wording[finding->cause];
    if (!words[0] || !actor_exists(&finding->culprit))
        return;
    if (finding->culprit.tid == finding->victim.tid) {
        if (finding->cause == CAUSE_OOM_KILL)
            buffer_printf(out, ", as it asked for more");
        return;
    }
    const bool is_waker = finding->cause == CAUSE_STOPPED && finding->is_culprit_inferred;
    buffer_printf(out, "%s", is_waker ? ", until " : words[0]);
    write_rival(out, finding);
    buffer_printf(out, "%s", is_waker ? " let it go on" : words[1]);
    write_place(out, finding->culprit_place);
}

static void write_extent(struct buffer *out, const struct finding *finding)
{
    const uint64_t span = (uint64_t)finding->wall_until - (uint64_t)finding->wall_from;
    if (finding->duration > 0 && finding->duration < span / 10 * 9)
        buffer_printf(out, ". That is %.0f%% of %s",
                      100.0 * (double)finding->duration / (double)span,
                      quantity_duration(span).text);
    if (finding->is_open)
        buffer_printf(out, ". It had not ended");
    if (finding->is_fatal)
        buffer_printf(out, ". It lasted until the process ended");
    if (finding->is_older)
        buffer_printf(out, ". It began at that time or earlier");
    if (finding->threads > 1)
        buffer_printf(out, ". %s threads stalled like this", quantity_count(finding->threads).text);
    if (finding->times > 1)
        buffer_printf(
            out, ". It happened %s times in %s, and this was the worst",
            quantity_count(finding->times).text,
            quantity_duration((uint64_t)finding->wall_last - (uint64_t)finding->wall_first).text);
}

void summary_write(struct buffer *out, const struct finding *finding, const char *detail)
{
    const enum cause cause = finding->cause;
    write_actor(out, &finding->victim, NULL);
    if (cause == CAUSE_THROTTLED)
        buffer_printf(out, " was held back");
    else if (cause == CAUSE_BUSY)
        buffer_printf(out, " stayed on its CPU");
    else if (deeds[cause] && cause != CAUSE_STOPPED)
        buffer_printf(out, " %s", deeds[cause]);
    if (finding->waits > 1 && cause != CAUSE_THROTTLED && cause != CAUSE_CPU_CONTENTION &&
        cause != CAUSE_MEMORY)
        buffer_printf(out, " %s%s times", finding->is_estimate ? "about " : "",
                      quantity_count(finding->waits).text);
    if (cause != CAUSE_CPU_CONTENTION && cause != CAUSE_THROTTLED && cause != CAUSE_STOPPED)
        write_place(out, finding->place);
    write_chain(out, finding);
    if (cause == CAUSE_CPU_CONTENTION)
        write_culprit(out, finding);
    buffer_printf(out, "%s", detail);
    if (cause != CAUSE_CPU_CONTENTION)
        write_culprit(out, finding);
    write_extent(out, finding);
}
