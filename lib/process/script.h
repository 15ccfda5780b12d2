/*
 * Finds the script in an interpreter's command line. Any other argument may be a secret, so this
 * gives one only if it knows the interpreter and every option before it.
 */
#pragma once

#include "lib/base/buffer.h"

/* Whether a program's name, or its path, is that of an interpreter which it knows. */
bool script_is_interpreter(const char *program);

/* The arguments each end in a NUL, but the last may have been cut. It points into them, or is NULL.
 */
const char *script_find(struct bytes arguments);

/* Writes the arguments with spaces between them, cut to fit. */
void arguments_join(struct bytes arguments, char *text, size_t capacity);
