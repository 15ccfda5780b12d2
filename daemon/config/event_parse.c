/*
 * list  = item {"," item}
 * item  = event | "{" event {"," event} "}" [":" modifiers]
 * event = name [":" modifiers] ["/" terms "/" [[":"] modifiers]]
 */
#include <ctype.h>
#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <stdio.h>

#include "daemon/config/event_kinds.h"
#include "daemon/kernel/kernel_event.h"
#include "lib/base/cleanup.h"
#include "lib/base/suggestion.h"
#include "lib/sched/waits.h"

#define BLANKS " \t"
#define NAME_ENDS ":/,{}" BLANKS

enum {
    MAX_WORD = 256,
    MAX_MODIFIERS = 16,
    QUOTED_LENGTH = 200, /* of the user's text, in a message */
};

struct parser {
    const char *next;
    struct event_list *list;
    enum event_use use;
    bool is_first; /* so it is the reference, if one is wanted */
    const char *origin;
    const struct event_roots *roots;
    struct error *error;
};

/* One event as it was written, which a glob turns into several. */
struct written_event {
    char head[MAX_WORD];
    char tracepoint[MAX_WORD]; /* the part after the colon, or "" */
    char modifiers[2 * MAX_MODIFIERS];
    struct perf_event_attr attr; /* of a generic event or a breakpoint */
    bool is_resolved;
    struct term_list terms;
    const char *suffix; /* the terms and modifiers, in the parser's text */
};

static void written_event_release(struct written_event *written)
{
    term_list_release(&written->terms);
}

static bool accept_character(struct parser *parser, char wanted)
{
    const bool is_there = *parser->next == wanted;
    parser->next += is_there;
    return is_there;
}

static bool accept_punctuation(struct parser *parser, char wanted)
{
    parser->next += strspn(parser->next, BLANKS);
    return accept_character(parser, wanted);
}

static int take_word(struct parser *parser, char *word, size_t capacity)
{
    const size_t length = strcspn(parser->next, NAME_ENDS);
    if (length >= capacity)
        return error_set(parser->error, -EINVAL, "'%.32s...' is too long", parser->next);
    memcpy(word, parser->next, length);
    word[length] = '\0';
    parser->next += length;
    return 0;
}

static int take_modifiers(struct parser *parser, char *modifiers)
{
    return take_word(parser, modifiers + strlen(modifiers), MAX_MODIFIERS);
}

/* mem:ADDRESS[/LENGTH][:ACCESS], after its "mem:". */
static int parse_breakpoint(struct parser *parser, struct written_event *written)
{
    const char *start = parser->next;
    char word[32];
    uint64_t address, length = 0;
    bool is_valid = take_word(parser, word, sizeof word) == 0 && term_parse_integer(word, &address);
    if (is_valid && parser->next[0] == '/' && isdigit((unsigned char)parser->next[1])) {
        parser->next++;
        is_valid = take_word(parser, word, sizeof word) == 0 && term_parse_integer(word, &length) &&
                   length > 0;
    }
    uint32_t access = 0;
    if (parser->next[0] == ':' && strspn(parser->next + 1, "rwx") > 0)
        for (parser->next++; strspn(parser->next, "rwx") > 0; parser->next++)
            access |= *parser->next == 'r'   ? HW_BREAKPOINT_R
                      : *parser->next == 'w' ? HW_BREAKPOINT_W
                                             : HW_BREAKPOINT_X;
    if (!is_valid || (access > HW_BREAKPOINT_X))
        return error_set(parser->error, -EINVAL,
                         "write a breakpoint as mem:ADDRESS[/LENGTH][:r|w|rw|x]");
    written->attr.type = PERF_TYPE_BREAKPOINT;
    written->attr.bp_addr = address;
    written->attr.bp_type = access ? access : HW_BREAKPOINT_RW;
    written->attr.bp_len = length ? length : access == HW_BREAKPOINT_X ? sizeof(long) : 4;
    written->is_resolved = true;
    snprintf(written->head, sizeof written->head, "mem:%.*s", (int)(parser->next - start), start);
    return 0;
}

