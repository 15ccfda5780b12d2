#include "client/read/stack_cache.h"

#include <xxhash.h>

#define CHUNK_SIZE (32U << 10)
#define FRAME_SLOT_BITS 12
#define STACKS_WORTH_FRAME_SLOTS 256

struct cached_stack {
    struct call_stack *stack;
    struct interval holds;
    uint32_t unwound; /* as in its raw stack */
};

/* Stacks that differ share most of their frames. A new one takes its slot from the last. */
struct cached_frame {
    struct frame frame;
    struct interval holds; /* empty in a free slot */
    int32_t owner;
    bool is_return;
};

void stack_cache_release(struct stack_cache *cache)
{
    ARRAY_FOR_EACH(chunk, &cache->chunks)
        free(*chunk);
    ARRAY_FREE(&cache->chunks);
    ARRAY_FREE(&cache->stacks);
    ARRAY_FREE(&cache->unwound);
    map_free(&cache->by_key);
    free(cache->frames);
    *cache = (struct stack_cache){0};
}

uint64_t stack_cache_weight(const struct stack_cache *cache)
{
    return cache->chunk_bytes + ARRAY_WEIGHT(&cache->stacks) + map_weight(&cache->by_key) +
           (cache->frames ? sizeof *cache->frames << FRAME_SLOT_BITS : 0);
}

void stack_cache_outline(const struct sample *sample, const struct stored_sample *stored,
                         struct raw_stack *raw)
{
    const uint32_t flags = sample->description->flags;
    *raw = (struct raw_stack){0};
    if (flags & EVENT_HAS_STACK)
        *raw = (struct raw_stack){.kernel = stored->kernel_stack, .user = stored->user_stack};
    if (flags & EVENT_IS_UNWOUND) {
        const uint32_t leaf =
            segment_notes_leaf(sample->segment->state, sample->cpu, sample->sequence);
        /* The kernel's own threads have no user stack to lose. */
        raw->is_cut = leaf != MAP_MISSING ? leaf % 2
                                          : !sample->in_kernel || raw->user.depth > 0 ||
                                                sample->process->executable;
        raw->unwound = leaf != MAP_MISSING ? leaf / 2 : 0;
    }
    struct stack *innermost = stored->in_kernel ? &raw->kernel : &raw->user;
    if (innermost->depth == 0)
        *innermost = (struct stack){&stored->ip, 1};
}

static int walk_unwound(struct stack_cache *cache, const struct segment_state *state,
                        struct raw_stack *raw)
{
    if (raw->unwound == 0)
        return 0;
    cache->unwound.count = 0;
    uint32_t index = map_get(&state->frame_by_id, raw->unwound, 0);
    for (; index < OUTERMOST_FRAME && cache->unwound.count < SAMPLE_MAX_FRAMES;
         index = state->frames.items[index].caller)
        if (!ARRAY_PUSH(&cache->unwound, state->frames.items[index].address))
            return -ENOMEM;
    raw->is_cut |= index != OUTERMOST_FRAME;
    raw->unwound = 0;
    if (cache->unwound.count > 0)
        raw->user = (struct stack){cache->unwound.items, (uint32_t)cache->unwound.count};
    return 0;
}

int stack_cache_gather(struct stack_cache *cache, const struct sample *sample,
                       const struct stored_sample *stored, struct raw_stack *raw)
{
    stack_cache_outline(sample, stored, raw);
    return walk_unwound(cache, sample->segment->state, raw);
}

uint64_t raw_stack_key(const struct raw_stack *raw)
{
    const uint64_t kernel = XXH3_64bits(raw->kernel.frames, raw->kernel.depth * sizeof(uint64_t));
    if (raw->unwound)
        return kernel + (2 * (uint64_t)raw->unwound + raw->is_cut);
    return XXH3_64bits_withSeed(raw->user.frames, raw->user.depth * sizeof(uint64_t), kernel);
}

static bool has_addresses(const struct frame *frames, struct stack addresses)
{
    for (uint32_t i = 0; i < addresses.depth; i++)
        if (frames[i].address != addresses.frames[i])
            return false;
    return true;
}

static bool is_same(const struct cached_stack *cached, const struct raw_stack *raw)
{
    const struct call_stack *stack = cached->stack;
    if (cached->unwound != raw->unwound || stack->kernel_depth != raw->kernel.depth ||
        stack->is_cut != raw->is_cut || !has_addresses(stack->frames, raw->kernel))
        return false;
    return raw->unwound || (stack->depth == raw->kernel.depth + raw->user.depth &&
                            has_addresses(stack->frames + stack->kernel_depth, raw->user));
}

