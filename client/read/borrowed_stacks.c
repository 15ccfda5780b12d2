#include "client/read/borrowed_stacks.h"

struct lent_stack {
    uint32_t addresses; /* in the dictionary */
    bool in_kernel;
    bool is_cut;
};

void borrowed_stacks_release(struct borrowed_stacks *stacks)
{
    range_index_release(&stacks->by_thread);
    dictionary_free(&stacks->addresses);
    ARRAY_FREE(&stacks->lent);
    ARRAY_FREE(&stacks->joined);
}

uint64_t borrowed_stacks_weight(const struct borrowed_stacks *stacks)
{
    return range_index_weight(&stacks->by_thread) + ARRAY_WEIGHT(&stacks->lent) +
           stacks->addresses.bytes_held + 2 * map_weight(&stacks->addresses.by_hash);
}

int borrowed_stacks_add(struct borrowed_stacks *stacks, const struct sample *reference,
                        const struct raw_stack *raw)
{
    /* What the kernel was doing for a thread a moment earlier says nothing of this sample. */
    const bool in_kernel = raw->user.depth == 0;
    const struct stack part = in_kernel ? raw->kernel : raw->user;
    const struct lent_stack lent = {
        dictionary_add(&stacks->addresses, part.frames, part.depth * sizeof *part.frames),
        in_kernel, raw->is_cut};
    if (lent.addresses == MAP_MISSING || !ARRAY_PUSH(&stacks->lent, lent))
        return -ENOMEM;
    return range_index_add(&stacks->by_thread, (uint32_t)reference->tid, reference->time, 1,
                           ALL_TIME, stacks->lent.count - 1);
}

int borrowed_stacks_finish(struct borrowed_stacks *stacks)
{
    return range_index_finish(&stacks->by_thread);
}

static const struct lent_stack *find_nearest(const struct borrowed_stacks *stacks,
                                             const struct sample *sample)
{
    const struct range_list list = range_index_list(&stacks->by_thread, (uint32_t)sample->tid);
    const size_t rank = range_list_rank(list, sample->time);
    const struct thread_note *thread = segment_thread(sample->segment, sample->tid, sample->time);
    const struct lent_stack *nearest = NULL;
    uint64_t least = BORROW_MAX_DISTANCE;
    for (size_t i = rank ? rank - 1 : 0; i <= rank && i < list.count; i++) {
        const uint64_t time = list.ranges[i].start;
        const uint64_t distance = MAX(time, sample->time) - MIN(time, sample->time);
        if (distance < least && segment_thread(sample->segment, sample->tid, time) == thread) {
            least = distance;
            nearest = &stacks->lent.items[list.ranges[i].item];
        }
    }
    return nearest;
}

/* If the borrowed stack includes the sample's own function, finds where its callers begin. */
static int find_callers(const struct sample *sample, bool in_kernel, const uint64_t *frames,
                        size_t depth, size_t *first_caller)
{
    struct segment_state *state = sample->segment->state;
    struct code_address code = {sample->pid, in_kernel, false, sample->ip};
    struct frame own, other;
    if (segment_name_frame(state, code, sample->time, &own, &ALL_TIME) < 0)
        return -ENOMEM;
    *first_caller = 0;
    for (size_t i = 0; own.function->name && i < depth && !*first_caller; i++) {
        code.address = frames[i];
        code.is_return = i > 0;
        if (segment_name_frame(state, code, sample->time, &other, &ALL_TIME) < 0)
            return -ENOMEM;
        *first_caller = other.function == own.function ? i + 1 : 0;
    }
    return 0;
}

int borrowed_stacks_lend(struct borrowed_stacks *stacks, const struct sample *sample,
                         struct raw_stack *raw)
{
    const struct lent_stack *lent = find_nearest(stacks, sample);
    if (!lent || (lent->in_kernel && raw->user.depth > 0))
        return 0;
    const struct bytes *addresses = dictionary_at(&stacks->addresses, lent->addresses);
    size_t depth = addresses->size / sizeof(uint64_t);
    if (!ARRAY_RESERVE(&stacks->joined, depth + 1))
        return -ENOMEM;
    uint64_t *frames = stacks->joined.items + 1;
    memcpy(frames, addresses->data, addresses->size);

    struct stack *part = lent->in_kernel ? &raw->kernel : &raw->user;
    if (part->depth > 0) {
        size_t skipped;
        if (find_callers(sample, lent->in_kernel, frames, depth, &skipped) < 0)
            return -ENOMEM;
        /* The reference's leaf will now be taken for a return address. */
        frames[0]++;
        frames = frames + skipped - 1;
        depth = depth - skipped + 1;
        frames[0] = sample->ip;
    }
    *part = (struct stack){frames, (uint32_t)depth};
    raw->is_cut = lent->is_cut;
    return 1;
}
