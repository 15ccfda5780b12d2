/*
 * The short way through a flood. A *bare* tracepoint's records hold only a payload. Once one has
 * been parsed and stored, those of the same size are taken in bursts, without parsing.
 */
#pragma once

#include "daemon/drain/drain.h"

#define BARE_SOURCES 8

struct bare_source {
    uint64_t id;
    struct source *source;
    uint32_t event;
    uint32_t record_size; /* 0 if it is unused */
    uint32_t payload_size;
};

/* It starts zeroed, and lasts for one run. */
struct bare_sources {
    bool is_used;
    struct bare_source by_id[BARE_SOURCES];
};

struct burst {
    size_t count;
    size_t size; /* in the ring */
    struct bare_sample samples[ENCODER_MAX_BURST];
};

/* `source` is that of a record that was just stored as `sample`, or NULL. */
static inline void burst_learn(struct bare_sources *known, struct source *source,
                               const struct perf_event_header *record,
                               const struct stored_sample *sample)
{
    if (!source || !source->is_plain || source->layout.fixed_size != SAMPLE_MIN_SIZE ||
        !source->layout.has_payload || source->layout.cgroup_from_end ||
        sample->payload.size < PAYLOAD_THREAD_OFFSET + sizeof(int32_t))
        return;
    known->is_used = true;
    known->by_id[source->id % BARE_SOURCES] = (struct bare_source){
        source->id, source, source->event, record->size, (uint32_t)sample->payload.size};
}

/* Takes the known samples at the start of `records`, and counts them as their sources' and events'.
 */
void burst_read(struct burst *burst, const struct bare_sources *known, struct bytes records,
                struct event_tally *events);
