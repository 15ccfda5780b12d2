/* This is the encoder's state. encode_*.c encode samples, and encoder.c makes runs and blocks. */
#pragma once

#include "lib/format/stack_tree.h"

/* Anchors and losses are held back, and stored only if the next sample's time is not exact. */
enum held {
    HOLDS_ANCHOR = 1 << 0,
    HOLDS_LOSS = 1 << 1,
    LOSS_IS_LAST = 1 << 2,
};

#define RECENT_TOKEN_BITS 11
#define CHECK_EVERY 8 /* how many samples pass between checks for a full block */

struct recent_token {
    uint64_t shape;
    uint32_t context; /* MAP_MISSING if it is unused */
    uint32_t token;
};

struct encoder {
    const struct stream *stream;
    uint16_t lane;
    bool failed; /* until the next reset */

    struct model model;
    struct stack_encoder stacks;
    struct map token_by_shape;

    /* The block being made. */
    uint32_t block_number;
    struct sample_block block;
    struct buffer columns[COLUMN_COUNT];

    struct bit_queue time_bits;
    uint32_t run_count;
    uint32_t entry_count;
    uint32_t frame_count;
    uint32_t value_count;
    size_t text_size;

    struct model_cpu *cpu; /* of the run, from its first sample on */
    struct {
        int32_t cpu;
        uint64_t sequence;
        uint64_t from;
        uint32_t first_entry;
        uint32_t first_sample;
        bool follows_estimate; /* the last entry is a sample whose time is not exact */
        unsigned held;         /* enum held */
        uint64_t anchor;
    } run;

    struct buffer padded_payload;
    /* A cache of `token_by_shape`. It nearly always hits, so the processor predicts its branch. */
    struct recent_token recent_tokens[1 << RECENT_TOKEN_BITS];
};

/* Does the extra work before the first sample of a run, or one after an anchor or a loss. */
bool encoder_prepare_sample(struct encoder *encoder);
bool encoder_is_full(const struct encoder *encoder);
void encode_time(struct encoder *encoder, struct pace *pace, uint64_t time, uint64_t base);

static inline void encoder_cover(struct encoder *encoder, uint64_t time)
{
    struct block_summary *summary = &encoder->block.summary;
    summary->time_min = MIN(summary->time_min, time);
    summary->time_max = MAX(summary->time_max, time);
}
