/* A sample as it goes into the encoder and comes out of the decoder. */
#pragma once

#include "lib/format/event.h"

#define SAMPLE_MAX_FRAMES 8192 /* in each of its two stacks; the outermost are cut beyond */
#define NO_PID (-1)

/* A guest's addresses mean nothing on its host, so its samples get this one, in the kernel. */
#define GUEST_ADDRESS UINT64_C(0x10)
#define GUEST_PATH "[guest]"

/*
 * Records overtake one another on their way into a ring. A writer moves each drain's lower bound
 * back by the first allowance; a reader widens the bounds that timed records give by the second.
 */
#define DRAIN_ALLOWANCE UINT64_C(100000)
#define ANCHOR_ALLOWANCE UINT64_C(25000)

/* Leaf first, without perf's context markers. */
struct stack {
    const uint64_t *frames;
    uint32_t depth;
};

/* Only what the event's flags and time resolution call for is read or set. */
struct stored_sample {
    uint32_t event; /* index in the stream */
    int32_t pid;    /* comes out as NO_PID without EVENT_HAS_PID */
    int32_t tid;
    bool in_kernel;  /* of the ip */
    uint64_t time;   /* comes out rounded down to the event's resolution */
    uint64_t period; /* comes out as the event's without EVENT_HAS_PERIOD */
    uint64_t ip;
    uint64_t address;
    struct stack kernel_stack;
    struct stack user_stack;
    const uint64_t *counts; /* the event's `counted` of them */
    union {
        struct bytes payload;            /* going in: as the kernel wrote it */
        const union field_value *values; /* coming out: see field.first_value */
    };
};
