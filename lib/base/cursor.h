/*
 * The one way to read bytes from a ring, file or socket. Reading past the end sets `failed` and
 * gives zeros from then on, so a parser checks once, before it trusts what it read.
 */
#pragma once

#include "lib/base/buffer.h"

#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

struct cursor {
    const uint8_t *next;
    size_t left;
    bool big_endian; /* of fixed-width integers */
    bool failed;
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
    return (struct cursor){.next = data, .left = size};
}

/* For the kernel's records, which are in this machine's byte order. */
static inline struct cursor cursor_over_native(const void *data, size_t size)
{
    return (struct cursor){.next = data, .left = size, .big_endian = HOST_IS_BIG_ENDIAN};
}

static inline void cursor_fail(struct cursor *cursor)
{
    cursor->failed = true;
    cursor->left = 0;
}

/* Steps over `size` bytes and returns them; check `failed`, since an empty cursor gives NULL. */
static inline const uint8_t *cursor_take(struct cursor *cursor, uint64_t size)
{
    if (size > cursor->left) {
        cursor_fail(cursor);
        return NULL;
    }
    const uint8_t *taken = cursor->next;
    if (size > 0)
        cursor->next += size;
    cursor->left -= (size_t)size;
    return taken;
}

/* An unsigned integer of 1, 2, 4 or 8 bytes, at any alignment. */
static inline uint64_t load_integer(const uint8_t *data, size_t size, bool big_endian)
{
    const bool swap = big_endian != HOST_IS_BIG_ENDIAN;
    uint16_t two;
    uint32_t four;
    uint64_t eight;
    switch (size) {
    case 8:
        memcpy(&eight, data, 8);
        return swap ? __builtin_bswap64(eight) : eight;
    case 4:
        memcpy(&four, data, 4);
        return swap ? __builtin_bswap32(four) : four;
    case 2:
        memcpy(&two, data, 2);
        return swap ? __builtin_bswap16(two) : two;
    default:
        return *data;
    }
}

/* Widens a signed integer of `size` bytes to 64 bits of two's complement. */
static inline uint64_t sign_extend(uint64_t value, size_t size)
{
    const uint64_t sign = UINT64_C(1) << (size * 8 - 1);
    return ((value & (sign | (sign - 1))) ^ sign) - sign;
}

static inline uint64_t cursor_fixed(struct cursor *cursor, size_t size)
{
    const uint8_t *data = cursor_take(cursor, size);
    return data ? load_integer(data, size, cursor->big_endian) : 0;
}

static inline uint8_t cursor_u8(struct cursor *cursor)
{
    return (uint8_t)cursor_fixed(cursor, 1);
}

static inline uint16_t cursor_u16(struct cursor *cursor)
{
    return (uint16_t)cursor_fixed(cursor, 2);
}

static inline uint32_t cursor_u32(struct cursor *cursor)
{
    return (uint32_t)cursor_fixed(cursor, 4);
}

static inline uint64_t cursor_u64(struct cursor *cursor)
{
    return cursor_fixed(cursor, 8);
}

static inline uint64_t cursor_varint(struct cursor *cursor)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint8_t byte = cursor_u8(cursor);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor_fail(cursor);
    return 0;
}

static inline uint64_t zigzag_decode(uint64_t code)
{
    return (code >> 1) ^ (0 - (code & 1));
}

/* Reads what buffer_put_difference wrote. */
static inline uint64_t cursor_difference(struct cursor *cursor, uint64_t base)
{
    return base + zigzag_decode(cursor_varint(cursor));
}

/* Takes `size` bytes as a cursor of their own. */
static inline struct cursor cursor_slice(struct cursor *cursor, uint64_t size)
{
    struct cursor slice = {.next = cursor_take(cursor, size), .big_endian = cursor->big_endian};
    slice.failed = cursor->failed;
    slice.left = cursor->failed ? 0 : (size_t)size;
    return slice;
}

/* Reads what buffer_put_sized wrote. */
static inline struct cursor cursor_sized(struct cursor *cursor)
{
    return cursor_slice(cursor, cursor_varint(cursor));
}

/* A NUL-terminated string, in place. Without a terminator it fails and gives "". */
static inline const char *cursor_string(struct cursor *cursor)
{
    const uint8_t *end = cursor->left ? memchr(cursor->next, 0, cursor->left) : NULL;
    if (!end) {
        cursor_fail(cursor);
        return "";
    }
    return (const char *)cursor_take(cursor, (size_t)(end - cursor->next) + 1);
}
