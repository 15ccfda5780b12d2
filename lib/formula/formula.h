/*
 * Named formulas over events, in sets. A library holds the sets that are known; a set says which
 * events it needs and computes its formulas from their counts. docs/counters.md has the language.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"
#include "lib/base/error.h"

#define FORMULA_MAX_FILE_SIZE (1U << 20)
#define FORMULA_MAX_NESTING 64
#define FORMULA_MAX_EVENTS 64    /* in a set */
#define FORMULA_MAX_FORMULAS 256 /* in a set */

/* The stream attribute that holds the text of a recorder's sets. */
#define FORMULA_ATTRIBUTE "formulas"
/* And the one that holds the nanoseconds between readings of its counters. */
#define READ_EVERY_ATTRIBUTE "read-every"

struct formula_event {
    char *alias;     /* "CY", or NULL */
    char *name;      /* its `name` term, or else its spelling without terms and modifiers */
    char *spelling;  /* without modifiers: "cpu/event=0x3c/" */
    char *modifiers; /* its own and its group's: "u", or "" */
    uint32_t group;  /* events of one group are neighbours, and are counted together */
};

struct formula {
    char *name;
    char *description; /* or NULL */
    bool is_printed;
    struct expression *expression;
};

/* Plain data that does not change. Its library owns it. */
struct formula_set {
    char *name;
    char *source; /* its text, which parses to the same set */
    ARRAY(struct formula_event) events;
    ARRAY(struct formula) formulas;
    ARRAY(uint32_t) order; /* formulas by index, each after those that it uses */
};

/* NAN stands for no value, in and out. */
struct formula_inputs {
    const double *counts; /* one for each of the set's events */
    double seconds;
    double cpus;
};

/* Stores one value for each of the set's formulas. */
void formula_set_evaluate(const struct formula_set *set, const struct formula_inputs *inputs,
                          double *values);

/* The index of a formula, or -1. */
int formula_set_find(const struct formula_set *set, const char *name);

/* The same for NAME or SET.NAME. */
int formula_set_find_qualified(const struct formula_set *set, const char *name);

/* A zeroed library is empty. A later set hides an earlier one of the same name. */
struct formula_library {
    ARRAY(struct formula_set *) sets;
};

void formula_library_release(struct formula_library *library);

/* Adds all the sets or none. A message begins "ORIGIN:LINE:COLUMN: ". */
int formula_library_add_text(struct formula_library *library, const char *origin, struct bytes text,
                             struct error *error);
int formula_library_add_built_in(struct formula_library *library, struct error *error);
/* The system's sets, then the user's. */
int formula_library_add_local(struct formula_library *library, struct error *error);
/* The built-in sets, then the local ones. */
int formula_library_add_defaults(struct formula_library *library, struct error *error);

/* Adds the sets in a FORMULA_ATTRIBUTE, which may be NULL. */
int formula_library_add_recorded(struct formula_library *library, const char *definitions,
                                 struct error *error);

typedef ARRAY(const struct formula_set *) formula_set_list;

/* Appends those not yet listed of several choices, with commas or spaces between them. A relative
 * FILE is in `directory`, unless that is NULL. */
int formula_library_choose_all(struct formula_library *library, const char *choices,
                               const char *directory, formula_set_list *sets, struct error *error);
