/* Formula files and trigger conditions. A set's recorded text must parse to the same set. */
#include <assert.h>
#include <math.h>

#include "daemon/config/counter_plan.h"
#include "daemon/counters/condition.h"

static void evaluate(const struct formula_set *set, double *values)
{
    double counts[FORMULA_MAX_EVENTS];
    for (size_t i = 0; i < set->events.count; i++)
        counts[i] = (double)(i * i);
    formula_set_evaluate(set, &(struct formula_inputs){counts, 1.5, 4}, values);
}

static void check_set(const struct formula_set *set)
{
    struct formula_library again = {0};
    const int result = formula_library_add_recorded(&again, set->source, NULL);
    assert(result == 0 && again.sets.count == 1);
    assert(again.sets.items[0]->formulas.count == set->formulas.count);
    double first[FORMULA_MAX_FORMULAS], second[FORMULA_MAX_FORMULAS];
    evaluate(set, first);
    evaluate(again.sets.items[0], second);
    for (size_t i = 0; i < set->formulas.count; i++)
        assert(first[i] == second[i] || (isnan(first[i]) && isnan(second[i])));
    formula_library_release(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct counter_plan plan = {0};
    char *text = strndup((const char *)data, size);
    counter_plan_note_events(&plan, "{page-faults,cycles}:u", true, &error);
    counter_plan_note_events(&plan, text, false, &error);
    if (formula_library_add_text(&plan.library, "fuzz", (struct bytes){data, size}, &error) == 0) {
        ARRAY_FOR_EACH(set, &plan.library.sets) {
            check_set(*set);
            counter_plan_add_sets(&plan, (*set)->name, NULL, &error);
        }
    }
    counter_plan_release(&plan);

    static const char *const counters[] = {"cycles"};
    struct formula_condition *condition = NULL;
    formula_condition_new(text, "s { cpi = 1 }", counters, 1, &condition, &error);
    formula_condition_free(condition);
    free(text);
    return 0;
}
