#include "daemon/calls/aux_ring.h"

#include "lib/base/array.h"

/* The place of a byte of the witness, which is the stretch that ends at `head`. */
static size_t witness_place(const struct aux_ring *ring, size_t index)
{
    return (ring->head - AUX_WITNESS_SIZE + index) & (ring->size - 1);
}

static bool is_lapped(const struct aux_ring *ring, size_t written)
{
    /* Nearly a ringful overwrites the start of the witness without lapping. */
    for (size_t i = AUX_WITNESS_SIZE - MIN(AUX_WITNESS_SIZE, ring->size - written);
         i < AUX_WITNESS_SIZE; i++)
        if (ring->data[witness_place(ring, i)] != ring->witness[i])
            return true;
    return false;
}

struct aux_snapshot aux_ring_snapshot(struct aux_ring *ring, uint64_t aux_head)
{
    const size_t mask = ring->size - 1;
    const size_t head = (size_t)(aux_head & mask);
    const size_t written = (head - ring->head) & mask;
    struct aux_snapshot snapshot = {.is_lapped = is_lapped(ring, written)};

    const size_t size = snapshot.is_lapped ? ring->size : written;
    const size_t start = (head - size) & mask;
    const size_t first = MIN(size, ring->size - start);
    snapshot.parts[0] = (struct bytes){ring->data + start, first};
    snapshot.parts[1] = (struct bytes){ring->data, size - first};
    /* How many laps there were is unknown, so any hole will do. */
    snapshot.position = ring->position + (snapshot.is_lapped ? ring->size + written : 0);

    ring->position = snapshot.position + size;
    ring->head = head;
    for (size_t i = 0; i < AUX_WITNESS_SIZE; i++)
        ring->witness[i] = ring->data[witness_place(ring, i)];
    return snapshot;
}
