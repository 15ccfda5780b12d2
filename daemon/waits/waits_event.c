#include "daemon/waits/waits_event.h"

#include <errno.h>

#include "daemon/bpf/waits.h"
#include "daemon/events/attributes.h"
#include "daemon/events/event_set.h"
#include "daemon/log.h"
#include "daemon/python/python_frames.h"
#include "daemon/symbols/kernel_symbols.h"
#include "daemon/waits/scanner.h"
#include "lib/sched/waits.h"

/* Samples a second, unless the event has a `budget`. */
#define BUDGET_FOR_EACH_CPU 50U
#define LEAST_BUDGET 200U

/* How far down a kernel stack the frames of our own hook can reach. */
#define MAX_HOOK_FRAMES 12U
#define NAME_SIZE 16

/* What a sample stores. */
struct wait_payload {
    uint64_t blocked;
    uint64_t runnable;
    char state[NAME_SIZE];
    char woken_by[NAME_SIZE];
    char waker_comm[NAME_SIZE];
    int32_t waker_pid;
    int32_t waker_tid;
    int32_t previous_pid;
    int32_t previous_tid;
    int32_t holder_tid;
    uint32_t is_older;
};

#define PAYLOAD(member)                                                                            \
#member, offsetof(struct wait_payload, member), sizeof((struct wait_payload){0}.member)

static const struct {
    const char *name;
    uint32_t offset;
    uint32_t size;
    enum field_type type;
    enum field_role role;
} payload_fields[] = {
    {PAYLOAD(state), FIELD_TEXT, ROLE_BY_THREAD},
    {PAYLOAD(blocked), FIELD_UNSIGNED, ROLE_BY_THREAD},
    {PAYLOAD(runnable), FIELD_UNSIGNED, ROLE_BY_THREAD},
    {PAYLOAD(woken_by), FIELD_TEXT, ROLE_BY_THREAD},
    {PAYLOAD(waker_pid), FIELD_SIGNED, ROLE_BY_KEY},
    {PAYLOAD(waker_tid), FIELD_SIGNED, ROLE_OTHER_THREAD},
    {PAYLOAD(waker_comm), FIELD_TEXT, ROLE_BY_KEY},
    {PAYLOAD(previous_pid), FIELD_SIGNED, ROLE_BY_THREAD},
    {PAYLOAD(previous_tid), FIELD_SIGNED, ROLE_BY_THREAD},
    {PAYLOAD(holder_tid), FIELD_SIGNED, ROLE_BY_THREAD},
    {PAYLOAD(is_older), FIELD_UNSIGNED, ROLE_BY_THREAD},
};

/* What lanes read of it does not change after `create`. */
struct waits_event {
    struct event_set *events;
    struct waits_programs *programs; /* the scanner's, once there is one */
    struct wait_scanner *scanner;
    const char *name;
    uint32_t event;
    struct perf_event_attr attributes;
    struct kernel_range scheduler;
    struct map attached_cpus;
    struct waits_losses losses; /* that gaps have told of */
    uint64_t losses_checked_at; /* 0 until it is enabled */
};

static void destroy(void *state)
{
    struct waits_event *waits = state;
    if (waits->scanner)
        wait_scanner_free(waits->scanner);
    else
        waits_programs_free(waits->programs);
    map_free(&waits->attached_cpus);
    free(waits);
}
DEFINE_CLEANUP(struct waits_event *, destroy)

static int describe(const struct waits_event *waits, const struct event_spec *spec,
                    struct stream *stream, struct error *error)
{
    const uint64_t parts = waits->attributes.sample_type;
    struct event_description *event = stream_add_event(stream);
    if (!event || event_spec_describe(spec, event) < 0)
        return error_no_memory(error);
    event->flags = EVENT_HAS_TID | EVENT_HAS_PID | EVENT_HAS_PERIOD |
                   (spec->is_reference ? EVENT_IS_REFERENCE : 0) |
                   (parts & PERF_SAMPLE_CALLCHAIN ? EVENT_HAS_IP | EVENT_HAS_STACK : 0) |
                   (parts & PERF_SAMPLE_STACK_USER ? EVENT_IS_UNWOUND : 0);
    event->sample_type = parts;
    event->time_resolution = 1;
    int result = 0;
    for (size_t i = 0; result == 0 && i < COUNT_OF(payload_fields); i++) {
        const bool is_text = payload_fields[i].type == FIELD_TEXT;
        const struct field field = {.name = (char *)payload_fields[i].name,
                                    .type = payload_fields[i].type,
                                    .place = is_text ? FIELD_ARRAY : FIELD_SCALAR,
                                    .role = payload_fields[i].role,
                                    .offset = payload_fields[i].offset,
                                    .size = payload_fields[i].size,
                                    .element_size = is_text ? 1 : payload_fields[i].size};
        result = event_add_field(event, &field, error);
    }
    return result;
}

