/* Makes and frees one set of formulas. Others get their sets from a library. */
#pragma once

#include "lib/formula/formula.h"
#include "lib/formula/scanner.h"

/* Parses "NAME { ... }". */
int formula_set_parse(struct scanner *scanner, struct formula_set **set);

/* The parser's last step: gives each name its meaning, and orders the formulas by their uses. */
int formula_set_resolve(struct formula_set *set, const struct scanner *scanner);

/* How many of the set's events a formula could mean by this name; `index` gets one of them. */
size_t formula_set_find_events(const struct formula_set *set, const char *name, size_t *index);

/* Frees what the set owns, not the struct. */
void formula_set_release(struct formula_set *set);
void formula_set_free(struct formula_set *set);
