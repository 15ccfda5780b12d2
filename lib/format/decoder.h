/* Turns the sample blocks of one lane of one segment, in order, back into runs of samples. */
#pragma once

#include "lib/format/sample.h"
#include "lib/format/stream.h"

enum entry_kind {
    ENTRY_SAMPLE,
    ENTRY_ANCHOR, /* only `sample.time` is set */
    ENTRY_LOSS,
};

struct entry {
    enum entry_kind kind;
    /* Within a lane and segment, it is the same for samples with the same ip and stack nodes. */
    uint64_t stack_key;
    struct stored_sample sample;
};

struct run {
    int32_t cpu;
    uint64_t sequence; /* of its first sample; anchors and losses have none */
    uint64_t from;
    uint64_t until;
    const struct entry *entries;
    size_t entry_count;
};

/* Owns the entries, stacks and values of a block. Zeroed at first, and reused for later blocks. */
struct decoded_block {
    ARRAY(struct run) runs;
    ARRAY(struct entry) entries;
    uint64_t *frames;
    union field_value *values;
    size_t frame_capacity;
    size_t value_capacity;
};

void decoded_block_release(struct decoded_block *block);

struct decoder;

/* The stream must outlive the decoder, which owns the values' `bytes`. NULL without memory. */
struct decoder *decoder_new(const struct stream *stream);
void decoder_free(struct decoder *decoder);

/* -EBADMSG or -ENOMEM; after either, the rest of the lane cannot be decoded. */
int decoder_read_block(struct decoder *decoder, struct bytes payload, struct decoded_block *block);

/* Roughly the memory that its dictionaries hold. A block that takes it past 128 MiB is refused. */
size_t decoder_weight(const struct decoder *decoder);
