#include "client/read/filter.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "client/read/names.h"
#include "lib/base/cleanup.h"
#include "lib/base/suggestion.h"

#define MAX_VALUES_SEEN 65536
#define NEAR_VALUES 5

enum pattern_kind {
    PATTERN_WHERE,
    PATTERN_COMM, /* in these two, commas separate patterns */
    PATTERN_UNIT,
};

/* A sample must match one of the patterns, or none if the condition is negated. */
struct condition {
    struct sample_key key;
    bool is_negated;
    enum pattern_kind kind;
    struct word_list patterns;
    const char *last_text; /* samples come in runs of one value */
    bool last_matched;
    bool has_matched;
    struct dictionary values_seen; /* until one has matched */
};

struct number_range {
    int32_t first;
    int32_t last;
};

typedef ARRAY(struct number_range) number_set;

struct filter {
    number_set cpus;
    number_set pids;
    ARRAY(struct condition) conditions;

    /* How many samples got how far, for filter_explain. */
    uint64_t tested;
    uint64_t on_cpus;
    uint64_t in_processes;
    int32_t owner_of_thread; /* if --pid gave a thread's id; or 0 */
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

bool filter_lists_name(const struct word_list *list, const char *name)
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

static int parse_numbers(const char *option, const struct word_list *list, number_set *set,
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
            condition->is_negated == like->is_negated && condition->kind == like->kind)
            same = condition;
    if (!same && ARRAY_PUSH(&filter->conditions, *like))
        same = &filter->conditions.items[filter->conditions.count - 1];
    return same && ARRAY_PUSH(&same->patterns, pattern) ? 0 : error_no_memory(error);
}

static int add_where(struct filter *filter, const char *text, struct event *const *events,
                     size_t event_count, bool has_waits, struct error *error)
{
    const char *equals = strchr(text, '=');
    if (!equals)
        return error_set(error, ERROR_USAGE, "'%s' is not KEY=GLOB, as in unit=nginx*", text);
    struct condition like = {.is_negated = equals > text && equals[-1] == '!'};
    const int result = sample_key_parse(text, (size_t)(equals - text) - like.is_negated, events,
                                        event_count, has_waits, &like.key, error);
    const char *pattern = equals + 1 + (equals[1] == '=');
    if (equals > text && equals[-1 - (like.is_negated && equals - 1 > text)] == ' ')
        pattern += strspn(pattern, " ");
    return result < 0 ? result : add_pattern(filter, &like, pattern, error);
}