static struct call_stack *allocate(struct stack_cache *cache, uint32_t depth)
{
    const size_t size = sizeof(struct call_stack) + depth * sizeof(struct frame);
    if (size > cache->left_in_chunk) {
        const size_t chunk_size = MAX(size, CHUNK_SIZE);
        uint8_t *chunk = malloc(chunk_size);
        if (!chunk || !ARRAY_PUSH(&cache->chunks, chunk)) {
            free(chunk);
            return NULL;
        }
        cache->left_in_chunk = chunk_size;
        cache->chunk_bytes += chunk_size;
    }
    cache->left_in_chunk -= size;
    return (void *)(cache->chunks.items[cache->chunks.count - 1] + cache->left_in_chunk);
}

static int name_frame(struct stack_cache *cache, struct segment_state *state,
                      struct code_address code, uint64_t time, struct frame *frame,
                      struct interval *holds)
{
    if (!cache->frames)
        return segment_name_frame(state, code, time, frame, holds);
    const int32_t owner = code.in_kernel ? INT32_MIN : code.pid;
    const uint64_t hash =
        (code.address + ((uint64_t)(uint32_t)owner << 32)) * UINT64_C(0x9e3779b97f4a7c15);
    struct cached_frame *slot = &cache->frames[hash >> (64 - FRAME_SLOT_BITS)];
    if (slot->frame.address != code.address || slot->owner != owner ||
        slot->is_return != code.is_return || !interval_holds(slot->holds, time)) {
        struct cached_frame named = {
            .holds = ALL_TIME, .owner = owner, .is_return = code.is_return};
        if (segment_name_frame(state, code, time, &named.frame, &named.holds) < 0)
            return -ENOMEM;
        *slot = named;
    }
    *frame = slot->frame;
    *holds =
        (struct interval){MAX(holds->from, slot->holds.from), MIN(holds->until, slot->holds.until)};
    return 0;
}

static int name_frames(struct stack_cache *cache, struct segment_state *state,
                       struct stack addresses, struct code_address code, uint64_t time,
                       struct frame *frames, struct interval *holds)
{
    for (uint32_t i = 0; i < addresses.depth; i++) {
        code.address = addresses.frames[i];
        code.is_return = i > 0;
        if (name_frame(cache, state, code, time, &frames[i], holds) < 0)
            return -ENOMEM;
    }
    return 0;
}

struct call_stack *stack_cache_name(struct stack_cache *cache, struct segment_state *state,
                                    const struct raw_stack *given, uint64_t key, int32_t pid,
                                    uint64_t time)
{
    const uint32_t owner = (uint32_t)(given->user.depth || given->unwound ? pid : KERNEL_PID);
    const uint32_t index = map_get(&cache->by_key, key, owner);
    if (index != MAP_MISSING) {
        const struct cached_stack *cached = &cache->stacks.items[index];
        if (interval_holds(cached->holds, time) && is_same(cached, given))
            return cached->stack;
    }

    struct raw_stack whole = *given, *raw = &whole;
    if (walk_unwound(cache, state, raw) < 0)
        return NULL;
    if (!cache->frames && cache->stacks.count >= STACKS_WORTH_FRAME_SLOTS &&
        !(cache->frames = calloc(1U << FRAME_SLOT_BITS, sizeof *cache->frames)))
        return NULL;
    const uint32_t depth = raw->kernel.depth + raw->user.depth;
    struct call_stack *stack = allocate(cache, depth);
    if (!stack)
        return NULL;
    *stack = (struct call_stack){0, depth, raw->kernel.depth, raw->is_cut};
    struct interval holds = ALL_TIME;
    if (name_frames(cache, state, raw->kernel, (struct code_address){.in_kernel = true}, time,
                    stack->frames, &holds) < 0 ||
        name_frames(cache, state, raw->user, (struct code_address){.pid = pid}, time,
                    stack->frames + raw->kernel.depth, &holds) < 0 ||
        !ARRAY_PUSH(&cache->stacks, (struct cached_stack){stack, holds, given->unwound}) ||
        !map_put(&cache->by_key, key, owner, (uint32_t)cache->stacks.count - 1))
        return NULL;
    return stack;
}
