#include "lib/format/field_line.h"

#include <errno.h>
#include <fnmatch.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"
#define MAX_DIGITS 5
#define WORD_SIZED 0

/* As "unsigned long", "args" and "6". */
struct declaration {
    const char *type;
    char *name;
    char *length; /* NULL unless it is an array; not always a number */
};

/* For arrays whose length is not a number. The first match holds; with none, they are bytes. */
static const struct {
    const char *type;
    uint32_t size;
} element_sizes[] = {
    {"*\\**", WORD_SIZED}, {"*long long*", 8}, {"*long*", WORD_SIZED}, {"*cpumask_t", WORD_SIZED},
    {"*short*", 2},        {"*[uset]16*", 2},  {"*[uset]32*", 4},      {"*[uset]64*", 8},
    {"*int", 4},           {"*int\\[]", 4},
};

static bool skip(char **text, const char *expected)
{
    const bool is_there = strncmp(*text, expected, strlen(expected)) == 0;
    *text += is_there ? strlen(expected) : 0;
    return is_there;
}

static bool take_number(char **text, const char *before, const char *after, uint32_t *number)
{
    if (!skip(text, before))
        return false;
    const size_t digits = strspn(*text, "0123456789");
    if (digits == 0 || digits > MAX_DIGITS)
        return false;
    *number = (uint32_t)strtoul(*text, text, 10);
    return skip(text, after);
}

static bool split_declaration(char *text, struct declaration *declaration)
{
    char *length = *text && text[strlen(text) - 1] == ']' ? strrchr(text, '[') : NULL;
    if (length)
        *length++ = '\0';
    char *name = strrchr(text, ' ');
    if (!name)
        return false;
    *name++ = '\0';
    *declaration = (struct declaration){text, name, length};
    return *name && name[strspn(name, NAME_CHARACTERS)] == '\0';
}

static bool is_integer_size(uint32_t size)
{
    return size == 1 || size == 2 || size == 4 || size == 8;
}

static enum field_place place_of(struct declaration declaration, uint32_t size)
{
    if (fnmatch("__data_loc *", declaration.type, 0) == 0)
        return FIELD_DATA_LOC;
    if (fnmatch("__rel_loc *", declaration.type, 0) == 0)
        return FIELD_REL_LOC;
    if (size == 0)
        return FIELD_TAIL;
    return declaration.length || !is_integer_size(size) ? FIELD_ARRAY : FIELD_SCALAR;
}

static uint32_t element_size_of(struct declaration declaration, uint32_t size, uint32_t word_size)
{
    uint32_t length;
    if (declaration.length && take_number(&declaration.length, "", "]", &length) && length > 0)
        return size / length;
    for (size_t i = 0; i < COUNT_OF(element_sizes); i++)
        if (fnmatch(element_sizes[i].type, declaration.type, 0) == 0)
            return element_sizes[i].size == WORD_SIZED ? word_size : element_sizes[i].size;
    return 1;
}

static enum field_type type_of(const char *type, enum field_place place, bool is_signed)
{
    if (strchr(type, '*'))
        return FIELD_POINTER;
    /* Not arrays of u8: an address may hold a zero. */
    if (place != FIELD_SCALAR && strstr(type, "char") && !strstr(type, "unsigned"))
        return FIELD_TEXT;
    return is_signed ? FIELD_SIGNED : FIELD_UNSIGNED;
}

int field_line_parse(char *line, uint32_t word_size, struct field *field)
{
    struct declaration declaration;
    uint32_t offset, size, is_signed = 0; /* which the oldest kernels do not say */
    if (!skip(&line, "\tfield:") || !split_declaration(strsep(&line, ";"), &declaration) || !line ||
        !take_number(&line, "\toffset:", ";", &offset) ||
        !take_number(&line, "\tsize:", ";", &size) ||
        (*line && !take_number(&line, "\tsigned:", ";", &is_signed)) || *line)
        return -EINVAL;

    const enum field_place place = place_of(declaration, size);
    const uint32_t element =
        place == FIELD_SCALAR ? size : element_size_of(declaration, size, word_size);
    const bool fits = is_integer_size(element) && (place != FIELD_ARRAY || size % element == 0);
    *field = (struct field){.name = declaration.name,
                            .type = type_of(declaration.type, place, is_signed),
                            .place = place,
                            .offset = offset,
                            .size = size,
                            .element_size = fits ? element : 1};
    return 0;
}
