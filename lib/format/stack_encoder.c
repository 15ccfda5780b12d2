#include "lib/format/stack_tree.h"

struct place {
    uint32_t file;
    uint64_t offset;
};

void stack_encoder_reset(struct stack_encoder *encoder)
{
    map_free(&encoder->node_by_frame);
    map_free(&encoder->page_by_number);
    map_free(&encoder->file_by_identity);
    map_free(&encoder->listed);
    ARRAY_FREE(&encoder->node_epochs);
    ARRAY_FREE(&encoder->newest_pages);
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
    const uint32_t owner = (uint32_t)(use.in_kernel ? INT32_MIN : encoder->owner);
    return map_get(&encoder->listed, use.address, owner) != MAP_MISSING ||
           (map_put(&encoder->listed, use.address, owner, 0) &&
            ARRAY_PUSH(&sink->block->addresses, use));
}

uint32_t stack_encode(struct stack_encoder *encoder, const struct stack_sink *sink,
                      struct thread_use thread, bool in_kernel, struct stack stack,
                      uint32_t *branch)
{
    const struct hint_list *hints = NULL;
    if (!in_kernel) {
        encoder->epoch += encoder->owner != stack_owner(thread);
        encoder->owner = stack_owner(thread);
        hints = hints_of(&encoder->hints, encoder->owner);
    }

    uint32_t node = EMPTY_STACK;
    for (uint32_t left = stack.depth; left > 0; left--) {
        const uint64_t address = stack.frames[left - 1];
        struct place place = {in_kernel       ? FILE_KERNEL
                              : address >> 32 ? FILE_USER
                                              : FILE_LOW,
                              address};
        uint64_t key = address;
        struct hint *hint = hints_find(hints, address);
        if (hint) {
            if (hint->bound_in != encoder->segment && !bind(encoder, sink, hint))
                return MAP_MISSING;
            place = (struct place){hint->number, address - hint->bias};
            key = (uint64_t)place.file << HINT_OFFSET_BITS | place.offset;
        }

        const uint32_t caller = node;
        const uint32_t subkey = caller << 2 | MIN(place.file, FILE_FIRST_BOUND);
        node = map_get(&encoder->node_by_frame, key, subkey);
        if (node == MAP_MISSING) {
            if (*branch == 0) {
                *branch = left << 1 | (caller != EMPTY_STACK);
                if (caller != EMPTY_STACK)
                    code_put_index(&sink->columns[COLUMN_BRANCH_ROOTS], caller);
            }
            node = (uint32_t)encoder->node_epochs.count + 1;
            if (!ARRAY_PUSH(&encoder->node_epochs, 0) ||
                !map_put(&encoder->node_by_frame, key, subkey, node) ||
                !put_frame(encoder, sink, place))
                return MAP_MISSING;
        }

        const uint32_t epoch = in_kernel ? encoder->block_epoch : encoder->epoch;
        if (encoder->node_epochs.items[node - 1] != epoch) {
            encoder->node_epochs.items[node - 1] = epoch;
            if (!list_use(encoder, sink, (struct address_use){thread, in_kernel, address}))
                return MAP_MISSING;
        }
    }
    return node;
}
