/* Besides varints, sample blocks use two codes for numbers: one for indexes, one for times. */
#pragma once

#include "lib/base/cursor.h"

enum {
    INDEX_SHORT = 208, /* below this an index takes one byte */
    INDEX_LONG = INDEX_SHORT + (UINT8_MAX - INDEX_SHORT) * 256,
};

static inline void code_put_indexes(struct buffer *out, const uint32_t *indexes, size_t count)
{
    if (count == 0 || !buffer_reserve(out, count * (1 + VARINT_MAX_SIZE)))
        return;
    uint8_t *next = out->data + out->size;
    for (size_t i = 0; i < count; i++) {
        const uint32_t index = indexes[i];
        if (index < INDEX_SHORT) {
            *next++ = (uint8_t)index;
        } else if (index < INDEX_LONG) {
            *next++ = (uint8_t)(INDEX_SHORT + ((index - INDEX_SHORT) >> 8));
            *next++ = (uint8_t)(index - INDEX_SHORT);
        } else {
            *next++ = UINT8_MAX;
            out->size = (size_t)(next - out->data);
            buffer_put_varint(out, index - INDEX_LONG);
            next = out->data + out->size;
        }
    }
    out->size = (size_t)(next - out->data);
}

static inline void code_put_index(struct buffer *out, uint32_t index)
{
    code_put_indexes(out, &index, 1);
}

static inline uint64_t code_get_index(struct cursor *in)
{
    const uint64_t first = cursor_u8(in);
    if (first < INDEX_SHORT)
        return first;
    if (first < UINT8_MAX)
        return INDEX_SHORT + ((first - INDEX_SHORT) << 8 | cursor_u8(in));
    return INDEX_LONG + cursor_varint(in);
}

static inline unsigned bit_length(uint64_t value)
{
    return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

/* Bits on their way into or out of a column, which holds them lowest first. */
struct bit_queue {
    uint64_t bits;
    unsigned count;
};

static inline uint64_t low_bits(uint64_t value, unsigned count)
{
    return value & ((UINT64_C(1) << count) - 1);
}

static inline void code_put_bits(struct buffer *out, struct bit_queue *queue, uint64_t bits,
                                 unsigned count)
{
    while (count > 0) {
        const unsigned part = count < 32 ? count : 32;
        queue->bits |= low_bits(bits, part) << queue->count;
        queue->count += part;
        if (queue->count >= 32) {
            buffer_put_fixed(out, (uint32_t)queue->bits, 4);
            *queue = (struct bit_queue){queue->bits >> 32, queue->count - 32};
        }
        bits >>= part;
        count -= part;
    }
}

static inline void code_flush_bits(struct buffer *out, struct bit_queue *queue)
{
    for (unsigned done = 0; done < queue->count; done += 8)
        buffer_put_byte(out, (uint8_t)(queue->bits >> done));
    *queue = (struct bit_queue){0};
}

static inline uint64_t code_get_bits(struct cursor *in, struct bit_queue *queue, unsigned count)
{
    uint64_t bits = 0;
    for (unsigned done = 0; done < count;) {
        const unsigned part = count - done < 32 ? count - done : 32;
        for (; queue->count < part; queue->count += 8)
            queue->bits |= (uint64_t)cursor_u8(in) << queue->count;
        bits |= low_bits(queue->bits, part) << done;
        *queue = (struct bit_queue){queue->bits >> part, queue->count - part};
        done += part;
    }
    return bits;
}

/*
 * A number that is expected to have about `order` bits: how many more it has, in unary, and then
 * its bits, without a leading one that the count implies.
 */
static inline void code_put_scaled(struct buffer *out, struct bit_queue *queue, uint64_t value,
                                   unsigned order)
{
    const unsigned excess = bit_length(value >> order);
    code_put_bits(out, queue, 0, excess);
    code_put_bits(out, queue, value << 1 | 1, excess ? order + excess : order + 1);
}

static inline uint64_t code_get_scaled(struct cursor *in, struct bit_queue *queue, unsigned order)
{
    unsigned length = order;
    while (code_get_bits(in, queue, 1) == 0) {
        if (++length > 64) {
            cursor_fail(in);
            return 0;
        }
    }
    if (length == order)
        return code_get_bits(in, queue, order);
    return UINT64_C(1) << (length - 1) | code_get_bits(in, queue, length - 1);
}
