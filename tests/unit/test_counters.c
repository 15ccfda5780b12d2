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

/* The host's round, which ends at that second, and a cgroup's reading unless it is 0. */
static void add_context_round(struct tally *tally, uint64_t until, uint64_t length, uint64_t used)
{
    struct reading_note reading = {
        .cpu = NO_CPU, .from = (until - 1) * SECOND, .until = until * SECOND, .value = 1};
    tally_add(tally, &reading);
    reading.subject = "/a.service";
    reading.from = (until - length) * SECOND;
    reading.value = used;
    if (used > 0)
        tally_add(tally, &reading);
    tally_end_context_round(tally);
}

struct watcher {
    struct formula_condition *condition;
    bool has_fired;
};

static void watch_cgroups(void *context, const struct tally *tally)
{
    struct watcher *watcher = context;
    watcher->has_fired = formula_condition_update_cgroups(watcher->condition, tally, "/a*") != NULL;
}

UNIT_TEST(a_cgroup_is_judged_by_the_intervals_of_its_own_readings)
{
    struct stream *stream;
    ck_assert_int_eq(stream_new_local("r", &stream, NULL), 0);
    struct event_description *event = stream_add_event(stream);
    event->name = strdup("cpu.used");
    event->flags = EVENT_IS_COUNTER | EVENT_IS_CONTEXT;
    struct tally *tally;
    struct watcher watcher;
    ck_assert_int_eq(tally_new(stream, &tally, NULL), 0);
    ck_assert_int_eq(formula_condition_new("cpu.used / duration_time > 5 for 4s", NULL,
                                           &(const char *){"cpu.used"}, 1, &watcher.condition,
                                           NULL),
                     0);
    tally_listen(tally, watch_cgroups, &watcher);
    /* Read each second with a pause; late, and too low for its interval; then late and high. */
    static const struct {
        uint64_t length, used;
        bool fires;
    } rounds[] = {{1, 9, false}, {1, 9, false}, {1, 9, false}, {1, 0, false}, {1, 9, false},
                  {1, 0, false}, {1, 0, false}, {3, 9, false}, {1, 9, false}, {1, 0, false},
                  {1, 0, false}, {3, 18, true}, {1, 6, true},  {1, 4, false}};
    for (size_t i = 0; i < COUNT_OF(rounds); i++) {
        add_context_round(tally, 100 + i, rounds[i].length, rounds[i].used);
        ck_assert_msg(watcher.has_fired == rounds[i].fires, "round %zu", i);
    }
    size_t count;
    ck_assert_uint_eq(tally_cgroups(tally, &count)->counters[CONTEXT_CPU_USED].total, 82);
    add_context_round(tally, 1000, 1, 0);
    tally_cgroups(tally, &count);
    ck_assert_uint_eq(count, 0);
    formula_condition_free(watcher.condition);
    tally_free(tally);
    stream_free(stream);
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
