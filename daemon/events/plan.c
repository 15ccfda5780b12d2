#include "daemon/events/plan.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/events/attributes.h"
#include "daemon/events/pairs.h"
#include "daemon/log.h"
#include "lib/base/cursor.h"
#include "lib/format/tracepoint.h"
#include "lib/segment/batch.h"
#include "lib/unwind/machine.h"

/* The kernel fires a clock no more often than this in a second, whatever its period. */
#define FASTEST_CLOCK 100000

static int apply_filter(const struct planned_event *planned, struct kernel_event *event,
                        struct error *error)
{
    const struct event_spec *spec = planned->spec;
    const int result = spec->filter ? kernel_event_set_filter(event, spec->filter) : 0;
    if (result == 0)
        return 0;
    if (result == -ENOMEM || !spec->tracepoint_system)
        return error_set_errno(error, result, "%s: cannot set the filter of %s", spec->origin,
                               spec->name);
    return error_set(error, -EBADMSG,
                     "%s: the kernel refused the filter \"%s\" of %s; its fields are listed in "
                     "/sys/kernel/tracing/events/%s/%s/format",
                     spec->origin, spec->filter, spec->name, spec->tracepoint_system,
                     spec->tracepoint_name);
}

int plan_open_group(const struct planned_event *leader, unsigned level,
                    const struct event_target *target, struct kernel_event **events,
                    struct error *error)
{
    struct perf_event_attr attributes[KERNEL_GROUP_MAX_EVENTS] = {0};
    for (size_t i = 0; i < leader->members; i++)
        attributes[i] = leader[i].attributes;
    attributes[0].sample_period *= thinning_factor(level);

    struct event_target own_target = *target;
    own_target.without_children = leader->without_children;
    if (level > 0 && target->kind == TARGET_COMMAND)
        own_target.kind = TARGET_FAMILY; /* so that exec does not enable it */

    size_t failed = 0;
    int result = kernel_event_open_group(attributes, leader->members, &own_target, events, &failed);
    if (result < 0) {
        kernel_event_explain(error, result, leader[failed].spec->name, &attributes[failed], target);
        return error_prefix(error, result, "%s", leader[failed].spec->origin);
    }
    for (size_t i = 0; i < leader->members && result == 0; i++)
        result = apply_filter(&leader[i], events[i], error);
    for (size_t i = leader->members; result < 0 && i-- > 0;)
        kernel_event_close(events[i]);
    return result;
}

int plan_open_counter(const struct planned_event *planned, const struct event_target *target,
                      struct kernel_event **counter, struct error *error)
{
    const struct perf_event_attr *sampling = &planned->attributes;
    struct planned_event counting = *planned;
    counting.members = 1;
    counting.attributes = (struct perf_event_attr){.type = sampling->type,
                                                   .config = sampling->config,
                                                   .exclude_user = sampling->exclude_user,
                                                   .exclude_kernel = sampling->exclude_kernel,
                                                   .exclude_hv = sampling->exclude_hv};
    return plan_open_group(&counting, LEVEL_PAUSED, target, counter, error);
}

static bool leave_out_kernel(struct planned_event *planned)
{
    struct perf_event_attr *attributes = &planned->attributes;
    if (planned->spec->has_privilege || planned->spec->tracepoint_system ||
        attributes->exclude_kernel)
        return false;
    attributes->exclude_kernel = attributes->exclude_hv = 1;
    attributes->exclude_callchain_kernel = planned->spec->call_graph != CALL_GRAPH_NO;
    return true;
}

static bool lower_precision(struct planned_event *planned)
{
    if (!planned->spec->is_most_precise || planned->attributes.precise_ip == 0)
        return false;
    planned->attributes.precise_ip--;
    return true;
}

/* After a refusal, asks for less: no kernel, less precision or no children. False if it cannot. */
static bool give_way(struct planned_event *leader, int refusal, const struct event_target *target)
{
    const bool is_denied = refusal == -EACCES || refusal == -EPERM;
    if (!is_denied && refusal != -EINVAL && refusal != -EOPNOTSUPP)
        return false;
    bool has_changed = false;
    for (size_t i = 0; i < leader->members; i++)
        has_changed |= is_denied ? leave_out_kernel(&leader[i]) : lower_precision(&leader[i]);
    if (has_changed || is_denied || leader->without_children || target->kind < TARGET_FAMILY)
        return has_changed;
    leader->without_children = leader->attributes.sample_type & PERF_SAMPLE_READ;
    return leader->without_children;
}

