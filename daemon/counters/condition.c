#include "daemon/counters/condition.h"

#include <errno.h>
#include <fnmatch.h>
#include <math.h>
#include <xxhash.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"
#include "lib/formula/expression.h"
#include "lib/formula/formula.h"

DEFINE_CLEANUP(struct formula_condition *, formula_condition_free)

/* A cgroup that has been unread for so long may have gone. */
#define FORGET_STREAK_AFTER MINUTE

/* The time for which the condition has been true of a cgroup. */
struct streak {
    uint64_t cgroup; /* a hash of its path */
    uint64_t from;
    uint64_t until;
};

struct formula_condition {
    struct expression *expression;
    char *names[FORMULA_MAX_EVENTS]; /* of its variables */
    size_t name_count;
    uint64_t duration;
    uint64_t held; /* for how long it has been true */
    ARRAY(struct streak) streaks;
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
    ARRAY_FREE(&condition->streaks);
    free(condition);
}

/* Of a cgroup, or with NULL of the recorder. */
static bool is_true(const struct formula_condition *condition, const struct tally *tally,
                    const struct cgroup_counts *cgroup, const struct tally_round *round)
{
    double variables[FORMULA_MAX_EVENTS];
    for (size_t i = 0; i < condition->name_count; i++)
        variables[i] = cgroup ? tally_cgroup_value(tally, cgroup, round, condition->names[i])
                              : tally_last_value(tally, condition->names[i]);
    const double value =
        expression_evaluate(condition->expression, variables, round->seconds, round->cpus);
    return !isnan(value) && value != 0;
}

/* A timer's jitter must not make ten rounds of a second fall short of ten seconds. */
static bool is_long_enough(const struct formula_condition *condition, uint64_t held,
                           const struct tally_round *round)
{
    return held + (round->until - round->from) / 10 >= condition->duration;
}

bool formula_condition_update(struct formula_condition *condition, const struct tally *tally)
{
    const struct tally_round round = tally_last_round(tally);
    const bool holds = is_true(condition, tally, NULL, &round);
    condition->held = holds ? condition->held + (round.until - round.from) : 0;
    return holds && is_long_enough(condition, condition->held, &round);
}

/* The time that the cgroup's new readings of these counters cover. */
static struct tally_round round_of_cgroup(const struct cgroup_counts *cgroup, counter_mask counters,
                                          double cpus)
{
    struct tally_round round = {.from = TIME_NEVER, .cpus = cpus};
    for (counter_mask left = counters & cgroup->fresh; left; left &= left - 1) {
        const struct cgroup_counter *counter = &cgroup->counters[__builtin_ctz(left)];
        round.from = MIN(round.from, counter->from);
        round.until = MAX(round.until, counter->until);
    }
    round.seconds = (double)(round.until - round.from) / SECOND;
    return round;
}

static bool has_counts(counter_mask counters)
{
    for (; counters; counters &= counters - 1)
        if (!context_definitions[__builtin_ctz(counters)].is_gauge)
            return true;
    return false;
}

static bool update_streak(struct formula_condition *condition, const struct tally *tally,
                          const struct cgroup_counts *cgroup, counter_mask counters)
{
    const struct tally_round round =
        round_of_cgroup(cgroup, counters, tally_last_round(tally).cpus);
    const uint64_t key = XXH3_64bits(cgroup->path, strlen(cgroup->path));
    uint64_t from = round.from;
    ARRAY_FOR_EACH(streak, &condition->streaks) {
        if (streak->cgroup != key)
            continue;
        /* Between two readings a count was zero, whereas a level stands until the next. */
        if (streak->until >= round.from || !has_counts(counters & cgroup->fresh))
            from = streak->from;
        *streak = condition->streaks.items[--condition->streaks.count];
        break;
    }
    return is_true(condition, tally, cgroup, &round) &&
           ARRAY_PUSH(&condition->streaks, (struct streak){key, from, round.until}) &&
           is_long_enough(condition, round.until - from, &round);
}

const char *formula_condition_update_cgroups(struct formula_condition *condition,
                                             const struct tally *tally, const char *glob)
{
    const uint64_t now = tally_last_round(tally).until;
    size_t kept = 0, count;
    ARRAY_FOR_EACH(streak, &condition->streaks)
        if (streak->until + FORGET_STREAK_AFTER > now)
            condition->streaks.items[kept++] = *streak;
    condition->streaks.count = kept;

    counter_mask counters = 0;
    for (size_t i = 0; i < condition->name_count; i++)
        counters |= tally_context_of(tally, condition->names[i]);
    const struct cgroup_counts *cgroups = tally_cgroups(tally, &count);
    const char *found = NULL;
    for (size_t i = 0; i < count; i++)
        if (cgroups[i].fresh & counters && fnmatch(glob, cgroups[i].path, 0) == 0 &&
            update_streak(condition, tally, &cgroups[i], counters))
            found = cgroups[i].path;
    return found;
}
