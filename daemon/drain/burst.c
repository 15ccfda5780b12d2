#include "daemon/drain/burst.h"

#include <limits.h>

#include "daemon/own_work.h"

#define PAYLOAD_OFFSET (SAMPLE_MIN_SIZE + sizeof(uint32_t))

_Static_assert(BARE_PRODUCERS <= sizeof(uint64_t) && ENCODER_MAX_BURST <= UINT8_MAX,
               "each producer's count is a byte of one word");

static void add_counts(const struct bare_producer *known, uint64_t counts,
                       struct event_tally *events)
{
    for (; counts != 0; known++, counts >>= CHAR_BIT) {
        const uint8_t count = (uint8_t)counts;
        if (count == 0)
            continue;
        known->producer->weighed += count * known->producer->weight;
        events[known->event].samples += count;
    }
}

void burst_read(struct burst *burst, const struct bare_producers *known, struct bytes records,
                struct event_tally *events)
{
    const uint8_t *next = records.data;
    size_t left = records.size;
    size_t count = 0;
    uint64_t counts = 0;
    for (; count < ENCODER_MAX_BURST && left >= PAYLOAD_OFFSET; count++) {
        const struct perf_event_header *record = (const void *)next;
        const uint64_t id = record_word(record, sizeof *record);
        const struct bare_producer *bare = &known->by_id[id % BARE_PRODUCERS];
        const size_t size = record->size;
        if (record->type != PERF_RECORD_SAMPLE || id != bare->id || size != bare->record_size ||
            size - 1 >= left ||
            (uint32_t)native_int32(next + SAMPLE_MIN_SIZE) != bare->payload_size)
            break;
        const uint8_t *payload = next + PAYLOAD_OFFSET;
        const int32_t tid = native_int32(payload + PAYLOAD_THREAD_OFFSET);
        if (own_work_may_include(tid))
            break;
        burst->samples[count] = (struct bare_sample){payload, bare->payload_size, bare->event, tid};
        counts += UINT64_C(1) << (id % BARE_PRODUCERS * CHAR_BIT);
        __builtin_prefetch(next + PREFETCH_DISTANCE);
        __builtin_prefetch(next + PREFETCH_DISTANCE + 64);
        next += size;
        left -= size;
    }
    add_counts(known->by_id, counts, events);
    burst->count = count;
    burst->size = records.size - left;
}