static int parse_name(struct parser *parser, struct written_event *written)
{
    parser->next += strspn(parser->next, BLANKS);
    int result = take_word(parser, written->head, sizeof written->head);
    if (result < 0)
        return result;
    if (!written->head[0])
        return error_set(parser->error, -EINVAL, "an event's name is missing");
    if (strcmp(written->head, "mem") == 0 && accept_character(parser, ':'))
        return parse_breakpoint(parser, written);
    written->is_resolved = generic_event_find(written->head, &written->attr);

    const char *colon = parser->next;
    if (written->is_resolved || !accept_character(parser, ':'))
        return 0;
    result = take_word(parser, written->tracepoint, sizeof written->tracepoint);
    if (result == 0 && modifiers_are_valid(written->tracepoint)) {
        written->tracepoint[0] = '\0';
        parser->next = colon;
    }
    return result;
}

static int parse_suffix(struct parser *parser, struct written_event *written)
{
    written->suffix = parser->next;
    int result = accept_character(parser, ':') ? take_modifiers(parser, written->modifiers) : 0;
    if (result < 0 || !accept_character(parser, '/'))
        return result;
    if ((result = term_list_parse(&written->terms, &parser->next, parser->error)) < 0)
        return result;
    if (!accept_character(parser, '/'))
        return error_set(parser->error, -EINVAL, "the terms must end with '/'");
    accept_character(parser, ':');
    return take_modifiers(parser, written->modifiers);
}

static int suggest(void *suggestion, const char *name, const char *kind)
{
    (void)kind;
    suggestion_consider(suggestion, name);
    return 0;
}

static int resolve(struct parser *parser, const struct written_event *written,
                   struct event_spec *event)
{
    const char *pmus = parser->roots->pmus;
    if (written->is_resolved)
        return 0;
    if (written->tracepoint[0])
        return tracefs_resolve(parser->roots->tracefs, event->name, event, parser->error);
    if (written->terms.text && pmu_exists(pmus, written->head))
        return pmu_event_resolve(pmus, written->head, &written->terms, event, parser->error);
    const int result = pmu_event_resolve_alias(pmus, written->head, event, parser->error);
    if (result != -ENOENT)
        return result;
    struct suggestion suggestion = {.word = written->head};
    generic_event_visit(false, suggest, &suggestion);
    return error_set(parser->error, result,
                     "this host has no event %s'%s'%s: 'perftape events' lists those it has",
                     written->terms.text ? "or PMU " : "", written->head, suggestion.text);
}

static bool has_term(const struct term_list *terms, const char *key)
{
    for (size_t i = 0; i < terms->count; i++)
        if (strcasecmp(terms->items[i].key, key) == 0)
            return true;
    return false;
}

static int add_event(struct parser *parser, const struct written_event *written, const char *name)
{
    struct event_list *list = parser->list;
    if (list->count == EVENT_LIST_MAX)
        return error_set(parser->error, -EINVAL, "a recorder takes at most %d events",
                         EVENT_LIST_MAX);
    const bool is_timed = parser->use == EVENT_USE_REFERENCE && parser->is_first;
    const struct event_spec blank = {.attr = written->attr,
                                     .time_resolution = is_timed,
                                     .is_reference = is_timed,
                                     .is_optional = parser->use == EVENT_USE_OPTIONAL,
                                     .is_counted = parser->use == EVENT_USE_COUNTER};
    if (!ARRAY_PUSH(list, blank))
        return error_no_memory(parser->error);
    struct event_spec *event = &list->items[list->count - 1];
    event->attr.size = sizeof event->attr;
    if (asprintf(&event->spelling, "%s%.*s", name, (int)(parser->next - written->suffix),
                 written->suffix) < 0)
        event->spelling = NULL;
    event->name = strdup(name);
    event->origin = strdup(parser->origin);
    event->modifiers = strdup(written->modifiers);
    if (!event->spelling || !event->name || !event->origin || !event->modifiers)
        return error_no_memory(parser->error);

    if (strcasecmp(name, WAITS_EVENT) == 0) {
        event->min_wait = DEFAULT_MIN_WAIT;
        event->time_resolution = 1;
    }
    int result = resolve(parser, written, event);
    const bool has_pmu_terms = text_equal(event->pmu, written->head);
    for (size_t i = 0; result == 0 && i < written->terms.count; i++)
        if (!has_pmu_terms || term_is_general(&written->terms.items[i]))
            result = term_apply(&written->terms.items[i], event, parser->error);
    if (result == 0 && event_spec_is_waits(event) && !has_term(&written->terms, "call-graph"))
        result = term_apply(&(struct term){"call-graph", "auto"}, event, parser->error);
    return result;
}