static int find_spec(const struct recorder_config *settings, const struct event_spec **found,
                     struct error *error)
{
    ARRAY_FOR_EACH(spec, &settings->events) {
        if (!event_spec_is_waits(spec))
            continue;
        if (*found)
            return error_set(error, -EINVAL, "%s: a recorder takes only one 'waits' event",
                             spec->origin);
        *found = spec;
    }
    return 0;
}

static int load(struct waits_event *waits, const struct event_spec *spec,
                const struct extension_context *context, struct error *error)
{
    const enum scope_kind scope = context->settings->scope.kind;
    struct waits_settings settings = {
        .min_wait = spec->min_wait,
        .budget = spec->wait_budget
                      ? spec->wait_budget
                      : MAX(LEAST_BUDGET, BUDGET_FOR_EACH_CPU * context->stream->cpu_count),
        .wants_stacks = spec->call_graph != CALL_GRAPH_NO,
        .stack_size = waits->attributes.sample_stack_user,
        .ring_size = context->settings->ring_size,
        .scope_pid = event_set_scope(context->events)->pid,
        .scope_is_command = scope == SCOPE_COMMAND,
        .scope_is_cgroup = scope == SCOPE_CGROUP || scope == SCOPE_UNIT,
        .python = spec->stack_size > 0 ? python_frames_walker(context->events) : NULL,
    };
    int result = waits_programs_load(&settings, &waits->programs, error);
    /* The walker is most of what the kernel has to verify, and must not cost the waits. */
    if (result < 0 && result != -ENOMEM && TAKE_POINTER(settings.python) &&
        (result = waits_programs_load(&settings, &waits->programs, error)) == 0)
        log_warning("recorder %s leaves out Python's functions in waits, because the kernel "
                    "refused the program that reads them",
                    context->settings->name);
    return result;
}

/* Someone who makes it the reference, as the first -e does, wants no recording without it. */
static int do_without(const struct event_spec *spec, struct stream *stream, int refusal,
                      const char *reason, struct error *error)
{
    if (spec->is_reference || refusal == -ENOMEM)
        return error_set(error, refusal, "%s: %s cannot be recorded, because %s", spec->origin,
                         spec->name, reason);
    log_warning("recorder %s goes without %s, because %s", stream->recorder, spec->name, reason);
    return stream_set_attribute(stream, WAITS_MISSING_ATTRIBUTE, reason) < 0
               ? error_no_memory(error)
               : 0;
}

static int create(const struct extension_context *context, void **state, struct error *error)
{
    const struct event_spec *spec = NULL;
    int result = find_spec(context->settings, &spec, error);
    if (result < 0 || !spec)
        return result;
    CLEANUP(destroy_pointer) struct waits_event *waits = calloc(1, sizeof *waits);
    if (!waits)
        return error_no_memory(error);
    const struct attribute_needs needs = {
        .gives_cgroups = event_set_plan(context->events)->features.gives_cgroups};
    *waits = (struct waits_event){.events = context->events,
                                  .name = spec->name,
                                  .event = (uint32_t)context->stream->events.count,
                                  .attributes = attributes_for(spec, &needs)};
    waits->attributes.sample_type |= PERF_SAMPLE_RAW;

    struct error refusal;
    if ((result = load(waits, spec, context, &refusal)) < 0)
        return do_without(spec, context->stream, result, refusal.message, error);
    if ((result = describe(waits, spec, context->stream, error)) < 0)
        return result;
    if (spec->call_graph != CALL_GRAPH_NO)
        waits->scheduler = kernel_symbols_scheduler();
    if (!(waits->scanner = wait_scanner_new(waits->programs, context->events, waits->event,
                                            &context->settings->cpus)))
        return error_no_memory(error);
    *state = TAKE_POINTER(waits);
    return 0;
}

static int open_output(const struct waits_event *waits, int cpu, enum wait_copy copy,
                       struct error *error)
{
    static const uint32_t sizes[WAIT_COPIES] = {WAIT_COPY_LEAST_SIZE, WAIT_COPY_SMALL_SIZE,
                                                WAIT_COPY_MEDIUM_SIZE, UINT32_MAX};
    int descriptor = -1;
    struct extension_event event = {.extension = &waits_extension,
                                    .attributes = waits->attributes,
                                    .target = {.kind = TARGET_CPU, .cpu = cpu},
                                    .event = waits->event,
                                    .cookie = (uint64_t)cpu,
                                    .name = waits->name,
                                    .is_scoped = true,
                                    .descriptor = &descriptor};
    event.attributes.sample_stack_user = MIN(event.attributes.sample_stack_user, sizes[copy]);
    int result = event_set_open_for_extension(waits->events, &event, error);
    if (result == 0 &&
        (result = waits_programs_set_output(waits->programs, cpu, copy, descriptor)) < 0)
        return error_set_errno(error, result, "cannot connect %s to CPU %d", waits->name, cpu);
    return result;
}

