/*
 * An extension adds a kind of event to an event set, as counters and call tracing do. It is a table
 * of operations, of which any but `create` and `destroy` may be NULL. All run on the main thread,
 * except `translate` and `tell`.
 */
#pragma once

#include "daemon/drain/producer.h"
#include "daemon/kernel/kernel_event.h"
#include "lib/format/note.h"
#include "lib/format/stream.h"

struct event_base;
struct event_set;
struct recorder_config;
struct symbolizer;

struct extension_context {
    struct event_set *events;
    struct event_base *base; /* the main thread's */
    const struct recorder_config *settings;
    struct stream *stream;         /* add events and attributes during `create` */
    struct symbolizer *symbolizer; /* NULL under --check */
};

enum cut_reason {
    CUT_ROUTINE,  /* rotation, age, a fetch */
    CUT_SNAPSHOT, /* a trigger, or the end of the recording */
};

struct extension {
    bool follows_threads; /* in pid scope its events are each thread's, not the whole CPU's */

    /* Leaves `*state` NULL if the recorder does not use it; nothing else is then called. */
    int (*create)(const struct extension_context *context, void **state, struct error *error);
    void (*destroy)(void *state);

    /*
     * Opens the extension's events, disabled, for one CPU and one target of the scope: once for
     * each CPU, but in pid scope once for each thread and CPU. -ESRCH means that the thread has
     * gone.
     */
    int (*attach)(void *state, const struct event_target *target, struct error *error);
    /*
     * Enables what was attached on the CPU. The kernel enables a TARGET_COMMAND's by itself, so
     * leave those. After hotplug or a unit's restart, attach and enable come again, and after a
     * failure enable alone does.
     */
    int (*enable)(void *state, int cpu);
    /* Reads last counts and closes: the CPU is offline, the cgroup is new, or recording ends. */
    void (*detach)(void *state, int cpu);

    /* Notes added now go into the segment that is about to end. It precedes the last `detach`. */
    void (*before_cut)(void *state, enum cut_reason reason);

    sample_translator *translate; /* for each event given to event_set_open_for_extension */
    process_teller *tell;         /* likewise */
};

/* The extension's state in this recorder, or NULL. */
void *event_set_extension_state(const struct event_set *set, const struct extension *extension);

struct extension_event {
    const struct extension *extension;
    /* The recorder adds the identifier, the clock and the count of lost samples. */
    struct perf_event_attr attributes;
    struct event_target target;
    uint32_t event; /* in the stream: whose loss it counts as, and the sample's unless translated */
    uint64_t cookie;
    const char *name; /* for messages */
    bool is_scoped;   /* its program leaves out the tasks outside the scope */
    int *descriptor;  /* gets the event's, which stays the recorder's; or NULL */
};

/*
 * During `attach`: opens an event whose samples go to the ring of the target's CPU. The recorder
 * enables and closes it. In a task scope, a TARGET_CPU event sees every process: if it has
 * PERF_SAMPLE_TID, samples from outside the scope are dropped before `translate`.
 */
int event_set_open_for_extension(struct event_set *set, const struct extension_event *given,
                                 struct error *error);

/*
 * Stores a copy in the current segment, by the next flush. With too many waiting, it is counted in
 * a queue-full gap instead. A gap's cause must be static text.
 */
void event_set_add_note(struct event_set *set, const struct note *note);
/* A gap of unknown size. Until TIME_NEVER, it goes on until it is added again with its end. */
void event_set_add_gap(struct event_set *set, const char *cause, uint64_t from, uint64_t until,
                       int32_t cpu, int32_t event);
