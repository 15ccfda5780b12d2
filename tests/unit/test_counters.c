#define UNIT_SUITE "counters"
#include <errno.h>
#include <math.h>

#include "daemon/config/counter_plan.h"
#include "daemon/counters/condition.h"
#include "lib/base/clock.h"
#include "tests/unit/unit.h"

static void check_plan(const char *sampled, const char *counted, const char *sets,
                       const char *expected)
{
    setenv("PERFTAPE_SYSTEM_FORMULAS", "/nonexistent", 1);
    setenv("XDG_CONFIG_HOME", "/nonexistent", 1);
    struct counter_plan plan = {0};
    struct error error = {""};
    ck_assert_int_eq(counter_plan_note_events(&plan, sampled, false, &error), 0);
    ck_assert_int_eq(counter_plan_note_events(&plan, counted, true, &error), 0);
    ck_assert_msg(counter_plan_add_sets(&plan, sets, NULL, &error) == 0, "%s", error.message);
    struct buffer groups = {0};
    buffer_printf(&groups, "%s", "");
    ARRAY_FOR_EACH(group, &plan.groups)
        buffer_printf(&groups, "%s", *group);
    ck_assert_str_eq((const char *)groups.data, expected);
    buffer_free(&groups);
    counter_plan_release(&plan);
}

UNIT_TEST(a_plan_opens_what_is_missing_in_groups)
{
    check_plan("", "", "cpi", "{cycles:u,instructions:u}");
    check_plan("", "{instructions,cycles,branches}:u", "cpi", "");
    check_plan("", "faults", "faults", "{major-faults}");
    check_plan("page-faults/period=1/", "", "faults",
               "{page-faults/name=faults.page-faults/,major-faults}");
    check_plan("", "", "cpi cache",
               "{cycles:u,instructions:u}"
               "{instructions/name=cache.instructions:u/u,cache-references:u,cache-misses:u}");
}

static const char definitions[] =
    "cpi { events = cycles,instructions; cpi = cycles / instructions }"
    "a { x = #num_cpus } b { x = duration_time }";
static const char *const names[] = {"cycles", "instructions"};

struct fixture {
    struct stream *stream;
    struct tally *tally;
    uint64_t time;
};

static struct fixture fixture_new(void)
{
    struct fixture fixture = {.stream = stream_new(), .time = HOUR};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        *stream_add_event(fixture.stream) =
            (struct event_description){.name = strdup(names[i]), .flags = EVENT_IS_COUNTER};
    fixture.stream->recorder = strdup("test");
    stream_set_attribute(fixture.stream, FORMULA_ATTRIBUTE, definitions);
    ck_assert_int_eq(tally_new(fixture.stream, &fixture.tally, NULL), 0);
    return fixture;
}

static void fixture_free(struct fixture *fixture)
{
    tally_free(fixture->tally);
    stream_free(fixture->stream);
}

/* On each of three CPUs, in a little under a second. */
static void add_round(struct fixture *fixture, uint64_t cycles, uint64_t instructions)
{
    const uint64_t from = fixture->time, until = fixture->time += SECOND - MILLISECOND;
    for (int32_t cpu = 0; cpu < 3; cpu++) {
        tally_add(fixture->tally,
                  &(struct reading_note){0, cpu, from, until, cycles, 10, 10, NULL, 0});
        tally_add(fixture->tally,
                  &(struct reading_note){1, cpu, from, until, instructions, 10, 10, NULL, 0});
    }
    tally_end_round(fixture->tally);
}

UNIT_TEST(a_tally_gives_the_last_round_and_the_totals)
{
    struct fixture fixture = fixture_new();
    ck_assert(isnan(tally_last_value(fixture.tally, "cpi")));
    add_round(&fixture, 100, 100);
    add_round(&fixture, 900, 300);
    ck_assert(tally_last_value(fixture.tally, "cpi") == 3);
    ck_assert(tally_last_value(fixture.tally, "cycles") == 2700);
    ck_assert(tally_last_value(fixture.tally, "a.x") == 3);
    ck_assert(tally_last_value(fixture.tally, "b.x") == 0.999);

    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    ck_assert_int_eq(tally_print_totals(fixture.tally, out), 0);
    fclose(out);
    ck_assert_msg(strstr(text, " 3,000  cycles\n") && strstr(text, " 2.500  cpi\n"), "%s", text);
    free(text);
    fixture_free(&fixture);
}

UNIT_TEST(a_condition_must_hold_without_a_break)
{
    struct fixture fixture = fixture_new();
    struct formula_condition *condition;
    ck_assert_int_eq(
        formula_condition_new("cpi > 2 for 3s", definitions, names, 2, &condition, NULL), 0);
    /* The instructions for 30 cycles; none gives no value. */
    static const uint64_t instructions[] = {10, 10, 30, 10, 10, 0, 10, 10, 10, 10, 15};
    for (size_t i = 0; i < COUNT_OF(instructions); i++) {
        add_round(&fixture, 30, instructions[i]);
        ck_assert_int_eq(formula_condition_update(condition, fixture.tally), i == 8 || i == 9);
    }
    formula_condition_free(condition);
    fixture_free(&fixture);
}

UNIT_TEST(a_wrong_condition_says_why)
{
    static const char *const cases[][2] = {
        {"ipc > 2", "unknown name 'ipc'; the recorder has cpi, x, x, cycles, instructions"},
        {"x > 2", "write a.x or b.x"},
        {"cpi > 2 during 3s", "expected an operator or 'for DURATION'"},
        {"cpi > 2 for ever", "ever"},
        {"cpi >", "expected a value"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct formula_condition *condition;
        struct error error = {""};
        ck_assert_int_lt(
            formula_condition_new(cases[i][0], definitions, names, 2, &condition, &error), 0);
        ck_assert_msg(strstr(error.message, cases[i][1]), "%s", error.message);
    }
}
