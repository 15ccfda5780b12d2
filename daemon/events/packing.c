#include "daemon/events/packing.h"

#include <errno.h>
#include <stdio.h>

#include "daemon/log.h"
#include "lib/base/quantity.h"
#include "lib/format/packing.h"
#include "lib/format/tracepoint.h"

/* Unlike perf's rings, these count towards the unit's MemoryMax, and a reload has two sets. */
#define ALL_PACKED_RINGS (128 * MIB)

#define COMMON_FIELDS "common_flags@2 common_preempt_count@3 common_pid@4 "
#define WAKEUP_FIELDS "comm@8 pid@24 prio@28 target_cpu@32 =36"

/* What the programs write: each field's offset, and the size of all. */
static const struct packable {
    const char *system;
    const char *name;
    enum pack_kind kind;
    bool has_name_last;
    const char *fields;
} packables[] = {
    {"raw_syscalls", "sys_enter", PACK_SYS_ENTER, .fields = "id@8 args@16 =64"},
    {"raw_syscalls", "sys_exit", PACK_SYS_EXIT, .fields = "id@8 ret@16 =24"},
    {"sched", "sched_switch", PACK_SWITCH,
     .fields = "prev_comm@8 prev_pid@24 prev_prio@28 prev_state@32 "
               "next_comm@40 next_pid@56 next_prio@60 =64"},
    {"sched", "sched_waking", PACK_WAKING, .fields = WAKEUP_FIELDS},
    {"sched", "sched_wakeup", PACK_WAKEUP, .fields = WAKEUP_FIELDS},
    {"sched", "sched_wakeup_new", PACK_WAKEUP_NEW, .fields = WAKEUP_FIELDS},
    {"sched", "sched_migrate_task", PACK_MIGRATE,
     .fields = "comm@8 pid@24 prio@28 orig_cpu@32 dest_cpu@36 =40"},
    {"sched", "sched_migrate_task", PACK_MIGRATE, .has_name_last = true,
     .fields = "comm@8 pid@12 prio@16 orig_cpu@20 dest_cpu@24 =28"},
};

static bool is_named(const struct packable *packable, const struct event_spec *spec)
{
    return spec->tracepoint_system && strcmp(spec->tracepoint_system, packable->system) == 0 &&
           strcmp(spec->tracepoint_name, packable->name) == 0;
}

static bool has_program(const struct event_spec *spec)
{
    for (size_t i = 0; i < COUNT_OF(packables); i++)
        if (is_named(&packables[i], spec))
            return !spec->is_counted;
    return false;
}

/* NULL unless a program writes just the fields that this kernel's tracepoint has. */
static const struct packable *find_packable(const struct event_spec *spec)
{
    CLEANUP(event_release) struct event_description event = {0};
    CLEANUP(buffer_free) struct buffer fields = {0};
    const struct tracepoint_file file = {spec->tracepoint_system, buffer_bytes(&spec->format),
                                         .word_size = sizeof(long)};
    if (tracepoint_describe(&event, &file, NULL) < 0)
        return NULL;
    uint32_t size = 0;
    ARRAY_FOR_EACH(field, &event.fields) {
        buffer_printf(&fields, "%s@%u ", field->name, field->offset);
        size = field->offset + field->size;
    }
    buffer_printf(&fields, "=%u", size);
    const char *text = fields.failed ? "" : (const char *)fields.data;
    if (strncmp(text, COMMON_FIELDS, strlen(COMMON_FIELDS)) != 0)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(packables); i++)
        if (is_named(&packables[i], spec) &&
            strcmp(text + strlen(COMMON_FIELDS), packables[i].fields) == 0)
            return &packables[i];
    return NULL;
}

