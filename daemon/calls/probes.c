#include "daemon/calls/probes.h"

#include <asm/perf_regs.h>
#include <errno.h>
#include <stdio.h>

#include "daemon/calls/probe_plan.h"
#include "daemon/config/config.h"
#include "daemon/symbols/symbolizer.h"
#include "lib/base/cursor.h"
#include "lib/base/io.h"
#include "lib/base/map.h"

#define UPROBE_TYPE_FILE "/sys/bus/event_source/devices/uprobe/type"
#define RETURN_PROBE 1 /* in `config` */
#define FRAME_SIZE 8

#if defined(__x86_64__)
#define REGISTERS (UINT64_C(1) << PERF_REG_X86_SP | UINT64_C(1) << PERF_REG_X86_CS)
#define CODE_SEGMENT_32_BIT 0x23
#elif defined(__aarch64__)
#define REGISTERS (UINT64_C(1) << PERF_REG_ARM64_SP)
#elif defined(__s390x__)
#define REGISTERS (UINT64_C(1) << PERF_REG_S390_R15)
#else
#define REGISTERS UINT64_C(0)
#endif

/* Lanes read the plan and the numbers, which do not change after `create`. */
struct probes {
    struct event_set *events;
    struct probe_plan plan;
    struct perf_event_attr attributes;
    uint32_t call_event; /* `return` is the next */
    int32_t own_pid;
    struct map attached_cpus;
};

static void destroy(void *state)
{
    struct probes *probes = state;
    probe_plan_release(&probes->plan);
    map_free(&probes->attached_cpus);
    free(probes);
}
DEFINE_CLEANUP(struct probes *, destroy)

static int describe(const struct probes *probes, struct stream *stream, const char *name,
                    uint64_t config, struct error *error)
{
    char frame_name[] = "frame";
    char function_name[] = "function";
    const struct field fields[] = {
        {.name = function_name,
         .type = FIELD_TEXT,
         .place = FIELD_TAIL,
         .role = ROLE_BY_THREAD,
         .offset = FRAME_SIZE,
         .element_size = 1},
        {.name = frame_name,
         .type = FIELD_POINTER,
         .role = ROLE_BY_THREAD,
         .size = FRAME_SIZE,
         .element_size = FRAME_SIZE},
    };
    ARRAY_FOR_EACH(other, &stream->events)
        if (strcmp(other->name, name) == 0)
            return error_set(error, -EINVAL, "calls need the event name '%s': rename that event",
                             name);
    struct event_description *const event = stream_add_event(stream);
    if (!event || !(event->name = strdup(name)))
        return error_no_memory(error);
    event->flags = EVENT_HAS_TID | EVENT_HAS_PID | EVENT_HAS_IP;
    if (probes->plan.terms.call_graph == CALL_GRAPH_FP)
        event->flags |= EVENT_HAS_STACK;
    event->type = probes->attributes.type;
    event->config = config;
    event->sample_type = probes->attributes.sample_type;
    event->period = 1;
    event->time_resolution = probes->plan.terms.time_resolution;
    const int result = event_add_field(event, &fields[0], error);
    return result < 0 ? result : event_add_field(event, &fields[1], error);
}

static int choose_attributes(struct probes *probes, struct error *error)
{
    char type[16];
    const int result = io_read_line(UPROBE_TYPE_FILE, type, sizeof type);
    if (result < 0)
        return error_set_errno(error, result, "calls need a kernel with CONFIG_UPROBE_EVENTS: %s",
                               UPROBE_TYPE_FILE);
    const struct event_spec *const terms = &probes->plan.terms;
    probes->attributes = (struct perf_event_attr){
        .type = (uint32_t)strtoul(type, NULL, 10),
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_REGS_USER |
                       (terms->time_resolution ? PERF_SAMPLE_TIME : 0) |
                       (terms->call_graph == CALL_GRAPH_FP ? PERF_SAMPLE_CALLCHAIN : 0),
        .sample_regs_user = REGISTERS,
        .sample_max_stack = (uint16_t)terms->max_stack,
    };
    return 0;
}

static int make_plan(struct probe_plan *plan, const struct extension_context *context,
                     struct error *error)
{
    /* --check has no symbolizer, and binaries are parsed nowhere else. */
    struct symbolizer *own = NULL;
    int result = context->symbolizer ? 0 : symbolizer_new(P_tmpdir, &own, error);
    if (result == 0)
        result = probe_plan_make(plan, &context->settings->calls, own ? own : context->symbolizer,
                                 error);
    if (own)
        symbolizer_free(own);
    return result;
}

