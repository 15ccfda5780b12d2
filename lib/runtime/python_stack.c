#include "lib/runtime/python_stack.h"

#include <xxhash.h>

#define FIRST_WITH_PLACES 11
#define TEXT_SIZE (2 * PYTHON_MAX_TEXT + 1) /* a character of one byte may take two in UTF-8 */
#define REPLACEMENT 0xfffd
#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)
#define HIDDEN_NAME "__init__"

struct text {
    struct cursor letters;
    unsigned width;
    uint64_t hash;
};

/* What later entries may refer to. */
struct code {
    struct text name;
    struct text file;
    uint64_t key;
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

/* A text of no known width is empty. */
static const char *decode(struct text text, char storage[TEXT_SIZE])
{
    char *out = storage;
    if (text.width == 1 || text.width == 2 || text.width == 4)
        while (text.letters.left >= text.width)
            out = put_utf8(out, (uint32_t)cursor_fixed(&text.letters, text.width));
    *out = '\0';
    return storage;
}

static struct text take_text(struct cursor *in, uint16_t size, unsigned width)
{
    if (size > PYTHON_MAX_TEXT)
        cursor_fail(in);
    const struct cursor letters = cursor_slice(in, size);
    return (struct text){letters, width, XXH3_64bits(letters.next, letters.left) + width};
}

static bool is_hidden_name(const struct text *text)
{
    return text->letters.left == strlen(HIDDEN_NAME) &&
           memcmp(text->letters.next, HIDDEN_NAME, strlen(HIDDEN_NAME)) == 0;
}

static uint64_t frame_of(struct python_frame_maker *maker, const struct code *code, uint32_t line)
{
    const uint64_t key = ((code->key + maker->round) * HASH_FACTOR + line) * HASH_FACTOR;
    const uint64_t slot = key >> (64 - PYTHON_MADE_BITS);
    if (maker->made[slot].key != key) {
        char name[TEXT_SIZE], file[TEXT_SIZE];
        const struct runtime_call call = {decode(code->name, name), decode(code->file, file), line,
                                          false};
        maker->made[slot].key = key;
        maker->made[slot].frame = maker->make(maker->context, &call);
    }
    return maker->made[slot].frame;
}

static void take_code(struct cursor *in, const struct python_entry *entry, uint8_t minor,
                      struct python_lines *lines, struct code *code)
{
    code->name = take_text(in, entry->name_size, entry->widths & 15);
    if (!(entry->flags & PYTHON_SAME_FILE))
        code->file = take_text(in, entry->file_size, entry->widths >> 4);
    /* The walker's key is made of addresses. With the names, no other code can have this one. */
    code->key = entry->key ^ code->name.hash ^ code->file.hash * HASH_FACTOR;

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

void python_stack_parse(struct bytes record, struct python_lines *lines,
                        struct python_frame_maker *maker, struct python_stack *stack)
{
    struct cursor in = cursor_over_native(record.data, record.size);
    struct python_record head = {0};
    take(&in, &head, sizeof head);
    in = cursor_slice(&in, head.size - (uint64_t)sizeof head);
    stack->sp = head.sp;
    stack->evaluator = head.evaluator;
    stack->has_places = head.minor >= FIRST_WITH_PLACES;
    stack->depth = 0;

    struct code code = {0};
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
        /* From 3.13 the interpreter puts a frame of its own below a call of __init__. */
        if (in.failed || (is_hidden_name(&code.file) && is_hidden_name(&code.name)))
            continue;
        stack->places[stack->depth] = 0;
        stack->frames[stack->depth++] =
            frame_of(maker, &code, python_lines_find(lines, code.key, entry.instruction));
    }
    stack->is_whole = head.is_whole && !in.failed;
}
