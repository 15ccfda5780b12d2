/*
 * Text from processes and files, made harmless. In each form a byte that is not part of valid
 * UTF-8 becomes the four characters \xNN.
 */
#pragma once

#include <stdio.h>

#include "lib/base/buffer.h"

enum escape_style {
    /* For a terminal or a log: control characters and direction overrides become \xNN too. */
    ESCAPE_TERMINAL,
    /* Valid UTF-8 and nothing more, for a library or format that does its own quoting. */
    ESCAPE_UTF8,
    /* ESCAPE_UTF8 as a JSON string, with its quotes, that is also safe inside an HTML script. */
    ESCAPE_JSON,
};

/* Appends the escaped text, and a NUL that `size` does not count. */
void escape_bytes(struct buffer *out, struct bytes text, enum escape_style style);
void escape_text(struct buffer *out, const char *text, enum escape_style style);

/* As ESCAPE_TERMINAL, with no allocation to fail. Returns the characters printed, for padding. */
size_t escape_print(FILE *out, const char *text);
