/*
 * Chooses the events that the thread model follows. In each boot it follows one recorder, and in
 * each of that recorder's streams every event of switches and one kind of wakeups.
 */
#pragma once

#include "client/read/reader.h"
#include "lib/sched/events.h"

enum thread_need {
    NEEDS_SYSTEM_SCOPE = 1 << 0,
    NEEDS_WAKEUPS = 1 << 1,
    PREFERS_STACKS = 1 << 2,
};

/* Why a stream may lack switches without any gap. */
enum switch_limit {
    LIMIT_NONE,
    LIMIT_CPUS,
    LIMIT_FILTER,
    LIMIT_SCOPE,
};

struct followed_origin {
    /* For each of the stream's events; NULL if the stream is not followed. */
    struct sched_event *events;
    uint32_t switches; /* the index of the best event of switches */
    uint32_t wakeups;  /* likewise, if it has any */
    bool has_wakeups;
    bool has_all_wakeups;
    enum switch_limit limit;
};

/* What the followed streams have in common, or the worst of them. Texts are lasting. */
struct thread_evidence {
    const struct event *switches;
    const char *other_recorder; /* one that also follows the scheduler, and is not used */
    const char *untimed_switch; /* the name of an event without exact times; or NULL */
    const char *untimed_wakeup;
    bool has_wakeups;
    enum switch_limit limit;
};

struct thread_inputs {
    ARRAY(struct followed_origin) origins; /* by the reader's index */
    ARRAY(const char *) recorders;         /* by boot: the one that is followed, or NULL */
    struct thread_evidence evidence;
};

/*
 * `needs` are enum thread_need. Fails with -ENODATA, and names what to record, if no recorder meets
 * them. Release the inputs whatever the result.
 */
int thread_inputs_find(struct thread_inputs *inputs, const struct reader *reader, unsigned needs,
                       struct error *error);
void thread_inputs_release(struct thread_inputs *inputs);

/* Also true of the streams without events in which that recorder's storage notes its gaps. */
bool thread_inputs_follow_recorder(const struct thread_inputs *inputs, const struct origin *origin);
