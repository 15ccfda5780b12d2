#include "daemon/config/counter_plan.h"

#include <errno.h>
#include <fnmatch.h>

#include "lib/base/cleanup.h"
#include "lib/format/context.h"
#include "lib/formula/binding.h"
#include "lib/formula/event_parser.h"
#include "lib/formula/set.h"

void counter_plan_release(struct counter_plan *plan)
{
    formula_library_release(&plan->library);
    ARRAY_FREE(&plan->sets);
    ARRAY_FOR_EACH(group, &plan->groups)
        free(*group);
    ARRAY_FREE(&plan->groups);
    buffer_free(&plan->definitions);
    formula_set_release(&plan->sampled);
    formula_set_release(&plan->counted);
}

int counter_plan_note_events(struct counter_plan *plan, const char *list, bool are_counters,
                             struct error *error)
{
    struct scanner scanner = {.text = {(const uint8_t *)list, strlen(list)}, .error = error};
    struct event_parser parser = {.set = are_counters ? &plan->counted : &plan->sampled,
                                  .limit = STREAM_MAX_EVENTS};
    /* Whoever opens the list judges its spelling. */
    const int result = event_parser_take_list(&parser, &scanner);
    return result == -ENOMEM ? result : 0;
}

static bool is_same_event(const struct formula_event *left, const struct formula_event *right)
{
    return event_names_agree(left->spelling, right->spelling) &&
           !strcmp(left->modifiers, right->modifiers);
}

/* The kernel's own events are never multiplexed, so their group makes no difference. */
static bool always_runs(const struct formula_event *event)
{
    static const char *const patterns[] = {"*-clock", "*faults",     "context-switches",
                                           "cs",      "*migrations", "*:*"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], event->spelling, 0) == 0)
            return true;
    return false;
}

#define ANY_GROUP UINT32_MAX

static bool is_counted(const struct counter_plan *plan, const struct formula_event *wanted,
                       uint32_t group)
{
    ARRAY_FOR_EACH(event, &plan->counted.events)
        if ((group == ANY_GROUP || event->group == group) && is_same_event(event, wanted))
            return true;
    return false;
}

static bool is_group_counted(const struct counter_plan *plan, const struct formula_event *members,
                             size_t count)
{
    ARRAY_FOR_EACH(candidate, &plan->counted.events) {
        size_t found = 0;
        while (found < count && is_counted(plan, &members[found], candidate->group))
            found++;
        if (found == count)
            return true;
    }
    return false;
}

static size_t count_namesakes(const struct formula_set *set, const char *name)
{
    size_t count = 0;
    ARRAY_FOR_EACH(event, &set->events)
        count += event_names_agree(event->name, name) || fnmatch(event->name, name, 0) == 0;
    return count;
}

static void spell_member(const struct counter_plan *plan, const struct formula_set *set,
                         size_t index, struct buffer *out)
{
    const struct formula_event *event = &set->events.items[index];
    const size_t size = strlen(event->spelling);
    const bool has_terms = event->spelling[size - 1] == '/';
    const bool is_taken = count_namesakes(&plan->sampled, event->name) > 0 ||
                          count_namesakes(&plan->counted, event->name) > 0 ||
                          count_namesakes(set, event->name) > 1;
    const bool is_named =
        has_terms && strncmp(event->spelling, event->name, strlen(event->name)) != 0;
    if (is_taken && !is_named) {
        char name[FORMULA_OWN_NAME_SIZE];
        formula_own_name(set, index, name, sizeof name);
        const bool has_empty_terms = has_terms && event->spelling[size - 2] == '/';
        buffer_printf(out, "%.*s%sname=%s/%s", (int)(size - has_terms), event->spelling,
                      !has_terms        ? "/"
                      : has_empty_terms ? ""
                                        : ",",
                      name, event->modifiers);
    } else {
        buffer_printf(out, "%s%s%s", event->spelling, has_terms || !event->modifiers[0] ? "" : ":",
                      event->modifiers);
    }
}

static int add_group(struct counter_plan *plan, const struct formula_set *set, size_t first,
                     size_t count, struct error *error)
{
    const struct formula_event *members = &set->events.items[first];
    if (is_group_counted(plan, members, count))
        return 0;

    CLEANUP(buffer_free) struct buffer group = {0};
    for (size_t i = 0; i < count; i++) {
        if (context_counter_named(members[i].spelling) != CONTEXT_NONE) {
            if (plan->has_context)
                continue;
            return error_set(error, -EINVAL, "set %s uses %s, which needs 'context = yes'",
                             set->name, members[i].spelling);
        }
        if (always_runs(&members[i]) && is_counted(plan, &members[i], ANY_GROUP))
            continue;
        buffer_printf(&group, group.size ? "," : "{");
        spell_member(plan, set, first + i, &group);
    }
    if (group.size == 0 && !group.failed)
        return 0;
    buffer_printf(&group, "}");
    if (group.failed || !ARRAY_PUSH(&plan->groups, (char *)group.data))
        return error_no_memory(error);
    return counter_plan_note_events(plan, (const char *)TAKE_POINTER(group.data), true, error);
}

static int add_set(struct counter_plan *plan, const struct formula_set *set, struct error *error)
{
    buffer_printf(&plan->definitions, "%s\n", set->source);
    if (plan->definitions.failed)
        return error_no_memory(error);
    if (plan->definitions.size > FORMULA_MAX_FILE_SIZE)
        return error_set(error, -EFBIG, "a recorder's formulas may have 1 MiB of text in all");

    const struct formula_event *events = set->events.items;
    for (size_t first = 0, end = 0; first < set->events.count; first = end) {
        while (end < set->events.count && events[end].group == events[first].group)
            end++;
        const int result = add_group(plan, set, first, end - first, error);
        if (result < 0)
            return result;
    }
    return 0;
}

int counter_plan_add_sets(struct counter_plan *plan, const char *choices, const char *directory,
                          struct error *error)
{
    int result = plan->library.sets.count ? 0 : formula_library_add_defaults(&plan->library, error);
    size_t next = plan->sets.count;
    if (result == 0)
        result = formula_library_choose_all(&plan->library, choices, directory, &plan->sets, error);
    while (result == 0 && next < plan->sets.count)
        result = add_set(plan, plan->sets.items[next++], error);
    return result;
}