static int refuse_tracepoint(struct parser *parser, const struct written_event *written)
{
    char wanted[2 * MAX_WORD];
    snprintf(wanted, sizeof wanted, "%s:%s", written->head, written->tracepoint);
    struct suggestion suggestion = {.word = wanted};
    CLEANUP(text_list_release) text_list neighbours = {0};
    tracefs_match(parser->roots->tracefs, written->head, "*", &neighbours, NULL);
    ARRAY_FOR_EACH(name, &neighbours)
        suggestion_consider(&suggestion, *name);
    return error_set(parser->error, -ENOENT,
                     "this host has no such tracepoint%s: 'perftape events' lists those it has",
                     suggestion.text);
}

/* A field that is to be dropped must exist in one of a glob's matches, and may lack in others. */
static int settle_dropped_fields(struct parser *parser, size_t first)
{
    struct event_list *list = parser->list;
    ARRAY_FOR_EACH(field, &list->items[first].dropped_fields) {
        size_t i = first;
        while (i < list->count && !tracefs_has_field(&list->items[i], *field))
            i++;
        if (i == list->count)
            return error_set(parser->error, -EINVAL,
                             "drop-fields: it has no field '%s'; a tracepoint's are in its "
                             "format file under %s/events",
                             *field, parser->roots->tracefs);
    }
    for (size_t i = first; i < list->count; i++) {
        text_list *fields = &list->items[i].dropped_fields;
        for (size_t k = fields->count; k-- > 0;) {
            if (tracefs_has_field(&list->items[i], fields->items[k]))
                continue;
            free(fields->items[k]);
            fields->items[k] = fields->items[--fields->count];
            fields->items[fields->count] = NULL;
        }
    }
    return 0;
}

static int add_tracepoints(struct parser *parser, const struct written_event *written)
{
    CLEANUP(text_list_release) text_list matches = {0};
    int result = tracefs_match(parser->roots->tracefs, written->head, written->tracepoint, &matches,
                               parser->error);
    if (result == 0 && matches.count == 0)
        return refuse_tracepoint(parser, written);
    for (size_t i = 0; result == 0 && i < matches.count; i++)
        result = add_event(parser, written, matches.items[i]);
    return result;
}

static int parse_event(struct parser *parser)
{
    CLEANUP(written_event_release) struct written_event written = {0};
    const size_t first = parser->list->count;
    int result = parse_name(parser, &written);
    if (result == 0)
        result = parse_suffix(parser, &written);
    if (result == 0)
        result = written.tracepoint[0] ? add_tracepoints(parser, &written)
                                       : add_event(parser, &written, written.head);
    parser->is_first = false;
    return result < 0 ? result : settle_dropped_fields(parser, first);
}

static bool inherit_modifiers(struct event_spec *event, const char *modifiers)
{
    const size_t length = strlen(event->spelling);
    const char *colon = *event->modifiers || event->spelling[length - 1] == '/' ? "" : ":";
    char *spelling, *joined;
    if (asprintf(&spelling, "%s%s%s", event->spelling, colon, modifiers) < 0)
        return false;
    free(event->spelling);
    event->spelling = spelling;
    if (asprintf(&joined, "%s%s", event->modifiers, modifiers) < 0)
        return false;
    free(event->modifiers);
    event->modifiers = joined;
    return true;
}

