#include "lib/formula/scanner.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "lib/base/array.h"

#define MAX_QUOTED 40

static bool is_continuation_byte(char byte)
{
    return ((uint8_t)byte & 0xc0) == 0x80;
}

static bool looking_at(const struct scanner *scanner, const char *symbol)
{
    for (size_t i = 0; symbol[i]; i++)
        if (scanner_peek(scanner, i) != symbol[i])
            return false;
    return true;
}

bool scanner_at_line_end(const struct scanner *scanner)
{
    return scanner_at_end(scanner) || looking_at(scanner, "\n") || looking_at(scanner, "\r");
}

/* The size of the space character at the position, or 0. Line ends are not spaces. */
static size_t scanner_space_size(const struct scanner *scanner)
{
    /* Text pasted from a page has no-break spaces, and joined files have byte order marks. */
    static const char *const spaces[] = {" ", "\t", "\f", "\xc2\xa0", "\xef\xbb\xbf"};
    for (size_t i = 0; i < COUNT_OF(spaces); i++)
        if (looking_at(scanner, spaces[i]))
            return strlen(spaces[i]);
    return 0;
}

void scanner_skip_spaces(struct scanner *scanner)
{
    for (size_t size; (size = scanner_space_size(scanner)) > 0;)
        scanner->offset += size;
}

void scanner_skip_line(struct scanner *scanner)
{
    while (!scanner_at_line_end(scanner))
        scanner->offset++;
}

void scanner_skip_blanks(struct scanner *scanner)
{
    for (;;) {
        scanner_skip_spaces(scanner);
        if (looking_at(scanner, "#"))
            scanner_skip_line(scanner);
        if (scanner_at_end(scanner) || !scanner_at_line_end(scanner))
            return;
        scanner->offset++;
    }
}

bool scanner_accept(struct scanner *scanner, const char *symbol)
{
    struct scanner ahead = *scanner;
    scanner_skip_blanks(&ahead);
    if (!looking_at(&ahead, symbol))
        return false;
    scanner->offset = ahead.offset + strlen(symbol);
    return true;
}

bool scanner_is_name_character(char character)
{
    return isascii(character) && (isalnum(character) || (character && strchr("_-.:", character)));
}

bool scanner_accept_name(struct scanner *scanner, struct span *name)
{
    struct scanner ahead = *scanner;
    scanner_skip_blanks(&ahead);
    const size_t start = ahead.offset;
    const char first = scanner_peek(&ahead, 0);
    if (first != '_' && !(isascii(first) && isalpha(first)))
        return false;
    while (scanner_is_name_character(scanner_peek(&ahead, 0)))
        ahead.offset++;
    *name = scanner_since(&ahead, start);
    *scanner = ahead;
    return true;
}

bool scanner_accept_word(struct scanner *scanner, const char *word)
{
    struct scanner ahead = *scanner;
    struct span name;
    if (!scanner_accept_name(&ahead, &name) || !scanner_span_is(scanner, name, word))
        return false;
    *scanner = ahead;
    return true;
}

bool scanner_span_is(const struct scanner *scanner, struct span span, const char *text)
{
    return strlen(text) == span.size && !memcmp(scanner->text.data + span.offset, text, span.size);
}

char *scanner_copy(const struct scanner *scanner, struct span span)
{
    return strndup((const char *)scanner->text.data + span.offset, span.size);
}

int scanner_fail(const struct scanner *scanner, size_t offset, const char *format, ...)
{
    char cause[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    size_t line = 1, column = 1;
    for (struct scanner walk = {.text = scanner->text}; walk.offset < offset; walk.offset++) {
        if (scanner_at_line_end(&walk) && !looking_at(&walk, "\r\n")) {
            line++;
            column = 1;
        } else if (!is_continuation_byte(scanner_peek(&walk, 0)) &&
                   !looking_at(&walk, "\xef\xbb\xbf")) {
            column++;
        }
    }
    if (!scanner->origin)
        return error_set(scanner->error, -EINVAL, "column %zu: %s", column, cause);
    return error_set(scanner->error, -EINVAL, "%s:%zu:%zu: %s", scanner->origin, line, column,
                     cause);
}

int scanner_fail_expected(const struct scanner *scanner, const char *what)
{
    struct scanner ahead = *scanner;
    scanner_skip_blanks(&ahead);
    if (scanner_at_end(&ahead))
        return scanner_fail(scanner, scanner->offset, "expected %s, but the text ends", what);

    const char first = scanner_peek(&ahead, 0);
    if (!isascii(first) || iscntrl(first))
        return scanner_fail(scanner, ahead.offset,
                            "expected %s, but found the byte 0x%02x; names and operators are ASCII",
                            what, (uint8_t)first);
    struct span found = {ahead.offset, 1};
    while (isalnum(first) && found.size < MAX_QUOTED &&
           scanner_is_name_character(scanner_peek(&ahead, found.size)))
        found.size++;
    return scanner_fail(scanner, found.offset, "expected %s, but found '%.*s'", what,
                        SPAN_TEXT(scanner, found));
}
