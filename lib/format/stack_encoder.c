#include "lib/format/stack_tree.h"

struct place {
    uint32_t file;
    uint64_t offset;
};

#define KERNEL_OWNER INT32_MIN

void stack_encoder_reset(struct stack_encoder *encoder)
{
    map_free(&encoder->node_by_frame);
    map_free(&encoder->page_by_number);
    map_free(&encoder->file_by_identity);
    map_free(&encoder->listed);
    ARRAY_FREE(&encoder->node_epochs);
    ARRAY_FREE(&encoder->newest_pages);
    free(encoder->recent);
    *encoder = (struct stack_encoder){.hints = encoder->hints, .segment = encoder->segment + 1};
    stack_encoder_begin_block(encoder);
}

void stack_encoder_release(struct stack_encoder *encoder)
{
    stack_encoder_reset(encoder);
    hints_release(&encoder->hints);
}

void stack_encoder_begin_block(struct stack_encoder *encoder)
{
    map_clear(&encoder->listed);
    encoder->block_epoch = ++encoder->epoch;
    encoder->block_stamp = encoder->hints.stamp += 2;
}

static bool bind(struct stack_encoder *encoder, const struct stack_sink *sink, struct hint *hint)
{
    hint->number = map_get(&encoder->file_by_identity, hint->file, 0);
    if (hint->number == MAP_MISSING) {
        hint->number = FILE_FIRST_BOUND + (uint32_t)encoder->file_by_identity.count;
        if (!map_put(&encoder->file_by_identity, hint->file, 0, hint->number))
            return false;
    }
    struct buffer *out = &sink->columns[COLUMN_BINDINGS];
    code_put_index(&sink->columns[COLUMN_CODES], CODE_BINDING);
    buffer_put_difference(out, (uint64_t)encoder->owner, (uint64_t)encoder->bound_owner);
    buffer_put_varint(out, hint->number);
    buffer_put_difference(out, hint->bias >> HINT_PAGE_BITS, encoder->bound_bias >> HINT_PAGE_BITS);
    encoder->bound_owner = encoder->owner;
    encoder->bound_bias = hint->bias;
    hint->bound_in = encoder->segment;
    encoder->epoch++;
    *sink->weight += ITEM_WEIGHT;
    return true;
}

static bool put_frame(struct stack_encoder *encoder, const struct stack_sink *sink,
                      struct place place)
{
    const uint64_t number = place.offset >> PAGE_BITS;
    const uint32_t page = map_get(&encoder->page_by_number, number, place.file);
    code_put_index(&sink->columns[COLUMN_PAGES], page == MAP_MISSING ? 0 : page + 1);
    buffer_put_byte(&sink->columns[COLUMN_HIGH_BYTES], (uint8_t)(place.offset >> 8));
    buffer_put_byte(&sink->columns[COLUMN_LOW_BYTES], (uint8_t)place.offset);
    *sink->weight += ITEM_WEIGHT;
    if (page != MAP_MISSING)
        return true;

    while (encoder->newest_pages.count <= place.file)
        if (!ARRAY_PUSH(&encoder->newest_pages, 0))
            return false;
    uint64_t *newest = &encoder->newest_pages.items[place.file];
    buffer_put_varint(&sink->columns[COLUMN_PAGE_FILES], place.file);
    buffer_put_difference(&sink->columns[COLUMN_PAGE_NUMBERS], number, *newest);
    *newest = number;
    *sink->weight += ITEM_WEIGHT;
    return map_put(&encoder->page_by_number, number, place.file,
                   (uint32_t)encoder->page_by_number.count);
}

static bool list_use(struct stack_encoder *encoder, const struct stack_sink *sink,
                     struct address_use use)
{
    const uint32_t owner = (uint32_t)(use.in_kernel ? KERNEL_OWNER : encoder->owner);
    return map_get(&encoder->listed, use.address, owner) != MAP_MISSING ||
           (map_put(&encoder->listed, use.address, owner, 0) &&
            ARRAY_PUSH(&sink->block->addresses, use));
}

/* One stack, as it is encoded from its outermost frame inwards. */
struct descent {
    const struct stack_sink *sink;
    const struct hint_list *hints;
    struct address_use use; /* of the frame in hand */
    uint32_t left;          /* frames, with that one */
    uint32_t *branch;
};

