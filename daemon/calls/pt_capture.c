#include "daemon/calls/pt_capture.h"

#include <errno.h>
#include <event2/event.h>
#include <sys/mman.h>

#include "daemon/calls/aux_ring.h"
#include "daemon/calls/pt_host.h"
#include "daemon/calls/switch_log.h"
#include "daemon/config/config.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "lib/base/clock.h"

#define SWITCH_RING_SIZE ((size_t)512 << 10)
#define CLOCK_PAIRS 64 /* a second apart, since NTP changes the rate of the monotonic clock */
#define CLOCK_ATTEMPTS 5

struct traced_cpu {
    int cpu;
    bool waits_for_exec;
    ARRAY(struct kernel_event *) events; /* the first owns the rings, and the rest write to them */
    struct perf_event_mmap_page *page;
    struct aux_ring aux;
    uint64_t last_snapshot;
};

/* The main thread owns all of it. */
struct pt_capture {
    struct event_set *events;
    struct perf_event_attr attributes;
    int32_t event;
    size_t aux_size;
    ARRAY(struct traced_cpu *) cpus;
    uint64_t unused_position; /* a CPU that is attached again must not continue its old trace */

    struct event *timer;
    struct clock_note first_pair;
    struct clock_note pairs[CLOCK_PAIRS];
    uint64_t pairs_taken;
};

static struct clock_note read_clock_pair(void)
{
    struct clock_note best = {0};
    uint64_t narrowest = UINT64_MAX;
    for (int attempt = 0; attempt < CLOCK_ATTEMPTS; attempt++) {
        const uint64_t before = pt_host_ticks();
        const uint64_t time = clock_now();
        const uint64_t width = pt_host_ticks() - before;
        if (width < narrowest) {
            narrowest = width;
            best = (struct clock_note){time, before + width / 2};
        }
    }
    return best;
}

static void keep_clock_pair(__attribute__((unused)) evutil_socket_t descriptor,
                            __attribute__((unused)) short what, void *state)
{
    struct pt_capture *capture = state;
    capture->pairs[capture->pairs_taken++ % CLOCK_PAIRS] = read_clock_pair();
}

static size_t control_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE) + SWITCH_RING_SIZE;
}

static void traced_cpu_free(struct traced_cpu *traced)
{
    if (traced->aux.data)
        munmap((void *)traced->aux.data, traced->aux.size);
    if (traced->page)
        munmap(traced->page, control_size());
    ARRAY_FOR_EACH(event, &traced->events)
        kernel_event_close(*event);
    ARRAY_FREE(&traced->events);
    free(traced);
}
DEFINE_CLEANUP(struct traced_cpu *, traced_cpu_free)

static void destroy(void *state)
{
    struct pt_capture *capture = state;
    ARRAY_FOR_EACH(traced, &capture->cpus)
        traced_cpu_free(*traced);
    ARRAY_FREE(&capture->cpus);
    loop_free_event(capture->timer);
    free(capture);
}
DEFINE_CLEANUP(struct pt_capture *, destroy)

static int find_event(const struct event_list *events, const struct event_spec **found,
                      struct error *error)
{
    ARRAY_FOR_EACH(spec, events) {
        if (!spec->pmu || strcmp(spec->pmu, "intel_pt") != 0)
            continue;
        if (*found)
            return error_set(error, -EINVAL, "%s: a CPU has only one Intel PT", spec->origin);
        if (!spec->attr.exclude_kernel || spec->attr.exclude_user)
            return error_set(error, -EINVAL, "%s: only user code is traced: write intel_pt//u",
                             spec->origin);
        if (spec->filter || spec->followers || spec->leader_distance)
            return error_set(error, -EINVAL, "%s: intel_pt takes no filter and joins no group",
                             spec->origin);
        *found = spec;
    }
    return 0;
}

static int describe(const struct pt_capture *capture, const struct event_spec *spec,
                    struct stream *stream)
{
    struct event_description *const event = stream_add_event(stream);
    if (!event || event_spec_describe(spec, event) < 0)
        return -ENOMEM;
    event->flags = EVENT_EXCLUDES_KERNEL;
    event->config = capture->attributes.config;
    event->period = 1;
    return pt_host_describe(stream, event->config);
}

