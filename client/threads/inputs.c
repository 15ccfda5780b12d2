#include "client/threads/inputs.h"

#include "lib/base/cleanup.h"

void thread_inputs_release(struct thread_inputs *inputs)
{
    ARRAY_FOR_EACH(origin, &inputs->origins)
        free(origin->events);
    ARRAY_FREE(&inputs->origins);
    ARRAY_FREE(&inputs->recorders);
}

static bool is_filtered(const struct event_description *event)
{
    return event->spelling && strstr(event->spelling, "filter=");
}

static enum switch_limit limit_of(const struct stream *stream,
                                  const struct event_description *event)
{
    const char *scope = stream_attribute(stream, "scope");
    if (scope && strcmp(scope, "system") != 0)
        return LIMIT_SCOPE;
    return is_filtered(event)                 ? LIMIT_FILTER
           : stream_attribute(stream, "cpus") ? LIMIT_CPUS
                                              : LIMIT_NONE;
}

/* Higher is better. */
static unsigned rank(const struct stream *stream, uint32_t index, unsigned needs)
{
    const struct event_description *event = &stream->events.items[index];
    const bool has_stacks = needs & PREFERS_STACKS && event->flags & EVENT_HAS_STACK;
    /* sched_wakeup comes later than sched_waking, often on the woken thread's own CPU. */
    return has_stacks << 4 | (LIMIT_SCOPE - limit_of(stream, event)) << 2 |
           (sched_kind_of(event) != SCHED_EVENT_WAKEUP) << 1 | (event->time_resolution == 1);
}

/* Leaves `events` NULL if it has no switches of any use, and then sets `flaw` if it has others. */
static int examine(const struct origin *origin, unsigned needs, struct followed_origin *found,
                   const char **flaw)
{
    const struct stream *stream = origin->stream;
    CLEANUP(free_pointer)
    struct sched_event *events = calloc(stream->events.count + 1, sizeof *events);
    if (!events)
        return -ENOMEM;
    bool has_switches = false;
    found->limit = LIMIT_SCOPE;
    for (uint32_t i = 0; i < stream->events.count; i++) {
        const struct event_description *event = &stream->events.items[i];
        const enum sched_kind kind = sched_kind_of(event);
        if (kind == SCHED_EVENT_OTHER || event->flags & EVENT_IS_STAND_IN)
            continue;
        const char *problem = origin->events[i]->is_selected ? sched_event_find(event, &events[i])
                                                             : "--event leaves it out";
        if (kind > SCHED_EVENT_WAKEUP)
            continue;
        if (problem) {
            *flaw = problem;
            continue;
        }
        const bool is_switch = kind == SCHED_EVENT_SWITCH;
        bool *has_any = is_switch ? &has_switches : &found->has_wakeups;
        uint32_t *best = is_switch ? &found->switches : &found->wakeups;
        if (!*has_any || rank(stream, i, is_switch ? needs : 0) > rank(stream, *best, needs))
            *best = i;
        *has_any = true;
        if (is_switch)
            found->limit = MIN(found->limit, limit_of(stream, event));
        else
            events[i].kind = SCHED_EVENT_OTHER;
    }
    if (found->has_wakeups) {
        events[found->wakeups].kind = SCHED_EVENT_WAKING;
        found->has_all_wakeups =
            limit_of(stream, &stream->events.items[found->wakeups]) == LIMIT_NONE;
    }
    if (has_switches && found->limit == LIMIT_SCOPE && needs & NEEDS_SYSTEM_SCOPE)
        *flaw = "its scope is not the system, so it never shows a task getting a CPU";
    else if (has_switches)
        found->events = TAKE_POINTER(events);
    return 0;
}

static bool is_in_window(const struct reader *reader, const struct origin *origin)
{
    ARRAY_FOR_EACH(span, &reader_coverage(reader)->spans)
        if (span->origin == origin)
            return true;
    return false;
}

static unsigned rank_origin(const struct reader *reader, const struct origin *origin,
                            const struct followed_origin *found, unsigned needs)
{
    const bool is_timed =
        found->has_wakeups && origin->stream->events.items[found->wakeups].time_resolution == 1;
    return is_in_window(reader, origin) << 8 | rank(origin->stream, found->switches, needs) << 2 |
           found->has_wakeups << 1 | is_timed;
}