static int create(const struct extension_context *context, void **state, struct error *error)
{
    if (context->settings->calls.count == 0)
        return 0;
    if (REGISTERS == 0)
        return error_set(error, -ENOTSUP, "calls are recorded only on x86-64, arm64 and s390x");
    CLEANUP(destroy_pointer) struct probes *probes = calloc(1, sizeof *probes);
    if (!probes)
        return error_no_memory(error);
    probes->events = context->events;
    probes->own_pid = getpid();
    probes->call_event = (uint32_t)context->stream->events.count;
    int result = make_plan(&probes->plan, context, error);
    if (result == 0)
        result = choose_attributes(probes, error);
    if (result == 0)
        result = describe(probes, context->stream, "call", 0, error);
    if (result == 0)
        result = describe(probes, context->stream, "return", RETURN_PROBE, error);
    if (result == 0)
        *state = TAKE_POINTER(probes);
    return result;
}

/* The cookie is the probe's index, doubled, plus one for its return. */
static int open_probe(const struct probes *probes, const struct event_target *target,
                      uint64_t cookie, struct error *error)
{
    const struct probe *const probe = &probes->plan.probes.items[cookie / 2];
    const bool is_return = cookie % 2;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", probe->binary);
    struct extension_event event = {
        .extension = &probes_extension,
        .attributes = probes->attributes,
        .target = *target,
        .event = probes->call_event + is_return,
        .cookie = cookie,
        .name = probe->name,
    };
    event.attributes.config = is_return ? RETURN_PROBE : 0;
    event.attributes.uprobe_path = (uintptr_t)path;
    event.attributes.probe_offset = probe->offset;
    const int result = event_set_open_for_extension(probes->events, &event, error);
    if (result == -EACCES || result == -EPERM)
        return error_set(error, result, "cannot probe %s: uprobes need CAP_SYS_ADMIN", probe->name);
    return result;
}

static int attach(void *state, const struct event_target *scope, struct error *error)
{
    struct probes *probes = state;
    if (map_get(&probes->attached_cpus, (uint64_t)scope->cpu, 0) != MAP_MISSING)
        return 0;
    if (!map_put(&probes->attached_cpus, (uint64_t)scope->cpu, 0, 0))
        return error_no_memory(error);

    /* To inherit a uprobe the kernel reads its path from the parent's memory, and fork fails. */
    const struct event_target whole_cpu = {.kind = TARGET_CPU, .cpu = scope->cpu};
    const struct event_target *const target = scope->kind == TARGET_CGROUP ? scope : &whole_cpu;
    int result = 0;
    for (uint64_t cookie = 0; result == 0 && cookie < 2 * probes->plan.probes.count; cookie++)
        result = open_probe(probes, target, cookie, error);
    return result;
}

static void detach(void *state, int cpu)
{
    struct probes *probes = state;
    map_remove(&probes->attached_cpus, (uint64_t)cpu, 0);
}

static uint64_t caller_stack_pointer(struct bytes registers, __attribute__((unused)) bool is_return)
{
    struct cursor values = cursor_over_native(registers.data, registers.size);
    uint64_t pointer = cursor_u64(&values);
#if defined(__x86_64__)
    if (!is_return) /* the call has pushed its return address */
        pointer += cursor_u64(&values) == CODE_SEGMENT_32_BIT ? 4 : 8;
#endif
    return pointer;
}

static bool translate(void *state, uint64_t cookie, struct stored_sample *sample,
                      struct bytes registers, uint8_t *scratch)
{
    const struct probes *probes = state;
    if (sample->pid == probes->own_pid)
        return false;
    const bool is_return = cookie % 2;
    const char *const name = probes->plan.probes.items[cookie / 2].name;
    const size_t length = strnlen(name, TRANSLATION_SIZE - FRAME_SIZE - 1);
    const uint64_t frame = caller_stack_pointer(registers, is_return);
    memcpy(scratch, &frame, FRAME_SIZE);
    memcpy(scratch + FRAME_SIZE, name, length);
    scratch[FRAME_SIZE + length] = '\0';
    sample->event = probes->call_event + is_return;
    sample->payload = (struct bytes){scratch, FRAME_SIZE + length + 1};
    return true;
}

const struct extension probes_extension = {
    .create = create,
    .destroy = destroy,
    .attach = attach,
    .detach = detach,
    .translate = translate,
};
