/*
 * Decodes as much of an x86-64 or arm64 instruction as unwinding needs: its size, where it leads,
 * and what it does to the stack pointer, the frame pointer and the link register.
 */
#pragma once

#include "lib/base/buffer.h"
#include "lib/unwind/machine.h"

enum instruction_flow {
    FLOW_UNKNOWN, /* it is no instruction, traps, or jumps to a place that it works out */
    FLOW_NEXT,
    FLOW_BRANCH, /* to `target`, or to the next */
    FLOW_JUMP,
    FLOW_CALL,
    FLOW_INDIRECT_CALL,
    FLOW_RETURN,
    FLOW_STUB, /* a jump through the GOT, which leaves the function as a return does */
};

enum stack_source {
    STACK_KEPT,
    STACK_FROM_FP, /* sp = fp + `source_offset` */
    STACK_LOST,
    STACK_TO_FP, /* fp = sp + `source_offset` */
};

/* The effects happen in the order of the members. */
struct instruction {
    uint8_t size;
    enum instruction_flow flow;
    uint64_t target; /* an offset in the file */

    enum stack_source source;
    int32_t source_offset;

    /* It stores or loads these in consecutive words, from sp + `slot`. */
    bool is_load;
    uint8_t moved_count;
    uint8_t moved[2];
    int32_t slot;

    int32_t sp_change;
};

static inline bool instruction_is_call(const struct instruction *instruction)
{
    return instruction->flow == FLOW_CALL || instruction->flow == FLOW_INDIRECT_CALL;
}

/* The one at an offset in the bytes of a whole file. */
struct instruction instruction_at(const struct machine *machine, struct bytes file,
                                  uint64_t offset);
/* The call that ends just before the offset. Its flow is FLOW_UNKNOWN if there is none. */
struct instruction instruction_call_before(const struct machine *machine, struct bytes file,
                                           uint64_t offset);
