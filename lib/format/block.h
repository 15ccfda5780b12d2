/* Recordings are made of blocks, each compressed and checksummed alone. See docs/format.md. */
#pragma once

#include "lib/base/buffer.h"
#include "lib/base/error.h"

#define BLOCK_HEADER_SIZE 52
#define BLOCK_MAX_SIZE (16U << 20) /* of a payload, before compression */
#define BLOCK_MAX_LANES 256

enum block_type {
    BLOCK_SEGMENT = 1,     /* begins a segment and describes its stream */
    BLOCK_SAMPLES = 2,     /* see encoder.h */
    BLOCK_NOTES = 3,       /* see note.h */
    BLOCK_SEGMENT_END = 4, /* its time range is the time recorded */
    BLOCK_WINDOW = 5,      /* of the segments that follow, only its time range was asked for */
    BLOCK_FILE_END = 6,
    BLOCK_CHECKPOINT = 7, /* earlier samples that say what each thread is doing: see lib/sched */
};

/* What a block's maker says of it. */
struct block_summary {
    uint8_t type;  /* enum block_type */
    uint16_t lane; /* sample blocks of one lane share dictionaries */
    uint32_t samples;
    uint64_t time_min; /* above time_max if the block has no time */
    uint64_t time_max;
};

struct block_header {
    struct block_summary summary;
    bool is_compressed;
    uint32_t segment_tag;
    uint32_t index; /* within the segment */
    uint32_t stored_size;
    uint32_t size;
    uint32_t checksum;
};

/* Compresses and appends one block. On failure `out` is as it was. */
int block_append(struct buffer *out, const struct block_summary *summary, uint32_t segment_tag,
                 uint32_t index, struct bytes payload);

/* -EBADMSG unless the BLOCK_HEADER_SIZE bytes are an undamaged header. */
int block_parse_header(const uint8_t *data, struct block_header *header);
/* Where the first byte that may begin a header is, or `size`. */
size_t block_find_marker(const uint8_t *data, size_t size);

/* For the block at `offset`: -EBADMSG if it is damaged, -ENODATA if the file ends inside it. */
int block_read_header(int descriptor, uint64_t offset, struct block_header *header);
int block_check_payload(int descriptor, uint64_t offset, const struct block_header *header,
                        struct buffer *scratch);
/* Checks, decompresses, and replaces the contents of `payload`. */
int block_read_payload(int descriptor, uint64_t offset, const struct block_header *header,
                       struct buffer *payload);

static inline uint64_t block_end(uint64_t offset, const struct block_header *header)
{
    return offset + BLOCK_HEADER_SIZE + header->stored_size;
}
