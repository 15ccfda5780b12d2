#define UNIT_SUITE "formula"
#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "lib/formula/binding.h"
#include "lib/formula/count.h"
#include "lib/formula/formula.h"
#include "tests/unit/unit.h"

static int load(struct formula_library *library, const char *text, struct error *error)
{
    return formula_library_add_text(library, "f",
                                    (struct bytes){(const uint8_t *)text, strlen(text)}, error);
}

static const struct formula_set *load_one(struct formula_library *library, const char *text)
{
    struct error error = {""};
    ck_assert_msg(load(library, text, &error) == 0, "%s", error.message);
    return library->sets.items[library->sets.count - 1];
}

/* With a = 6, b-c = 4 and z = 0, over 2 seconds on 8 CPUs. */
static double value_of(const char *expression)
{
    char text[1024];
    snprintf(text, sizeof text, "s { events = a,b-c,z\n x = %s\n later = a + 1 }", expression);
    struct formula_library library = {0};
    double values[2];
    formula_set_evaluate(load_one(&library, text),
                         &(struct formula_inputs){(const double[]){6, 4, 0}, 2, 8}, values);
    formula_library_release(&library);
    return values[0];
}

UNIT_TEST(expressions_have_their_values)
{
    static const struct {
        const char *text;
        double value;
    } cases[] = {
        {"1 + 2 * 3", 7},
        {"(1 + 2) * 3", 9},
        {"a - b-c - 1", 1},
        {"a / 3 / 2", 1},
        {"-a * -2", 12},
        {"0x1f + .5 + 1e2", 131.5},
        {"010", 10},
        {"min(a, b-c, 5) + max(1, 2)", 6},
        {"d_ratio(a, z)", 0},
        {"a > 5", 1},
        {"a + 1 <= 6", 0},
        {"1 if z else 2 if z else 3", 3},
        {"a / z if z else 9", 9},
        {"a / duration_time / #num_cpus # a comment", 0.375},
        {"later * 2", 14},
        {"a +\n  1", 7},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_msg(value_of(cases[i].text) == cases[i].value, "%s", cases[i].text);
    ck_assert(isnan(value_of("a / z")));
    ck_assert(isnan(value_of("min(a / z, 1)")));
    ck_assert(isnan(value_of("a / z > 1")));
    ck_assert(isnan(value_of("1e308 * 10")));
}

UNIT_TEST(both_forms_of_a_set_are_read)
{
    struct formula_library library = {0};
    const struct formula_set *set = load_one(
        &library, "branch {\n events = {instructions,branch-instructions,branch-misses}:u\n"
                  " miss-rate {\n  formula = branch-misses / branch-instructions\n"
                  "  desc = branch miss rate\n }\n}\n");
    ck_assert_uint_eq(set->events.count, 3);
    ck_assert_str_eq(set->events.items[2].modifiers, "u");
    ck_assert_str_eq(set->formulas.items[0].description, "branch miss rate");

    set = load_one(&library, "cpi {\n events {\n  CY = cycles:u\n  IN = instructions:u\n }\n"
                             " half = CY / 2\n cpi = CY / IN\n print cpi\n}\n");
    ck_assert_str_eq(set->events.items[1].alias, "IN");
    ck_assert_uint_eq(set->events.items[0].group, set->events.items[1].group);
    ck_assert(!set->formulas.items[0].is_printed && set->formulas.items[1].is_printed);
    formula_library_release(&library);
}

UNIT_TEST(errors_give_place_and_cause)
{
    static const char *const cases[][2] = {
        {"s {\n events = a,b\n x = a-b\n}",
         "f:3:6: unknown name 'a-b' (names may hold '-', so sub"},
        {"s {\r\n x = y\r\n y = x\r\n}", "f:3:6: formulas use one another in a cycle: x -> y -> x"},
        {"s { x = x }", "f:1:9: formulas use one another in a cycle: x -> x"},
        {"s {\n x = (1 + 2\n}", "f:2:6: this '(' is never closed"},
        {"s {\n x = 1", "f:1:3: this '{' is never closed"},
        {"s { x = 1 2 }", "f:1:11: expected an operator"},
        {"s { x = 1 +\n y = 2 }", "f:1:12: expected a value, but the formula ends"},
        {"s { x = 12abc }", "f:1:9: '12abc' is not a number"},
        {"s { x = avg(1, 2) }", "f:1:9: unknown function 'avg'"},
        {"s { x = min(1) }", "f:1:9: min takes two arguments"},
        {"s { x = 1 if 2 }", "f:1:16: expected 'else'"},
        {"s { x = #cpus }", "f:1:9: unknown constant '#cpus'"},
        {"s { x = 1 < 2 < 3 }", "f:1:15: comparisons do not chain"},
        {"s { x = 1; x = 2 }", "f:1:12: 'x' is defined twice"},
        {"s { x = 1 } s { x = 1 }", "f:1:13: set 's' is defined twice"},
        {"s { x { desc = y\n} }", "f:1:5: 'x' has no 'formula"},
        {"s { x = 1; print y }", "f:1:18: unknown name 'y'"},
        {"s { events = a:u,a:k; x = a }", "f:1:27: 'a' could be any of 2 events"},
        {"s { events = {a,b}:zz }", "f:1:20: 'zz' are not modifiers"},
        {"s { x = 1 \xe2\x88\x92 2 }", "f:1:11: expected an operator"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct formula_library library = {0};
        struct error error = {""};
        ck_assert_int_eq(load(&library, cases[i][0], &error), -EINVAL);
        ck_assert_msg(strstr(error.message, cases[i][1]) == error.message, "%s", error.message);
        ck_assert_uint_eq(library.sets.count, 0);
        formula_library_release(&library);
    }
}

static int load_nested(const char *opening, const char *closing, int depth, struct error *error)
{
    struct buffer text = {0};
    buffer_printf(&text, "s { x = ");
    for (int i = 0; i < 2 * depth + 1; i++)
        buffer_printf(&text, "%s", i < depth ? opening : i == depth ? "1" : closing);
    buffer_printf(&text, " }");
    struct formula_library library = {0};
    const int result = load(&library, (const char *)text.data, error);
    double value;
    if (result == 0)
        formula_set_evaluate(library.sets.items[0], &(struct formula_inputs){0}, &value);
    formula_library_release(&library);
    buffer_free(&text);
    return result;
}

UNIT_TEST(nesting_has_its_stated_limit)
{
    static const char *const shapes[][2] = {
        {"(", ")"}, {"-", ""}, {"1 if 1 else ", ""}, {"1 if 1 < 1 + 1 * max(1, ", ") else 1"}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct error error;
        ck_assert_int_eq(load_nested(shapes[i][0], shapes[i][1], FORMULA_MAX_NESTING, &error), 0);
        ck_assert_int_lt(load_nested(shapes[i][0], shapes[i][1], FORMULA_MAX_NESTING + 1, &error),
                         0);
        ck_assert_int_lt(load_nested(shapes[i][0], shapes[i][1], 30000, &error), 0);
        ck_assert_ptr_nonnull(strstr(error.message, "deeper than 64"));
    }
}

UNIT_TEST(built_in_sets_load_and_later_ones_hide_them)
{
    struct formula_library library = {0};
    ck_assert_int_eq(formula_library_add_built_in(&library, NULL), 0);
    formula_set_list sets = {0};
    const struct formula_set *mine = load_one(&library, "cpi { x = 1 }");
    ck_assert_int_eq(formula_library_choose_all(
                         &library, "cpi, branch cache,cpu faults switches cpi", NULL, &sets, NULL),
                     0);
    ck_assert_uint_eq(sets.count, 6);
    ck_assert_ptr_eq(sets.items[0], mine);
    ARRAY_FREE(&sets);
    formula_library_release(&library);
}

static unsigned match(const char *wanted, const char *name, const char *spelling, uint32_t flags)
{
    char text[256];
    snprintf(text, sizeof text, "s { events = %s }", wanted);
    struct formula_library library = {0};
    const struct event_description event = {
        .name = (char *)name, .spelling = (char *)spelling, .flags = flags};
    const unsigned result = formula_match(load_one(&library, text), 0, &event);
    formula_library_release(&library);
    return result;
}

UNIT_TEST(recorded_events_are_matched_by_what_they_count)
{
    const unsigned other = FORMULA_MATCH_OTHER_MODE;
    ck_assert_uint_gt(match("faults", "page-faults", "page-faults/period=1/", 0), other);
    ck_assert_uint_gt(match("cycles:u", "c", "cycles/name=c/u", EVENT_EXCLUDES_KERNEL), other);
    ck_assert_uint_gt(match("task-clock:I", "task-clock", "task-clock:I", 0), other);
    ck_assert_uint_eq(match("task-clock:I", "task-clock", "task-clock", 0), other);
    ck_assert_uint_eq(match("cycles:u", "cycles", "cycles", 0), other);
    ck_assert_uint_eq(match("a:b", "writes", "a:b/filter=\"id == 1\",name=writes/", 0), 0);
    ck_assert_uint_eq(match("cpu/event=1/", "cpu", "cpu/event=12/", 0), 0);
    ck_assert_uint_eq(match("cpu/event=1/", "cpu", "cpu/event=1,umask=2/", 0), 0);
    ck_assert_uint_gt(match("cpu/event=1/", "s.cpu", "cpu/event=1,name=s.cpu/", 0), other);
    ck_assert_uint_gt(match("cpu/event=1/", "cpu", "cpu/event=1,period=9,time=1/", 0), other);
}

UNIT_TEST(multiplexed_counts_are_scaled_reading_by_reading)
{
    const struct event_description plain = {0};
    struct count count = {0};
    count_add_reading(&count, &(struct reading_note){.enabled = 100});
    ck_assert_str_eq(count_text(&count, &plain).text, "not counted");
    count_add_reading(&count, &(struct reading_note){.value = 500, .enabled = 100, .running = 25});
    count_add_reading(&count,
                      &(struct reading_note){.value = 1000, .enabled = 100, .running = 100});
    ck_assert_str_eq(count_text(&count, &plain).text, "4,500");
    ck_assert_str_eq(count_remark(&count).text, "scaled: counted 41.6% of the time");

    const struct count whole = {.value = UINT64_MAX, .enabled = 5, .running = 5};
    ck_assert_str_eq(count_text(&whole, &plain).text, "18,446,744,073,709,551,615");
    ck_assert_str_eq(count_remark(&whole).text, "");
}

UNIT_TEST(values_are_shown_to_four_digits)
{
    ck_assert_str_eq(formula_value_text(NAN).text, "-");
    ck_assert_str_eq(formula_value_text(0).text, "0");
    ck_assert_str_eq(formula_value_text(1.23456).text, "1.235");
    ck_assert_str_eq(formula_value_text(-0.0123456).text, "-0.01235");
    ck_assert_str_eq(formula_value_text(-1234567.8).text, "-1,234,568");
    ck_assert_str_eq(formula_value_text(1e300).text, "1.000e+300");
}
