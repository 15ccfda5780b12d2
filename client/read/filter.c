#include "client/read/filter.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "client/read/names.h"
#include "lib/base/cleanup.h"

/* A sample must match one of the patterns, or none if the condition is negated. */
struct condition {
    struct sample_key key;
    bool is_negated;
    bool has_lists; /* commas part its patterns */
    struct text_list patterns;
    const char *last_text; /* samples come in runs of one value */
    bool last_matched;
};

bool filter_matches(const char *pattern, const char *text)
{
    return strcmp(pattern, text) == 0 || fnmatch(pattern, text, 0) == 0;
}

static bool item_lists_name(const char *item, const char *name)
{
    if (filter_matches(item, name))
        return true;
    do {
        char part[PATH_MAX];
        item += strspn(item, " ");
        const size_t length = strcspn(item, ",");
        snprintf(part, sizeof part, "%.*s", (int)MIN(length, sizeof part), item);
        if (length > 0 && filter_matches(part, name))
            return true;
        item += length;
    } while (*item++);
    return false;
}

bool filter_lists_name(const struct text_list *list, const char *name)
{
    ARRAY_FOR_EACH(item, list)
        if (item_lists_name(*item, name))
            return true;
    return false;
}

static bool take_number(const char **next, int32_t *number)
{
    *next += strspn(*next, " ");
    char *end;
    const unsigned long long value = strtoull(*next, &end, 10);
    if (!isdigit((unsigned char)**next) || value > INT32_MAX)
        return false;
    *number = (int32_t)value;
    *next = end + strspn(end, " ");
    return true;
}

static int parse_numbers(const char *option, const struct text_list *list, number_set *set,
                         struct error *error)
{
    ARRAY_FOR_EACH(item, list) {
        for (const char *next = *item;; next += *next == ',') {
            struct number_range range = {0};
            bool is_valid = take_number(&next, &range.first);
            range.last = range.first;
            if (is_valid && *next == '-') {
                next++;
                is_valid = take_number(&next, &range.last) && range.last >= range.first;
            }
            if (!is_valid)
                return error_set(error, ERROR_USAGE, "%s: '%s' is not a list like 0,4-7", option,
                                 *item);
            if (!ARRAY_PUSH(set, range))
                return error_no_memory(error);
            if (!*next)
                break;
        }
    }
    return 0;
}

static bool set_holds(const number_set *set, int32_t number)
{
    ARRAY_FOR_EACH(range, set)
        if (range->first <= number && number <= range->last)
            return true;
    return set->count == 0;
}

static int add_pattern(struct filter *filter, const struct condition *like, const char *pattern,
                       struct error *error)
{
    struct condition *same = NULL;
    ARRAY_FOR_EACH(condition, &filter->conditions)
        if (strcmp(condition->key.name, like->key.name) == 0 &&
            condition->is_negated == like->is_negated && condition->has_lists == like->has_lists)
            same = condition;
    if (!same && ARRAY_PUSH(&filter->conditions, *like))
        same = &filter->conditions.items[filter->conditions.count - 1];
    return same && ARRAY_PUSH(&same->patterns, pattern) ? 0 : error_no_memory(error);
}

static int add_where(struct filter *filter, const char *text, struct event *const *events,
                     size_t event_count, struct error *error)
{
    const char *equals = strchr(text, '=');
    if (!equals)
        return error_set(error, ERROR_USAGE, "'%s' is not KEY=GLOB, as in unit=nginx*", text);
    struct condition like = {.is_negated = equals > text && equals[-1] == '!'};
    const int result = sample_key_parse(text, (size_t)(equals - text) - like.is_negated, events,
                                        event_count, &like.key, error);
    const char *pattern = equals + 1 + (equals[1] == '=');
    if (equals > text && equals[-1 - (like.is_negated && equals - 1 > text)] == ' ')
        pattern += strspn(pattern, " ");
    return result < 0 ? result : add_pattern(filter, &like, pattern, error);
}

