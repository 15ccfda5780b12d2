/* Finds the scheduler's tracepoints in recordings, by their names and never by their ids. */
#pragma once

#include "client/read/reader.h"

enum sched_kind {
    SCHED_EVENT_OTHER,
    SCHED_EVENT_SWITCH,
    SCHED_EVENT_WAKING,
    SCHED_EVENT_WAKEUP, /* used only where a stream has no sched_waking */
    SCHED_EVENT_WAKEUP_NEW,
    SCHED_EVENT_FORK,
    SCHED_EVENT_EXIT,
    SCHED_EVENT_KINDS,
};

/* Only `tid` is sure to be there; and of a switch, `previous_tid` and `state`. */
struct sched_layout {
    uint32_t event; /* index in the stream */
    bool is_present;
    const struct field *tid; /* the task that runs next, is woken, is born or exits */
    const struct field *comm;
    const struct field *previous_tid;
    const struct field *previous_comm;
    const struct field *state;
    const struct field *flags;
};

struct sched_source {
    struct sched_layout layouts[SCHED_EVENT_KINDS];
};

struct sched_events {
    struct sched_source *sources; /* as the reader's; the caller frees it */
    bool has_wakeups;
    const char *untimed_switch; /* the name of one that is not exact; or NULL */
    const char *untimed_wakeup;
};

/* Fails, and names what to record, unless switches (and wakeups, if needed) can be followed. */
int sched_events_find(struct sched_events *events, const struct reader *reader, bool needs_wakeups,
                      struct error *error);

static inline enum sched_kind sched_kind_of(const struct sched_events *events,
                                            const struct sample *sample)
{
    const struct sched_layout *layouts = events->sources[sample->source->index].layouts;
    const ptrdiff_t index = sample->description - sample->source->stream->events.items;
    for (enum sched_kind kind = SCHED_EVENT_SWITCH; kind < SCHED_EVENT_KINDS; kind++)
        if (layouts[kind].is_present && layouts[kind].event == (uint32_t)index)
            return kind;
    return SCHED_EVENT_OTHER;
}
