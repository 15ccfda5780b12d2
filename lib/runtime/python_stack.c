#include "lib/runtime/python_stack.h"

#include <xxhash.h>

#define FIRST_WITH_PLACES 11
#define TEXT_SIZE (2 * PYTHON_MAX_TEXT + 1) /* a character of one byte may take two in UTF-8 */
#define REPLACEMENT 0xfffd

/* What later entries may refer to. */
struct code {
    char name[TEXT_SIZE];
    char file[TEXT_SIZE];
    uint64_t file_hash;
    uint64_t key;
    bool is_hidden;
};

static char *put_utf8(char *out, uint32_t letter)
{
    /* Python keeps a byte of a path that is no UTF-8 as one of these surrogates. */
    if ((letter > 0 && letter < 0x80) || (letter >= 0xdc80 && letter <= 0xdcff)) {
        *out++ = (char)letter;
        return out;
    }
    if (letter == 0) {
        *out++ = '?';
        return out;
    }
    if (letter > 0x10ffff || (letter >= 0xd800 && letter <= 0xdfff))
        letter = REPLACEMENT;
    const unsigned more = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
    *out++ = (char)(0xff80U >> more | letter >> 6 * more);
    for (unsigned i = more; i-- > 0;)
        *out++ = (char)(0x80 | (letter >> 6 * i & 0x3f));
    return out;
}

static bool is_plain(struct cursor text)
{
    uint8_t bits = 0;
    for (size_t i = 0; i < text.left; i++)
        bits |= text.next[i] | (uint8_t)(text.next[i] - 1);
    return bits < 0x80;
}

/* Returns a hash of it. A text of no known width is empty. */
static uint64_t take_text(struct cursor *in, uint16_t size, unsigned width, char out[TEXT_SIZE])
{
    if (size > PYTHON_MAX_TEXT)
        cursor_fail(in);
    struct cursor text = cursor_slice(in, size);
    const uint64_t hash = XXH3_64bits(text.next, text.left);
    if (width == 1 && text.left > 0 && is_plain(text))
        out = mempcpy(out, text.next, text.left);
    else if (width == 1 || width == 2 || width == 4)
        while (text.left >= width)
            out = put_utf8(out, (uint32_t)cursor_fixed(&text, width));
    *out = '\0';
    return hash;
}

static void take_code(struct cursor *in, const struct python_entry *entry, uint8_t minor,
                      struct python_lines *lines, struct code *code)
{
    const uint64_t name_hash = take_text(in, entry->name_size, entry->widths & 15, code->name);
    if (!(entry->flags & PYTHON_SAME_FILE))
        code->file_hash = take_text(in, entry->file_size, entry->widths >> 4, code->file);
    /* The walker's key is made of addresses. With the names, no other code can have this one. */
    code->key = entry->key ^ name_hash ^ (code->file_hash << 1 | code->file_hash >> 63);
    /* From 3.13 the interpreter puts a frame of its own below a call of __init__. */
    code->is_hidden = strcmp(code->file, "__init__") == 0 && strcmp(code->name, "__init__") == 0;

    const struct python_table table = {{cursor_take(in, entry->table_size), entry->table_size},
                                       entry->first_line,
                                       minor,
                                       entry->flags & PYTHON_TABLE_IS_CUT};
    if (entry->flags & PYTHON_HAS_TABLE && !in->failed)
        python_lines_add(lines, code->key, &table);
}

static bool take(struct cursor *in, void *copy, size_t size)
{
    const uint8_t *data = cursor_take(in, size);
    if (!in->failed)
        memcpy(copy, data, size);
    return !in->failed;
}

void python_stack_parse(struct bytes record, struct python_lines *lines, python_frame_maker *make,
                        void *context, struct python_stack *stack)
{
    struct cursor in = cursor_over_native(record.data, record.size);
    struct python_record head = {0};
    take(&in, &head, sizeof head);
    in = cursor_slice(&in, head.size - (uint64_t)sizeof head);
    stack->sp = head.sp;
    stack->evaluator = head.evaluator;
    stack->has_places = head.minor >= FIRST_WITH_PLACES;
    stack->depth = 0;

    struct code code;
    code.name[0] = code.file[0] = '\0';
    code.file_hash = code.key = 0;
    code.is_hidden = false;
    struct python_entry entry;
    while (in.left > 0 && take(&in, &entry, sizeof entry)) {
        if (entry.flags & PYTHON_BOUNDARY) {
            if (stack->depth > 0 && stack->places[stack->depth - 1] == 0)
                stack->places[stack->depth - 1] = entry.key;
            continue;
        }
        if (!(entry.flags & PYTHON_SAME_CODE))
            take_code(&in, &entry, (uint8_t)head.minor, lines, &code);
        if (stack->depth == PYTHON_MAX_FRAMES)
            cursor_fail(&in);
        if (in.failed || code.is_hidden)
            continue;
        const struct runtime_call call = {code.name, code.file,
                                          python_lines_find(lines, code.key, entry.instruction)};
        stack->places[stack->depth] = 0;
        stack->frames[stack->depth++] = make(context, &call);
    }
    stack->is_whole = head.is_whole && !in.failed;
}
