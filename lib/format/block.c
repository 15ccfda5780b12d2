#include "lib/format/block.h"

#include <errno.h>
#include <lz4.h>
#include <lz4hc.h>
#include <xxhash.h>

#include "lib/base/cleanup.h"
#include "lib/base/cursor.h"
#include "lib/base/io.h"

enum {
    FLAG_COMPRESSED = 1,
    CHECKED_SIZE = BLOCK_HEADER_SIZE - sizeof(uint32_t),
    THOROUGH_MIN_SIZE = 16384,
    THOROUGH_MAX_SAMPLES = 60000, /* more than this in one block means a flood */
    THOROUGH_NANOSECONDS_A_BYTE = 4000,
    THOROUGH_LEVEL = 4,
    HASTY_ACCELERATION = 3,
};

static const uint8_t marker[4] = {0xf7, 'P', 'T', 'B'};

static void put_header(struct buffer *out, const struct block_header *header)
{
    const size_t start = out->size;
    buffer_put(out, marker, sizeof marker);
    buffer_put_fixed(out, header->summary.type, 1);
    buffer_put_fixed(out, header->is_compressed ? FLAG_COMPRESSED : 0, 1);
    buffer_put_fixed(out, header->summary.lane, 2);
    buffer_put_fixed(out, header->segment_tag, 4);
    buffer_put_fixed(out, header->index, 4);
    buffer_put_fixed(out, header->stored_size, 4);
    buffer_put_fixed(out, header->size, 4);
    buffer_put_fixed(out, header->summary.samples, 4);
    buffer_put_fixed(out, header->summary.time_min, 8);
    buffer_put_fixed(out, header->summary.time_max, 8);
    buffer_put_fixed(out, header->checksum, 4);
    buffer_put_fixed(out, XXH32(out->data + start, CHECKED_SIZE, 0), 4);
}

/*
 * LZ4HC takes ten times as long. It saves a tenth more where LZ4 saves much, and next to nothing on
 * times and new stacks. That is a good trade while bytes come slowly, and a block is large enough
 * to repay setting up its tables. 0 if nothing is saved.
 */
static int compress(const struct block_summary *summary, struct bytes payload, uint8_t *out)
{
    const int size = (int)payload.size;
    const bool is_slow =
        summary->time_min > summary->time_max ||
        (summary->time_max - summary->time_min) / payload.size >= THOROUGH_NANOSECONDS_A_BYTE;
    const int hasty = LZ4_compress_fast((const char *)payload.data, (char *)out, size, size - 1,
                                        is_slow ? 1 : HASTY_ACCELERATION);
    const bool saves_much = hasty > 0 && hasty < size - size / 6;
    return is_slow && saves_much && size >= THOROUGH_MIN_SIZE &&
                   summary->samples <= THOROUGH_MAX_SAMPLES
               ? LZ4_compress_HC((const char *)payload.data, (char *)out, size, size - 1,
                                 THOROUGH_LEVEL)
               : hasty;
}

int block_append(struct buffer *out, const struct block_summary *summary, uint32_t segment_tag,
                 uint32_t index, struct bytes payload)
{
    if (payload.size > BLOCK_MAX_SIZE)
        return -EFBIG;
    if (out->failed)
        return -ENOMEM;
    if (!buffer_reserve(out, BLOCK_HEADER_SIZE + payload.size)) {
        out->failed = false;
        return -ENOMEM;
    }
    uint8_t *stored = out->data + out->size + BLOCK_HEADER_SIZE;
    struct block_header header = {.summary = *summary,
                                  .segment_tag = segment_tag,
                                  .index = index,
                                  .stored_size = (uint32_t)payload.size,
                                  .size = (uint32_t)payload.size};
    if (payload.size > 0) {
        const int compressed = compress(summary, payload, stored);
        header.is_compressed = compressed > 0;
        if (header.is_compressed)
            header.stored_size = (uint32_t)compressed;
        else
            memcpy(stored, payload.data, payload.size);
    }
    header.checksum = XXH32(stored, header.stored_size, 0);
    put_header(out, &header);
    out->size += header.stored_size;
    return 0;
}