static void warn_of_changes(const struct planned_event *leader)
{
    const struct event_spec *spec = leader->spec;
    if (leader->attributes.exclude_kernel && !spec->attr.exclude_kernel)
        log_warning("%s is recorded in user space only: the kernel takes CAP_PERFMON, or "
                    "kernel.perf_event_paranoid=1",
                    spec->name);
    if (leader->without_children)
        log_warning("%s leaves out threads and children that start later: before Linux 6.12, :S "
                    "cannot follow them; record the whole system or a cgroup to include them",
                    spec->name);
}

bool plan_is_elsewhere(const struct planned_event *leader, int refusal,
                       const struct event_target *target)
{
    struct event_target own_target = *target;
    own_target.without_children = leader->without_children;
    for (size_t i = 0; i < leader->members; i++)
        if (kernel_event_is_elsewhere(refusal, &leader[i].attributes, &own_target))
            return true;
    return false;
}

static int try_group(struct plan *plan, struct planned_event *leader, struct event_target target,
                     const cpu_list *cpus, struct error *error)
{
    if (!ARRAY_RESERVE(&plan->trials, leader->members))
        return error_no_memory(error);
    struct kernel_event **trial = plan->trials.items + plan->trials.count;
    int result = error_set(error, -ENODEV, "%s: %s is only on CPUs %s; add one of them to 'cpus'",
                           leader->spec->origin, leader->spec->name,
                           leader->spec->pmu_cpus ? leader->spec->pmu_cpus : "");
    ARRAY_FOR_EACH(cpu, cpus) {
        if (leader->cpus.count && !cpu_list_has(&leader->cpus, *cpu))
            continue;
        target.cpu = *cpu;
        do
            result = plan_open_group(leader, 0, &target, trial, error);
        while (result < 0 && give_way(leader, result, &target));
        if (result == 0 || !plan_is_elsewhere(leader, result, &target))
            break;
    }
    if (result < 0)
        return result;
    /* Any other trial would hold on to what is scarce, such as a debug register. */
    if (leader->spec->tracepoint_system)
        plan->trials.count += leader->members;
    else
        for (size_t i = leader->members; i-- > 0;)
            kernel_event_close(trial[i]);
    for (size_t i = 0; i < leader->members; i++)
        leader[i].is_batched = attributes_allow_batching(&leader[i].attributes);
    warn_of_changes(leader);
    return 0;
}

static struct attribute_needs needs_of(const struct plan *plan, const struct event_target *target)
{
    return (struct attribute_needs){
        .counts_lost = plan->features.counts_lost,
        .gives_cgroups = plan->features.gives_cgroups,
        .is_inherited = target->kind >= TARGET_FAMILY,
        .payload_has_thread = host_in_initial_pid_namespace(),
    };
}

static int add_event(struct plan *plan, const struct event_spec *spec,
                     const struct event_target *target, struct error *error)
{
    if (spec->call_graph == CALL_GRAPH_DWARF && !machine_native())
        return error_set(error, -ENOTSUP,
                         "%s: call-graph=dwarf works on x86-64 and arm64 only; use call-graph=auto",
                         spec->origin);
    const struct attribute_needs needs = needs_of(plan, target);
    const struct planned_event empty = {
        .spec = spec,
        .attributes = attributes_for(spec, &needs),
        .omits_own_work = target->kind < TARGET_THREAD && attributes_is_fed_by_daemon(spec),
        .pack_kind = packing_kind_of(&plan->packing, spec),
        .members = spec->leader_distance ? 0 : spec->followers + 1,
    };
    if (!ARRAY_PUSH(&plan->events, empty))
        return error_no_memory(error);

    struct planned_event *planned = &plan->events.items[plan->events.count - 1];
    const long limit = host_setting(MAX_SAMPLE_RATE, 0);
    if (attributes_limit_rate(&planned->attributes, (uint64_t)limit))
        log_warning("%s is sampled only %ld times a second, the limit in kernel." MAX_SAMPLE_RATE,
                    spec->name, limit);
    if (attributes_are_of_clock(&planned->attributes) &&
        attributes_limit_rate(&planned->attributes, FASTEST_CLOCK))
        log_warning("%s is sampled only %d times a second, the most that a clock can fire",
                    spec->name, FASTEST_CLOCK);
    if (spec->pmu_cpus && cpu_list_parse(spec->pmu_cpus, &planned->cpus) < 0)
        return error_no_memory(error);
    return 0;
}

static void drop_events_from(struct plan *plan, size_t first)
{
    while (plan->events.count > first)
        cpu_list_release(&plan->events.items[--plan->events.count].cpus);
}

