#include "lib/format/segment.h"

#include <errno.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/cursor.h"

int segment_begin(struct segment_writer *writer, struct buffer *out, const struct stream *stream,
                  const struct segment_start *start)
{
    CLEANUP(buffer_free) struct buffer payload = {0};
    buffer_put_fixed(&payload, stream->id, 8);
    buffer_put_fixed(&payload, start->number, 8);
    buffer_put_fixed(&payload, start->time, 8);
    buffer_put_fixed(&payload, (uint64_t)start->wall_offset, 8);
    stream_encode(stream, &payload);
    if (payload.failed)
        return -ENOMEM;

    struct segment_writer begun = {
        .tag = (uint32_t)(stream->id + start->number),
        .part = {start->time, start->wall_offset, .is_first = true, .time_min = TIME_NEVER}};
    const struct block_summary summary = {
        .type = BLOCK_SEGMENT, .time_min = start->time, .time_max = start->time};
    const int result = segment_append(&begun, out, &summary, buffer_bytes(&payload));
    if (result == 0)
        *writer = begun;
    return result;
}

int segment_append(struct segment_writer *writer, struct buffer *out,
                   const struct block_summary *summary, struct bytes payload)
{
    const int result = block_append(out, summary, writer->tag, writer->next_index, payload);
    if (result < 0)
        return result;
    writer->next_index++;
    struct segment_part *part = &writer->part;
    part->samples += summary->samples;
    if (summary->time_min <= summary->time_max) {
        part->time_min = MIN(part->time_min, summary->time_min);
        if (summary->time_max != TIME_NEVER)
            part->time_max = MAX(part->time_max, summary->time_max);
    }
    part->is_last = summary->type == BLOCK_SEGMENT_END;
    part->ended = summary->time_max;
    return 0;
}

struct segment_part segment_take_part(struct segment_writer *writer)
{
    const struct segment_part part = writer->part;
    writer->part = (struct segment_part){part.started, part.wall_offset, .time_min = TIME_NEVER};
    return part;
}

int segment_end(struct segment_writer *writer, struct buffer *out, uint64_t time)
{
    const struct block_summary summary = {.type = BLOCK_SEGMENT_END,
                                          .time_min = writer->part.started,
                                          .time_max = MAX(time, writer->part.started)};
    return segment_append(writer, out, &summary, (struct bytes){0});
}

int segment_parse_start(struct bytes payload, struct segment_start *start,
                        struct bytes *encoded_stream)
{
    struct cursor in = cursor_over(payload.data, payload.size);
    struct segment_start parsed;
    parsed.stream_id = cursor_u64(&in);
    parsed.number = cursor_u64(&in);
    parsed.time = cursor_u64(&in);
    parsed.wall_offset = (int64_t)cursor_u64(&in);
    if (in.failed)
        return -EBADMSG;
    *start = parsed;
    if (encoded_stream)
        *encoded_stream = (struct bytes){in.next, in.left};
    return 0;
}
