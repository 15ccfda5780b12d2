/*
 * A segment is the blocks from one description of a stream to the next. It stands alone, so it is
 * copied byte for byte into fetches and pins, and host, boot, stream and number identify it.
 */
#pragma once

#include "lib/format/block.h"
#include "lib/format/note.h"
#include "lib/format/stream.h"

/* Past these a reader refuses a segment, so a writer ends it well before. */
#define SEGMENT_MAX_NOTE_BYTES (128U << 20)
#define SEGMENT_MAX_BLOCKS (1U << 20)

struct segment_start {
    uint64_t stream_id;
    uint64_t number;     /* rises within a stream */
    uint64_t time;       /* when it began to record */
    int64_t wall_offset; /* wall less monotonic time; a step of the clock begins a new segment */
};

/* Sums up consecutive blocks of a segment, so that whoever stores them need not parse them. */
struct segment_part {
    uint64_t started; /* the segment's start; the offset is the segment's too */
    int64_t wall_offset;
    bool is_first;  /* it holds the BLOCK_SEGMENT */
    bool is_last;   /* it holds the BLOCK_SEGMENT_END */
    uint64_t ended; /* the segment's end, if `is_last` */
    uint64_t samples;
    uint64_t time_min; /* TIME_NEVER and 0 if no block has a time */
    uint64_t time_max;
    /* Whoever appends the blocks may set these. */
    struct gap_note losses; /* the sum of the gaps in them */
    bool is_cut_short;      /* as in struct batch */
};

/* Numbers the blocks of the segment being written. */
struct segment_writer {
    uint32_t tag;
    uint32_t next_index;
    struct segment_part part; /* the blocks since the last segment_take_part */
};

/* Each appends one block, or leaves `out` and the writer as they were. `stream_id` is not read. */
int segment_begin(struct segment_writer *writer, struct buffer *out, const struct stream *stream,
                  const struct segment_start *start);
int segment_append(struct segment_writer *writer, struct buffer *out,
                   const struct block_summary *summary, struct bytes payload);
int segment_end(struct segment_writer *writer, struct buffer *out, uint64_t time);
struct segment_part segment_take_part(struct segment_writer *writer);

/* Parses the payload of a BLOCK_SEGMENT. `encoded_stream` points into it, for stream_decode. */
int segment_parse_start(struct bytes payload, struct segment_start *start,
                        struct bytes *encoded_stream);
