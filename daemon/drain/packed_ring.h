/* The lane's side of a CPU's packed ring, and what it needs to know of the events in it. */
#pragma once

#include "daemon/bpf/packer.h"
#include "daemon/drain/pace.h"

struct packed_event {
    uint64_t period;   /* 0 for a kind that is not packed */
    uint32_t event;    /* in the stream */
    uint32_t stand_in; /* likewise, for thinned records */
    bool is_timed;
    bool omits_own_work;
};

/* It does not change once the lanes have started. */
struct packed_events {
    struct packer *packer; /* NULL if nothing is packed */
    uint64_t ring_size;
    struct packed_event kinds[PACK_KINDS];
};

struct packed_ring {
    struct pack_ring *shared; /* NULL if the CPU has none */
    uint64_t position;        /* of the next record */
    uint64_t head;            /* at which this pass ends */
    uint64_t whole_until;     /* any loss that has not been counted came after this time */
    uint64_t lost[PACK_KINDS];
    struct pace_line pace;
    struct pace_budget budget;
};
