#include "daemon/events/cpu_events.h"

#include <errno.h>

#include "daemon/log.h"
#include "lib/base/quantity.h"

/* The lane is woken when the ring is this part full. The rest is its time to wake up. */
#define WAKE_FRACTION 4

struct open_event {
    struct kernel_event *kernel;
    const struct planned_event *planned; /* NULL for a sideband event or an extension's event */
    unsigned level;
    uint64_t counted; /* when it was last read */
    bool is_sideband;
    bool starts_at_exec;
};

struct packed_use {
    const struct planned_event *planned; /* NULL for a kind that is not packed here now */
    uint64_t counted;                    /* when it was last read */
};

struct cpu_events {
    int number;
    /* A disabled event of our own thread, so that the ring outlasts hotplug and the scope's tasks.
     */
    struct kernel_event *ring_owner;
    struct perf_event_mmap_page *control;
    struct cpu_ring *ring;
    struct lane *lane;
    ARRAY(struct open_event) events;
    struct pack_ring *packed_ring; /* NULL until cpu_events_open_packing finds one */
    struct packed_use packed[PACK_KINDS];
    ARRAY(uint32_t) lacking; /* the stream's events that only other kinds of core have */
};

void cpu_events_free(struct cpu_events *cpu)
{
    if (!cpu)
        return;
    while (cpu->events.count > 0)
        kernel_event_close(cpu->events.items[--cpu->events.count].kernel);
    ARRAY_FREE(&cpu->events);
    ARRAY_FREE(&cpu->lacking);
    kernel_event_close(cpu->ring_owner);
    free(cpu);
}
DEFINE_CLEANUP(struct cpu_events *, cpu_events_free)

int cpu_events_new(int number, uint64_t ring_size, struct cpu_events **cpu, struct error *error)
{
    CLEANUP(cpu_events_free_pointer) struct cpu_events *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->number = number;
    const struct event_target self = {.kind = TARGET_THREAD, .cpu = number};
    struct perf_event_attr attributes = host_dummy_event();
    attributes.watermark = 1;
    attributes.wakeup_watermark = (uint32_t)(ring_size / WAKE_FRACTION);
    int result = kernel_event_open(&attributes, &self, &made->ring_owner);
    if (result < 0)
        return kernel_event_explain(error, result, "a ring", &attributes, &self);

    result = kernel_event_map(made->ring_owner, ring_size / (size_t)getpagesize(), &made->control);
    if (result == -EPERM)
        return error_set(error, -ENOBUFS,
                         "cannot lock memory for the rings, which need %s on each CPU; raise "
                         "'ulimit -l', LimitMEMLOCK= or kernel.perf_event_mlock_kb",
                         quantity_size(ring_size + (uint64_t)getpagesize()).text);
    if (result < 0)
        return error_set_errno(error, result, "cannot map a ring of %s",
                               quantity_size(ring_size).text);
    *cpu = TAKE_POINTER(made);
    return 0;
}

int cpu_events_connect(struct cpu_events *cpu, struct lane *lane, struct error *error)
{
    cpu->lane = lane;
    const int descriptor = kernel_event_descriptor(cpu->ring_owner);
    return lane_add_ring(lane, cpu->number, cpu->control, descriptor, &cpu->ring) < 0
               ? error_no_memory(error)
               : 0;
}

/* Takes the kernel's event even if it fails. Without a producer, the event writes no records. */
static int keep(struct cpu_events *cpu, struct open_event opened, struct producer *producer,
                struct error *error)
{
    if (!ARRAY_PUSH(&cpu->events, opened)) {
        kernel_event_close(opened.kernel);
        return error_no_memory(error);
    }
    if (!producer)
        return 0;
    const int result = kernel_event_redirect(opened.kernel, cpu->ring_owner);
    if (result < 0)
        return error_set_errno(error, result, "cannot send an event to the ring of CPU %d",
                               cpu->number);
    producer->kernel = opened.kernel;
    producer->id = kernel_event_id(opened.kernel);
    return lane_add_producer(cpu->lane, cpu->ring, producer) < 0 ? error_no_memory(error) : 0;
}

int cpu_events_open(struct cpu_events *cpu, const char *name,
                    const struct perf_event_attr *attributes, const struct event_target *target,
                    struct producer producer, struct error *error)
{
    struct open_event opened = {.is_sideband = producer.is_sideband,
                                .starts_at_exec = target->kind == TARGET_COMMAND};
    int result = producer.is_sideband ? 0 : producer_set_layout(&producer, attributes);
    if (result == 0)
        result = kernel_event_open(attributes, target, &opened.kernel);
    return result < 0 ? kernel_event_explain(error, result, name, attributes, target)
                      : keep(cpu, opened, &producer, error);
}

static bool drop_sample(void *state, uint64_t cookie, struct stored_sample *sample,
                        struct bytes registers, uint8_t *scratch)
{
    (void)state, (void)cookie, (void)sample, (void)registers, (void)scratch;
    return false;
}

