/* Times as people type them. The expected values come from GNU date. */
#define UNIT_SUITE "time_option"

#include "client/cli/text.h"
#include "client/cli/time_option.h"
#include "lib/base/clock.h"
#include "tests/unit/unit.h"

#define CENTRAL_EUROPE "CET-1CEST,M3.5.0,M10.5.0/3"
#define NOW INT64_C(1772355600)   /* Sunday 2026-03-01 10:00 CET */
#define STALL INT64_C(1772331120) /* 03:12 CET that day */
#define WALL(seconds) ((seconds) * (int64_t)SECOND)

UNIT_TEST(every_spelling_means_its_time)
{
    static const struct {
        const char *text;
        int64_t wall;
    } cases[] = {
        {"now", WALL(NOW)},
        {"-5min", WALL(NOW - 300)},
        {" -1h 30min\r\n", WALL(NOW - 5400)},
        {"5m", WALL(NOW - 300)},
        {"1h 30m", WALL(NOW - 5400)},
        {"20260301T021200Z", WALL(STALL)},
        {"0000000007-20260301T021200Z.ptape.open", WALL(STALL)},
        {"/var/lib/perftape/pins/0000000007-20260301T021200Z-stall-4f.ptape", WALL(STALL)},
        {"+10s", WALL(NOW + 10)},
        {"2 hours ago", WALL(NOW - 7200)},
        {"today", WALL(NOW - 36000)},
        {"Yesterday", WALL(NOW - 36000 - 86400)},
        {"03:12", WALL(STALL)},
        {"3:12:07.25", WALL(STALL + 7) + 250000000},
        {"02:12 UTC", WALL(STALL)},
        {"yesterday 03:12", WALL(STALL - 86400)},
        {"2026-03-01", WALL(NOW - 36000)},
        {"Sun 2026-03-01 03:12:00 CET", WALL(STALL)},
        {"2026-03-01T02:12:00.000000001Z", WALL(STALL) + 1},
        {"2026-02-28 22:42 -03:30", WALL(STALL)},
        {"2026-10-25 02:30 CEST", WALL(INT64_C(1792888200))},
        {"2026-10-25 02:30 CET", WALL(INT64_C(1792891800))},
        {"@1772331120.5", WALL(STALL) + 500000000},
    };
    setenv("TZ", CENTRAL_EUROPE, 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct time_option time = {0};
        struct error error = {{0}};
        time_option_parse(cases[i].text, WALL(NOW), &time, &error);
        ck_assert_msg(time.wall == cases[i].wall, "%s: %jd %s", cases[i].text, (intmax_t)time.wall,
                      error.message);
    }
}

UNIT_TEST(what_is_no_time_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"", "not a time"},
        {"5", "-5min"},
        {"25:00", "time of day"},
        {"2026-02-30", "no such date"},
        {"2026-03-29 02:30", "never showed"},
        {"Mon 2026-03-01", "another day"},
        {"03:12 Mars/Olympus", "no zone"},
        {"@1772331120000", "takes seconds"},
        {"20260231T021200Z", "no such date"},
        {"9999-01-01", "too far"},
    };
    setenv("TZ", CENTRAL_EUROPE, 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct time_option time;
        struct error error = {{0}};
        ck_assert_int_lt(time_option_parse(cases[i][0], WALL(NOW), &time, &error), 0);
        ck_assert_msg(strstr(error.message, cases[i][1]), "%s: %s", cases[i][0], error.message);
    }
}

UNIT_TEST(every_time_that_is_printed_can_be_typed_back)
{
    setenv("TZ", CENTRAL_EUROPE, 1);
    tzset();
    for (int round = 0; round < 1000; round++) {
        const int64_t wall = (int64_t)unit_random_below(2000000000 * SECOND);
        const struct time_text texts[] = {text_time(wall, 9, false), text_time(wall, 9, true),
                                          text_time_iso(wall)};
        for (size_t i = 0; i < COUNT_OF(texts); i++) {
            struct time_option time = {0};
            time_option_parse(texts[i].text, WALL(NOW), &time, NULL);
            UNIT_REQUIRE(time.wall == wall);
        }
    }
}

UNIT_TEST(a_window_without_dates_is_the_last_one)
{
    /* Minutes from today's midnight; it is 10:00. Equal ones mean that the window is refused. */
    static const struct {
        const char *since, *until;
        int64_t from, to;
    } cases[] = {
        {"03:11", "03:13", 191, 193},
        {"23:50", "00:10", -10, 10},
        {"22:50 UTC", "23:10 UTC", -10, 10},
        {"14:00", "15:00", -600, -540},
        {"23:50", "now", -10, 600},
        {"23:50", "2026-02-28 00:10", -1450, -1430},
        {"today 23:50", "00:10", 1430, 1450},
        {"yesterday 03:00", "09:00", -1260, 540},
        {"03:13", "03:11", 0, 0},
        {"15:00", "14:00", 0, 0},
        {"-5min", "-6min", 0, 0},
    };
    setenv("TZ", CENTRAL_EUROPE, 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct time_option since, until;
        ck_assert_int_eq(time_option_parse(cases[i].since, WALL(NOW), &since, NULL), 0);
        ck_assert_int_eq(time_option_parse(cases[i].until, WALL(NOW), &until, NULL), 0);
        const bool is_valid = time_option_settle_window(&since, &until, WALL(NOW));
        ck_assert_msg(is_valid == (cases[i].from != cases[i].to), "case %zu", i);
        ck_assert_msg(!is_valid || (since.wall == WALL(NOW - 36000 + 60 * cases[i].from) &&
                                    until.wall == WALL(NOW - 36000 + 60 * cases[i].to)),
                      "case %zu", i);
    }
}
