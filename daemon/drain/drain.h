/* Empties rings into one lane's intake, and accounts for all that is lost on the way. */
#pragma once

#include "daemon/drain/ledger.h"
#include "daemon/drain/producer.h"
#include "lib/base/clock.h"
#include "lib/segment/intake.h"

struct event_tally {
    uint64_t samples;
    uint64_t lost;
};

struct loss_tally {
    uint64_t in_rings;
    uint64_t in_queue;
    uint64_t missed;
    uint64_t in_hardware;
    uint64_t damaged;
    uint64_t no_memory;
    uint64_t throttles;
    uint64_t stacks_cut;
};

/* Used only under its lane's lock. */
struct drain {
    struct intake intake;
    bool is_full;     /* the intake takes no samples: they are counted as lost */
    bool is_starved;  /* make_room found no batch, so there is no use in asking again */
    bool keeps_dumps; /* false while the annotator is far behind */
    bool counts_lost; /* the kernel counts each event's loss */
    int32_t scope_pid;
    struct stack_pool *stacks;
    const struct packed_events *packed; /* or NULL */

    /* Hands the batch over if it can, and sets the first four members anew. */
    void (*make_room)(void *context);
    void *context;

    struct ledger ledger;
    uint64_t records_lost_at; /* process records were lost, and no batch says so yet; or 0 */
    uint64_t samples;
    struct event_tally *events;
    struct loss_tally losses;
    uint64_t packed_missed[PACK_KINDS]; /* by the kernel's count, at packed_checked_at */
    uint64_t packed_checked_at;
    uint8_t *scratch; /* RECORD_MAX_SIZE bytes */
};

/* Of whatever has not been drained from the ring yet. */
static inline uint64_t drain_lower_bound(const struct cpu_ring *ring)
{
    return time_subtract(ring->drained_at, DRAIN_ALLOWANCE);
}

void drain_ring(struct drain *drain, struct cpu_ring *ring);

/* Takes the process records that are waiting in the ring, and leaves all else for later. */
void drain_peek(struct drain *drain, struct cpu_ring *ring);

/* After the last drain of producers that were disabled: counts what no record will now report. */
void drain_settle(struct drain *drain, struct cpu_ring *ring);

/* Puts the gaps, and word of lost process records, into the batch. */
void drain_close_batch(struct drain *drain);
