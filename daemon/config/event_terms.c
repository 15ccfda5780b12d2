/* What follows an event's name: /terms/ and :modifiers. */
#include <ctype.h>
#include <errno.h>

#include "daemon/config/event_kinds.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"
#include "lib/base/suggestion.h"

enum {
    MAX_STACK_DUMP = 65528, /* the kernel's limit */
    MAX_NAME = 255,
    MAX_FILTER = 4095,
    MAX_WAIT_BUDGET = 1000000,
};

/* Copies a key or a value, without its quotes or the blanks around it. NULL if a quote is open. */
static const char *copy_word(const char **text, const char *ends, char **out)
{
    const char *next = *text + strspn(*text, " \t");
    char *const word = *out;
    char *end = word;
    if (*next == '"' || *next == '\'') {
        for (const char quote = *next++; *next != quote; *end++ = *next++) {
            if (!*next)
                return NULL;
            next += next[0] == '\\' && next[1] == quote;
        }
        next += 1 + strspn(next + 1, " \t");
    } else {
        while (!strchr(ends, *next))
            *end++ = *next++;
        while (end > word && isblank((unsigned char)end[-1]))
            end--;
    }
    *end = '\0';
    *out = end + 1;
    *text = next;
    return word;
}

int term_list_parse(struct term_list *terms, const char **text, struct error *error)
{
    char *out = terms->text = malloc(strlen(*text) + 1);
    if (!out)
        return error_no_memory(error);
    for (const char *next = *text;; next++) {
        struct term term = {.key = copy_word(&next, "=,/", &out)};
        const bool has_value = term.key && *next == '=';
        if (has_value) {
            next++;
            term.value = copy_word(&next, ",/", &out);
        }
        if (!term.key || (has_value && !term.value))
            return error_set(error, -EINVAL, "a quote is not closed");
        if (!strchr(",/", *next))
            return error_set(error, -EINVAL,
                             "text follows the closing quote of '%s': write quotes within quotes "
                             "as filter='comm == \"sh\"'",
                             term.key);
        if (terms->count == EVENT_MAX_TERMS)
            return error_set(error, -EINVAL, "it has more than %d terms", EVENT_MAX_TERMS);
        if (*term.key || has_value)
            terms->items[terms->count++] = term;
        if (*next != ',') {
            *text = next;
            return 0;
        }
    }
}

void term_list_release(struct term_list *terms)
{
    free(terms->text);
}

bool term_parse_integer(const char *text, uint64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    return isdigit((unsigned char)*text) && errno == 0 && !*end;
}

static int parse_positive(const char *text, uint64_t limit, uint64_t *value, struct error *error)
{
    if (!term_parse_integer(text, value) && quantity_parse_count(text, value, error) < 0)
        return -EINVAL;
    if (*value == 0 || *value > limit)
        return error_set(error, -EINVAL, "it must be from 1 to %s", quantity_count(limit).text);
    return 0;
}

static int set_rate(struct event_spec *event, bool is_frequency, const char *text,
                    struct error *error)
{
    if (event->has_rate && event->attr.freq != is_frequency)
        return error_set(error, -EINVAL, "give 'period' or 'freq', not both");
    uint64_t rate;
    const int result = parse_positive(text, is_frequency ? INT32_MAX : INT64_MAX, &rate, error);
    if (result < 0)
        return result;
    event->has_rate = true;
    event->attr.freq = is_frequency;
    event->attr.sample_period = rate;
    return 0;
}

static int apply_period(struct event_spec *event, const char *value, struct error *error)
{
    return set_rate(event, false, value, error);
}

static int apply_frequency(struct event_spec *event, const char *value, struct error *error)
{
    return set_rate(event, true, value, error);
}

static int apply_time(struct event_spec *event, const char *value, struct error *error)
{
    uint64_t resolution = 1;
    if (strcmp(value, "1") != 0 &&
        (quantity_parse_duration(value, &resolution, NULL) < 0 || resolution > SECOND ||
         (resolution > 1 && resolution < MICROSECOND)))
        return error_set(error, -EINVAL, "it must be 0, 1, or a resolution from 1us to 1s");
    if (event->is_reference && resolution != 1)
        return error_set(error, -EINVAL,
                         "a reference always has exact times: put another event first, such as "
                         "cpu-clock/freq=999/");
    event->time_resolution = resolution;
    return 0;
}

