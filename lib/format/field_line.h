/*
 * One field of a tracepoint's format file. libtraceevent reads these too, but it crashes on damaged
 * text, and when an allocation fails it crashes or leaves fields out without saying so.
 */
#pragma once

#include "lib/format/event.h"

/*
 * Reads "\tfield:char comm[16];\toffset:8;\tsize:16;\tsigned:0;", from a host whose `long` has
 * `word_size` bytes. The field's name is then a part of `line`. -EINVAL if it is anything else.
 */
int field_line_parse(char *line, uint32_t word_size, struct field *field);
