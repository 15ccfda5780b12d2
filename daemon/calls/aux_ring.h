/*
 * Takes snapshots of an AUX area that is mapped read-only, so that the hardware overwrites it in a
 * circle. The kernel then publishes only a place in the ring, not a total, and only while the event
 * is stopped (perf_aux_output_end, pt_event_stop). Whether the ring was lapped is seen from whether
 * the bytes that ended the last snapshot are still there.
 */
#pragma once

#include "lib/base/buffer.h"

#define AUX_WITNESS_SIZE 4096

/* Set `data` and `size` in a zeroed one: the kernel's pages start as zeros too. */
struct aux_ring {
    const uint8_t *data;
    size_t size; /* a power of two, at least AUX_WITNESS_SIZE */
    size_t head; /* at the last snapshot */
    uint64_t position;
    uint8_t witness[AUX_WITNESS_SIZE];
};

struct aux_snapshot {
    struct bytes parts[2]; /* in the ring, the older first; either may be empty */
    uint64_t position;     /* of the first byte; it touches the last snapshot unless lapped */
    bool is_lapped;        /* some of what was written since then is gone */
};

/* What was written since the last call. The event must be stopped while the parts are in use. */
struct aux_snapshot aux_ring_snapshot(struct aux_ring *ring, uint64_t aux_head);