static int add_group(struct plan *plan, const struct event_spec *leader,
                     const struct event_target *target, const cpu_list *cpus, struct error *error)
{
    const size_t first = plan->events.count;
    int result = 0;
    for (size_t i = 0; i <= leader->followers && result == 0; i++)
        result = add_event(plan, &leader[i], target, error);
    if (result < 0 || plan->events.items[first].pack_kind < PACK_KINDS)
        return result;
    struct error refusal;
    result = try_group(plan, &plan->events.items[first], *target, cpus, &refusal);
    if (result == 0)
        return 0;
    if (!leader->is_optional || !kernel_event_is_missing(result))
        return error_set(error, result, "%s", refusal.message);
    log_warning("skipping an optional event: %s", refusal.message);
    drop_events_from(plan, first);
    return 0;
}

/* Advises on the most that any event needs, so that following the advice once is enough. */
static int explain_denial(const struct recorder_config *settings, const struct event_target *target,
                          struct error *error)
{
    const struct event_list *const lists[] = {&settings->events, &settings->counters};
    struct perf_event_attr needs = {.exclude_kernel = 1};
    const char *name = NULL;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        ARRAY_FOR_EACH(spec, lists[i]) {
            const bool has_fields = spec->tracepoint_system && !spec->is_counted;
            const bool needs_kernel =
                (spec->has_privilege || spec->tracepoint_system) && !spec->attr.exclude_kernel;
            if (!name || (!needs.sample_type && (has_fields || needs_kernel)))
                name = spec->name;
            needs.sample_type |= has_fields ? PERF_SAMPLE_RAW : 0;
            needs.exclude_kernel &= !needs_kernel;
        }
    }
    return kernel_event_explain(error, -EACCES, name ? name : "any event", &needs, target);
}

int plan_make(struct plan *plan, const struct recorder_config *settings,
              const struct event_target *target, const cpu_list *cpus, struct error *error)
{
    int result = host_probe_features(&plan->features, error);
    const struct attribute_needs needs = needs_of(plan, target);
    if (result == 0)
        result = packing_start(&plan->packing, settings, &needs, cpus, error);
    for (size_t i = 0; i < settings->events.count && result == 0; i++) {
        const struct event_spec *spec = &settings->events.items[i];
        const bool is_extensions =
            event_spec_is_waits(spec) || (spec->pmu && strcmp(spec->pmu, "intel_pt") == 0);
        if (spec->leader_distance == 0 && !is_extensions)
            result = add_group(plan, spec, target, cpus, error);
    }
    return result == -EACCES ? explain_denial(settings, target, error) : result;
}

void plan_release(struct plan *plan)
{
    kernel_event_close_all(&plan->trials);
    drop_events_from(plan, 0);
    ARRAY_FREE(&plan->events);
    packing_release(&plan->packing);
}

bool plan_has_untimed_event(const struct plan *plan)
{
    ARRAY_FOR_EACH(planned, &plan->events)
        if (!planned->spec->is_counted && !planned->spec->time_resolution)
            return true;
    return false;
}

static uint32_t flags_of(const struct planned_event *planned)
{
    static const struct {
        uint64_t part;
        uint32_t flags;
    } by_part[] = {
        {PERF_SAMPLE_IDENTIFIER, EVENT_HAS_TID},
        {PERF_SAMPLE_TID, EVENT_HAS_PID},
        {PERF_SAMPLE_IP, EVENT_HAS_IP},
        {PERF_SAMPLE_CALLCHAIN, EVENT_HAS_STACK},
        {PERF_SAMPLE_ADDR, EVENT_HAS_ADDRESS},
        {PERF_SAMPLE_PERIOD, EVENT_HAS_PERIOD},
        {PERF_SAMPLE_STACK_USER, EVENT_IS_UNWOUND},
    };
    uint32_t flags = (planned->spec->is_reference ? EVENT_IS_REFERENCE : 0) |
                     (planned->spec->is_counted ? EVENT_IS_COUNTER : 0) |
                     (planned->is_batched ? EVENT_IS_BATCHED : 0) |
                     (planned->attributes.exclude_user ? EVENT_EXCLUDES_USER : 0) |
                     (planned->attributes.exclude_kernel ? EVENT_EXCLUDES_KERNEL : 0);
    for (size_t i = 0; i < COUNT_OF(by_part); i++)
        if (planned->attributes.sample_type & by_part[i].part)
            flags |= by_part[i].flags;
    return flags;
}