static int create(const struct extension_context *context, void **state, struct error *error)
{
    const struct event_spec *spec = NULL;
    const int result = find_event(&context->settings->events, &spec, error);
    if (result < 0 || !spec)
        return result;
    CLEANUP(destroy_pointer) struct pt_capture *capture = calloc(1, sizeof *capture);
    if (!capture)
        return error_no_memory(error);
    capture->events = context->events;
    capture->event = (int32_t)context->stream->events.count;
    capture->aux_size = (size_t)context->settings->aux_size;
    capture->first_pair = read_clock_pair();
    capture->attributes = (struct perf_event_attr){
        .type = spec->attr.type,
        .config = pt_host_complete_config(spec->attr.config),
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .exclude_guest = 1,
        .sample_id_all = 1,
        .context_switch = 1,
        .task = 1, /* a thread that exits leaves no record of a switch */
        .write_backward = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
    if (describe(capture, spec, context->stream) < 0)
        return error_no_memory(error);
    if (context->base) {
        const struct timeval interval = clock_timeval(SECOND);
        capture->timer = event_new(context->base, -1, EV_PERSIST, keep_clock_pair, capture);
        if (!capture->timer || event_add(capture->timer, &interval) < 0)
            return error_no_memory(error);
    }
    *state = TAKE_POINTER(capture);
    return 0;
}

/*
 * A ring that is mapped read-only is overwritten when it is full (perf_mmap, rb_alloc_aux). The AUX
 * area is announced in the control page, which is why that is made writable afterwards.
 */
static int map_rings(struct traced_cpu *traced, int descriptor, size_t aux_size)
{
    void *const page = mmap(NULL, control_size(), PROT_READ, MAP_SHARED, descriptor, 0);
    if (page == MAP_FAILED)
        return -errno;
    traced->page = page;
    if (mprotect(page, control_size(), PROT_READ | PROT_WRITE) < 0)
        return -errno;
    traced->page->aux_offset = control_size();
    traced->page->aux_size = aux_size;
    const void *const aux =
        mmap(NULL, aux_size, PROT_READ, MAP_SHARED, descriptor, (off_t)control_size());
    if (aux == MAP_FAILED)
        return -errno;
    traced->aux.data = aux;
    traced->aux.size = aux_size;
    return 0;
}

static int add_event(const struct pt_capture *capture, struct traced_cpu *traced,
                     const struct event_target *target, struct error *error)
{
    CLEANUP(kernel_event_close_pointer) struct kernel_event *event = NULL;
    if (!ARRAY_RESERVE(&traced->events, 1))
        return error_no_memory(error);
    int result = kernel_event_open(&capture->attributes, target, &event);
    if (result == -EBUSY)
        return error_set(error, result, "another recorder or program is using Intel PT on CPU %d",
                         target->cpu);
    if (result < 0)
        return kernel_event_explain(error, result, "intel_pt", &capture->attributes, target);
    result = traced->events.count > 0
                 ? kernel_event_redirect(event, traced->events.items[0])
                 : map_rings(traced, kernel_event_descriptor(event), capture->aux_size);
    if (result < 0)
        return error_set_errno(error, result,
                               "cannot map the trace of CPU %d (lower aux-size, or raise the limit "
                               "on locked memory)",
                               target->cpu);
    traced->events.items[traced->events.count++] = TAKE_POINTER(event);
    return 0;
}

static struct traced_cpu **find_cpu(const struct pt_capture *capture, int cpu)
{
    ARRAY_FOR_EACH(traced, &capture->cpus)
        if ((*traced)->cpu == cpu)
            return traced;
    return NULL;
}

static int attach(void *state, const struct event_target *target, struct error *error)
{
    struct pt_capture *capture = state;
    struct traced_cpu *const *const known = find_cpu(capture, target->cpu);
    if (known)
        return add_event(capture, *known, target, error);

    CLEANUP(traced_cpu_free_pointer) struct traced_cpu *traced = calloc(1, sizeof *traced);
    if (!traced || !ARRAY_RESERVE(&capture->cpus, 1))
        return error_no_memory(error);
    traced->cpu = target->cpu;
    traced->waits_for_exec = target->kind == TARGET_COMMAND;
    traced->last_snapshot = clock_now();
    traced->aux.position = capture->unused_position;
    const int result = add_event(capture, traced, target, error);
    if (result == 0)
        capture->cpus.items[capture->cpus.count++] = TAKE_POINTER(traced);
    return result;
}

static int switch_events(const struct traced_cpu *traced, int (*change)(struct kernel_event *))
{
    int result = 0;
    ARRAY_FOR_EACH(event, &traced->events) {
        const int changed = change(*event);
        result = MIN(result, changed);
    }
    return result;
}

static int enable(void *state, int cpu)
{
    struct traced_cpu *const *const traced = find_cpu(state, cpu);
    return traced && !(*traced)->waits_for_exec ? switch_events(*traced, kernel_event_enable) : 0;
}

static void detach(void *state, int cpu)
{
    struct pt_capture *capture = state;
    struct traced_cpu **const traced = find_cpu(capture, cpu);
    if (!traced)
        return;
    capture->unused_position = MAX(capture->unused_position, (*traced)->aux.position + 1);
    traced_cpu_free(*traced);
    *traced = capture->cpus.items[--capture->cpus.count];
}

/* `trace` says whose gap it is. */
static void add_gap(const struct pt_capture *capture, const struct trace_note *trace,
                    const char *cause, uint64_t time)
{
    event_set_add_gap(capture->events, cause, time, time, trace->cpu, trace->event);
}

/* A trace note without data says that a thread ran. */
static void store_runs(const struct pt_capture *capture, const struct traced_cpu *traced,
                       const struct trace_note *whole)
{
    const uint64_t head = __atomic_load_n(&traced->page->data_head, __ATOMIC_ACQUIRE);
    const struct bytes ring = {(const uint8_t *)traced->page + control_size() - SWITCH_RING_SIZE,
                               SWITCH_RING_SIZE};
    struct switch_log log = {0};
    if (!switch_log_read(&log, ring, head, whole->from)) {
        add_gap(capture, whole, GAP_NO_MEMORY, whole->until);
        log.runs.count = 0;
    }
    if (log.truncated_at)
        add_gap(capture, whole, GAP_TRACE_LOST, log.truncated_at);
    struct note note = {.type = NOTE_TRACE, .trace = *whole};
    for (size_t i = 0; i < log.runs.count; i++) {
        note.trace.tid = log.runs.items[i].tid;
        note.trace.until = i + 1 < log.runs.count ? log.runs.items[i].until : whole->until;
        event_set_add_note(capture->events, &note);
        note.trace.from = note.trace.until;
    }
    ARRAY_FREE(&log.runs);
}

static void store_snapshot(const struct pt_capture *capture, struct traced_cpu *traced)
{
    const struct aux_snapshot snapshot =
        aux_ring_snapshot(&traced->aux, __atomic_load_n(&traced->page->aux_head, __ATOMIC_ACQUIRE));
    struct note note = {.type = NOTE_TRACE,
                        .trace = {.event = capture->event,
                                  .cpu = traced->cpu,
                                  .tid = UNKNOWN_THREAD,
                                  .from = traced->last_snapshot,
                                  .until = clock_now(),
                                  .position = snapshot.position}};
    traced->last_snapshot = note.trace.until;
    if (snapshot.parts[0].size == 0)
        return;
    store_runs(capture, traced, &note.trace);
    if (snapshot.is_lapped)
        add_gap(capture, &note.trace, GAP_TRACE_LOST, note.trace.from);
    for (size_t i = 0; i < COUNT_OF(snapshot.parts); i++)
        for (size_t done = 0; done < snapshot.parts[i].size; done += note.trace.data.size) {
            note.trace.data = (struct bytes){snapshot.parts[i].data + done,
                                             MIN(snapshot.parts[i].size - done, NOTE_MAX_BYTES)};
            event_set_add_note(capture->events, &note);
            note.trace.position += note.trace.data.size;
        }
}

static void store_clock_pair(const struct pt_capture *capture, struct clock_note pair)
{
    event_set_add_note(capture->events, &(struct note){.type = NOTE_CLOCK, .clock = pair});
}

static void before_cut(void *state, enum cut_reason reason)
{
    struct pt_capture *capture = state;
    if (reason != CUT_SNAPSHOT)
        return;
    /* Stopping flushes the hardware and publishes the head. All CPUs stop first, to end together.
     */
    ARRAY_FOR_EACH(traced, &capture->cpus)
        switch_events(*traced, kernel_event_disable);
    store_clock_pair(capture, capture->first_pair);
    for (uint64_t i = capture->pairs_taken - MIN(capture->pairs_taken, CLOCK_PAIRS);
         i < capture->pairs_taken; i++)
        store_clock_pair(capture, capture->pairs[i % CLOCK_PAIRS]);
    store_clock_pair(capture, read_clock_pair());
    ARRAY_FOR_EACH(traced, &capture->cpus) {
        store_snapshot(capture, *traced);
        const int result = switch_events(*traced, kernel_event_enable);
        if (result == 0)
            continue;
        log_warning("cannot resume tracing CPU %d until the next snapshot: %s", (*traced)->cpu,
                    strerror(-result));
        add_gap(capture, &(struct trace_note){.event = capture->event, .cpu = (*traced)->cpu},
                GAP_NOT_ENABLED, clock_now());
    }
}

const struct extension pt_capture_extension = {
    .follows_threads = true,
    .create = create,
    .destroy = destroy,
    .attach = attach,
    .enable = enable,
    .detach = detach,
    .before_cut = before_cut,
};
