#include "client/cli/text.h"

#include <errno.h>
#include <stdarg.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/cursor.h"
#include "lib/base/escape.h"

#define TABLE_MAX_COLUMNS 128

/* Short text needs no memory, so that the lack of it can be reported. */
__attribute__((format(printf, 2, 0))) static void print_escaped(FILE *out, const char *format,
                                                                va_list arguments)
{
    char short_text[2048];
    CLEANUP(free_pointer) char *long_text = NULL;
    va_list again;
    va_copy(again, arguments);
    const int length = vsnprintf(short_text, sizeof short_text, format, arguments);
    if (length >= (int)sizeof short_text && vasprintf(&long_text, format, again) < 0)
        long_text = NULL;
    va_end(again);
    if (length < 0)
        return;

    char *text = long_text ? long_text : short_text;
    size_t end = strlen(text), newlines = 0;
    for (size_t at = strlen(format); at > 0 && format[at - 1] == '\n'; at--, newlines++)
        if (end > 0 && text[end - 1] == '\n')
            text[--end] = '\0';
    escape_print(out, text);
    while (newlines-- > 0)
        putc('\n', out);
}

void text_print(FILE *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_escaped(out, format, arguments);
    va_end(arguments);
}

void text_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fputs("perftape: ", stderr);
    print_escaped(stderr, format, arguments);
    putc('\n', stderr);
    va_end(arguments);
}

static char *put_digits(char *next, int64_t value, int digits, char after)
{
    for (int i = digits - 1; i >= 0; i--, value /= 10)
        next[i] = (char)('0' + value % 10);
    next[digits] = after;
    return next + digits + 1;
}

static int64_t divide_down(int64_t value, int64_t unit, int64_t *remainder)
{
    const bool borrows = value % unit < 0;
    *remainder = value % unit + (borrows ? unit : 0);
    return value / unit - borrows;
}

/* Not gmtime, whose range depends on the architecture. Years here begin in March. */
static char *put_date_and_time(char *next, int64_t seconds, char separator)
{
    int64_t in_day, in_era;
    const int64_t days = divide_down(seconds, 86400, &in_day) + 719468;
    const int64_t era = divide_down(days, 146097, &in_era);
    const int64_t year = (in_era - in_era / 1460 + in_era / 36524 - in_era / 146096) / 365;
    const int64_t in_year = in_era - (365 * year + year / 4 - year / 100);
    const int64_t month = (5 * in_year + 2) / 153;
    next = put_digits(next, era * 400 + year + (month >= 10), 4, '-');
    next = put_digits(next, (month + 2) % 12 + 1, 2, '-');
    next = put_digits(next, in_year - (153 * month + 2) / 5 + 1, 2, separator);
    next = put_digits(next, in_day / 3600, 2, ':');
    next = put_digits(next, in_day / 60 % 60, 2, ':');
    return put_digits(next, in_day % 60, 2, '.');
}

struct time_text text_time(int64_t wall, unsigned decimals, bool utc)
{
    struct time_text result;
    int64_t nanoseconds;
    const int64_t seconds = divide_down(wall, SECOND, &nanoseconds);
    const time_t moment = (time_t)seconds;
    struct tm local;
    if (utc || moment != seconds || !localtime_r(&moment, &local))
        local = (struct tm){.tm_zone = "UTC"};
    char *fraction = put_date_and_time(result.text, seconds + local.tm_gmtoff, ' ');
    put_digits(fraction, nanoseconds, 9, '\0');
    char *end = decimals ? fraction + MIN(decimals, 9) : fraction - 1;
    snprintf(end, 16, " %s", local.tm_zone);
    return result;
}

struct time_text text_time_iso(int64_t wall)
{
    struct time_text result;
    int64_t nanoseconds;
    char *fraction = put_date_and_time(result.text, divide_down(wall, SECOND, &nanoseconds), 'T');
    *put_digits(fraction, nanoseconds, 9, 'Z') = '\0';
    return result;
}

void table_cell(struct table *table, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        table->cells.failed = true;
        return;
    }
    escape_text(&table->cells, text, ESCAPE_TERMINAL);
    buffer_put_byte(&table->cells, 0);
    free(text);
}

void table_headings(struct table *table, const char *headings)
{
    do {
        const size_t length = strcspn(headings, "|");
        table_cell(table, "%.*s", (int)length, headings);
        headings += length;
    } while (*headings++);
}

static size_t count_characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

/* Padding is owed until something follows it, so that no line ends in spaces. */
static void print_row(const struct table *table, struct cursor *cells, const size_t *widths,
                      size_t columns, FILE *out)
{
    size_t owed = 0;
    fputs(table->indent ? table->indent : "", out);
    for (size_t column = 0; column < columns && cells->left; column++) {
        const char *cell = cursor_string(cells);
        const size_t padding = widths[column] - count_characters(cell);
        const bool is_right = table->alignment[column] == 'r';
        owed += is_right ? padding : 0;
        if (*cell) {
            fprintf(out, "%*s%s", (int)owed, "", cell);
            owed = 0;
        }
        owed += 2 + (is_right ? 0 : padding);
    }
    putc('\n', out);
}

int table_finish(struct table *table, FILE *out)
{
    CLEANUP(buffer_free) struct buffer text = table->cells;
    table->cells = (struct buffer){0};
    if (text.failed)
        return -ENOMEM;
    const size_t columns = MIN(strlen(table->alignment), TABLE_MAX_COLUMNS);
    size_t widths[TABLE_MAX_COLUMNS] = {0};
    struct cursor cells = cursor_over(text.data, text.size);
    for (size_t i = 0; cells.left && columns > 0; i++) {
        const size_t width = count_characters(cursor_string(&cells));
        widths[i % columns] = MAX(widths[i % columns], width);
    }
    for (cells = cursor_over(text.data, text.size); cells.left && columns > 0;)
        print_row(table, &cells, widths, columns, out);
    return 0;
}
