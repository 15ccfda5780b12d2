#define UNIT_SUITE "base"

#include <errno.h>

#include "lib/base/clock.h"
#include "lib/base/cursor.h"
#include "lib/base/dictionary.h"
#include "lib/base/escape.h"
#include "lib/base/quantity.h"
#include "tests/unit/unit.h"

UNIT_TEST(a_map_agrees_with_a_plain_table)
{
    uint32_t table[64][4];
    memset(table, 0xff, sizeof table);
    struct map map = {0};
    for (uint32_t step = 0; step < 100000; step++) {
        const uint64_t key = unit_random_below(64);
        const uint32_t subkey = (uint32_t)unit_random_below(4);
        UNIT_REQUIRE(map_get(&map, key << 40, subkey) == table[key][subkey]);
        table[key][subkey] = unit_random_below(3) ? step : MAP_MISSING;
        if (table[key][subkey] == MAP_MISSING)
            map_remove(&map, key << 40, subkey);
        else
            UNIT_REQUIRE(map_put(&map, key << 40, subkey, step));
    }
    map_free(&map);
}

UNIT_TEST(a_dictionary_numbers_each_string_once)
{
    struct dictionary dictionary = {0};
    ck_assert_uint_eq(dictionary_add(&dictionary, "a\0b", 3), 0);
    ck_assert_uint_eq(dictionary_add(&dictionary, "a", 1), 1);
    ck_assert_uint_eq(dictionary_add(&dictionary, "a\0b", 3), 0);
    ck_assert_uint_eq(dictionary_find(&dictionary, "b", 1), MAP_MISSING);
    ck_assert_ptr_eq(dictionary_intern(&dictionary, "a"), dictionary_at(&dictionary, 1)->data);
    dictionary_free(&dictionary);
}

UNIT_TEST(a_cursor_reads_what_a_buffer_wrote_and_never_past_the_end)
{
    for (int round = 0; round < 2000; round++) {
        const uint64_t value = unit_random() >> unit_random_below(64);
        const uint64_t base = unit_random() >> unit_random_below(64);
        struct buffer out = {0};
        buffer_put_varint(&out, value);
        buffer_put_difference(&out, value, base);
        buffer_put_fixed(&out, value, 8);
        for (size_t size = 0; size <= out.size; size++) {
            struct cursor in = cursor_over(out.data, size);
            const bool first = cursor_varint(&in) == value;
            const bool second = cursor_difference(&in, base) == value;
            const bool third = cursor_u64(&in) == value;
            UNIT_REQUIRE(size < out.size ? in.failed : first && second && third && !in.failed);
        }
        buffer_free(&out);
    }
}

UNIT_TEST(quantities_are_read_as_people_write_them)
{
    static const struct {
        int (*parse)(const char *, uint64_t *, struct error *);
        const char *text;
        int result;
        uint64_t value;
    } cases[] = {
        {quantity_parse_size, "4096", 0, 4096},
        {quantity_parse_size, " 1.5 GiB ", 0, 1536 * MIB},
        {quantity_parse_size, "64m", 0, 64 * MIB},
        {quantity_parse_size, "1,5G", -EINVAL, 0},
        {quantity_parse_size, "-1", -EINVAL, 0},
        {quantity_parse_size, "", -EINVAL, 0},
        {quantity_parse_size, "99999999999T", -ERANGE, 0},
        {quantity_parse_duration, "1h 30min", 0, 90 * MINUTE},
        {quantity_parse_duration, ".25s", 0, 250 * MILLISECOND},
        {quantity_parse_duration, "0", 0, 0},
        {quantity_parse_duration, "10", -EINVAL, 0},
        {quantity_parse_count, "200k", 0, 200000},
        {quantity_parse_count, "18446744073709551616", -ERANGE, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t value = 0;
        const int result = cases[i].parse(cases[i].text, &value, NULL);
        ck_assert_msg(result == cases[i].result && value == cases[i].value, "%s", cases[i].text);
    }
}

UNIT_TEST(quantities_are_printed_with_three_digits)
{
    const struct quantity printed[] = {quantity_size(1536 * KIB), quantity_duration(12345678),
                                       quantity_count(1234567)};
    ck_assert_str_eq(printed[0].text, "1.50 MiB");
    ck_assert_str_eq(printed[1].text, "12.3 ms");
    ck_assert_str_eq(printed[2].text, "1,234,567");
}

UNIT_TEST(hostile_text_stays_text)
{
    static const struct {
        enum escape_style style;
        const char *text;
        const char *escaped;
    } cases[] = {
        {ESCAPE_TERMINAL, "a\033[2J\n\xc2\x9b", "a\\x1b[2J\\x0a\\xc2\\x9b"},
        {ESCAPE_TERMINAL, "na\xc3\xafve", "na\xc3\xafve"},
        {ESCAPE_UTF8, "\xff\xc0\x80\xed\xa0\x80\n", "\\xff\\xc0\\x80\\xed\\xa0\\x80\n"},
        {ESCAPE_JSON, "</script>\"\\\n\xfe", "\"\\u003c/script>\\\"\\\\\\u000a\\\\xfe\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer out = {0};
        escape_text(&out, cases[i].text, cases[i].style);
        ck_assert_str_eq((const char *)out.data, cases[i].escaped);
        buffer_free(&out);
    }
}

UNIT_TEST(printed_text_is_escaped_and_its_characters_are_counted)
{
    char printed[32];
    FILE *out = fmemopen(printed, sizeof printed, "w");
    ck_assert_uint_eq(escape_print(out, "\033[na\xc3\xafve\xc2\x9b!"), 19);
    fclose(out);
    ck_assert_str_eq(printed, "\\x1b[na\xc3\xafve\\xc2\\x9b!");
}