static int select_events(const struct text_list *wanted, struct event *const *events, size_t count,
                         struct error *error)
{
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        events[i]->is_selected = wanted->count == 0 || filter_lists_name(wanted, events[i]->name) ||
                                 filter_lists_name(wanted, events[i]->label);
        any |= events[i]->is_selected;
    }
    if (any || count == 0)
        return 0;
    CLEANUP(buffer_free) struct buffer list = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&list, "%s%s", i ? ", " : "", events[i]->label);
    if (list.failed)
        return error_no_memory(error);
    return error_set(error, -ENOENT, "--event matches nothing; the recordings hold: %s", list.data);
}

int filter_build(struct filter *filter, const struct selection *selection,
                 struct event *const *events, size_t event_count, struct error *error)
{
    int result;
    if ((result = parse_numbers("--cpu", &selection->cpus, &filter->cpus, error)) < 0 ||
        (result = parse_numbers("--pid", &selection->pids, &filter->pids, error)) < 0)
        return result;
    const struct condition by_comm = {.key = {.kind = KEY_COMM, .name = "comm"}, .has_lists = true};
    ARRAY_FOR_EACH(comm, &selection->comms)
        if ((result = add_pattern(filter, &by_comm, *comm, error)) < 0)
            return result;
    ARRAY_FOR_EACH(where, &selection->where)
        if ((result = add_where(filter, *where, events, event_count, error)) < 0)
            return result;
    return select_events(&selection->events, events, event_count, error);
}

void filter_release(struct filter *filter)
{
    ARRAY_FOR_EACH(condition, &filter->conditions)
        ARRAY_FREE(&condition->patterns);
    ARRAY_FREE(&filter->conditions);
    ARRAY_FREE(&filter->cpus);
    ARRAY_FREE(&filter->pids);
}

bool filter_accepts_cpu(const struct filter *filter, int32_t cpu)
{
    return set_holds(&filter->cpus, cpu);
}

static bool has_match(const struct condition *condition, const char *text)
{
    if (condition->has_lists)
        return filter_lists_name(&condition->patterns, text);
    const bool is_path = condition->key.kind == KEY_DSO || condition->key.kind == KEY_EXE;
    ARRAY_FOR_EACH(pattern, &condition->patterns)
        if (filter_matches(*pattern, text) ||
            (is_path && filter_matches(*pattern, names_short_path(text))))
            return true;
    return false;
}

static int test(struct condition *condition, const struct sample *sample)
{
    struct key_value value;
    char digits[KEY_NUMBER_SIZE];
    if (sample_key_value(&condition->key, sample, &value) < 0)
        return -ENOMEM;
    if (!condition->last_text || value.text != condition->last_text) {
        /* What has no value matches only the empty pattern, not even "*". */
        condition->last_matched = has_match(condition, key_value_text(&value, digits)) &&
                                  (value.type != VALUE_NONE || !has_match(condition, " "));
        condition->last_text = value.is_lasting ? value.text : NULL;
    }
    return condition->last_matched != condition->is_negated;
}

bool filter_accepts_source(const struct filter *filter, const struct source *source)
{
    const struct sample any = {.source = source};
    ARRAY_FOR_EACH(condition, &filter->conditions) {
        /* The gaps in a stream without events matter whatever labels it lacks. */
        const bool applies = condition->key.kind != KEY_LABEL || source->stream->events.count > 0;
        if (applies && sample_key_is_of_source(&condition->key) && !test(condition, &any))
            return false;
    }
    return true;
}

int filter_accepts(const struct filter *filter, const struct sample *sample)
{
    int result = set_holds(&filter->cpus, sample->cpu) && set_holds(&filter->pids, sample->pid);
    ARRAY_FOR_EACH(condition, &filter->conditions)
        if (result > 0 && !sample_key_is_of_source(&condition->key))
            result = test(condition, sample);
    return result;
}
