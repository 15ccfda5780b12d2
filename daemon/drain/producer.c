#include "daemon/drain/producer.h"

#include <errno.h>

#include "daemon/own_work.h"

/* A tracepoint's payload has its flags here. These mark hard, soft and non-maskable interrupts. */
#define PAYLOAD_FLAGS_OFFSET 2
#define INTERRUPT_FLAGS 0x58

#define MAX_TURNS 65536

int producer_set_layout(struct producer *producer, const struct perf_event_attr *attributes)
{
    const uint64_t parts = attributes->sample_type;
    struct perf_event_attr opened = *attributes;
    opened.read_format |= PERF_FORMAT_GROUP | PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_ENABLED |
                          PERF_FORMAT_TOTAL_TIME_RUNNING;
    producer->layout = sample_layout_of(&opened);
    return parts & PERF_SAMPLE_IDENTIFIER && parts & (PERF_SAMPLE_TID | PERF_SAMPLE_RAW) ? 0
                                                                                         : -EINVAL;
}

bool cpu_ring_add_producer(struct cpu_ring *ring, const struct producer *producer)
{
    if (!ARRAY_RESERVE(&ring->producers, 1) ||
        !map_put(&ring->producers_by_id, producer->id, 0, (uint32_t)ring->producers.count))
        return false;
    struct producer *added = &ring->producers.items[ring->producers.count++];
    *added = *producer;
    added->is_plain = !producer->layout.has_extras && !producer->translate && producer->level == 0;
    if (producer->is_preface) {
        added->is_plain = false;
        added->kernel = NULL; /* a lost one is no lost sample */
    }
    ring->has_batched |= producer->is_batched;
    ring->has_tellers |= producer->tell != NULL;
    return true;
}

void cpu_ring_remove_producers(struct cpu_ring *ring, bool keep_sideband)
{
    for (; ring->producers.count > 0; ring->producers.count--) {
        struct producer *last = &ring->producers.items[ring->producers.count - 1];
        if (keep_sideband && last->is_sideband)
            break;
        map_remove(&ring->producers_by_id, last->id, 0);
        map_free(&last->group.by_thread);
        ARRAY_FREE(&last->group.values);
    }
    ring->has_batched = false;
}

void cpu_ring_release(struct cpu_ring *ring)
{
    cpu_ring_remove_producers(ring, false);
    ARRAY_FREE(&ring->producers);
    map_free(&ring->producers_by_id);
    map_free(&ring->turns);
    buffer_free(&ring->preface);
}

void cpu_ring_expect_repeats(struct cpu_ring *ring)
{
    ARRAY_FOR_EACH(producer, &ring->producers) {
        producer->may_repeat = !producer->translate;
        producer->is_plain = false;
    }
}

bool sample_is_own_work(const struct stored_sample *sample, uint64_t time)
{
    /* An interrupt is not the work of the task that it hits. */
    return sample->payload.size > PAYLOAD_FLAGS_OFFSET &&
           !(sample->payload.data[PAYLOAD_FLAGS_OFFSET] & INTERRUPT_FLAGS) &&
           own_work_includes(sample->tid, time);
}

/*
 * Copies of one event fire in turn. So a sample is a repeat if one has been kept since its own
 * producer last fired. The map holds the number of samples kept for each thread and event, and what
 * that number was when each producer last fired.
 *
 * With a period of 1, a repeat directly follows its original. So those events keep one count for
 * all threads, beside the last thread's id, and are exact even when ids are reused.
 */
bool cpu_ring_is_repeat(struct cpu_ring *ring, const struct producer *producer, int32_t tid)
{
    struct map *turns = &ring->turns;
    const uint32_t thread = producer->weight == 1 ? 0 : (uint32_t)tid;
    const uint64_t kept_key = UINT64_MAX - producer->event;
    const uint32_t kept = map_get(turns, kept_key, thread);
    const bool may_be_same = thread || map_get(turns, kept_key, UINT32_MAX) == (uint32_t)tid;
    if (may_be_same && map_get(turns, producer->id, thread) != kept)
        return map_put(turns, producer->id, thread, kept);

    if (turns->count > MAX_TURNS)
        map_clear(turns);
    const uint32_t next = (kept + 1) % MAP_MISSING;
    if (!map_put(turns, kept_key, thread, next) || !map_put(turns, producer->id, thread, next) ||
        !map_put(turns, kept_key, UINT32_MAX, (uint32_t)tid))
        map_clear(turns);
    return false;
}

static uint64_t *last_values(struct group_counts *group, uint32_t thread, size_t count)
{
    uint32_t first = map_get(&group->by_thread, thread, 0);
    if (first == MAP_MISSING) {
        first = (uint32_t)group->values.count;
        if (!ARRAY_RESERVE(&group->values, count) || !map_put(&group->by_thread, thread, 0, first))
            return NULL;
        memset(group->values.items + first, 0, count * sizeof *group->values.items);
        group->values.count += count;
    }
    return group->values.items + first;
}

bool producer_take_counts(struct producer *producer, int32_t tid,
                          const struct sample_extras *extras, uint64_t *counts)
{
    const size_t members = producer->counted + 1;
    const size_t stride = producer->layout.member_words;
    uint64_t *last =
        last_values(&producer->group, producer->is_inherited ? (uint32_t)tid : 0, members);
    const uint64_t *values = extras->members;
    if (!last || extras->member_count != members)
        return false;

    /* A leader that went backwards is a new thread with an old id. */
    if (values[0] < last[0])
        memset(last, 0, members * sizeof *last);
    last[0] = values[0];
    for (size_t i = 1; i < members; i++) {
        const uint64_t value = values[i * stride];
        counts[i - 1] = value - MIN(value, last[i]);
        last[i] = value;
    }
    return true;
}
