/* A condition tests formulas and counters for a trigger, as in "cpi > 2 for 10s". */
#pragma once

#include "daemon/counters/tally.h"

struct formula_condition;

/*
 * Parses "EXPRESSION [for DURATION]". It may use the formulas in `definitions` (which may be NULL)
 * as NAME or SET.NAME, and the counters in `counter_names`. Any other name is an error.
 */
int formula_condition_new(const char *text, const char *definitions,
                          const char *const *counter_names, size_t counter_count,
                          struct formula_condition **condition, struct error *error);
void formula_condition_free(struct formula_condition *condition);

/*
 * Call it after each reading. True while the expression has held for the duration: cooling down is
 * the trigger's business.
 */
bool formula_condition_update(struct formula_condition *condition, const struct tally *tally);
/*
 * The same, but it tests each cgroup whose path matches the glob and that has new readings. Returns
 * the path of one for which it has held, which is valid as long as the tally is unchanged; or NULL.
 */
const char *formula_condition_update_cgroups(struct formula_condition *condition,
                                             const struct tally *tally, const char *glob);
