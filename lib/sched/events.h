/*
 * Recognises the scheduler's tracepoints in a stream. It goes by their names and the names of their
 * fields, never by ids or offsets, so a recording from any kernel or architecture will do.
 */
#pragma once

#include "lib/base/clock.h"
#include "lib/format/note.h"
#include "lib/format/stream.h"

/* Two events of one tracepoint record the same switch within this time. */
#define SCHED_SAME_SWITCH (200 * MICROSECOND)
/* A waker on another CPU can find a thread asleep this long before its switch is recorded. */
#define SCHED_EARLY_WAKEUP (100 * MICROSECOND)

enum sched_kind {
    SCHED_EVENT_OTHER,
    SCHED_EVENT_SWITCH,
    SCHED_EVENT_WAKING,
    SCHED_EVENT_WAKEUP,
    SCHED_EVENT_WAKEUP_NEW,
    SCHED_EVENT_FORK,
    SCHED_EVENT_EXIT,
    SCHED_EVENT_KINDS,
};

/* The bits of a switch's prev_state and of any tracepoint's common_flags. */
enum {
    SCHED_STATE_ANY = 0xff, /* a bit above these marks preemption */
    SCHED_STATE_UNINTERRUPTIBLE = 0x02,
    SCHED_STATE_STOPPED = 0x04 | 0x08,
    SCHED_STATE_EXITED = 0x10 | 0x20,
    SCHED_STATE_IDLE = 0x40 | 0x80,
    SCHED_STATE_DEAD_BEFORE_4_14 = 0x40,
    SCHED_STATE_IDLE_BEFORE_4_14 = 0x400,
    SCHED_FLAGS_IN_INTERRUPT = 0x08 | 0x10 | 0x40,
};

/* Any field may be NULL except `tid`, and in a switch `current` and `state`. */
struct sched_event {
    enum sched_kind kind;
    const struct field *tid; /* the thread that runs next, is woken, is born or exits */
    const struct field *comm;
    const struct field *current; /* the thread that was on the CPU */
    const struct field *current_comm;
    const struct field *state;
    const struct field *flags;
    const struct field *target_cpu;
};

/* The kind of tracepoint that an event is, whether or not its samples are of any use. */
enum sched_kind sched_kind_of(const struct event_description *event);

/* Returns NULL and fills in `found`, or else says why threads cannot be followed by this event. */
const char *sched_event_find(const struct event_description *event, struct sched_event *found);

/* Whether the gap may have cost switches or wakeups. */
bool sched_is_hidden_by(const struct stream *stream, const struct gap_note *gap);

/* The field of that name, or NULL unless it is one number; or text. */
const struct field *sched_number_field(const struct event_description *event, const char *name);
const struct field *sched_text_field(const struct event_description *event, const char *name);
