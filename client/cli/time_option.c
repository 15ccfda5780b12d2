#include "client/cli/time_option.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "lib/base/array.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define DIGITS "0123456789"
#define MAX_LENGTH PATH_MAX
#define MAX_SECONDS INT64_C(9000000000) /* nanoseconds must fit in 63 bits */
#define UNSET (-1)
/* A time of day that is further ahead than this means yesterday's. */
#define MAX_AHEAD HOUR
/* Longer than this, a window across midnight is more likely two ends that were swapped. */
#define MAX_ACROSS_MIDNIGHT (12 * HOUR)

/* A date and a time of day, either of which may be left to today and midnight. */
struct civil_time {
    int weekday;
    int year, month, day;
    int days_from_today;
    int hour, minute, second;
    int64_t nanosecond;
};

static int not_a_time(const char *text, struct error *error)
{
    return error_set(error, -EINVAL,
                     "'%s' is not a time; write it like -5min, \"2 hours ago\", 03:12, yesterday, "
                     "\"2026-03-01 03:12:00 UTC\" or @1772334720",
                     text);
}

static bool take_character(const char **next, const char *choices)
{
    if (!**next || !strchr(choices, **next))
        return false;
    ++*next;
    return true;
}

static void skip_spaces(const char **next)
{
    *next += strspn(*next, " \t");
}

static bool take_word(const char **next, const char *word, size_t length)
{
    if (strncasecmp(*next, word, length) != 0 || isalpha((unsigned char)(*next)[length]))
        return false;
    *next += length;
    return true;
}

static bool take_number(const char **next, int max_digits, int *number)
{
    int digits = 0;
    for (*number = 0; digits < max_digits && isdigit((unsigned char)**next); digits++)
        *number = *number * 10 + (*(*next)++ - '0');
    return digits > 0;
}

static int64_t take_fraction(const char **next)
{
    int64_t nanoseconds = 0;
    if (take_character(next, ".,"))
        for (int64_t unit = SECOND / 10; isdigit((unsigned char)**next); unit /= 10)
            nanoseconds += unit * (*(*next)++ - '0');
    return nanoseconds;
}

static void take_weekday(const char **next, struct civil_time *time)
{
    static const char *const names[] = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                        "Thursday", "Friday", "Saturday"};
    for (int i = 0; i < 7 && time->weekday == UNSET; i++)
        if (take_word(next, names[i], strlen(names[i])) || take_word(next, names[i], 3))
            time->weekday = i;
}

static bool take_date(const char **next, struct civil_time *time)
{
    static const char *const names[] = {"yesterday", "today", "tomorrow"};
    for (int i = 0; i < 3; i++)
        if (take_word(next, names[i], strlen(names[i]))) {
            time->days_from_today = i - 1;
            return true;
        }
    const char *at = *next;
    int year;
    if (!take_number(&at, 4, &year) || !take_character(&at, "-") ||
        !take_number(&at, 2, &time->month) || !take_character(&at, "-") ||
        !take_number(&at, 2, &time->day))
        return false;
    time->year = year >= 100 ? year : year + (year < 69 ? 2000 : 1900);
    if (at[0] && isdigit((unsigned char)at[1]))
        take_character(&at, "Tt");
    *next = at;
    return true;
}

static bool take_time_of_day(const char **next, struct civil_time *time)
{
    const char *at = *next;
    if (!take_number(&at, 2, &time->hour) || !take_character(&at, ":") ||
        !take_number(&at, 2, &time->minute))
        return false;
    if (take_character(&at, ":")) {
        if (!take_number(&at, 2, &time->second))
            return false;
        time->nanosecond = take_fraction(&at);
    }
    *next = at;
    return true;
}

/* "+01", "+0100" or "-03:30", as seconds east of Greenwich. */
static bool parse_offset(const char *zone, int *offset)
{
    const int sign = *zone == '-' ? -1 : 1;
    int hours, minutes = 0;
    if (!take_character(&zone, "+-") || !take_number(&zone, 2, &hours))
        return false;
    if ((take_character(&zone, ":") || *zone) && !take_number(&zone, 2, &minutes))
        return false;
    *offset = sign * (hours * 3600 + minutes * 60);
    return !*zone && hours < 24 && minutes < 60;
}

