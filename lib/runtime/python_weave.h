/*
 * Puts Python's frames into a native stack. One call of the evaluator runs a group of them, and the
 * group takes that call's place. From 3.11 each group comes with an address in the call's frame.
 * Before that each frame is a group, and they are matched by counting.
 */
#pragma once

#include "lib/runtime/python_stack.h"

/*
 * `is_evaluator` has an item for each native frame. Fills at most UNWIND_MAX_FRAMES `frames`, and
 * returns how many; or 0 if none of Python's has a place.
 */
uint32_t python_weave(const struct python_stack *stack, const struct unwound *native,
                      const bool *is_evaluator, uint64_t *frames, bool *is_whole);
