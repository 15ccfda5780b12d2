#include <errno.h>

#include "lib/format/stack_tree.h"

void stack_decoder_release(struct stack_decoder *decoder)
{
    ARRAY_FREE(&decoder->nodes);
    ARRAY_FREE(&decoder->pages);
    ARRAY_FREE(&decoder->files);
    ARRAY_FREE(&decoder->biases);
    map_free(&decoder->bias_by_owner);
}

static bool add_files(struct stack_decoder *decoder, size_t count)
{
    while (decoder->files.count < count)
        if (!ARRAY_PUSH(&decoder->files, (struct stack_file){0}))
            return false;
    return true;
}

int stack_decode_binding(struct stack_decoder *decoder, struct cursor *columns, size_t *weight)
{
    struct cursor *in = &columns[COLUMN_BINDINGS];
    const int32_t owner = (int32_t)cursor_difference(in, (uint64_t)decoder->bound_owner);
    const uint64_t file = cursor_varint(in);
    const uint64_t bias = cursor_difference(in, decoder->bound_bias >> HINT_PAGE_BITS)
                          << HINT_PAGE_BITS;
    *weight += ITEM_WEIGHT;
    if (in->failed || file < FILE_FIRST_BOUND ||
        file > MAX(decoder->files.count, FILE_FIRST_BOUND) || *weight > MODEL_MAX_WEIGHT)
        return -EBADMSG;
    if (!add_files(decoder, (size_t)file + 1) || !ARRAY_PUSH(&decoder->biases, bias) ||
        !map_put(&decoder->bias_by_owner, file, (uint32_t)owner,
                 (uint32_t)decoder->biases.count - 1))
        return -ENOMEM;
    decoder->files.items[file].owner = decoder->bound_owner = owner;
    decoder->files.items[file].bias = decoder->bound_bias = bias;
    return 0;
}

static int read_page(struct stack_decoder *decoder, struct cursor *columns, size_t *weight,
                     struct stack_page *page)
{
    const uint64_t code = code_get_index(&columns[COLUMN_PAGES]);
    if (code > decoder->pages.count)
        return -EBADMSG;
    if (code > 0) {
        *page = decoder->pages.items[code - 1];
        return 0;
    }
    const uint64_t file = cursor_varint(&columns[COLUMN_PAGE_FILES]);
    if (file >= decoder->files.count)
        return -EBADMSG;
    uint64_t *newest = &decoder->files.items[file].newest_page;
    *newest = cursor_difference(&columns[COLUMN_PAGE_NUMBERS], *newest);
    *page = (struct stack_page){*newest, (uint32_t)file};
    *weight += ITEM_WEIGHT;
    return ARRAY_PUSH(&decoder->pages, *page) ? 0 : -ENOMEM;
}

int stack_decode_branch(struct stack_decoder *decoder, struct cursor *columns, size_t *weight,
                        uint64_t branch, uint64_t *node)
{

    const uint64_t length = branch >> 1;
    uint64_t caller = branch & 1 ? code_get_index(&columns[COLUMN_BRANCH_ROOTS]) : EMPTY_STACK;
    if (caller > decoder->nodes.count || *weight > MODEL_MAX_WEIGHT)
        return -EBADMSG;
    uint32_t depth = caller ? decoder->nodes.items[caller - 1].depth : 0;
    if (length == 0 || length > SAMPLE_MAX_FRAMES - depth ||
        length > columns[COLUMN_LOW_BYTES].left)
        return -EBADMSG;
    if (!add_files(decoder, FILE_FIRST_BOUND) || !ARRAY_RESERVE(&decoder->nodes, (size_t)length))
        return -ENOMEM;
    for (uint64_t i = 0; i < length; i++) {
        struct stack_page page;
        const int result = read_page(decoder, columns, weight, &page);
        if (result < 0)
            return result;
        const uint64_t high = cursor_u8(&columns[COLUMN_HIGH_BYTES]);
        const uint64_t offset =
            page.number << PAGE_BITS | high << 8 | cursor_u8(&columns[COLUMN_LOW_BYTES]);
        decoder->nodes.items[decoder->nodes.count++] =
            (struct stack_node){offset, page.file, (uint32_t)caller, ++depth};
        caller = decoder->nodes.count;
        *weight += ITEM_WEIGHT;
    }
    *node = caller;
    return 0;
}

int stack_decode(struct stack_decoder *decoder, uint64_t node, int32_t owner, uint64_t *frames,
                 size_t room, uint32_t *depth)
{
    if (node > decoder->nodes.count)
        return -EBADMSG;
    *depth = node ? decoder->nodes.items[node - 1].depth : 0;
    if (*depth > room)
        return -EBADMSG;
    while (node != EMPTY_STACK) {
        const struct stack_node *frame = &decoder->nodes.items[node - 1];
        struct stack_file *file = &decoder->files.items[frame->file];
        if (frame->file >= FILE_FIRST_BOUND && file->owner != owner) {
            const uint32_t bias = map_get(&decoder->bias_by_owner, frame->file, (uint32_t)owner);
            if (bias == MAP_MISSING)
                return -EBADMSG;
            file->owner = owner;
            file->bias = decoder->biases.items[bias];
        }
        *frames++ = file->bias + frame->offset;
        node = frame->caller;
    }
    return 0;
}
