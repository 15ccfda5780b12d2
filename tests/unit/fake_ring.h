/* The kernel's side of a ring, in ordinary memory. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/format/stream.h"

#define FAKE_EVENT_ID 77

/* Its head and tail both begin at `position`. The caller frees it. */
struct perf_event_mmap_page *fake_ring_new(size_t size, uint64_t position);

/* Writes a record of any type. False if it does not fit. */
bool fake_ring_put(struct perf_event_mmap_page *ring, uint32_t type, const void *body, size_t size);

/* An untimed tracepoint's sample, whose payload is its thread, a number, and `tail_size` bytes. */
bool fake_ring_put_sample(struct perf_event_mmap_page *ring, uint64_t number, size_t tail_size);
uint8_t fake_tail_byte(uint64_t number, size_t index);

/* Has that one event, with the fields "number" and "tail". */
struct stream *fake_stream_new(void);
