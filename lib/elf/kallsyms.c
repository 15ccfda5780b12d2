#include "lib/elf/kallsyms.h"

#include <elf.h>
#include <stdlib.h>

#include "lib/base/cursor.h"

bool kallsyms_parse_line(char *text, struct kallsyms_line *line)
{
    char *rest;
    const uint64_t address = strtoull(text, &rest, 16);
    if (rest == text || rest[0] != ' ' || !rest[1] || rest[2] != ' ')
        return false;
    const char type = rest[1];
    char *name = rest + 3;
    char *name_end = name + strcspn(name, "\t\n");
    char *owner = name_end;
    if (name_end[0] == '\t' && name_end[1] == '[') {
        owner += 2;
        owner[strcspn(owner, "]\n")] = '\0';
    }
    *name_end = '\0';
    *line = (struct kallsyms_line){.address = address,
                                   .is_code = strchr("tTwW", type) != NULL,
                                   .is_global = type == 'T',
                                   .name = name,
                                   .owner = owner};
    return *name != '\0';
}

static struct bytes take_padded(struct cursor *cursor, uint64_t size)
{
    const uint8_t *data = cursor_take(cursor, (size + 3) & ~UINT64_C(3));
    return (struct bytes){data, data ? (size_t)size : 0};
}

struct bytes notes_find_build_id(struct bytes notes)
{
    for (struct cursor cursor = cursor_over_native(notes.data, notes.size); cursor.left > 0;) {
        const uint32_t name_size = cursor_u32(&cursor);
        const uint32_t value_size = cursor_u32(&cursor);
        const uint32_t type = cursor_u32(&cursor);
        const struct bytes name = take_padded(&cursor, name_size);
        const struct bytes value = take_padded(&cursor, value_size);
        if (type == NT_GNU_BUILD_ID && name.size == sizeof ELF_NOTE_GNU &&
            memcmp(name.data, ELF_NOTE_GNU, name.size) == 0)
            return value;
    }
    return (struct bytes){0};
}
