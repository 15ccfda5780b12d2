#include "daemon/counters/condition.h"

#include <errno.h>
#include <math.h>

#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"
#include "lib/formula/expression.h"
#include "lib/formula/formula.h"

DEFINE_CLEANUP(struct formula_condition *, formula_condition_free)

struct formula_condition {
    struct expression *expression;
    char *names[FORMULA_MAX_EVENTS]; /* of its variables */
    size_t name_count;
    uint64_t duration;
    uint64_t held; /* for how long it has been true */
};

struct vocabulary {
    struct formula_library library;
    const char *const *counters;
    size_t counter_count;
};

static int fail_unknown(const struct vocabulary *known, const struct scanner *scanner,
                        struct span name)
{
    CLEANUP(buffer_free) struct buffer names = {0};
    const char *const opening = "the recorder has ";
    ARRAY_FOR_EACH(set, &known->library.sets)
        ARRAY_FOR_EACH(formula, &(*set)->formulas)
            buffer_printf(&names, "%s%s", names.size ? ", " : opening, formula->name);
    for (size_t i = 0; i < known->counter_count; i++)
        buffer_printf(&names, "%s%s", names.size ? ", " : opening, known->counters[i]);
    if (names.size == 0)
        buffer_printf(&names, "give a recorder 'formulas' or a 'counter'");
    if (names.failed)
        return error_no_memory(scanner->error);
    return expression_fail_unknown(scanner, name, (const char *)names.data);
}

static int check_name(const struct vocabulary *known, const struct scanner *scanner,
                      struct span span, const char *name)
{
    const struct formula_set *owner = NULL;
    ARRAY_FOR_EACH(set, &known->library.sets) {
        if (formula_set_find_qualified(*set, name) < 0)
            continue;
        if (owner)
            return scanner_fail(scanner, span.offset, "two sets have '%s'; write %s.%s or %s.%s",
                                name, owner->name, name, (*set)->name, name);
        owner = *set;
    }
    for (size_t i = 0; i < known->counter_count; i++)
        if (!strcmp(known->counters[i], name))
            return 0;
    return owner ? 0 : fail_unknown(known, scanner, span);
}

static int resolve_names(struct formula_condition *condition, const struct vocabulary *known,
                         const struct scanner *scanner)
{
    ARRAY_FOR_EACH(step, &condition->expression->steps) {
        if (step->operation != OPERATION_NAME)
            continue;
        if (condition->name_count == COUNT_OF(condition->names))
            return scanner_fail(scanner, step->name.offset, "a condition has at most %zu names",
                                COUNT_OF(condition->names));
        char *name = scanner_copy(scanner, step->name);
        if (!name)
            return error_no_memory(scanner->error);
        step->variable = (uint32_t)condition->name_count;
        condition->names[condition->name_count++] = name;
        const int result = check_name(known, scanner, step->name, name);
        if (result < 0)
            return result;
    }
    return 0;
}

static int parse_duration(struct scanner *scanner, uint64_t *duration)
{
    if (scanner_accept_word(scanner, "for")) {
        scanner_skip_spaces(scanner);
        return quantity_parse_duration((const char *)scanner->text.data + scanner->offset, duration,
                                       scanner->error);
    }
    scanner_skip_blanks(scanner);
    return scanner_at_end(scanner)
               ? 0
               : scanner_fail_expected(scanner, "an operator or 'for DURATION'");
}

int formula_condition_new(const char *text, const char *definitions,
                          const char *const *counter_names, size_t counter_count,
                          struct formula_condition **condition, struct error *error)
{
    CLEANUP(formula_condition_free_pointer)
    struct formula_condition *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    struct scanner scanner = {.text = {(const uint8_t *)text, strlen(text)}, .error = error};
    struct vocabulary known = {.counters = counter_names, .counter_count = counter_count};
    int result = formula_library_add_recorded(&known.library, definitions, error);
    if (result == 0)
        result = expression_parse(&scanner, &made->expression);
    if (result == 0)
        result = parse_duration(&scanner, &made->duration);
    if (result == 0)
        result = resolve_names(made, &known, &scanner);
    formula_library_release(&known.library);
    if (result == 0)
        *condition = TAKE_POINTER(made);
    return result;
}

void formula_condition_free(struct formula_condition *condition)
{
    if (!condition)
        return;
    for (size_t i = 0; i < condition->name_count; i++)
        free(condition->names[i]);
    expression_free(condition->expression);
    free(condition);
}

bool formula_condition_update(struct formula_condition *condition, const struct tally *tally)
{
    const struct tally_round round = tally_last_round(tally);
    double variables[FORMULA_MAX_EVENTS];
    for (size_t i = 0; i < condition->name_count; i++)
        variables[i] = tally_last_value(tally, condition->names[i]);
    const double value =
        expression_evaluate(condition->expression, variables, round.seconds, round.cpus);
    if (isnan(value) || value == 0) {
        condition->held = 0;
        return false;
    }
    const uint64_t length = round.until - round.from;
    condition->held += length;
    /* A timer's jitter must not make ten rounds of a second fall short of ten seconds. */
    return condition->held + length / 10 >= condition->duration;
}
