#include "lib/formula/set.h"

#include "lib/base/cleanup.h"
#include "lib/formula/event_parser.h"
#include "lib/formula/expression.h"

void formula_set_release(struct formula_set *set)
{
    ARRAY_FOR_EACH(event, &set->events) {
        free(event->alias);
        free(event->name);
        free(event->spelling);
        free(event->modifiers);
    }
    ARRAY_FOR_EACH(formula, &set->formulas) {
        free(formula->name);
        free(formula->description);
        expression_free(formula->expression);
    }
    ARRAY_FREE(&set->events);
    ARRAY_FREE(&set->formulas);
    ARRAY_FREE(&set->order);
    free(TAKE_POINTER(set->name));
    free(TAKE_POINTER(set->source));
}

void formula_set_free(struct formula_set *set)
{
    if (set)
        formula_set_release(set);
    free(set);
}

int formula_set_find(const struct formula_set *set, const char *name)
{
    for (size_t i = 0; i < set->formulas.count; i++)
        if (!strcmp(set->formulas.items[i].name, name))
            return (int)i;
    return -1;
}

int formula_set_find_qualified(const struct formula_set *set, const char *name)
{
    const size_t size = strlen(set->name);
    const int plain = formula_set_find(set, name);
    if (plain >= 0 || strncmp(name, set->name, size) != 0 || name[size] != '.')
        return plain;
    return formula_set_find(set, name + size + 1);
}

static bool has_alias(const struct formula_event *event, const char *name)
{
    return event->alias && !strcmp(event->alias, name);
}

static bool has_full_name(const struct formula_event *event, const char *name)
{
    const size_t size = strlen(event->name);
    if (strncmp(name, event->name, size) != 0)
        return false;
    return event->modifiers[0] ? name[size] == ':' && !strcmp(name + size + 1, event->modifiers)
                               : name[size] == '\0';
}

static bool has_short_name(const struct formula_event *event, const char *name)
{
    return event_names_agree(event->name, name);
}

size_t formula_set_find_events(const struct formula_set *set, const char *name, size_t *index)
{
    static bool (*const tests[])(const struct formula_event *,
                                 const char *) = {has_alias, has_full_name, has_short_name};
    size_t found = 0;
    for (size_t test = 0; test < COUNT_OF(tests) && found == 0; test++)
        for (size_t i = 0; i < set->events.count; i++)
            if (tests[test](&set->events.items[i], name) && found++ == 0)
                *index = i;
    return found;
}

static int fail_unknown(const struct formula_set *set, const struct scanner *scanner,
                        struct span name)
{
    CLEANUP(buffer_free) struct buffer known = {0};
    buffer_printf(&known, "set '%s' has", set->name);
    const char *separator = " ";
    ARRAY_FOR_EACH(event, &set->events) {
        buffer_printf(&known, "%s%s", separator, event->alias ? event->alias : event->name);
        separator = ", ";
    }
    if (set->events.count == 0)
        buffer_printf(&known, " no events: list them with 'events = {a,b}'");
    else
        ARRAY_FOR_EACH(formula, &set->formulas)
            buffer_printf(&known, ", %s", formula->name);
    if (known.failed)
        return error_no_memory(scanner->error);
    return expression_fail_unknown(scanner, name, (const char *)known.data);
}

/* A formula hides an event of its name, except from itself: "faults = page-faults / 2". */
static int resolve_name(const struct formula_set *set, const struct scanner *scanner, size_t user,
                        struct step *step)
{
    CLEANUP(free_pointer) char *name = scanner_copy(scanner, step->name);
    if (!name)
        return error_no_memory(scanner->error);
    size_t event = 0;
    const size_t events = formula_set_find_events(set, name, &event);
    const int formula = formula_set_find(set, name);
    if (formula >= 0 && ((size_t)formula != user || events == 0))
        step->variable = (uint32_t)(set->events.count + formula);
    else if (events == 1)
        step->variable = (uint32_t)event;
    else if (events == 0)
        return fail_unknown(set, scanner, step->name);
    else
        return scanner_fail(scanner, step->name.offset,
                            "'%s' could be any of %zu events; add its modifiers, or use aliases",
                            name, events);
    return 0;
}

struct ordering {
    struct formula_set *set;
    const struct scanner *scanner;
    bool is_placed[FORMULA_MAX_FORMULAS];
    uint32_t path[FORMULA_MAX_FORMULAS]; /* the formulas that are waiting for one another */
    size_t depth;
};

static int fail_cycle(const struct ordering *ordering, size_t first, struct span use)
{
    const struct formula *formulas = ordering->set->formulas.items;
    CLEANUP(buffer_free) struct buffer cycle = {0};
    for (size_t i = first; i < ordering->depth; i++)
        buffer_printf(&cycle, "%s -> ", formulas[ordering->path[i]].name);
    buffer_printf(&cycle, "%s", formulas[ordering->path[first]].name);
    if (cycle.failed)
        return error_no_memory(ordering->scanner->error);
    return scanner_fail(ordering->scanner, use.offset, "formulas use one another in a cycle: %s",
                        (const char *)cycle.data);
}

static int place_formula(struct ordering *ordering, uint32_t index, struct span use)
{
    struct formula_set *set = ordering->set;
    if (ordering->is_placed[index])
        return 0;
    for (size_t i = 0; i < ordering->depth; i++)
        if (ordering->path[i] == index)
            return fail_cycle(ordering, i, use);

    ordering->path[ordering->depth++] = index;
    ARRAY_FOR_EACH(step, &set->formulas.items[index].expression->steps) {
        if (step->operation != OPERATION_NAME)
            continue;
        int result = resolve_name(set, ordering->scanner, index, step);
        if (result == 0 && step->variable >= set->events.count)
            result =
                place_formula(ordering, step->variable - (uint32_t)set->events.count, step->name);
        if (result < 0)
            return result;
    }
    ordering->depth--;
    ordering->is_placed[index] = true;
    return ARRAY_PUSH(&set->order, index) ? 0 : error_no_memory(ordering->scanner->error);
}

int formula_set_resolve(struct formula_set *set, const struct scanner *scanner)
{
    struct ordering ordering = {.set = set, .scanner = scanner};
    int result = 0;
    for (uint32_t i = 0; result == 0 && i < set->formulas.count; i++)
        result = place_formula(&ordering, i, (struct span){0});
    return result;
}