/* In the zone that TZ names. `is_summer` is as tm_isdst. */
static int resolve_locally(const struct civil_time *time, int is_summer, int64_t now, int64_t *wall,
                           struct error *error)
{
    const time_t today = (time_t)(now / (int64_t)SECOND);
    struct tm fields = {0};
    tzset();
    localtime_r(&today, &fields);
    fields.tm_mday += time->days_from_today;
    if (time->year != UNSET)
        fields = (struct tm){
            .tm_year = time->year - 1900, .tm_mon = time->month - 1, .tm_mday = time->day};
    fields.tm_hour = time->hour;
    fields.tm_min = time->minute;
    fields.tm_sec = time->second;
    fields.tm_isdst = is_summer;
    const int64_t seconds = mktime(&fields);

    if (time->year != UNSET && (fields.tm_mon != time->month - 1 || fields.tm_mday != time->day))
        return error_set(error, -EINVAL, "there is no such date or time");
    const bool skipped_midnight = time->hour == 0 && time->minute == 0;
    if (!skipped_midnight && (fields.tm_hour != time->hour || fields.tm_min != time->minute))
        return error_set(error, -EINVAL, "the clocks of its zone never showed that time");
    if (time->weekday != UNSET && time->weekday != fields.tm_wday)
        return error_set(error, -EINVAL, "that date is on another day of the week");
    if (seconds == -1 || seconds < -MAX_SECONDS || seconds > MAX_SECONDS)
        return error_set(error, -ERANGE, "it is too far from the present");
    *wall = seconds * (int64_t)SECOND + time->nanosecond;
    return 0;
}

static int resolve_in_zone(const struct civil_time *time, const char *zone, int64_t now,
                           int64_t *wall, struct error *error)
{
    const char *local = getenv("TZ");
    CLEANUP(free_pointer) char *saved = local ? strdup(local) : NULL;
    if ((local && !saved) || setenv("TZ", zone, 1) < 0)
        return error_no_memory(error);
    int result = resolve_locally(time, -1, now, wall, error);
    if ((saved ? setenv("TZ", saved, 1) : unsetenv("TZ")) < 0)
        result = error_no_memory(error);
    tzset();
    return result;
}

static int resolve(const struct civil_time *time, const char *zone, int64_t now, int64_t *wall,
                   struct error *error)
{
    char rule[PATH_MAX];
    int offset = 0;
    if (!*zone)
        return resolve_locally(time, -1, now, wall, error);
    if (!strcasecmp(zone, "UTC") || !strcasecmp(zone, "GMT") || !strcasecmp(zone, "Z") ||
        parse_offset(zone, &offset)) {
        snprintf(rule, sizeof rule, "FIXED%c%d:%02d", offset > 0 ? '-' : '+', abs(offset) / 3600,
                 abs(offset) / 60 % 60);
        return resolve_in_zone(time, rule, now, wall, error);
    }
    tzset();
    for (int is_summer = 0; is_summer < 2; is_summer++)
        if (strcasecmp(zone, tzname[is_summer]) == 0)
            return resolve_locally(time, is_summer, now, wall, error);

    const char *directory = getenv("TZDIR");
    snprintf(rule, sizeof rule, "%s/%s/", directory ? directory : "/usr/share/zoneinfo", zone);
    const bool is_file = access(rule, F_OK) < 0 && errno == ENOTDIR;
    if (!isalpha((unsigned char)*zone) || !is_file)
        return error_set(error, -EINVAL,
                         "'%s' is no zone known here; use UTC, +01:00 or a name like Europe/Paris",
                         zone);
    return resolve_in_zone(time, zone, now, wall, error);
}

/* "20260301T031200Z", alone or in the name or path of one of the daemon's files. */
static bool find_stamp(const char *text, struct civil_time *time)
{
    const char *stamp = NULL;
    for (; *text; text++)
        if (strspn(text, DIGITS) == 8 && text[8] == 'T' && strspn(text + 9, DIGITS) == 6 &&
            text[15] == 'Z')
            stamp = text;
    return stamp && take_number(&stamp, 4, &time->year) && take_number(&stamp, 2, &time->month) &&
           take_number(&stamp, 2, &time->day) && take_character(&stamp, "T") &&
           take_number(&stamp, 2, &time->hour) && take_number(&stamp, 2, &time->minute) &&
           take_number(&stamp, 2, &time->second);
}

static int parse_civil(const char *text, int64_t now, int64_t *wall, struct error *error)
{
    struct civil_time time = {.weekday = UNSET, .year = UNSET};
    const bool is_stamp = find_stamp(text, &time);
    const char *next = is_stamp ? "UTC" : text;
    take_weekday(&next, &time);
    skip_spaces(&next);
    const bool has_date = is_stamp || take_date(&next, &time);
    skip_spaces(&next);
    const bool has_time = isdigit((unsigned char)*next);
    if (has_time ? !take_time_of_day(&next, &time) : !has_date)
        return not_a_time(text, error);
    if (time.hour > 23 || time.minute > 59 || time.second > 59)
        return error_set(error, -EINVAL, "'%s': there is no such time of day", text);
    skip_spaces(&next);
    const int result = resolve(&time, next, now, wall, error);
    return result < 0 ? error_prefix(error, result, "'%s'", text) : 0;
}

