/* Turns a recorder's `formulas =` and `-f` into the counters that they need. */
#pragma once

#include "lib/formula/formula.h"

/* A zeroed plan is empty. It owns all that it points to. */
struct counter_plan {
    bool has_context; /* so sets may use its counters, which need no opening */
    struct formula_library library;
    formula_set_list sets;
    ARRAY(char *) groups;      /* to add to the recorder, each as if `counter = GROUP` */
    struct buffer definitions; /* text for the stream's FORMULA_ATTRIBUTE; no data without sets */

    /* Private: the events that the recorder has so far. */
    struct formula_set sampled;
    struct formula_set counted;
};

void counter_plan_release(struct counter_plan *plan);

/*
 * First give each event list that the recorder has anyway, as it was written, so that nothing is
 * counted twice and no names collide.
 */
int counter_plan_note_events(struct counter_plan *plan, const char *list, bool are_counters,
                             struct error *error);

/*
 * Then each value of `formulas`: "SET" or "FILE:SET", or several with commas or spaces between.
 * A relative FILE is in `directory`, unless that is NULL. Appends to `groups`.
 */
int counter_plan_add_sets(struct counter_plan *plan, const char *choices, const char *directory,
                          struct error *error);
