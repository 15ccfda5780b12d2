/* A pass is one look at one CPU's rings. It makes one run, or several if blocks fill on the way. */
#pragma once

#include "daemon/drain/loss.h"

struct pass {
    struct drain *drain;
    struct cpu_ring *ring;
    uint64_t head;
    uint64_t from;
    uint64_t until;
    uint64_t last_time; /* of the last timed record, or else `from` */
    bool is_encoding;
    bool must_pause; /* for make_room */
    bool was_full;
    uint64_t counts[EVENT_MAX_COUNTS];
    _Alignas(8) uint8_t translation[TRANSLATION_SIZE];
};

static inline struct loss_span span_from_here(const struct pass *pass)
{
    return (struct loss_span){pass->ring->cpu, time_subtract(pass->last_time, ANCHOR_ALLOWANCE),
                              pass->until};
}

static inline void mark_loss(struct pass *pass)
{
    if (pass->is_encoding)
        intake_add_loss(&pass->drain->intake);
}

static inline void pause_if_heavy(struct pass *pass)
{
    pass->must_pause |= !pass->drain->is_starved && batch_is_heavy(pass->drain->intake.batch);
}

static inline void lose_sample(struct pass *pass, const char *cause, int32_t event, uint64_t *tally)
{
    ++*tally;
    loss_of_samples(pass->drain, cause, span_from_here(pass), event, 1);
}