int cpu_events_open_packing(struct cpu_events *cpu, struct packer *packer, struct error *error)
{
    if (!(cpu->packed_ring = packer_ring(packer, cpu->number)))
        return 0;
    /* Its records say nothing. Each wakes whoever waits for the perf ring, however empty that is.
     */
    struct perf_event_attr attributes = host_dummy_event();
    attributes.config = PERF_COUNT_SW_BPF_OUTPUT;
    attributes.sample_period = attributes.wakeup_events = 1;
    attributes.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID;
    const struct event_target whole = {.kind = TARGET_CPU, .cpu = cpu->number};
    int result = cpu_events_open(cpu, "the event that announces packed records", &attributes,
                                 &whole, (struct producer){.translate = drop_sample}, error);
    if (result < 0)
        return result;
    const struct kernel_event *waker = cpu->events.items[cpu->events.count - 1].kernel;
    result = packer_connect(packer, cpu->number, kernel_event_descriptor(cpu->ring_owner),
                            kernel_event_descriptor(waker));
    return result < 0 ? error_set_errno(error, result, "cannot pack events on CPU %d", cpu->number)
                      : 0;
}

static uint64_t read_packed_count(const struct cpu_events *cpu, enum pack_kind kind)
{
    return __atomic_load_n(&cpu->packed_ring->counted[kind], __ATOMIC_RELAXED);
}

static bool packs(const struct cpu_events *cpu, const struct planned_event *planned)
{
    return planned->pack_kind < PACK_KINDS && cpu->packed[planned->pack_kind].planned;
}

static void set_packed_mode(struct cpu_events *cpu, enum pack_kind kind, unsigned mode)
{
    __atomic_store_n(&cpu->packed_ring->modes[kind], (uint8_t)mode, __ATOMIC_SEQ_CST);
}

static unsigned packed_mode_for(unsigned level)
{
    return level == LEVEL_PAUSED ? PACK_COUNTS : PACK_RECORDS + level;
}

static int keep_member(struct cpu_events *cpu, struct open_event opened, bool is_inherited,
                       struct error *error)
{
    const struct planned_event *planned = opened.planned;
    struct producer producer = {
        .is_batched = planned->is_batched,
        .is_inherited = is_inherited,
        .omits_own_work = planned->omits_own_work,
        .event = opened.level ? planned->stand_in : planned->event,
        .weight = planned->attributes.sample_period * thinning_factor(opened.level),
        .level = (uint8_t)opened.level,
        .counted = planned->attributes.sample_type & PERF_SAMPLE_READ ? planned->members - 1 : 0,
    };
    const bool is_sampled = producer_set_layout(&producer, &planned->attributes) == 0;
    return keep(cpu, opened, is_sampled ? &producer : NULL, error);
}

static int open_level(struct cpu_events *cpu, const struct planned_event *leader, unsigned level,
                      const struct event_target *target, struct error *error)
{
    struct kernel_event *events[KERNEL_GROUP_MAX_EVENTS];
    int result = plan_open_group(leader, level, target, events, error);
    if (result < 0)
        return result;
    const bool is_inherited = target->kind >= TARGET_FAMILY && !leader->without_children;
    for (size_t i = 0; i < leader->members; i++) {
        const struct open_event opened = {events[i], &leader[i], level,
                                          .starts_at_exec = target->kind == TARGET_COMMAND};
        if (result == 0)
            result = keep_member(cpu, opened, is_inherited, error);
        else
            kernel_event_close(events[i]);
    }
    return result;
}

static int open_counter(struct cpu_events *cpu, const struct planned_event *planned,
                        const struct event_target *target, struct error *error)
{
    struct open_event opened = {.planned = planned, .level = LEVEL_PAUSED};
    const int result = plan_open_counter(planned, target, &opened.kernel, error);
    return result < 0 ? result : keep(cpu, opened, NULL, error);
}

static bool lacks(const struct cpu_events *cpu, const struct planned_event *planned)
{
    ARRAY_FOR_EACH(event, &cpu->lacking)
        if (*event == planned->event)
            return true;
    return planned->cpus.count && !cpu_list_has(&planned->cpus, cpu->number);
}

static int leave_out(struct cpu_events *cpu, struct planned_event *leader, struct error *error)
{
    if (!leader->is_partial)
        log_warning("%s is recorded only on the CPUs that have it, which CPU %d is not among",
                    leader->spec->name, cpu->number);
    leader->is_partial = true;
    for (size_t i = 0; i < leader->members; i++)
        if (!ARRAY_PUSH(&cpu->lacking, leader[i].event))
            return error_no_memory(error);
    return 0;
}

int cpu_events_open_group(struct cpu_events *cpu, struct planned_event *leader,
                          const struct event_target *target, struct error *error)
{
    if (lacks(cpu, leader))
        return 0;
    if (leader->pack_kind < PACK_KINDS && cpu->packed_ring) {
        cpu->packed[leader->pack_kind] =
            (struct packed_use){leader, read_packed_count(cpu, leader->pack_kind)};
        return 0;
    }
    int result = open_level(cpu, leader, 0, target, error);
    if (result < 0 && plan_is_elsewhere(leader, result, target))
        return leave_out(cpu, leader, error);
    for (unsigned level = 1; leader->stand_in && level < THINNING_LEVELS && result == 0; level++)
        result = open_level(cpu, leader, level, target, error);
    for (size_t i = 0; i < leader->members && result == 0; i++)
        if (leader[i].has_counter)
            result = open_counter(cpu, &leader[i], target, error);
    return result;
}

