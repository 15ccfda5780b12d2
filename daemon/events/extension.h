/*
 * How counters and call tracing plug into a recorder. An extension is a table of operations, listed
 * in extensions.c. Any operation but `create` may be NULL. All run on the main thread, except
 * `translate`.
 */
#pragma once

#include "daemon/kernel/kernel_event.h"
#include "lib/format/note.h"
#include "lib/format/sample.h"
#include "lib/format/stream.h"

struct config;
struct event_base;
struct recorder_run;
struct recorder_config;
struct symbolizer;

struct extension_context {
    struct recorder_run *recorder;
    struct event_base *base;                /* the main thread's */
    const struct config *config;            /* valid only during `create` */
    const struct recorder_config *settings; /* likewise */
    struct stream *stream;                  /* add events and attributes during `create` */
    struct symbolizer *symbolizer;          /* NULL under --check */
    int command_pid;                        /* or 0 */
    const char *cgroup; /* in cgroup scope, its directory; otherwise NULL. Only during `create` */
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
    /* The CPU went offline, the cgroup was replaced, or recording ends: read last counts, and
     * close. */
    void (*detach)(void *state, int cpu);

    /* Notes added now go into the segment that is about to end. At the end, it precedes `detach`.
     */
    void (*before_cut)(void *state, enum cut_reason reason);

    /*
     * On a lane's thread, for each sample of an event given to recorder_add_source. `sample` is
     * filled from the record, and `registers` holds PERF_SAMPLE_REGS_USER's values. Set its event,
     * and a payload, which may be built in `scratch`. False drops the sample.
     */
    bool (*translate)(void *state, uint64_t cookie, struct stored_sample *sample,
                      struct bytes registers, uint8_t *scratch);
};

#define EXTENSION_SCRATCH_SIZE 1024

/* Ends with NULL. */
extern const struct extension *const recorder_extensions[];

/* The extension's state in this recorder, or NULL. */
void *recorder_extension_state(const struct recorder_run *recorder,
                               const struct extension *extension);

struct extension_source {
    const struct extension *extension;
    /* The recorder adds the identifier, the clock and the count of lost samples. */
    struct perf_event_attr attributes;
    struct event_target target;
    uint32_t event; /* in the stream: whose loss it counts as, and the sample's unless translated */
    uint64_t cookie;
    const char *name; /* for messages */
};

/*
 * During `attach`: opens an event whose samples go to the ring of the target's CPU. The recorder
 * enables and closes it. In a task scope, a TARGET_CPU event sees every process: if it has
 * PERF_SAMPLE_TID, samples from outside the scope are dropped before `translate`.
 */
int recorder_add_source(struct recorder_run *recorder, const struct extension_source *given,
                        struct error *error);

/*
 * Stores a copy in the current segment, by the next flush. With too many waiting, it is counted in
 * a queue-full gap instead. A gap's cause must be static text.
 */
void recorder_add_note(struct recorder_run *recorder, const struct note *note);
