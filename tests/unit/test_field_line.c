#define UNIT_SUITE "field_line"

#include <errno.h>
#include <stdio.h>

#include "lib/format/field_line.h"
#include "tests/unit/unit.h"

#define WORD 4

static int parse(const char *text, struct field *field)
{
    static char line[200];
    snprintf(line, sizeof line, "\tfield:%s", text);
    return field_line_parse(line, WORD, field);
}

UNIT_TEST(fields_as_old_and_new_kernels_write_them)
{
    static const struct {
        const char *text;
        enum field_type type;
        enum field_place place;
        uint32_t element_size;
    } cases[] = {
        {"short x;\toffset:8;\tsize:2;\tsigned:1;", FIELD_SIGNED, FIELD_SCALAR, 2},
        {"char x;\toffset:8;\tsize:1;\tsigned:0;", FIELD_UNSIGNED, FIELD_SCALAR, 1},
        {"const char *const * x;\toffset:8;\tsize:4;", FIELD_POINTER, FIELD_SCALAR, 4},
        {"char __attribute__((user)) * x;\toffset:8;\tsize:4;", FIELD_POINTER, FIELD_SCALAR, 4},
        {"sector_t x[6];\toffset:8;\tsize:48;\tsigned:0;", FIELD_UNSIGNED, FIELD_ARRAY, 8},
        {"char x[TASK_COMM_LEN];\toffset:8;\tsize:16;\tsigned:1;", FIELD_TEXT, FIELD_ARRAY, 1},
        {"u8 x[sizeof(struct in6_addr)];\toffset:8;\tsize:16;", FIELD_UNSIGNED, FIELD_ARRAY, 1},
        {"int x[2 + 1];\toffset:8;\tsize:12;\tsigned:1;", FIELD_SIGNED, FIELD_ARRAY, 4},
        {"u16 x[0];\toffset:8;\tsize:0;\tsigned:0;", FIELD_UNSIGNED, FIELD_TAIL, 2},
        {"struct pair x;\toffset:8;\tsize:12;\tsigned:0;", FIELD_UNSIGNED, FIELD_ARRAY, 1},
        {"unsigned long x[];\toffset:8;\tsize:0;\tsigned:0;", FIELD_UNSIGNED, FIELD_TAIL, WORD},
        {"__data_loc char[] x;\toffset:8;\tsize:4;\tsigned:1;", FIELD_TEXT, FIELD_DATA_LOC, 1},
        {"__data_loc cpumask_t x;\toffset:8;\tsize:4;", FIELD_UNSIGNED, FIELD_DATA_LOC, WORD},
        {"__rel_loc uint64_t[] x;\toffset:8;\tsize:4;", FIELD_UNSIGNED, FIELD_REL_LOC, 8},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct field field;
        ck_assert_msg(parse(cases[i].text, &field) == 0 && strcmp(field.name, "x") == 0 &&
                          field.offset == 8 && field.type == cases[i].type &&
                          field.place == cases[i].place &&
                          field.element_size == cases[i].element_size,
                      "%s", cases[i].text);
    }
}

UNIT_TEST(anything_else_is_refused)
{
    static const char *const cases[] = {
        "",
        "int x",
        "x;\toffset:8;\tsize:4;",
        "int \"x;\toffset:8;\tsize:4;",
        "int x[;\toffset:8;\tsize:4;",
        "int [2];\toffset:8;\tsize:4;",
        "int x;\toffset:-8;\tsize:4;",
        "int x;\toffset:8;\tsize:4294967300;",
        "int x;\toffset:8;\tsize:4",
        "int x;\toffset:8;\tsize:4;\tsigned:1;more",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_msg(parse(cases[i], &(struct field){0}) == -EINVAL, "%s", cases[i]);
}
