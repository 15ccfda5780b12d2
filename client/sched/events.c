#include "client/sched/events.h"

#include "lib/base/cleanup.h"

static const struct {
    const char *tracepoint;
    const char *tid;
    const char *comm;
} kinds[SCHED_EVENT_KINDS] = {
    [SCHED_EVENT_SWITCH] = {"sched:sched_switch", "next_pid", "next_comm"},
    [SCHED_EVENT_WAKING] = {"sched:sched_waking", "pid", "comm"},
    [SCHED_EVENT_WAKEUP] = {"sched:sched_wakeup", "pid", "comm"},
    [SCHED_EVENT_WAKEUP_NEW] = {"sched:sched_wakeup_new", "pid", "comm"},
    [SCHED_EVENT_FORK] = {"sched:sched_process_fork", "child_pid", "child_comm"},
    [SCHED_EVENT_EXIT] = {"sched:sched_process_exit", "pid", "comm"},
};

static const struct field *find_number(const struct event_description *event, const char *name)
{
    const struct field *field = event_find_field(event, name);
    return field && field->place == FIELD_SCALAR && field->type != FIELD_TEXT ? field : NULL;
}

static const struct field *find_text(const struct event_description *event, const char *name)
{
    const struct field *field = event_find_field(event, name);
    return field && field->type == FIELD_TEXT ? field : NULL;
}

/* Sets `flaw` if the stream has the tracepoint in a form that is of no use. */
static struct sched_layout find_layout(const struct source *source, enum sched_kind kind,
                                       const char **flaw)
{
    for (uint32_t i = 0; i < source->stream->events.count; i++) {
        const struct event_description *event = &source->stream->events.items[i];
        if (!event->tracepoint || strcmp(event->tracepoint, kinds[kind].tracepoint) != 0 ||
            event->flags & (EVENT_IS_COUNTER | EVENT_IS_STAND_IN))
            continue;
        const struct sched_layout layout = {i,
                                            true,
                                            find_number(event, kinds[kind].tid),
                                            find_text(event, kinds[kind].comm),
                                            find_number(event, "prev_pid"),
                                            find_text(event, "prev_comm"),
                                            find_number(event, "prev_state"),
                                            find_number(event, "common_flags")};
        if (!source->events[i]->is_selected)
            *flaw = "--event leaves it out";
        else if (event->period > 1 || event->frequency)
            *flaw = "only some of its hits were sampled";
        else if (!layout.tid ||
                 (kind == SCHED_EVENT_SWITCH && (!layout.previous_tid || !layout.state)))
            *flaw = "its fields for thread ids or the state were dropped";
        else
            return layout;
    }
    return (struct sched_layout){0};
}

static const char *name_if_inexact(const struct source *source, const struct sched_layout *layout,
                                   const char *otherwise)
{
    const struct event_description *event = &source->stream->events.items[layout->event];
    return layout->is_present && event->time_resolution != 1 ? event->name : otherwise;
}

static int refuse(bool has_switches, bool lacks_wakeups, const char *flaw, struct error *error)
{
    return error_set(error, -ENODATA,
                     "the recording lacks %s%s%s%s%s%s: record the whole system with time=1 on "
                     "each, as " PKGDATADIR "/examples/scheduler.conf does",
                     has_switches ? "" : "sched:sched_switch",
                     !has_switches && lacks_wakeups ? " and " : "",
                     lacks_wakeups ? "sched:sched_waking (or sched:sched_wakeup)" : "",
                     flaw ? " (" : "", flaw ? flaw : "", flaw ? ")" : "");
}

int sched_events_find(struct sched_events *events, const struct reader *reader, bool needs_wakeups,
                      struct error *error)
{
    size_t count;
    struct source *const *sources = reader_sources(reader, &count);
    size_t slots = 1;
    for (size_t i = 0; i < count; i++)
        slots = MAX(slots, sources[i]->index + (size_t)1);
    *events = (struct sched_events){.sources = calloc(slots, sizeof *events->sources)};
    CLEANUP(free_pointer) const char **recorders = NULL; /* that follow each boot */
    size_t boots = 1;
    for (size_t i = 0; i < count; i++)
        boots = MAX(boots, sources[i]->boot + (size_t)1);
    if (!events->sources || !(recorders = calloc(boots, sizeof *recorders)))
        return error_no_memory(error);

    const char *flaw = NULL;
    bool has_switches = false, has_any_wakeups = false;
    for (size_t i = 0; i < count; i++) {
        const struct source *source = sources[i];
        struct sched_source found = {0};
        struct sched_layout *layouts = found.layouts;
        const char *ignored;
        for (enum sched_kind kind = SCHED_EVENT_SWITCH; kind < SCHED_EVENT_KINDS; kind++)
            layouts[kind] =
                find_layout(source, kind, kind <= SCHED_EVENT_WAKEUP ? &flaw : &ignored);
        if (!layouts[SCHED_EVENT_WAKING].is_present)
            layouts[SCHED_EVENT_WAKING] = layouts[SCHED_EVENT_WAKEUP];
        layouts[SCHED_EVENT_WAKEUP].is_present = false;
        has_any_wakeups |= layouts[SCHED_EVENT_WAKING].is_present;
        if (!layouts[SCHED_EVENT_SWITCH].is_present)
            continue;
        const char *scope = stream_attribute(source->stream, "scope");
        if (scope && strcmp(scope, "system") != 0) {
            flaw = "its scope is not the system, so it never shows a task getting a CPU";
            continue;
        }
        const char *other = recorders[source->boot], *recorder = source->stream->recorder;
        if (other && strcmp(other, recorder) != 0)
            return error_set(
                error, -EINVAL,
                "the recorders '%s' and '%s' both follow the scheduler: choose one with --recorder",
                other, recorder);
        recorders[source->boot] = recorder;
        has_switches = true;
        events->sources[source->index] = found;
        events->has_wakeups |= layouts[SCHED_EVENT_WAKING].is_present;
        events->untimed_switch =
            name_if_inexact(source, &layouts[SCHED_EVENT_SWITCH], events->untimed_switch);
        events->untimed_wakeup =
            name_if_inexact(source, &layouts[SCHED_EVENT_WAKING], events->untimed_wakeup);
    }
    if (!has_switches)
        return refuse(false, !has_any_wakeups, flaw, error);
    return needs_wakeups && !events->has_wakeups ? refuse(true, true, flaw, error) : 0;
}