static int select_events(const struct word_list *wanted, struct event *const *events, size_t count,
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

int filter_new(struct filter **made, const struct selection *selection, struct event *const *events,
               size_t event_count, bool has_waits, struct error *error)
{
    struct filter *filter = *made = calloc(1, sizeof *filter);
    if (!filter)
        return error_no_memory(error);
    int result;
    if ((result = parse_numbers("--cpu", &selection->cpus, &filter->cpus, error)) < 0 ||
        (result = parse_numbers("--pid", &selection->pids, &filter->pids, error)) < 0)
        return result;
    const struct condition by_comm = {.key = {.kind = KEY_COMM, .name = "comm"},
                                      .kind = PATTERN_COMM};
    ARRAY_FOR_EACH(comm, &selection->comms)
        if ((result = add_pattern(filter, &by_comm, *comm, error)) < 0)
            return result;
    const struct condition by_unit = {.key = {.kind = KEY_CGROUP, .name = "unit"},
                                      .kind = PATTERN_UNIT};
    ARRAY_FOR_EACH(unit, &selection->units)
        if ((result = add_pattern(filter, &by_unit, *unit, error)) < 0)
            return result;
    ARRAY_FOR_EACH(where, &selection->where)
        if ((result = add_where(filter, *where, events, event_count, has_waits, error)) < 0)
            return result;
    return select_events(&selection->events, events, event_count, error);
}

void filter_free(struct filter *filter)
{
    if (!filter)
        return;
    ARRAY_FOR_EACH(condition, &filter->conditions) {
        ARRAY_FREE(&condition->patterns);
        dictionary_free(&condition->values_seen);
    }
    ARRAY_FREE(&filter->conditions);
    ARRAY_FREE(&filter->cpus);
    ARRAY_FREE(&filter->pids);
    free(filter);
}

bool filter_is_empty(const struct filter *filter)
{
    return !(filter->cpus.count | filter->pids.count | filter->conditions.count);
}

bool filter_accepts_cpu(const struct filter *filter, int32_t cpu)
{
    return set_holds(&filter->cpus, cpu);
}

/* As in systemd, a unit holds all below its cgroup, and ".service" goes without saying. */
static bool is_in_unit(const struct word_list *units, const char *cgroup)
{
    while (*(cgroup += strspn(cgroup, "/"))) {
        char name[NAME_MAX + 1];
        const size_t length = strcspn(cgroup, "/");
        snprintf(name, sizeof name, "%.*s", (int)MIN(length, NAME_MAX), cgroup);
        cgroup += length;
        char *suffix = strrchr(name, '.');
        if (suffix && filter_lists_name(units, name))
            return true;
        if (!suffix || strcmp(suffix, ".service") != 0)
            continue;
        *suffix = '\0';
        if (filter_lists_name(units, name))
            return true;
    }
    return false;
}

static bool has_match(const struct condition *condition, const char *text)
{
    if (condition->kind == PATTERN_UNIT)
        return is_in_unit(&condition->patterns, text);
    if (condition->kind == PATTERN_COMM)
        return filter_lists_name(&condition->patterns, text);
    const bool is_path = condition->key.kind == KEY_DSO || condition->key.kind == KEY_LINE ||
                         condition->key.kind == KEY_EXE || condition->key.kind == KEY_SCRIPT ||
                         condition->key.kind == KEY_PARENT;
    ARRAY_FOR_EACH(pattern, &condition->patterns)
        if (filter_matches(*pattern, text) ||
            (is_path && filter_matches(*pattern, names_short_path(text))))
            return true;
    return false;
}

/* Without memory a hint is only poorer. */
static void remember_value(struct condition *condition, const struct sample *sample,
                           const char *text)
{
    if (sample && condition->kind == PATTERN_UNIT)
        text = sample->process->unit ? sample->process->unit : "";
    else if (condition->key.kind == KEY_DSO || condition->key.kind == KEY_EXE)
        text = names_short_path(text);
    if (condition->values_seen.entries.count < MAX_VALUES_SEEN)
        (void)dictionary_intern(&condition->values_seen, text);
}

static bool test_value(struct condition *condition, const struct sample *sample,
                       struct key_value value)
{
    char digits[KEY_NUMBER_SIZE];
    if (!condition->last_text || value.text != condition->last_text) {
        /* What has no value matches only the empty pattern, not even "*". */
        condition->last_matched = has_match(condition, key_value_text(&value, digits)) &&
                                  (value.type != VALUE_NONE || !has_match(condition, " "));
        condition->last_text = value.is_lasting ? value.text : NULL;
        condition->has_matched |= condition->last_matched;
        if (!condition->has_matched && !condition->is_negated)
            remember_value(condition, sample, key_value_text(&value, digits));
    }
    return condition->last_matched != condition->is_negated;
}

/* A sample is in its real function, and in each that was inlined into it there. */
static int test_symbol(struct condition *condition, const struct sample *sample)
{
    struct frame leaf;
    if (sample_leaf(sample, &leaf) < 0)
        return -ENOMEM;
    bool passes = condition->is_negated;
    for (size_t level = 0; level <= frame_inlined_count(&leaf) && passes == condition->is_negated;
         level++)
        passes = test_value(
            condition, sample,
            lasting_text(leaf.function ? function_title(frame_function(&leaf, level)) : NULL));
    return passes;
}

/* A script goes by its own path, and by its interpreter's. */
static bool test_executable(struct condition *condition, const struct sample *sample)
{
    const struct process_info *process = sample->process;
    const bool passes = test_value(condition, sample, lasting_text(process->executable));
    return passes == condition->is_negated && process->script
               ? test_value(condition, sample, lasting_text(process->script))
               : passes;
}

static int test(struct condition *condition, const struct sample *sample)
{
    if (condition->key.kind == KEY_SYMBOL)
        return test_symbol(condition, sample);
    if (condition->key.kind == KEY_EXE)
        return test_executable(condition, sample);
    struct key_value value;
    return sample_key_value(&condition->key, sample, &value) < 0
               ? -ENOMEM
               : test_value(condition, sample, value);
}

bool filter_accepts_wait(const struct filter *filter, const char *state, const char *waker)
{
    ARRAY_FOR_EACH(condition, &filter->conditions)
        if (sample_key_is_of_wait(&condition->key) &&
            !test_value(condition, NULL,
                        lasting_text(condition->key.kind == KEY_STATE ? state : waker)))
            return false;
    return true;
}

bool filter_tests_cgroups(const struct filter *filter)
{
    ARRAY_FOR_EACH(condition, &filter->conditions)
        if (sample_key_is_of_cgroup(&condition->key))
            return true;
    return false;
}

bool filter_accepts_cgroup(const struct filter *filter, const struct process_info *process)
{
    const struct sample any = {.process = process};
    ARRAY_FOR_EACH(condition, &filter->conditions)
        if (sample_key_is_of_cgroup(&condition->key) && !test(condition, &any))
            return false;
    return true;
}

bool filter_accepts_origin(const struct filter *filter, const struct origin *origin)
{
    const struct sample any = {.origin = origin};
    ARRAY_FOR_EACH(condition, &filter->conditions) {
        /* The gaps in a stream without events matter whatever labels it lacks. */
        const bool applies = condition->key.kind != KEY_LABEL || origin->stream->events.count > 0;
        if (applies && sample_key_is_of_origin(&condition->key) && !test(condition, &any))
            return false;
    }
    return true;
}

int filter_accepts(struct filter *filter, const struct sample *sample)
{
    const bool is_on_cpu = set_holds(&filter->cpus, sample->cpu);
    int result = is_on_cpu && set_holds(&filter->pids, sample->pid);
    filter->tested++;
    filter->on_cpus += is_on_cpu;
    filter->in_processes += result;
    if (is_on_cpu && !filter->in_processes && sample->pid > 0 &&
        set_holds(&filter->pids, sample->tid))
        filter->owner_of_thread = sample->pid;
    ARRAY_FOR_EACH(condition, &filter->conditions)
        if (result > 0 && !sample_key_is_of_origin(&condition->key) &&
            !sample_key_is_of_wait(&condition->key))
            result = test(condition, sample);
    return result;
}

/* A substring either way is nearest: people shorten names, and the kernel cuts them too. */
static int compare_nearness(const void *left, const void *right, void *pattern)
{
    const char *const values[] = {*(const char *const *)left, *(const char *const *)right};
    size_t ranks[2];
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        const bool is_part = strcasestr(values[i], pattern) ||
                             (strlen(values[i]) > 2 && strcasestr(pattern, values[i]));
        ranks[i] = suggestion_distance(pattern, values[i]) + (is_part ? 0 : SIZE_MAX / 2);
    }
    return ranks[0] != ranks[1] ? COMPARE(ranks[0], ranks[1]) : strcmp(values[0], values[1]);
}

