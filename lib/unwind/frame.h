/* What is known of a thread in one of its frames, with the copy of its stack. */
#pragma once

#include "lib/base/cursor.h"
#include "lib/unwind/machine.h"

struct frame_state {
    uint64_t registers[MACHINE_MAX_REGISTERS];
    uint64_t known; /* a bit for each register */
    uint64_t pc;
    bool is_return; /* pc follows a call; otherwise the thread was stopped there */
    uint64_t stack_address;
    struct bytes stack;
};

static inline bool frame_knows(const struct frame_state *state, uint64_t number)
{
    return number < MACHINE_MAX_REGISTERS && state->known >> number & 1;
}

static inline void frame_set(struct frame_state *state, unsigned number, uint64_t value)
{
    state->registers[number] = value;
    state->known |= UINT64_C(1) << number;
}

static inline void frame_forget(struct frame_state *state, unsigned number)
{
    state->known &= ~(UINT64_C(1) << number);
}

/* False if those eight bytes are not in the copy. Both machines are little-endian. */
static inline bool frame_read(const struct frame_state *state, uint64_t address, uint64_t *value)
{
    struct cursor stack = cursor_over(state->stack.data, state->stack.size);
    cursor_take(&stack, address - state->stack_address);
    const uint64_t word = cursor_u64(&stack);
    if (!stack.failed)
        *value = word;
    return !stack.failed;
}

/* In an epilogue a rule may still name a slot below the copy, whose register has been popped. */
static inline void frame_restore(struct frame_state *state, unsigned number, uint64_t address)
{
    uint64_t value;
    if (frame_read(state, address, &value))
        frame_set(state, number, value);
    else if (state->is_return || address >= state->stack_address)
        frame_forget(state, number);
}