/* Returns the frame's node, or MAP_MISSING without memory. */
static __attribute__((noinline)) uint32_t
encode_frame(struct stack_encoder *encoder, const struct descent *descent, uint32_t caller)
{
    const struct stack_sink *sink = descent->sink;
    const struct address_use use = descent->use;
    struct place place = {use.in_kernel       ? FILE_KERNEL
                          : use.address >> 32 ? FILE_USER
                                              : FILE_LOW,
                          use.address};
    uint64_t key = use.address;
    struct hint *hint = hints_find(descent->hints, use.address);
    if (hint) {
        if (hint->bound_in != encoder->segment && !bind(encoder, sink, hint))
            return MAP_MISSING;
        place = (struct place){hint->number, use.address - hint->bias};
        key = (uint64_t)place.file << HINT_OFFSET_BITS | place.offset;
    }

    const uint32_t subkey = caller << 2 | MIN(place.file, FILE_FIRST_BOUND);
    const uint32_t epoch = use.in_kernel ? encoder->block_epoch : encoder->epoch;
    uint32_t node = map_get(&encoder->node_by_frame, key, subkey);
    if (node != MAP_MISSING) {
        const bool is_listed = encoder->node_epochs.items[node - 1] == epoch;
        encoder->node_epochs.items[node - 1] = epoch;
        return is_listed || list_use(encoder, sink, use) ? node : MAP_MISSING;
    }
    if (*descent->branch == 0) {
        *descent->branch = descent->left << 1 | (caller != EMPTY_STACK);
        if (caller != EMPTY_STACK)
            code_put_index(&sink->columns[COLUMN_BRANCH_ROOTS], caller);
    }
    /* Listing an address twice costs less than finding out whether a new node's has been. */
    node = (uint32_t)encoder->node_epochs.count + 1;
    return ARRAY_PUSH(&encoder->node_epochs, epoch) &&
                   map_put(&encoder->node_by_frame, key, subkey, node) &&
                   put_frame(encoder, sink, place) && ARRAY_PUSH(&sink->block->addresses, use)
               ? node
               : MAP_MISSING;
}

/* It changes with each block, and whenever the process's hints change or are dropped. */
static uint32_t current_stamp(const struct stack_encoder *encoder, const struct hint_list *hints)
{
    if (!hints)
        return encoder->block_stamp - 1;
    /* Stamps wrap, so they are compared by their ages. */
    const uint32_t newest = encoder->hints.stamp;
    return newest - hints->stamp < newest - encoder->block_stamp ? hints->stamp
                                                                 : encoder->block_stamp;
}

uint32_t stack_encode(struct stack_encoder *encoder, const struct stack_sink *sink,
                      struct thread_use thread, bool in_kernel, struct stack stack,
                      uint32_t *branch)
{
    if (stack.depth == 0)
        return EMPTY_STACK;
    if (!encoder->recent &&
        !(encoder->recent = calloc(1U << RECENT_FRAME_BITS, sizeof *encoder->recent)))
        return MAP_MISSING;
    const int32_t owner = in_kernel ? KERNEL_OWNER : stack_owner(thread);
    struct descent descent = {sink, NULL, {thread, in_kernel, 0}, stack.depth, branch};
    if (!in_kernel) {
        encoder->epoch += encoder->owner != owner;
        encoder->owner = owner;
        descent.hints = hints_of(&encoder->hints, owner);
    }
    const uint32_t stamp = current_stamp(encoder, descent.hints);

    uint32_t node = EMPTY_STACK;
    for (; descent.left > 0; descent.left--) {
        const uint64_t address = descent.use.address = stack.frames[descent.left - 1];
        const uint64_t hash =
            (address + ((uint64_t)(node + (uint32_t)owner) << 32)) * UINT64_C(0x9e3779b97f4a7c15);
        struct recent_frame *recent = &encoder->recent[hash >> (64 - RECENT_FRAME_BITS)];
        if (recent->address != address || recent->caller != node || recent->owner != owner ||
            recent->stamp != stamp) {
            const uint32_t found = encode_frame(encoder, &descent, node);
            if (found == MAP_MISSING)
                return MAP_MISSING;
            *recent = (struct recent_frame){address, node, owner, stamp, found};
        }
        node = recent->node;
    }
    return node;
}
