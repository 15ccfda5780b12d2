/*
 * A layout says how an event's samples become rows of 64-bit slots. It is worked out once, so that
 * encoding need not interpret fields. Each slot has a column of its own in a block.
 */
#pragma once

#include "lib/format/event.h"

#define LAYOUT_MAX_SLOTS (5 + EVENT_MAX_COUNTS + EVENT_MAX_VALUES)
#define SHAPE_SLOTS 15 /* a token holds this many slots' modes; the rest are in their columns */

enum slot_kind {
    SLOT_NUMBER, /* in the payload, not sign-extended */
    SLOT_ADDRESS,
    SLOT_PERIOD,
    SLOT_COUNT,
    /* The rest hold references: to a text, or to a node of the tree of stacks. */
    SLOT_BYTES,
    SLOT_IP,
    SLOT_KERNEL_STACK,
    SLOT_USER_STACK,
};

struct slot {
    uint8_t kind; /* enum slot_kind */
    /* A number is the eight bytes at `offset`, shifted right and masked. */
    uint8_t shift;
    uint16_t index; /* among the sample's values or counts */
    uint32_t offset;
    uint64_t mask;
    const struct field *field;
};

enum key_kind {
    KEY_NONE,
    KEY_IN_TOKEN, /* `key` is part of the token, and has no column */
    KEY_IN_SLOT,  /* the last of the thread's slots is the key */
};

struct layout {
    const struct event_description *event;
    enum key_kind key_kind;
    struct slot key;
    bool switches_thread; /* the key is the thread that runs next */
    const struct field *thread_id;
    uint32_t payload_size; /* that reading the numbers needs */
    /* Only numbers in this machine's byte order, all of the key's row, and no ip or pid. */
    bool is_plain;

    /* The first slots are predicted from the thread's last sample, the rest from the key's. */
    uint32_t thread_slots;
    uint32_t slot_count;
    struct slot slots[];
};

/* The caller frees it. NULL without memory. */
struct layout *layout_new(const struct event_description *event, bool big_endian);

static inline bool slot_is_reference(const struct slot *slot)
{
    return slot->kind >= SLOT_BYTES;
}
