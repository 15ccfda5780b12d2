#include "lib/base/quantity.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "lib/base/clock.h"

struct unit {
    uint64_t scale;
    const char *names[7]; /* the first is the one printed */
};

struct measure {
    const char *noun;
    const char *examples;
    bool has_several_terms;
    struct unit units[9]; /* ascending, ended by a scale of 0 */
};

static const struct measure sizes = {
    "size",
    "512K, 64M or 2G",
    false,
    {{1, {"B", "", "bytes"}},
     {KIB, {"KiB", "k", "kb"}},
     {MIB, {"MiB", "m", "mb"}},
     {GIB, {"GiB", "g", "gb"}},
     {1024 * GIB, {"TiB", "t", "tb"}}},
};

static const struct measure durations = {
    "duration",
    "10ms, 30s, 10min or 7d",
    true,
    {{1, {"ns", "nsec"}},
     {MICROSECOND, {"us", "usec", "µs", "μs"}},
     {MILLISECOND, {"ms", "msec"}},
     {SECOND, {"s", "sec", "secs", "second", "seconds"}},
     {MINUTE, {"min", "m", "mins", "minute", "minutes"}},
     {HOUR, {"h", "hr", "hour", "hours"}},
     {DAY, {"d", "day", "days"}},
     {7 * DAY, {"weeks", "w", "week"}}},
};

static const struct measure counts = {
    "number",
    "99 or 200k",
    false,
    {{1, {""}}, {1000, {"k"}}, {1000000, {"m"}}, {1000000000, {"g"}}},
};

static uint64_t scale_of(const struct measure *measure, const char *name, size_t length)
{
    for (const struct unit *unit = measure->units; unit->scale; unit++)
        for (const char *const *known = unit->names; *known; known++)
            if (strlen(*known) == length && strncasecmp(*known, name, length) == 0)
                return unit->scale;
    return 0;
}

/* One number and its unit. Moves `text` past them and the blanks that follow. */
static int parse_term(const struct measure *measure, const char **text, uint64_t *value)
{
    const char *next = *text;
    const size_t whole_digits = strspn(next, "0123456789");
    const char *fraction = next + whole_digits + (next[whole_digits] == '.');
    const size_t fraction_digits = strspn(fraction, "0123456789");
    if (whole_digits + fraction_digits == 0)
        return -EINVAL;

    const char *name = fraction + fraction_digits + strspn(fraction + fraction_digits, " \t");
    const size_t name_length = strcspn(name, " \t.0123456789");
    const uint64_t scale = scale_of(measure, name, name_length);
    if (scale == 0)
        return -EINVAL;

    uint64_t whole = 0;
    for (size_t i = 0; i < whole_digits; i++)
        if (__builtin_mul_overflow(whole, 10, &whole) ||
            __builtin_add_overflow(whole, next[i] - '0', &whole))
            return -ERANGE;
    uint64_t part = 0;
    for (size_t i = fraction_digits; i-- > 0;)
        part = (part + (uint64_t)(fraction[i] - '0') * scale) / 10;
    if (__builtin_mul_overflow(whole, scale, value) || __builtin_add_overflow(*value, part, value))
        return -ERANGE;
    *text = name + name_length + strspn(name + name_length, " \t");
    return 0;
}

static int parse(const struct measure *measure, const char *text, uint64_t *value,
                 struct error *error)
{
    const char *next = text + strspn(text, " \t");
    uint64_t total = 0;
    int result = 0;
    if (strcmp(next, "0") != 0) {
        do {
            uint64_t term = 0;
            result = parse_term(measure, &next, &term);
            if (result == 0 && (__builtin_add_overflow(total, term, &total) || total > INT64_MAX))
                result = -ERANGE;
        } while (result == 0 && *next && measure->has_several_terms);
        if (result == 0 && *next)
            result = -EINVAL;
    }
    if (result == -ERANGE)
        return error_set(error, result, "'%s' is too large", text);
    if (result < 0)
        return error_set(error, result, "'%s' is not a %s such as %s", text, measure->noun,
                         measure->examples);
    *value = total;
    return 0;
}

int quantity_parse_size(const char *text, uint64_t *bytes, struct error *error)
{
    return parse(&sizes, text, bytes, error);
}

int quantity_parse_duration(const char *text, uint64_t *nanoseconds, struct error *error)
{
    return parse(&durations, text, nanoseconds, error);
}

int quantity_parse_count(const char *text, uint64_t *count, struct error *error)
{
    return parse(&counts, text, count, error);
}

static struct quantity format(const struct measure *measure, uint64_t value)
{
    const struct unit *unit = measure->units;
    while (unit[1].scale && value >= unit[1].scale && unit->scale != DAY)
        unit++;
    const double scaled = (double)value / (double)unit->scale;
    const int decimals = value % unit->scale == 0 || scaled >= 100 ? 0 : scaled >= 10 ? 1 : 2;
    struct quantity quantity;
    snprintf(quantity.text, sizeof quantity.text, "%.*f %s", decimals, scaled, unit->names[0]);
    return quantity;
}

struct quantity quantity_size(uint64_t bytes)
{
    return format(&sizes, bytes);
}

struct quantity quantity_duration(uint64_t nanoseconds)
{
    return format(&durations, nanoseconds);
}

struct quantity quantity_count(uint64_t count)
{
    char digits[24];
    const int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    struct quantity quantity = {{0}};
    char *next = quantity.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *next++ = ',';
        *next++ = digits[i];
    }
    return quantity;
}
