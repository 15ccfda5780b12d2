/* A position in the text of formulas, and errors that point at one. */
#pragma once

#include "lib/base/buffer.h"
#include "lib/base/error.h"

#define SCANNER_MAX_NAME 255

/* Copy it to look ahead. */
struct scanner {
    const char *origin; /* a file's name, or NULL for one line from elsewhere */
    struct bytes text;
    size_t offset;
    struct error *error;
};

/* A stretch of the text. */
struct span {
    size_t offset;
    size_t size;
};

/* The byte `ahead` of the position, or 0 past the end. */
static inline char scanner_peek(const struct scanner *scanner, size_t ahead)
{
    const size_t offset = scanner->offset + ahead;
    return offset < scanner->text.size ? (char)scanner->text.data[offset] : '\0';
}

static inline bool scanner_at_end(const struct scanner *scanner)
{
    return scanner->offset >= scanner->text.size;
}

static inline struct span scanner_since(const struct scanner *scanner, size_t start)
{
    return (struct span){start, scanner->offset - start};
}

/* For "%.*s". */
#define SPAN_TEXT(scanner, span)                                                                   \
    (int)(span).size, (const char *)(scanner)->text.data + (span).offset

bool scanner_at_line_end(const struct scanner *scanner);
void scanner_skip_spaces(struct scanner *scanner);
void scanner_skip_line(struct scanner *scanner);
/* Skips spaces, line ends and comments. */
void scanner_skip_blanks(struct scanner *scanner);

/* Each of these skips blanks first, and moves only if it finds what it looks for. */
bool scanner_accept(struct scanner *scanner, const char *symbol);
bool scanner_accept_word(struct scanner *scanner, const char *word);
bool scanner_accept_name(struct scanner *scanner, struct span *name);

bool scanner_is_name_character(char character);
bool scanner_span_is(const struct scanner *scanner, struct span span, const char *text);
/* The caller frees it. NULL without memory. */
char *scanner_copy(const struct scanner *scanner, struct span span);

/* Both return -EINVAL, with the line and column in the message. */
int scanner_fail(const struct scanner *scanner, size_t offset, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* "expected WHAT, but found ...", about the next thing in the text. */
int scanner_fail_expected(const struct scanner *scanner, const char *what);
