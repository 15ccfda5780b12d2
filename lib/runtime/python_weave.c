#include "lib/runtime/python_weave.h"

#define NOWHERE UINT32_MAX

/* The stack being woven. */
struct weaving {
    const struct unwound *native;
    const bool *is_evaluator;
    uint32_t next; /* the first native frame that is not in it yet */
    uint64_t *frames;
    uint32_t depth;
    bool is_full;
};

static void put(struct weaving *woven, uint64_t frame)
{
    woven->is_full |= woven->depth == UNWIND_MAX_FRAMES || frame == 0;
    if (!woven->is_full)
        woven->frames[woven->depth++] = frame;
}

static void put_native_until(struct weaving *woven, uint32_t end)
{
    for (; woven->next < end; woven->next++)
        put(woven, woven->native->stack.frames[woven->next]);
}

static uint32_t next_evaluator(const struct weaving *woven, uint32_t from)
{
    for (uint32_t i = from; i < woven->native->stack.depth; i++)
        if (woven->is_evaluator[i])
            return i;
    return NOWHERE;
}

/* The native frame that holds the address or, past the copy of the stack, the next evaluator. */
static uint32_t find_holder(const struct weaving *woven, uint64_t address)
{
    const uint64_t *pointers = woven->native->stack_pointers;
    uint32_t i = woven->next;
    for (; address && i + 1 < woven->native->stack.depth && pointers[i] && pointers[i + 1]; i++)
        if (pointers[i] <= address && address < pointers[i + 1])
            return i;
    return next_evaluator(woven, i);
}

/*
 * Each group takes the place of its evaluator. Past the end of a truncated native stack only
 * Python's frames are left. Any other group without a place stays beside the one that it called.
 */
static void put_groups(struct weaving *woven, const struct python_stack *stack, uint32_t evaluators)
{
    const bool is_counted = !stack->has_places && stack->is_whole && woven->native->is_whole;
    /* An evaluator that is just beginning or ending has no frame. It can only be the innermost. */
    for (; is_counted && evaluators > stack->depth; evaluators--)
        put_native_until(woven, next_evaluator(woven, woven->next) + 1);

    for (uint32_t first = 0, end = 1; first < stack->depth; first = end++) {
        while (end < stack->depth &&
               (stack->has_places ? !stack->places[end - 1]
                                  : is_counted && first == 0 && stack->depth - end >= evaluators))
            end++;
        const uint32_t place = find_holder(woven, stack->places[end - 1]);
        if (place != NOWHERE) {
            put_native_until(woven, place);
            woven->next++;
        } else if (!woven->native->is_whole) {
            put_native_until(woven, woven->native->stack.depth);
        } else if (woven->depth == 0) {
            continue;
        }
        for (uint32_t i = first; i < end; i++)
            put(woven, stack->frames[i]);
    }
}

uint32_t python_weave(const struct python_stack *stack, const struct unwound *native,
                      const bool *is_evaluator, uint64_t *frames, bool *is_whole)
{
    struct weaving woven = {native, is_evaluator, .frames = frames};
    uint32_t evaluators = 0;
    for (uint32_t i = 0; i < native->stack.depth; i++)
        evaluators += is_evaluator[i];
    put_groups(&woven, stack, evaluators);
    if (woven.depth == 0)
        return 0;
    /* With Python's outer frames missing, the native ones would pass for callers. */
    if (stack->is_whole)
        put_native_until(&woven, native->stack.depth);
    *is_whole = native->is_whole && stack->is_whole && !woven.is_full;
    return woven.depth;
}