static int apply_call_graph(struct event_spec *event, const char *value, struct error *error)
{
    static const char *const methods[] = {[CALL_GRAPH_NO] = "no",
                                          [CALL_GRAPH_FP] = "fp",
                                          [CALL_GRAPH_DWARF] = "dwarf",
                                          [CALL_GRAPH_AUTO] = "auto"};
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcasecmp(value, methods[i]) == 0) {
            event->call_graph = (enum call_graph)i;
            if (i >= CALL_GRAPH_DWARF && !event->has_stack_size)
                event->stack_size = i == CALL_GRAPH_AUTO ? AUTO_STACK_SIZE : DWARF_STACK_SIZE;
            return 0;
        }
    }
    return error_set(error, -EINVAL, "it must be auto, fp, dwarf or no");
}

static int apply_stack_size(struct event_spec *event, const char *value, struct error *error)
{
    uint64_t size;
    if (quantity_parse_size(value, &size, error) < 0)
        return -EINVAL;
    if (size == 0 || size > 64 * KIB)
        return error_set(error, -EINVAL, "it must be from 8 bytes to 64K");
    event->stack_size = (uint32_t)MIN(roundup(size, 8), (uint64_t)MAX_STACK_DUMP);
    event->has_stack_size = true;
    return 0;
}

static int apply_max_stack(struct event_spec *event, const char *value, struct error *error)
{
    uint64_t depth;
    const int result = parse_positive(value, UINT16_MAX, &depth, error);
    if (result == 0)
        event->max_stack = (uint32_t)depth;
    return result;
}

static int apply_address(struct event_spec *event, const char *value, struct error *error)
{
    event->has_address = strcmp(value, "1") == 0;
    return event->has_address || strcmp(value, "0") == 0
               ? 0
               : error_set(error, -EINVAL, "it must be 0 or 1");
}

static int replace_text(char **text, const char *value, size_t limit, struct error *error)
{
    if (strlen(value) > limit)
        return error_set(error, -EINVAL, "it is longer than %zu bytes", limit);
    free(*text);
    return (*text = strdup(value)) ? 0 : error_no_memory(error);
}

static int apply_filter(struct event_spec *event, const char *value, struct error *error)
{
    if (event->filter)
        return error_set(error, -EINVAL, "an event has one filter: join conditions with &&");
    return replace_text(&event->filter, value, MAX_FILTER, error);
}

static int apply_dropped_fields(struct event_spec *event, const char *value, struct error *error)
{
    return text_list_add_words(&event->dropped_fields, value, ",:+ \t") ? 0
                                                                        : error_no_memory(error);
}

static int apply_name(struct event_spec *event, const char *value, struct error *error)
{
    event->is_named = true;
    return replace_text(&event->name, value, MAX_NAME, error);
}

static int apply_min(struct event_spec *event, const char *value, struct error *error)
{
    uint64_t threshold;
    if (!event_spec_is_waits(event))
        return error_set(error, -EINVAL, "only 'waits' takes it");
    if (quantity_parse_duration(value, &threshold, NULL) < 0 || threshold < MICROSECOND ||
        threshold > 10 * SECOND)
        return error_set(error, -EINVAL, "it must be a time from 1us to 10s");
    event->min_wait = threshold;
    return 0;
}

static int apply_budget(struct event_spec *event, const char *value, struct error *error)
{
    uint64_t rate;
    if (!event_spec_is_waits(event))
        return error_set(error, -EINVAL, "only 'waits' takes it");
    const int result = parse_positive(value, MAX_WAIT_BUDGET, &rate, error);
    if (result == 0)
        event->wait_budget = (uint32_t)rate;
    return result;
}