static int attach(void *state, const struct event_target *target, struct error *error)
{
    struct waits_event *waits = state;
    if (map_get(&waits->attached_cpus, (uint64_t)target->cpu, 0) != MAP_MISSING)
        return 0;
    if (!map_put(&waits->attached_cpus, (uint64_t)target->cpu, 0, 0))
        return error_no_memory(error);
    if (target->kind == TARGET_CGROUP)
        waits_programs_set_cgroup(waits->programs, event_set_scope(waits->events)->cgroup_inode);
    int result = 0;
    for (enum wait_copy copy = 0; result == 0 && copy < WAIT_COPIES; copy++)
        result = open_output(waits, target->cpu, copy, error);
    return result;
}

static int enable(void *state, int cpu)
{
    (void)cpu;
    struct waits_event *waits = state;
    /* What the programs could not output before recording began is no loss. */
    if (waits->losses_checked_at == 0) {
        waits->losses.missed = waits_programs_losses(waits->programs).missed;
        waits->losses_checked_at = clock_now();
    }
    return wait_scanner_start(waits->scanner);
}

static void detach(void *state, int cpu)
{
    struct waits_event *waits = state;
    map_remove(&waits->attached_cpus, (uint64_t)cpu, 0);
    /* It fails only for an event that was never connected. */
    for (enum wait_copy copy = 0; copy < WAIT_COPIES; copy++)
        waits_programs_set_output(waits->programs, cpu, copy, -1);
}

static void note_losses(struct waits_event *waits)
{
    const struct waits_losses losses = waits_programs_losses(waits->programs);
    const uint64_t now = clock_now();
    const struct gap_note missed = {
        GAP_MISSED, waits->losses_checked_at, now,
        NO_CPU,     (int32_t)waits->event,    losses.missed - waits->losses.missed,
        GAP_EXACT};
    if (missed.lost > 0)
        event_set_add_note(waits->events, &(struct note){.type = NOTE_GAP, .gap = missed});
    if (losses.unfollowed != waits->losses.unfollowed)
        event_set_add_gap(waits->events, GAP_THREADS_MISSED, missed.from, now, NO_CPU,
                          missed.event);
    waits->losses = losses;
    waits->losses_checked_at = now;
}

static void before_cut(void *state, enum cut_reason reason)
{
    (void)reason;
    struct waits_event *waits = state;
    if (waits->losses_checked_at == 0)
        return;
    wait_scanner_cut(waits->scanner);
    note_losses(waits);
}

/*
 * A stack begins in the scheduler, and the frames before that are of the hook that took it. A new
 * thread's stack has no such frame: it has only just returned from fork.
 */
static void drop_hook_frames(struct kernel_range scheduler, struct stored_sample *sample)
{
    struct stack *stack = &sample->kernel_stack;
    uint32_t first = 0;
    while (first < stack->depth &&
           (stack->frames[first] < scheduler.start || stack->frames[first] >= scheduler.end))
        first++;
    if (first == stack->depth)
        first = scheduler.end && first > 0 && first <= MAX_HOOK_FRAMES ? first - 1 : 0;
    if (first > 0)
        *stack = (struct stack){stack->frames + first, stack->depth - first};
    sample->in_kernel = true;
    if (stack->depth > 0)
        sample->ip = stack->frames[0];
}

/* The cookie is the CPU. */
static bool translate(void *state, uint64_t cookie, struct stored_sample *sample,
                      struct bytes registers, uint8_t *scratch)
{
    (void)registers;
    const struct waits_event *waits = state;
    struct ended_wait wait;
    if (sample->payload.size < sizeof wait)
        return false;
    memcpy(&wait, sample->payload.data, sizeof wait);
    waits_programs_note_drained(waits->programs, (int)cookie, wait.written);
    if (sample->tid <= 0)
        return false;

    /* The record was written a little after the switch. Its time must keep its place in the ring.
     */
    sample->time = MAX(wait.ran, time_subtract(sample->time, ANCHOR_ALLOWANCE));
    const bool is_certain = wait.period == wait.ran - wait.began;
    sample->period = is_certain ? sample->time - wait.began : wait.period;
    struct wait_payload payload = {.blocked = wait.woken - wait.began,
                                   .runnable = sample->time - wait.woken,
                                   .waker_pid = wait.waker_pid,
                                   .waker_tid = wait.waker_tid,
                                   .previous_pid = wait.previous_pid,
                                   .previous_tid = wait.previous_tid,
                                   .holder_tid = wait.holder_tid,
                                   .is_older = wait.is_older};
    strcpy(payload.state, wait_state_name(wait.state));
    strcpy(payload.woken_by, woken_by_name(wait.woken_by));
    memcpy(payload.waker_comm, wait.waker_comm, strnlen(wait.waker_comm, NAME_SIZE - 1));
    sample->payload = (struct bytes){memcpy(scratch, &payload, sizeof payload), sizeof payload};
    if (waits->attributes.sample_type & PERF_SAMPLE_CALLCHAIN)
        drop_hook_frames(waits->scheduler, sample);
    return true;
}

const struct extension waits_extension = {
    .create = create,
    .destroy = destroy,
    .attach = attach,
    .enable = enable,
    .detach = detach,
    .before_cut = before_cut,
    .translate = translate,
};