int block_parse_header(const uint8_t *data, struct block_header *header)
{
    if (memcmp(data, marker, sizeof marker) != 0)
        return -EBADMSG;
    struct cursor in = cursor_over(data + sizeof marker, BLOCK_HEADER_SIZE - sizeof marker);
    struct block_header parsed;
    parsed.summary.type = cursor_u8(&in);
    parsed.is_compressed = cursor_u8(&in) & FLAG_COMPRESSED;
    parsed.summary.lane = cursor_u16(&in);
    parsed.segment_tag = cursor_u32(&in);
    parsed.index = cursor_u32(&in);
    parsed.stored_size = cursor_u32(&in);
    parsed.size = cursor_u32(&in);
    parsed.summary.samples = cursor_u32(&in);
    parsed.summary.time_min = cursor_u64(&in);
    parsed.summary.time_max = cursor_u64(&in);
    parsed.checksum = cursor_u32(&in);
    const bool sizes_agree =
        parsed.is_compressed ? parsed.stored_size < parsed.size : parsed.stored_size == parsed.size;
    if (cursor_u32(&in) != XXH32(data, CHECKED_SIZE, 0) || !sizes_agree ||
        parsed.size > BLOCK_MAX_SIZE || parsed.summary.lane >= BLOCK_MAX_LANES)
        return -EBADMSG;
    *header = parsed;
    return 0;
}

size_t block_find_marker(const uint8_t *data, size_t size)
{
    const uint8_t *found = memchr(data, marker[0], size);
    return found ? (size_t)(found - data) : size;
}

int block_read_header(int descriptor, uint64_t offset, struct block_header *header)
{
    uint8_t data[BLOCK_HEADER_SIZE];
    const int result = io_read_at(descriptor, data, sizeof data, offset);
    return result < 0 ? result : block_parse_header(data, header);
}

static int resize(struct buffer *buffer, size_t size)
{
    buffer_clear(buffer);
    if (!buffer_reserve(buffer, size))
        return -ENOMEM;
    buffer->size = size;
    return 0;
}

static int read_stored(int descriptor, uint64_t offset, const struct block_header *header,
                       struct buffer *stored)
{
    const int result = resize(stored, header->stored_size);
    return result < 0
               ? result
               : io_read_at(descriptor, stored->data, stored->size, offset + BLOCK_HEADER_SIZE);
}

static int check_stored(const struct block_header *header, const uint8_t *stored)
{
    return XXH32(stored, header->stored_size, 0) == header->checksum ? 0 : -EBADMSG;
}

int block_check_payload(int descriptor, uint64_t offset, const struct block_header *header,
                        struct buffer *scratch)
{
    const int result = read_stored(descriptor, offset, header, scratch);
    return result < 0 ? result : check_stored(header, scratch->data);
}

/* Checks and decompresses the `stored_size` bytes that follow a header. */
static int block_decode_payload(const struct block_header *header, const uint8_t *stored,
                                struct buffer *payload)
{
    int result = check_stored(header, stored);
    if (result == 0)
        result = resize(payload, header->size);
    if (result < 0 || !stored || header->size == 0)
        return result;
    if (!header->is_compressed) {
        memcpy(payload->data, stored, header->size);
        return 0;
    }
    const int size = LZ4_decompress_safe((const char *)stored, (char *)payload->data,
                                         (int)header->stored_size, (int)payload->size);
    return size == (int)header->size ? 0 : -EBADMSG;
}

int block_read_payload(int descriptor, uint64_t offset, const struct block_header *header,
                       struct buffer *payload)
{
    CLEANUP(buffer_free) struct buffer stored = {0};
    const int result = read_stored(descriptor, offset, header, &stored);
    return result < 0 ? result : block_decode_payload(header, stored.data, payload);
}