static int parse_epoch(const char *text, int64_t *wall, struct error *error)
{
    const char *next = text + 1;
    int64_t seconds = 0;
    while (isdigit((unsigned char)*next) && seconds <= MAX_SECONDS)
        seconds = seconds * 10 + (*next++ - '0');
    if (seconds > MAX_SECONDS)
        return error_set(error, -ERANGE, "'%s' is too far from the present: @ takes seconds", text);
    const bool has_digits = next > text + 1;
    *wall = seconds * (int64_t)SECOND + take_fraction(&next);
    return has_digits && !*next ? 0 : not_a_time(text, error);
}

static int parse_relative(const char *span, int sign, int64_t now, struct time_option *time,
                          struct error *error)
{
    uint64_t duration;
    const int result = quantity_parse_duration(span, &duration, error);
    if (result < 0)
        return result;
    if (duration > INT64_MAX || __builtin_add_overflow(now, sign * (int64_t)duration, &time->wall))
        return error_set(error, -ERANGE, "'%s' is too far from the present", span);
    time->is_relative = true;
    time->from_now = sign * (int64_t)duration;
    return 0;
}

static bool cut_suffix(char *text, const char *suffix)
{
    const size_t length = strlen(text), suffix_length = strlen(suffix);
    if (length < suffix_length || strcasecmp(text + length - suffix_length, suffix) != 0)
        return false;
    text[length - suffix_length] = '\0';
    return true;
}

static int parse_trimmed(char *text, int64_t now, struct time_option *time, struct error *error)
{
    if (strcasecmp(text, "now") == 0)
        return parse_relative("0", 1, now, time, error);
    if (*text == '-' || *text == '+')
        return parse_relative(text + 1, *text == '-' ? -1 : 1, now, time, error);
    if (cut_suffix(text, " ago"))
        return parse_relative(text, -1, now, time, error);
    if (cut_suffix(text, " left"))
        return parse_relative(text, 1, now, time, error);
    if (*text == '@')
        return parse_epoch(text, &time->wall, error);
    uint64_t ago;
    if (strcmp(text, "0") != 0 && quantity_parse_duration(text, &ago, NULL) == 0)
        return parse_relative(text, -1, now, time, error);
    return parse_civil(text, now, &time->wall, error);
}

int time_option_parse(const char *text, int64_t now, struct time_option *time, struct error *error)
{
    char trimmed[MAX_LENGTH] = "";
    skip_spaces(&text);
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    if (length >= sizeof trimmed)
        return not_a_time(text, error);
    memcpy(trimmed, text, length);
    trimmed[length] = '\0';

    struct time_option parsed = {.is_set = true,
                                 .time_of_day = text[strspn(text, DIGITS)] == ':' ? text : NULL};
    const int result = parse_trimmed(trimmed, now, &parsed, error);
    if (result == 0)
        *time = parsed;
    return result;
}

/* Moves a time of day to the nearest day on which it is before `limit` (-1) or after it (1). */
static bool choose_day(struct time_option *time, int64_t limit, int direction)
{
    /* Half days, because a day on which the clocks change has 23 or 25 hours. */
    for (int step = 0; time->time_of_day && step < 5; step++) {
        struct time_option moved = {0};
        const int64_t day = limit + (int64_t)(DAY / 2) * direction * step;
        if (time_option_parse(time->time_of_day, day, &moved, NULL) == 0 &&
            COMPARE(limit, moved.wall) != direction) {
            *time = moved;
            return true;
        }
    }
    return false;
}

bool time_option_settle_window(struct time_option *since, struct time_option *until, int64_t now)
{
    if (!since->is_set)
        return true;
    const bool is_reversed = until->is_set && since->wall > until->wall;
    if (!until->is_set || until->time_of_day) {
        const bool has_moved = since->wall > now + (int64_t)MAX_AHEAD && choose_day(since, now, -1);
        if (has_moved || is_reversed)
            choose_day(until, since->wall, 1);
    } else if (is_reversed) {
        choose_day(since, until->wall, -1);
    }
    /* If the ends are still reversed, their unsigned difference is huge, and fails too. */
    return !is_reversed || (uint64_t)until->wall - (uint64_t)since->wall <= MAX_ACROSS_MIDNIGHT;
}