void cpu_events_expect_repeats(struct cpu_events *cpu)
{
    cpu_ring_expect_repeats(cpu->ring);
}

static void switch_event(const struct open_event *opened, bool is_on, int *failure)
{
    const int result =
        is_on ? kernel_event_enable(opened->kernel) : kernel_event_disable(opened->kernel);
    *failure = MIN(*failure, result);
}

static bool is_due(const struct open_event *opened)
{
    const struct planned_event *planned = opened->planned;
    const bool is_follower = planned && planned->members == 0 && opened->level == 0;
    return !planned ||
           (is_follower ? planned->level != LEVEL_PAUSED : planned->level == opened->level);
}

int cpu_events_enable(struct cpu_events *cpu, enum enabling which)
{
    const uint64_t began = clock_now();
    int failure = 0;
    /* Backwards, so that a group's followers are settled before its leader starts it. */
    for (size_t i = cpu->events.count; i-- > 0;) {
        const struct open_event *opened = &cpu->events.items[i];
        const bool is_chosen = which == ENABLE_SIDEBAND
                                   ? opened->is_sideband
                                   : is_due(opened) || opened->planned->members == 0;
        if (which == ENABLE_AGAIN || (is_chosen && !opened->starts_at_exec))
            switch_event(opened, is_due(opened), &failure);
    }
    for (enum pack_kind kind = 0; which != ENABLE_SIDEBAND && kind < PACK_KINDS; kind++)
        if (cpu->packed[kind].planned)
            set_packed_mode(cpu, kind, packed_mode_for(cpu->packed[kind].planned->level));
    ARRAY_FOR_EACH(event, &cpu->lacking)
        lane_add_gap(cpu->lane, GAP_UNSUPPORTED, began, TIME_NEVER, cpu->number, (int32_t)*event);
    return failure;
}

int cpu_events_set_level(struct cpu_events *cpu, const struct planned_event *planned,
                         unsigned level)
{
    int failure = 0;
    if (packs(cpu, planned))
        set_packed_mode(cpu, planned->pack_kind, packed_mode_for(level));
    /* On before off, so that no hit falls in between. The lane counts none twice. */
    ARRAY_FOR_EACH(opened, &cpu->events)
        if (opened->planned == planned && opened->level == level)
            switch_event(opened, true, &failure);
    ARRAY_FOR_EACH(opened, &cpu->events)
        if (opened->planned == planned && opened->level == planned->level)
            switch_event(opened, false, &failure);
    return failure;
}

void cpu_events_disable(struct cpu_events *cpu, bool keep_sideband)
{
    for (enum pack_kind kind = 0; cpu->packed_ring && kind < PACK_KINDS; kind++)
        set_packed_mode(cpu, kind, PACK_OFF);
    /* Backwards, so that samples end before the records that explain them. */
    for (size_t i = cpu->events.count; i-- > 0;)
        if (!keep_sideband || !cpu->events.items[i].is_sideband)
            kernel_event_disable(cpu->events.items[i].kernel);
}

void cpu_events_retire(struct cpu_events *cpu, bool keep_sideband, kernel_event_list *retired)
{
    cpu_events_disable(cpu, keep_sideband);
    lane_remove_producers(cpu->lane, cpu->ring, keep_sideband);
    memset(cpu->packed, 0, sizeof cpu->packed);
    for (; cpu->events.count > 0; cpu->events.count--) {
        const struct open_event *last = &cpu->events.items[cpu->events.count - 1];
        if (keep_sideband && last->is_sideband)
            break;
        if (!ARRAY_PUSH(retired, last->kernel))
            kernel_event_close(last->kernel);
    }
}

bool cpu_events_count(struct cpu_events *cpu, const struct planned_event *planned, unsigned level,
                      uint64_t *total)
{
    bool is_whole = true;
    if (packs(cpu, planned) && level == LEVEL_PAUSED) {
        const uint64_t counted = read_packed_count(cpu, planned->pack_kind);
        *total += counted - cpu->packed[planned->pack_kind].counted;
        cpu->packed[planned->pack_kind].counted = counted;
    }
    ARRAY_FOR_EACH(opened, &cpu->events) {
        if (opened->planned != planned || opened->level != level)
            continue;
        struct kernel_count count = {.value = opened->counted};
        is_whole &= kernel_event_read(opened->kernel, &count) == 0;
        *total += count.value - opened->counted;
        opened->counted = count.value;
    }
    return is_whole;
}

int cpu_events_last_descriptor(const struct cpu_events *cpu)
{
    return kernel_event_descriptor(cpu->events.items[cpu->events.count - 1].kernel);
}

size_t cpu_events_open_count(const struct cpu_events *cpu)
{
    return cpu->events.count;
}

bool cpu_events_have_stopped(const struct cpu_events *cpu)
{
    return kernel_event_has_stopped(cpu->events.items[0].kernel);
}
