/* Hands an open segment's notes and samples to the consumer. Each returns as its callbacks do. */
#pragma once

#include "client/read/open_segment.h"

/* A sample's place in a block. */
struct run_position {
    struct open_segment *segment;
    const struct segment_copy *copy;
    const struct run *run;
    const struct placement *placements; /* of the run */
    size_t index;                       /* among its entries */
    uint64_t sequence;
};

/* Moves on to a sample, unless it is at one. False at the end of the run. */
static inline bool run_position_settle(struct run_position *position)
{
    while (position->index < position->run->entry_count &&
           position->run->entries[position->index].kind != ENTRY_SAMPLE)
        position->index++;
    return position->index < position->run->entry_count;
}

static inline struct run_position run_position_first(struct open_segment *segment,
                                                     const struct placed_block *block,
                                                     const struct run *run)
{
    return (struct run_position){segment, block->copy,
                                 run,     run->entry_count ? placed_block_run(block, run) : NULL,
                                 0,       run->sequence};
}

int delivery_begin_segment(struct open_segment *segment);
int delivery_end_segment(struct open_segment *segment);

/* Delivers the sample if it is selected, and steps past it. */
int delivery_sample(struct run_position *position);
/* Delivers all the segment's samples, a lane at a time. `block` is memory to reuse. */
int delivery_all_samples(struct open_segment *segment, struct placed_block *block);
