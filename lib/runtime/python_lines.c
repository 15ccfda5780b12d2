#include "lib/runtime/python_lines.h"

#include <xxhash.h>

#include "lib/base/array.h"
#include "lib/base/cursor.h"
#include "lib/base/map.h"

#define GENERATION_SIZE (4U << 20)
#define ANSWER_BITS 12
#define NO_LINE_DELTA (-128)

/* From 3.11, an entry begins with the only byte that has its top bit set. */
#define ENTRY_START 0x80
enum entry_kind {
    FIRST_ONE_LINE = 10, /* this and the next two add 0, 1 and 2 to the line */
    WITHOUT_COLUMNS = 13,
    LONG_FORM = 14,
    WITHOUT_LINE = 15,
};

/* Its bytes follow it. */
struct kept_table {
    uint64_t hash;
    uint32_t size;
    int32_t first_line;
    uint8_t minor;
    bool is_cut;
};

struct generation {
    struct map places; /* by key */
    struct buffer tables;
};

struct answer {
    uint64_t question;
    uint32_t line;
};

struct python_lines {
    /* When the newer one is full, the older one is emptied and takes its place. */
    struct generation newer;
    struct generation older;
    struct answer answers[1 << ANSWER_BITS];
};

/* Each pair says how far on the next line begins, and how much higher it is. */
static int64_t line_in_3_9(const struct python_table *table, int64_t instruction)
{
    struct cursor in = cursor_over(table->bytes.data, table->bytes.size);
    int64_t line = table->first_line;
    while (in.left >= 2) {
        instruction -= cursor_u8(&in);
        if (instruction < 0)
            return line;
        line += (int8_t)cursor_u8(&in);
    }
    return table->is_cut ? 0 : line;
}

/* Each pair gives the length of a stretch of code, and how much higher its line is. */
static int64_t line_in_3_10(const struct python_table *table, int64_t instruction)
{
    struct cursor in = cursor_over(table->bytes.data, table->bytes.size);
    int64_t line = table->first_line;
    while (in.left >= 2) {
        instruction -= cursor_u8(&in);
        const int8_t delta = (int8_t)cursor_u8(&in);
        line += delta == NO_LINE_DELTA ? 0 : delta;
        if (instruction < 0)
            return delta == NO_LINE_DELTA ? 0 : line;
    }
    return 0;
}

/* Six bits in each byte, and the sign in the lowest. */
static int64_t read_line_delta(struct cursor *in)
{
    uint64_t value = 0;
    uint8_t byte = 0x40;
    for (unsigned shift = 0; byte & 0x40 && shift < 36; shift += 6) {
        byte = cursor_u8(in);
        value |= (uint64_t)(byte & 0x3f) << shift;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

static int64_t line_since_3_11(const struct python_table *table, int64_t instruction)
{
    struct cursor in = cursor_over(table->bytes.data, table->bytes.size);
    int64_t line = table->first_line;
    while (in.left > 0) {
        const uint8_t first = cursor_u8(&in);
        if (!(first & ENTRY_START))
            continue;
        const int kind = first >> 3 & 15;
        if (kind == WITHOUT_COLUMNS || kind == LONG_FORM)
            line += read_line_delta(&in);
        else if (kind >= FIRST_ONE_LINE && kind != WITHOUT_LINE)
            line += kind - FIRST_ONE_LINE;
        instruction -= 2 * (int64_t)((first & 7) + 1);
        if (instruction < 0)
            return kind == WITHOUT_LINE || in.failed ? 0 : line;
    }
    return 0;
}

uint32_t python_table_line(const struct python_table *table, int32_t instruction)
{
    const int64_t line = instruction < 0      ? table->first_line
                         : table->minor == 9  ? line_in_3_9(table, instruction)
                         : table->minor == 10 ? line_in_3_10(table, instruction)
                                              : line_since_3_11(table, instruction);
    return line > 0 && line <= INT32_MAX ? (uint32_t)line : 0;
}

struct python_lines *python_lines_new(void)
{
    return calloc(1, sizeof(struct python_lines));
}

static void release(struct generation *generation)
{
    map_free(&generation->places);
    buffer_free(&generation->tables);
}

void python_lines_free(struct python_lines *lines)
{
    if (!lines)
        return;
    release(&lines->newer);
    release(&lines->older);
    free(lines);
}

/* The table's bytes, or NULL. */
static const uint8_t *find(const struct generation *generation, uint64_t key,
                           struct kept_table *kept)
{
    const uint32_t place = map_get(&generation->places, key, 0);
    if (place == MAP_MISSING)
        return NULL;
    memcpy(kept, generation->tables.data + place, sizeof *kept);
    return generation->tables.data + place + sizeof *kept;
}

void python_lines_add(struct python_lines *lines, uint64_t key, const struct python_table *table)
{
    const uint64_t seed = (uint64_t)(uint32_t)table->first_line << 8 | table->minor;
    const struct kept_table added = {
        XXH3_64bits_withSeed(table->bytes.data, table->bytes.size, seed),
        (uint32_t)table->bytes.size, table->first_line, table->minor, table->is_cut};
    struct generation *newer = &lines->newer;
    struct kept_table kept;
    if (find(newer, key, &kept) && kept.hash == added.hash)
        return;
    if (newer->tables.size + map_weight(&newer->places) + sizeof added + added.size >
        GENERATION_SIZE) {
        release(&lines->older);
        lines->older = *newer;
        *newer = (struct generation){0};
    }
    /* Without memory, what the key meant before must still be forgotten. */
    map_remove(&newer->places, key, 0);
    map_remove(&lines->older.places, key, 0);
    newer->tables.failed = false;
    if (!buffer_reserve(&newer->tables, sizeof added + added.size) ||
        !map_put(&newer->places, key, 0, (uint32_t)newer->tables.size))
        return;
    buffer_put(&newer->tables, &added, sizeof added);
    buffer_put(&newer->tables, table->bytes.data, added.size);
}

uint32_t python_lines_find(struct python_lines *lines, uint64_t key, int32_t instruction)
{
    struct kept_table kept;
    const uint8_t *bytes = find(&lines->newer, key, &kept);
    if (!bytes && !(bytes = find(&lines->older, key, &kept)))
        return 0;
    const uint64_t question = (kept.hash + (uint32_t)instruction) * UINT64_C(0x9e3779b97f4a7c15);
    struct answer *answer = &lines->answers[question >> (64 - ANSWER_BITS)];
    if (answer->question != question) {
        const struct python_table table = {
            {bytes, kept.size}, kept.first_line, kept.minor, kept.is_cut};
        *answer = (struct answer){question, python_table_line(&table, instruction)};
    }
    return answer->line;
}