static int describe(const struct planned_event *planned, uint32_t more_flags, struct stream *stream,
                    struct error *error)
{
    const struct event_spec *spec = planned->spec;
    const struct perf_event_attr *attributes = &planned->attributes;
    struct event_description *event = stream_add_event(stream);
    if (!event)
        return error_no_memory(error);
    *event = (struct event_description){
        .flags = flags_of(planned) | more_flags,
        .sample_type = attributes->sample_type,
        .period = attributes->freq ? 0 : attributes->sample_period,
        .frequency = attributes->freq ? attributes->sample_freq : 0,
        .time_resolution = spec->is_counted ? 0 : spec->time_resolution,
    };
    if (attributes->sample_type & PERF_SAMPLE_READ) {
        event->first_counted = planned->event + 1;
        event->counted = spec->followers;
    }
    if (event_spec_describe(spec, event) < 0)
        return error_no_memory(error);
    if (!(attributes->sample_type & PERF_SAMPLE_RAW))
        return 0;

    const struct tracepoint_file file = {
        .system = spec->tracepoint_system,
        .format = buffer_bytes(&spec->format),
        .word_size = stream->word_size,
        .big_endian = HOST_IS_BIG_ENDIAN,
        .dropped_fields = (const char *const *)spec->dropped_fields.items,
    };
    const int result = tracepoint_describe(event, &file, error);
    return result < 0 ? error_prefix(error, result, "%s: %s", spec->origin, spec->name) : 0;
}

static bool can_be_thinned(const struct planned_event *planned)
{
    const struct perf_event_attr *attributes = &planned->attributes;
    return planned->members == 1 && !planned->spec->is_reference && !planned->is_paired &&
           attributes->type != PERF_TYPE_BREAKPOINT && /* each would take a debug register */
           !(attributes->sample_type & PERF_SAMPLE_PERIOD) &&
           attributes->sample_period <= INT64_MAX / thinning_factor(THINNING_LEVELS);
}

/* Counting must cost no hardware, and the count must tell how many samples there would be. */
static bool can_be_counted(const struct planned_event *planned)
{
    const struct perf_event_attr *attributes = &planned->attributes;
    return (attributes->type == PERF_TYPE_TRACEPOINT || attributes->type == PERF_TYPE_SOFTWARE) &&
           attributes->sample_period > 0 && !(attributes->sample_type & PERF_SAMPLE_PERIOD);
}

static bool can_be_shed(const struct planned_event *planned)
{
    return !planned->spec->is_reference && !planned->spec->is_counted;
}

static void join_families(struct plan *plan, size_t one, size_t other)
{
    ARRAY_FOR_EACH(planned, &plan->events)
        if (planned->family == MAX(one, other))
            planned->family = MIN(one, other);
}

/* Pairs are paused together. So is a group, whose members stop with its leader. */
static void find_families(struct plan *plan)
{
    struct planned_event *events = plan->events.items;
    for (size_t i = 0; i < plan->events.count; i++)
        events[i].family = i;
    for (size_t i = 0; i < plan->events.count; i++) {
        for (size_t j = 0; j <= i; j++) {
            const bool is_pair = events_are_paired(events[i].spec, events[j].spec);
            events[i].is_paired |= is_pair;
            events[j].is_paired |= is_pair;
            if ((is_pair || i - j == events[i].spec->leader_distance) && can_be_shed(&events[i]) &&
                can_be_shed(&events[j]))
                join_families(plan, events[i].family, events[j].family);
        }
    }
}

static int describe_events(struct plan *plan, struct stream *stream, bool has_ceiling,
                           struct error *error)
{
    int result = 0;
    ARRAY_FOR_EACH(planned, &plan->events) {
        planned->event = (uint32_t)stream->events.count;
        if (result == 0)
            result = describe(planned, 0, stream, error);
    }
    if (!has_ceiling)
        return result;
    find_families(plan);
    ARRAY_FOR_EACH(planned, &plan->events) {
        const bool is_thinned = can_be_thinned(planned);
        planned->has_counter = !is_thinned && can_be_shed(planned) && can_be_counted(planned);
        if (result < 0 || !is_thinned)
            continue;
        planned->stand_in = (uint32_t)stream->events.count;
        result = describe(planned, EVENT_IS_STAND_IN | EVENT_HAS_PERIOD, stream, error);
    }
    return result;
}

int plan_describe(struct plan *plan, struct stream *stream, bool has_ceiling, struct error *error)
{
    const int result = describe_events(plan, stream, has_ceiling, error);
    if (result < 0)
        return result;
    ARRAY_FOR_EACH(planned, &plan->events) {
        if (packing_describe(&plan->packing, planned->spec, stream) < 0)
            return error_no_memory(error);
        if (planned->pack_kind < PACK_KINDS)
            plan->packing.events.kinds[planned->pack_kind] = (struct packed_event){
                .period = planned->attributes.sample_period,
                .event = planned->event,
                .stand_in = planned->stand_in,
                .is_timed = planned->spec->time_resolution > 0,
                .omits_own_work = planned->omits_own_work,
            };
    }
    return 0;
}
