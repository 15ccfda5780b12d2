/* Decodes the walker's record of a thread's Python frames, none of which is trusted. */
#pragma once

#include "lib/runtime/python_lines.h"
#include "lib/runtime/python_record.h"
#include "lib/runtime/runtime.h"

struct python_stack {
    uint64_t sp;
    uint64_t evaluator;
    bool is_whole;
    bool has_places; /* otherwise each frame has a call of the evaluator to itself */
    uint32_t depth;
    uint64_t frames[PYTHON_MAX_FRAMES]; /* innermost first */
    /* At the outermost frame that a call of the evaluator runs, an address in that call's frame. */
    uint64_t places[PYTHON_MAX_FRAMES];
};

#define PYTHON_MADE_BITS 10

/* Makes what stands for a call in a stack, and remembers that. Zeroed but for the first two. */
struct python_frame_maker {
    uint64_t (*make)(void *context, const struct runtime_call *call); /* the texts are UTF-8 */
    void *context;
    uint64_t round; /* raise it when what was made is no longer valid */
    struct {
        uint64_t key;
        uint64_t frame;
    } made[1 << PYTHON_MADE_BITS];
};

/* Keeps the record's line tables. At anything malformed the stack ends, and is not whole. */
void python_stack_parse(struct bytes record, struct python_lines *lines,
                        struct python_frame_maker *maker, struct python_stack *stack);