static const struct term_kind {
    const char *key;
    int (*apply)(struct event_spec *event, const char *value, struct error *error);
    bool may_stand_alone; /* and then means 1 */
} term_kinds[] = {
    {"period", apply_period, false},
    {"freq", apply_frequency, false},
    {"time", apply_time, true},
    {"call-graph", apply_call_graph, false},
    {"stack-size", apply_stack_size, false},
    {"max-stack", apply_max_stack, false},
    {"addr", apply_address, true},
    {"filter", apply_filter, false},
    {"drop-fields", apply_dropped_fields, false},
    {"name", apply_name, false},
    {"min", apply_min, false},
    {"budget", apply_budget, false},
};

static const struct term_kind *find_kind(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(term_kinds); i++)
        if (strcasecmp(key, term_kinds[i].key) == 0)
            return &term_kinds[i];
    return NULL;
}

bool term_is_general(const struct term *term)
{
    return find_kind(term->key);
}

static int refuse_term(const struct term *term, const struct event_spec *event, struct error *error)
{
    if (!term->value && event->dropped_fields.count)
        return error_set(error, -EINVAL,
                         "unknown term '%s': quote several fields, as in drop-fields=\"a,b\"",
                         term->key);
    struct suggestion suggestion = {.word = term->key};
    for (size_t i = 0; i < COUNT_OF(term_kinds); i++)
        suggestion_consider(&suggestion, term_kinds[i].key);
    return error_set(error, -EINVAL,
                     "unknown term '%s'%s: the terms are period, freq, time, call-graph, "
                     "stack-size, max-stack, addr, filter, drop-fields, name, min and budget",
                     term->key, suggestion.text);
}

int term_apply(const struct term *term, struct event_spec *event, struct error *error)
{
    const struct term_kind *kind = find_kind(term->key);
    if (!kind)
        return refuse_term(term, event, error);
    if (term->value ? !*term->value : !kind->may_stand_alone)
        return error_set(error, -EINVAL, "the term '%s' needs a value", kind->key);
    const int result = kind->apply(event, term->value ? term->value : "1", error);
    return result < 0 ? error_prefix(error, result, "%s", kind->key) : 0;
}

int event_spec_apply_terms(struct event_spec *event, const char *text, struct error *error)
{
    CLEANUP(term_list_release) struct term_list terms = {0};
    int result = term_list_parse(&terms, &text, error);
    if (result == 0 && *text)
        return error_set(error, -EINVAL, "unexpected '%s' after the terms", text);
    for (size_t i = 0; result == 0 && i < terms.count; i++)
        result = term_apply(&terms.items[i], event, error);
    return result;
}

bool modifiers_are_valid(const char *modifiers)
{
    return !modifiers[strspn(modifiers, "ukhpPSGHID")];
}

int modifiers_apply(struct event_spec *event, struct error *error)
{
    const char *modifiers = event->modifiers;
    if (!modifiers_are_valid(modifiers))
        return error_set(error, -EINVAL,
                         "unknown modifier in '%s': use u, k, h, p, P, S, G, H, I or D", modifiers);
    struct perf_event_attr *attr = &event->attr;
    event->has_privilege = strpbrk(modifiers, "ukh");
    attr->exclude_user = event->has_privilege && !strchr(modifiers, 'u');
    attr->exclude_kernel = event->has_privilege && !strchr(modifiers, 'k');
    attr->exclude_hv = event->has_privilege && !strchr(modifiers, 'h');
    attr->exclude_idle = strchr(modifiers, 'I') != NULL;
    attr->pinned = strchr(modifiers, 'D') && event->leader_distance == 0;

    event->is_most_precise = strchr(modifiers, 'P');
    unsigned precision = 0;
    for (const char *next = modifiers; *next; next++)
        precision += *next == 'p';
    if (precision > 3)
        return error_set(error, -EINVAL, "the highest precision is 'ppp'");
    attr->precise_ip = (event->is_most_precise ? 3 : precision) & 3;

    /* Precise sampling cannot follow a CPU into a guest. */
    attr->exclude_guest = !strchr(modifiers, 'G') && (strchr(modifiers, 'H') || attr->precise_ip);
    attr->exclude_host = strchr(modifiers, 'G') && !strchr(modifiers, 'H');
    return 0;
}
