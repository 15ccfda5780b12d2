/* The types of value share these helpers for parsing and printing. */
#pragma once

#include "daemon/config/keys.h"
#include "lib/base/quantity.h"

/* Exactly, unlike quantity_duration. */
struct quantity value_spell_duration(uint64_t duration);
int value_replace_text(char **field, const char *text, struct error *error);

void value_print_line(const char *key, const char *text, FILE *out);
/* For a field that is, or begins with, a `char *`. */
void value_print_text(const struct key *key, const void *field, FILE *out);
/* For a text_list. */
void value_print_lines(const struct key *key, const void *field, FILE *out);
