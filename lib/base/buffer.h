/*
 * Bytes being written, little-endian. A failed allocation sets `failed` and turns later writes
 * into nothing, so a writer checks once, at the end. A zeroed buffer is empty.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define VARINT_MAX_SIZE 10

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

/* Bytes that belong to someone else. */
struct bytes {
    const uint8_t *data;
    size_t size;
};

void buffer_free(struct buffer *buffer);
bool buffer_grow(struct buffer *buffer, size_t extra);

void buffer_put(struct buffer *buffer, const void *data, size_t size);
void buffer_put_fixed(struct buffer *buffer, uint64_t value, size_t size);
/* A varint length, then the bytes. */
void buffer_put_sized(struct buffer *buffer, const void *data, size_t size);
/* Leaves a NUL after the text, which `size` does not count. */
void buffer_printf(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){buffer->data, buffer->size};
}

static inline void buffer_clear(struct buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

static inline bool buffer_reserve(struct buffer *buffer, size_t extra)
{
    return buffer->capacity - buffer->size >= extra || buffer_grow(buffer, extra);
}

static inline void buffer_put_byte(struct buffer *buffer, uint8_t value)
{
    if (buffer_reserve(buffer, 1))
        buffer->data[buffer->size++] = value;
}

static inline void buffer_put_varint(struct buffer *buffer, uint64_t value)
{
    if (!buffer_reserve(buffer, VARINT_MAX_SIZE))
        return;
    uint8_t *next = buffer->data + buffer->size;
    for (; value >= 0x80; value >>= 7)
        *next++ = (uint8_t)(value | 0x80);
    *next++ = (uint8_t)value;
    buffer->size = (size_t)(next - buffer->data);
}

/* Maps a two's complement difference to a number that is small when it is near zero. */
static inline uint64_t zigzag_encode(uint64_t difference)
{
    return (difference << 1) ^ (0 - (difference >> 63));
}

static inline void buffer_put_difference(struct buffer *buffer, uint64_t value, uint64_t base)
{
    buffer_put_varint(buffer, zigzag_encode(value - base));
}
