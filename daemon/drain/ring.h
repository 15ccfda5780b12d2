/* This is the reader's side of a kernel ring. Positions count bytes, and never wrap. */
#pragma once

#include <linux/perf_event.h>

#include "lib/base/array.h"
#include "lib/base/buffer.h"

#define RECORD_MAX_SIZE 65536
#define PREFETCH_DISTANCE 4096

struct ring {
    struct perf_event_mmap_page *control;
    const uint8_t *data;
    uint64_t size; /* a power of two */
    uint64_t tail;
};

static inline struct ring ring_over(struct perf_event_mmap_page *control)
{
    return (struct ring){control, (const uint8_t *)control + control->data_offset,
                         control->data_size, control->data_tail};
}

static inline uint64_t ring_head(const struct ring *ring)
{
    return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

/* Whether a record may not have fitted, while the kernel saw the tail at `tail`. */
static inline bool ring_may_be_full(const struct ring *ring, uint64_t tail)
{
    const uint64_t head = __atomic_load_n(&ring->control->data_head, __ATOMIC_SEQ_CST);
    /* Allow for two records that the head omits: a refused one, and one that it interrupted. */
    return head - tail + 2 * (uint64_t)RECORD_MAX_SIZE > ring->size;
}

/* Gives the kernel back all before `position`. True if it may have been full since last time. */
static inline bool ring_consume(struct ring *ring, uint64_t position)
{
    const uint64_t old_tail = ring->tail;
    ring->tail = position;
    __atomic_store_n(&ring->control->data_tail, position, __ATOMIC_SEQ_CST);
    return ring_may_be_full(ring, old_tail);
}

/*
 * The whole record at `position`, or NULL if it is malformed. One that wraps is put together in
 * `scratch`, which has RECORD_MAX_SIZE aligned bytes.
 */
static inline const struct perf_event_header *
ring_record(const struct ring *ring, uint64_t position, uint64_t head, uint8_t *scratch)
{
    const uint64_t offset = position & (ring->size - 1);
    const struct perf_event_header *record = (const void *)(ring->data + offset);
    const uint64_t size = record->size;
    if (size < sizeof *record || size % 8 != 0 || size > head - position || size > ring->size)
        return NULL;
    if (__builtin_expect(offset + size <= ring->size, 1))
        return record;
    const size_t before_end = (size_t)(ring->size - offset);
    memcpy(scratch, record, before_end);
    memcpy(scratch + before_end, ring->data, (size_t)size - before_end);
    return (const void *)scratch;
}

/* What lies between `position` and the head, or the ring's end if that comes first. */
static inline struct bytes ring_stretch(const struct ring *ring, uint64_t position, uint64_t head)
{
    const uint64_t offset = position & (ring->size - 1);
    return (struct bytes){ring->data + offset, (size_t)MIN(head - position, ring->size - offset)};
}

static inline void ring_prefetch(const struct ring *ring, uint64_t position)
{
    __builtin_prefetch(ring->data + (position & (ring->size - 1)));
}

/* A sample with a copy of the stack is mostly empty: what is read lies where two of them meet. */
static inline void ring_prefetch_around(const struct ring *ring, uint64_t position)
{
    for (uint64_t offset = 0; offset < 1024; offset += 64)
        ring_prefetch(ring, position - 256 + offset);
}
