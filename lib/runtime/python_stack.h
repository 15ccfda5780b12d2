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

/* What stands for the call in a stack. Its texts are UTF-8, and last until it returns. */
typedef uint64_t python_frame_maker(void *context, const struct runtime_call *call);

/* Keeps the record's line tables. At anything malformed the stack ends, and is not whole. */
void python_stack_parse(struct bytes record, struct python_lines *lines, python_frame_maker *make,
                        void *context, struct python_stack *stack);
