#include "lib/sched/events.h"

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

const struct field *sched_number_field(const struct event_description *event, const char *name)
{
    const struct field *field = event_find_field(event, name);
    return field && field->place == FIELD_SCALAR && field->type != FIELD_TEXT ? field : NULL;
}

const struct field *sched_text_field(const struct event_description *event, const char *name)
{
    const struct field *field = event_find_field(event, name);
    return field && field->type == FIELD_TEXT ? field : NULL;
}

enum sched_kind sched_kind_of(const struct event_description *event)
{
    if (!event->tracepoint || event->flags & EVENT_IS_COUNTER)
        return SCHED_EVENT_OTHER;
    for (enum sched_kind kind = SCHED_EVENT_SWITCH; kind < SCHED_EVENT_KINDS; kind++)
        if (strcmp(event->tracepoint, kinds[kind].tracepoint) == 0)
            return kind;
    return SCHED_EVENT_OTHER;
}

const char *sched_event_find(const struct event_description *event, struct sched_event *found)
{
    const enum sched_kind kind = sched_kind_of(event);
    if (kind == SCHED_EVENT_OTHER)
        return "it is not the scheduler's";
    if (event->period > 1 || event->frequency || event->flags & EVENT_IS_STAND_IN)
        return "only some of its hits were sampled";
    const bool is_switch = kind == SCHED_EVENT_SWITCH;
    const struct sched_event fields = {
        .kind = kind,
        .tid = sched_number_field(event, kinds[kind].tid),
        .comm = sched_text_field(event, kinds[kind].comm),
        .current = sched_number_field(event, is_switch ? "prev_pid" : "common_pid"),
        .current_comm = sched_text_field(event, "prev_comm"),
        .state = sched_number_field(event, "prev_state"),
        .flags = sched_number_field(event, "common_flags"),
        .target_cpu = sched_number_field(event, "target_cpu"),
    };
    if (!fields.tid || (is_switch && (!fields.current || !fields.state)))
        return "its fields for thread ids or the state were dropped";
    *found = fields;
    return NULL;
}

bool sched_is_hidden_by(const struct stream *stream, const struct gap_note *gap)
{
    static const char *const costless[] = {GAP_OVERLAP, GAP_PROCESS_RECORDS, GAP_STACKS_CUT,
                                           GAP_TRACE_LOST, GAP_THREADS_MISSED};
    for (size_t i = 0; i < COUNT_OF(costless); i++)
        if (strcmp(gap->cause, costless[i]) == 0)
            return false;
    return (uint32_t)gap->event >= stream->events.count ||
           sched_kind_of(&stream->events.items[gap->event]) != SCHED_EVENT_OTHER;
}
