/*
 * The short way through a flood. A *bare* tracepoint's records hold only a payload. Once one has
 * been parsed and stored, those of the same size are taken in bursts, without parsing.
 */
#pragma once

#include "daemon/drain/drain.h"

#define BARE_PRODUCERS 8

struct bare_producer {
    uint64_t id;
    struct producer *producer;
    uint32_t event;
    uint32_t record_size; /* 0 if it is unused */
    uint32_t payload_size;
};

/* It starts zeroed, and lasts for one run. */
struct bare_producers {
    bool is_used;
    struct bare_producer by_id[BARE_PRODUCERS];
};

struct burst {
    size_t count;
    size_t size; /* in the ring */
    struct bare_sample samples[ENCODER_MAX_BURST];
};

/* `producer` is that of a record that was just stored as `sample`, or NULL. */
static inline void burst_learn(struct bare_producers *known, struct producer *producer,
                               const struct perf_event_header *record,
                               const struct stored_sample *sample)
{
    if (!producer || !producer->is_plain || producer->layout.fixed_size != SAMPLE_MIN_SIZE ||
        !producer->layout.has_payload || producer->layout.cgroup_from_end ||
        sample->payload.size < PAYLOAD_THREAD_OFFSET + sizeof(int32_t))
        return;
    known->is_used = true;
    known->by_id[producer->id % BARE_PRODUCERS] = (struct bare_producer){
        producer->id, producer, producer->event, record->size, (uint32_t)sample->payload.size};
}

/* Takes the known samples at the start of `records`, and adds to producers' and events' counts. */
void burst_read(struct burst *burst, const struct bare_producers *known, struct bytes records,
                struct event_tally *events);
