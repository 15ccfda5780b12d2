/* Loads the notes of a segment, and decodes the blocks of each of its lanes in turn. */
#pragma once

#include "client/read/borrowed_stacks.h"
#include "client/read/read_pass.h"
#include "lib/format/placement.h"
#include "lib/sched/waits.h"

struct block_place {
    uint64_t offset;
    struct block_header header;
    uint64_t low_water; /* no sample of this block, or of the lane's later ones, is earlier */
    bool is_last;
};

struct lane {
    struct open_segment *segment;
    const struct segment_copy *copy;
    ARRAY(struct block_place) blocks;
    size_t next_block;
    struct decoder *decoder;
    struct placer *placer;
    uint64_t charged;
};

/* Zeroed at first, and reusable. */
struct placed_block {
    struct decoded_block decoded;
    ARRAY(struct placement) placements; /* for each of decoded.entries */
    const struct segment_copy *copy;
    uint64_t charged;
};

struct open_segment {
    struct segment segment;
    struct read_pass *pass;
    const struct catalog_entry *entry;
    const struct segment_copy *copies; /* the entry's */
    const struct overlap *overlap;     /* or NULL */
    bool is_all_selected;
    bool is_cut_short;
    const struct event_description *waits; /* with READ_LATE_WAITS, its `waits` event; or NULL */
    struct wait_fields wait_fields;
    uint64_t last_notes; /* the offset of that block */
    struct segment_state state;
    ARRAY(struct lane) lanes;
    struct stack_cache stacks;
    uint64_t stacks_charged;
    struct borrowed_stacks borrowed;
    uint64_t charged;
};

/* Loads the notes, and finds the lanes if the consumer wants samples. Free it whatever the result.
 */
int open_segment_load(struct read_pass *pass, const struct catalog_entry *entry,
                      struct open_segment **segment);
void open_segment_free(struct open_segment *segment);

/* 1 if it gave a block; 0 at the lane's end, which damage may bring early. */
int lane_read_block(struct lane *lane, struct placed_block *block);
/* Goes back to the first block. The lane's earlier blocks must be done with. */
void lane_rewind(struct lane *lane);

void placed_block_release(struct placed_block *block, struct budget *budget);

static inline const struct placement *placed_block_run(const struct placed_block *block,
                                                       const struct run *run)
{
    return block->placements.items + (run->entries - block->decoded.entries.items);
}