static const char *name_if_inexact(const struct origin *origin, uint32_t index,
                                   const char *otherwise)
{
    return origin->stream->events.items[index].time_resolution == 1 ? otherwise
                                                                    : origin->events[index]->name;
}

static void add_evidence(struct thread_evidence *evidence, const struct origin *origin,
                         const struct followed_origin *found)
{
    evidence->limit = MAX(evidence->limit, found->limit);
    evidence->has_wakeups |= found->has_wakeups;
    evidence->untimed_switch = name_if_inexact(origin, found->switches, evidence->untimed_switch);
    if (found->has_wakeups)
        evidence->untimed_wakeup =
            name_if_inexact(origin, found->wakeups, evidence->untimed_wakeup);
}

/* Gives each boot its best recorder, and lets go of the streams of the others. */
static int choose_recorders(struct thread_inputs *inputs, const struct reader *reader,
                            unsigned needs)
{
    size_t count;
    struct origin *const *origins = reader_origins(reader, &count);
    CLEANUP(free_pointer) unsigned *ranks = calloc(inputs->recorders.count + 1, sizeof *ranks);
    if (!ranks)
        return -ENOMEM;
    unsigned best = 0;
    for (size_t i = 0; i < count; i++) {
        const struct followed_origin *found = &inputs->origins.items[origins[i]->index];
        const unsigned own = found->events ? 1 + rank_origin(reader, origins[i], found, needs) : 0;
        if (own > ranks[origins[i]->boot]) {
            ranks[origins[i]->boot] = own;
            inputs->recorders.items[origins[i]->boot] = origins[i]->stream->recorder;
        }
        if (own > best) {
            best = own;
            inputs->evidence.switches = origins[i]->events[found->switches];
        }
    }
    for (size_t i = 0; i < count; i++) {
        struct followed_origin *found = &inputs->origins.items[origins[i]->index];
        const bool is_followed = thread_inputs_follow_recorder(inputs, origins[i]);
        if (found->events && is_in_window(reader, origins[i])) {
            if (is_followed)
                add_evidence(&inputs->evidence, origins[i], found);
            else
                inputs->evidence.other_recorder = origins[i]->events[found->switches]->recorder;
        }
        if (!is_followed)
            free(TAKE_POINTER(found->events));
    }
    return 0;
}

static int refuse(bool has_switches, bool lacks_wakeups, const char *flaw, struct error *error)
{
    return error_set(error, -ENODATA,
                     "the recording lacks %s%s%s%s%s%s: record the whole system with time=1 on "
                     "each, as " PKGDATADIR "/examples/scheduler.conf and latency.conf do",
                     has_switches ? "" : "sched:sched_switch",
                     !has_switches && lacks_wakeups ? " and " : "",
                     lacks_wakeups ? "sched:sched_waking (or sched:sched_wakeup)" : "",
                     flaw ? " (" : "", flaw ? flaw : "", flaw ? ")" : "");
}

int thread_inputs_find(struct thread_inputs *inputs, const struct reader *reader, unsigned needs,
                       struct error *error)
{
    size_t count;
    struct origin *const *origins = reader_origins(reader, &count);
    const char *flaw = NULL;
    bool has_any_wakeups = false;
    for (size_t i = 0; i < count; i++) {
        const struct origin *origin = origins[i];
        while (inputs->origins.count <= origin->index)
            if (!ARRAY_PUSH(&inputs->origins, (struct followed_origin){0}))
                return error_no_memory(error);
        while (inputs->recorders.count <= origin->boot)
            if (!ARRAY_PUSH(&inputs->recorders, NULL))
                return error_no_memory(error);
        if (examine(origin, needs, &inputs->origins.items[origin->index], &flaw) < 0)
            return error_no_memory(error);
        has_any_wakeups |= inputs->origins.items[origin->index].has_wakeups;
    }
    if (choose_recorders(inputs, reader, needs) < 0)
        return error_no_memory(error);
    if (!inputs->evidence.switches)
        return refuse(false, !has_any_wakeups, flaw, error);
    return needs & NEEDS_WAKEUPS && !has_any_wakeups ? refuse(true, true, flaw, error) : 0;
}

bool thread_inputs_follow_recorder(const struct thread_inputs *inputs, const struct origin *origin)
{
    const char *followed = inputs->recorders.items[origin->boot];
    return followed && strcmp(followed, origin->stream->recorder) == 0;
}