static int parse_group(struct parser *parser)
{
    const size_t first = parser->list->count;
    int result;
    do
        result = parse_event(parser);
    while (result == 0 && accept_punctuation(parser, ','));
    if (result == 0 && !accept_character(parser, '}'))
        return error_set(parser->error, -EINVAL, "a group must end with '}', and holds no other");
    char modifiers[MAX_MODIFIERS] = "";
    if (result < 0 ||
        (accept_character(parser, ':') && (result = take_modifiers(parser, modifiers)) < 0))
        return result;

    struct event_spec *leader = &parser->list->items[first];
    const size_t count = parser->list->count - first;
    if (count > KERNEL_GROUP_MAX_EVENTS)
        return error_set(parser->error, -EINVAL, "a group holds at most %d events",
                         KERNEL_GROUP_MAX_EVENTS);
    for (size_t i = 0; i < count; i++) {
        if (modifiers[0] && !inherit_modifiers(&leader[i], modifiers))
            return error_no_memory(parser->error);
        leader[i].leader_distance = (uint32_t)i;
    }
    leader->followers = (uint32_t)count - 1;
    return 0;
}

static int check_waits(const struct event_spec *event, struct error *error)
{
    if (event->is_counted || event->followers || event->leader_distance)
        return error_set(error, -EINVAL, "waits cannot be a counter, or be in a group");
    if (event->has_rate)
        return error_set(error, -EINVAL, "waits has no period or freq: set 'min' or 'budget'");
    if (*event->modifiers || event->has_address || event->time_resolution != 1)
        return error_set(error, -EINVAL,
                         "waits always has exact times, and takes no modifier or 'addr'");
    return 0;
}

/* Once the group is known: modifiers, defaults, and what does not go together. */
static int finish_event(struct event_spec *event, struct error *error)
{
    int result = modifiers_apply(event, error);
    if (result == 0 && event_spec_is_waits(event))
        result = check_waits(event, error);
    if (result < 0)
        return result;
    const struct event_spec *leader = event - event->leader_distance;
    if (strchr(event->modifiers, 'S')) {
        if (event == leader && event->is_counted)
            return error_set(error, -EINVAL,
                             "':S' reads a group at each sample: use it on an "
                             "'event' or the 'reference', not on a 'counter'");
        event->reads_group = event == leader && event->followers > 0;
    }
    event->is_counted |= event != leader && leader->reads_group;
    if (event->is_counted && event->has_rate)
        return error_set(error, -EINVAL, "%s is counted, not sampled: remove 'period' or 'freq'",
                         event->name);
    if (event->is_reference && text_equal(event->pmu, "intel_pt"))
        return error_set(error, -EINVAL, "a trace cannot be the reference: make it an 'event'");
    if (event->stack_size && event->call_graph < CALL_GRAPH_DWARF)
        return error_set(error, -EINVAL, "'stack-size' needs call-graph=dwarf or auto");
    if (event->filter && !event->tracepoint_name && !event->pmu)
        return error_set(error, -EINVAL, "only a tracepoint takes a filter");
    if (event->is_counted || event->has_rate)
        return 0;

    const uint32_t type = event->attr.type;
    const bool is_occurrence =
        type == PERF_TYPE_TRACEPOINT || type == PERF_TYPE_BREAKPOINT ||
        (type == PERF_TYPE_SOFTWARE && event->attr.config > PERF_COUNT_SW_TASK_CLOCK);
    event->attr.freq = !is_occurrence;
    event->attr.sample_period = is_occurrence ? 1 : DEFAULT_FREQUENCY;
    return 0;
}

int event_list_parse(struct event_list *list, const char *text, enum event_use use,
                     const char *origin, const struct event_roots *roots, struct error *error)
{
    struct parser parser = {text, list, use, true, origin, event_roots_or_host(roots), error};
    const size_t first = list->count;
    int result;
    do
        result = accept_punctuation(&parser, '{') ? parse_group(&parser) : parse_event(&parser);
    while (result == 0 && accept_punctuation(&parser, ','));
    if (result == 0 && *parser.next)
        result =
            error_set(error, -EINVAL, "unexpected '%.32s': put commas between events", parser.next);
    for (size_t i = first; result == 0 && i < list->count; i++) {
        list->items[i].is_reference &= i == first;
        result = finish_event(&list->items[i], error);
    }
    if (result == 0)
        return 0;
    while (list->count > first)
        event_spec_release(&list->items[--list->count]);
    return error_prefix(error, result, "event '%.*s'", QUOTED_LENGTH, text);
}