static void explain_condition(const struct condition *condition, struct buffer *text)
{
    const bool is_where = condition->kind == PATTERN_WHERE;
    ARRAY_FOR_EACH(pattern, &condition->patterns)
        buffer_printf(text, "--%s%s%s%s ", is_where ? "where " : "", condition->key.name,
                      is_where ? "=" : " ", *pattern);
    struct word_list values = {0};
    ARRAY_FOR_EACH(value, &condition->values_seen.entries)
        if ((*value)->size > 0)
            text->failed |= !ARRAY_PUSH(&values, (const char *)(*value)->data);
    if (values.count == 0) {
        buffer_printf(text, "leaves no samples, since none has a value for %s",
                      condition->key.name);
        return;
    }
    char word[NAME_MAX + 1];
    const char *pattern = condition->patterns.items[0];
    pattern += strspn(pattern, "*");
    snprintf(word, sizeof word, "%.*s", (int)MIN(strcspn(pattern, "*,"), NAME_MAX), pattern);
    qsort_r((void *)values.items, values.count, sizeof *values.items, compare_nearness, word);
    buffer_printf(text, "leaves no samples; the nearest names are");
    for (size_t i = 0; i < MIN(values.count, NEAR_VALUES); i++)
        buffer_printf(text, "%s %s", i ? "," : ":", values.items[i]);
    ARRAY_FREE(&values);
}

void filter_explain(const struct filter *filter, struct buffer *text)
{
    if (!filter)
        return;
    if (filter->tested && !filter->on_cpus)
        buffer_printf(text, "--cpu leaves no samples; 'report --sort cpu' lists the CPUs");
    else if (filter->owner_of_thread && !filter->in_processes)
        buffer_printf(text,
                      "--pid leaves no samples, since it names a thread: use --pid %" PRId32
                      ", or --where tid=N",
                      filter->owner_of_thread);
    else if (filter->tested && !filter->in_processes)
        buffer_printf(text,
                      "--pid leaves no samples; 'report --sort pid,comm' lists the processes");
    ARRAY_FOR_EACH(condition, &filter->conditions)
        if (text->size == 0 && !condition->has_matched && condition->values_seen.entries.count > 0)
            explain_condition(condition, text);
}
