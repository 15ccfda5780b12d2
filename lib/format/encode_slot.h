/* These steps choose each slot's mode and find the token. They are inline: all samples take them.
 */
#pragma once

#include "lib/format/encoder_state.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))

static inline unsigned varint_size(uint64_t value)
{
    return (bit_length(value | 1) + 6) / 7;
}

/* The mode that needs no column, or MODE_COUNT. */
static ALWAYS_INLINE unsigned find_implied_number(const struct encoder *encoder, int32_t tid,
                                                  const struct cell *cell, uint64_t value)
{
    if (value - cell->value == cell->value - cell->earlier)
        return MODE_STRIDE;
    if (value == (uint32_t)tid)
        return MODE_THREAD;
    const struct model_event *previous = encoder->model.previous;
    const uint32_t count = previous ? previous->layout->slot_count : 0;
    for (uint32_t back = 0; back < MIN(count, MODE_COUNT - MODE_COPY); back++)
        if (previous->latest[count - 1 - back] == value)
            return MODE_COPY + back;
    return MODE_COUNT;
}

/* The shortest of the modes that spell a number out, with what to write. */
static inline unsigned choose_spelling(uint64_t value, uint64_t in_row, uint64_t latest,
                                       uint64_t *operand)
{
    const uint64_t delta = zigzag_encode(value - in_row);
    const uint64_t near = zigzag_encode(value - latest);
    const bool is_near = varint_size(near) < varint_size(delta);
    const uint64_t difference = is_near ? near : delta;
    const bool is_plain = varint_size(value) <= varint_size(difference);
    *operand = is_plain ? value : difference;
    return is_plain ? MODE_PLAIN : MODE_DELTA + is_near;
}

static ALWAYS_INLINE void put_mode(struct model_event *event, uint32_t index, unsigned mode)
{
    if (index >= SHAPE_SLOTS)
        buffer_put_byte(&event->columns[index], (uint8_t)mode);
}

/* Encodes a number or known reference that differs from its cell's value. Returns its mode. */
static ALWAYS_INLINE unsigned put_change(struct encoder *encoder, struct model_event *event,
                                         uint32_t index, struct cell *cell, uint64_t value,
                                         int32_t tid, bool is_reference)
{
    const uint64_t latest = event->latest[index];
    const struct cell before = *cell;
    uint64_t *cache = &event->caches[index * CACHE_SIZE];
    const bool is_cached = cache[cache_place(value)] == value;
    cell_change(cell, cache, value);

    unsigned mode = value == before.earlier ? MODE_EARLIER
                    : value == latest       ? MODE_LATEST
                    : is_reference          ? MODE_COUNT
                                            : find_implied_number(encoder, tid, &before, value);
    struct buffer *column = &event->columns[index];
    uint64_t operand;
    if (mode != MODE_COUNT) {
        put_mode(event, index, mode);
    } else if (is_cached) {
        put_mode(event, index, mode = MODE_CACHED);
        buffer_put_byte(column, cache_place(value));
    } else if (is_reference) {
        put_mode(event, index, mode = MODE_PLAIN);
        code_put_index(column, (uint32_t)value);
    } else {
        put_mode(event, index, mode = choose_spelling(value, before.value, latest, &operand));
        buffer_put_varint(column, operand);
    }
    return mode;
}

static inline uint64_t shape_of(uint32_t index, unsigned mode)
{
    return index < SHAPE_SLOTS ? (uint64_t)mode << (MODE_BITS * (index + 1)) : 0;
}

/* For a token that is not among the recent ones. */
uint32_t encode_rare_token(struct encoder *encoder, struct recent_token *recent, bool key_is_new);

/* The code of the token, which is defined if need be. MAP_MISSING without memory. */
static ALWAYS_INLINE uint32_t find_code(struct encoder *encoder, uint32_t context, uint64_t shape,
                                        bool key_is_new)
{
    const uint64_t hash = (shape * 31 + context) * UINT64_C(0x9e3779b97f4a7c15);
    struct recent_token *recent = &encoder->recent_tokens[hash >> (64 - RECENT_TOKEN_BITS)];
    if (recent->shape == shape && recent->context == context)
        return CODE_FIRST_TOKEN + recent->token;
    *recent = (struct recent_token){.shape = shape, .context = context};
    return encode_rare_token(encoder, recent, key_is_new);
}

static inline uint64_t load_plain(const uint8_t *payload, const struct slot *slot)
{
    return load_integer(payload + slot->offset, 8, HOST_IS_BIG_ENDIAN) >> slot->shift & slot->mask;
}

/*
 * A plain event, such as a system call, from the thread that is already running takes a shorter way
 * to the same bytes. Returns the token's code, or MAP_MISSING without memory.
 */
static ALWAYS_INLINE uint32_t put_plain_sample(struct encoder *encoder, struct model_event *event,
                                               const uint8_t *payload, int32_t tid)
{
    struct model *model = &encoder->model;
    const uint64_t key = load_plain(payload, &event->key);
    const struct recent_context *recent = &event->recent_contexts[key % RECENT_CONTEXTS];
    if (recent->key != key && model_find_context(model, event, key) == MAP_MISSING)
        return MAP_MISSING;
    struct cell *row = &model->cells.items[recent->row];
    const struct layout *layout = event->layout;
    const uint32_t count = layout->slot_count;
    uint64_t *current = event->current;
    uint64_t shape = 0;
    /* Unrolled, each slot has branches of its own, whose patterns the processor learns. */
#pragma GCC unroll 15
    for (uint32_t i = 0; i < SHAPE_SLOTS; i++) {
        if (i == count)
            break;
        const uint64_t value = current[i] = load_plain(payload, &layout->slots[i]);
        if (__builtin_expect(value != row[i].value, 0))
            shape |= shape_of(i, put_change(encoder, event, i, &row[i], value, tid, false));
    }
    return find_code(encoder, recent->context, shape, false);
}

static ALWAYS_INLINE bool is_plain(const struct model_event *event, size_t payload_size)
{
    return event && event->layout->is_plain && payload_size >= event->layout->payload_size;
}

static ALWAYS_INLINE bool is_running(const struct encoder *encoder, int32_t tid)
{
    const struct model_thread *thread = &encoder->model.threads.items[encoder->cpu->thread];
    return thread->tid == tid && thread->used_in == encoder->block_number;
}