/* For an event that has a program: why it cannot be used, or NULL. */
static const char *find_obstacle(const struct packing *packing, const struct event_spec *spec)
{
    const struct recorder_config *settings = packing->settings;
    const struct perf_event_attr *attributes = &spec->attr;
    if (settings->pack == PACK_NO)
        return "the recorder has pack = no";
    if (settings->scope.kind == SCOPE_PID || settings->scope.kind == SCOPE_COMMAND)
        return "the scope is a process or a command";
    if (spec->filter)
        return "it has a filter";
    if (spec->call_graph != CALL_GRAPH_NO)
        return "it has stacks";
    if (spec->followers || spec->leader_distance)
        return "it is in a group";
    if (attributes->freq || attributes->sample_period == 0)
        return "it has a frequency";
    if (spec->has_address)
        return "it has addresses";
    if (attributes->exclude_user || attributes->exclude_kernel || attributes->exclude_idle ||
        attributes->exclude_host)
        return "it has a modifier that leaves out some hits";
    const struct packable *packable = find_packable(spec);
    if (!packable)
        return "this kernel gives it other fields than its program writes";
    const struct event_spec *other = packing->specs[packable->kind];
    return other && other != spec ? "the recorder already packs this tracepoint" : NULL;
}

static uint32_t parts_for(const struct perf_event_attr *attributes)
{
    return (attributes->sample_type & PERF_SAMPLE_TID ? PACK_IDS : 0) |
           (attributes->sample_type & PERF_SAMPLE_CGROUP ? PACK_CGROUP : 0) |
           (attributes->sample_type & PERF_SAMPLE_TIME ? PACK_TIME : 0);
}

static int refuse(const struct event_spec *spec, const char *reason, struct error *error)
{
    return error_set(error, -ENOTSUP, "%s: %s cannot be packed, because %s; use pack = auto",
                     spec->origin, spec->name, reason);
}

static uint64_t choose_ring_size(uint64_t wanted, size_t cpus)
{
    while (wanted * cpus > ALL_PACKED_RINGS)
        wanted /= 2;
    return MAX(wanted, (uint64_t)getpagesize());
}

int packing_start(struct packing *packing, const struct recorder_config *settings,
                  const struct attribute_needs *needs, const cpu_list *cpus, struct error *error)
{
    packing->settings = settings;
    packing->events.ring_size = choose_ring_size(settings->ring_size, cpus->count);
    struct packer_options options = {.is_of_cgroup = settings->scope.kind != SCOPE_SYSTEM,
                                     .cpus = cpus->items,
                                     .cpu_count = cpus->count,
                                     .ring_size = packing->events.ring_size};
    const struct event_spec *first = NULL;
    ARRAY_FOR_EACH(spec, &settings->events) {
        if (!has_program(spec))
            continue;
        const char *obstacle = find_obstacle(packing, spec);
        if (obstacle && settings->pack == PACK_YES)
            return refuse(spec, obstacle, error);
        const struct packable *packable = obstacle ? NULL : find_packable(spec);
        if (!packable)
            continue;
        const struct perf_event_attr attributes = attributes_for(spec, needs);
        options.requests[packable->kind] =
            (struct pack_request){attributes.sample_period, parts_for(&attributes)};
        options.migration_has_name_last |= packable->has_name_last;
        packing->specs[packable->kind] = spec;
        first = first ? first : spec;
    }
    if (!first || packer_new(&options, &packing->events.packer, &packing->refusal) == 0)
        return 0;
    memset((void *)packing->specs, 0, sizeof packing->specs);
    if (settings->pack == PACK_YES)
        return refuse(first, packing->refusal.message, error);
    log_info("recorder %s packs nothing, and so costs more, because %s", settings->name,
             packing->refusal.message);
    return 0;
}

void packing_release(struct packing *packing)
{
    packer_free(packing->events.packer);
    *packing = (struct packing){0};
}

enum pack_kind packing_kind_of(const struct packing *packing, const struct event_spec *spec)
{
    enum pack_kind kind = 0;
    while (kind < PACK_KINDS && packing->specs[kind] != spec)
        kind++;
    return kind;
}

int packing_describe(const struct packing *packing, const struct event_spec *spec,
                     struct stream *stream)
{
    if (!has_program(spec))
        return 0;
    if (packing_kind_of(packing, spec) < PACK_KINDS)
        return stream_set_packing(stream, spec->name, NULL);
    const char *obstacle = find_obstacle(packing, spec);
    const char *refusal = *packing->refusal.message ? packing->refusal.message : "memory ran out";
    return stream_set_packing(stream, spec->name, obstacle ? obstacle : refusal);
}
