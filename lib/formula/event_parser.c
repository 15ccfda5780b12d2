#include "lib/formula/event_parser.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#define MAX_SPELLING 1024

static bool ends_event(const struct scanner *scanner)
{
    const char next = scanner_peek(scanner, 0);
    return !isascii(next) || !isgraph(next) || strchr(",{};#=\"", next);
}

/* From just after an opening slash to just after the closing one. */
static int skip_terms(struct scanner *scanner, struct span *name)
{
    const size_t opening = scanner->offset - 1;
    for (char next = ','; next != '/'; scanner->offset++) {
        if (next == ',' && scanner_accept_word(scanner, "name") && scanner_accept(scanner, "=")) {
            (void)(scanner_accept(scanner, "\"") || scanner_accept(scanner, "'"));
            (void)scanner_accept_name(scanner, name);
            if (strchr("\"'", scanner_peek(scanner, 0)) && !scanner_at_end(scanner))
                scanner->offset++;
        }
        next = scanner_peek(scanner, 0);
        if (next == '"' || next == '\'') {
            do
                scanner->offset++;
            while (!scanner_at_line_end(scanner) && scanner_peek(scanner, 0) != next);
        }
        if (scanner_at_line_end(scanner))
            return scanner_fail(scanner, opening,
                                "the terms that this '/' begins are never closed");
    }
    return 0;
}

static bool are_modifiers(const struct scanner *scanner, struct span span)
{
    for (size_t i = 0; i < span.size; i++)
        if (!strchr(EVENT_MODIFIERS, scanner->text.data[span.offset + i]))
            return false;
    return span.size > 0;
}

static struct span take_word(struct scanner *scanner, bool stop_at_slash)
{
    const size_t start = scanner->offset;
    while (!ends_event(scanner) && !(stop_at_slash && scanner_peek(scanner, 0) == '/'))
        scanner->offset++;
    return scanner_since(scanner, start);
}

/* After terms or a group. */
static int take_modifiers(struct scanner *scanner, struct span *modifiers)
{
    if (scanner_peek(scanner, 0) == ':')
        scanner->offset++;
    *modifiers = take_word(scanner, false);
    if (modifiers->size > 0 && !are_modifiers(scanner, *modifiers))
        return scanner_fail(scanner, modifiers->offset, "'%.*s' are not modifiers, such as u or k",
                            SPAN_TEXT(scanner, *modifiers));
    return 0;
}

/* Takes ":u" off the end of "cycles:u", and leaves "sched:sched_switch" whole. */
static struct span split_modifiers(const struct scanner *scanner, struct span *word)
{
    const uint8_t *start = scanner->text.data + word->offset;
    const uint8_t *colon = memrchr(start, ':', word->size);
    const size_t kept = colon ? (size_t)(colon - start) : 0;
    const struct span modifiers = {word->offset + kept + 1, word->size - kept - 1};
    if (kept == 0 || !are_modifiers(scanner, modifiers))
        return (struct span){0};
    word->size = kept;
    return modifiers;
}

static int parse_member(struct event_parser *parser, struct scanner *scanner, uint32_t group)
{
    scanner_skip_spaces(scanner);
    const size_t start = scanner->offset;
    /* The slash of mem:ADDRESS/LENGTH begins no terms. */
    const bool is_breakpoint =
        scanner_accept(&(struct scanner){.text = scanner->text, .offset = start}, "mem:");
    struct span name = take_word(scanner, !is_breakpoint);
    if (name.size == 0)
        return scanner_at_line_end(scanner)
                   ? scanner_fail(scanner, start, "expected an event, but the line ends")
                   : scanner_fail_expected(scanner, "an event");

    struct span spelling, modifiers;
    if (scanner_peek(scanner, 0) == '/') {
        scanner->offset++;
        int result = skip_terms(scanner, &name);
        spelling = scanner_since(scanner, start);
        if (result < 0 || (result = take_modifiers(scanner, &modifiers)) < 0)
            return result;
    } else {
        modifiers = split_modifiers(scanner, &name);
        spelling = name;
    }
    if (scanner->offset - start > MAX_SPELLING)
        return scanner_fail(scanner, start, "an event has at most %d characters", MAX_SPELLING);
    if (parser->set->events.count == parser->limit)
        return scanner_fail(scanner, start, "a set has at most %zu events", parser->limit);

    if (!ARRAY_RESERVE(&parser->set->events, 1))
        return error_no_memory(scanner->error);
    struct formula_event *event = &parser->set->events.items[parser->set->events.count++];
    *event = (struct formula_event){.name = scanner_copy(scanner, name),
                                    .spelling = scanner_copy(scanner, spelling),
                                    .modifiers = scanner_copy(scanner, modifiers),
                                    .group = group};
    return event->name && event->spelling && event->modifiers ? 0 : error_no_memory(scanner->error);
}

static uint32_t next_group(const struct event_parser *parser)
{
    const size_t count = parser->set->events.count;
    return count ? parser->set->events.items[count - 1].group + !parser->is_group_open : 0;
}

int event_parser_take_one(struct event_parser *parser, struct scanner *scanner)
{
    const uint32_t group = next_group(parser);
    parser->is_group_open = true;
    return parse_member(parser, scanner, group);
}

static int add_modifiers(struct formula_event *event, const struct scanner *scanner,
                         struct span modifiers)
{
    char *joined;
    if (scanner_span_is(scanner, modifiers, event->modifiers))
        return 0;
    if (asprintf(&joined, "%s%.*s", event->modifiers, SPAN_TEXT(scanner, modifiers)) < 0)
        return error_no_memory(scanner->error);
    free(event->modifiers);
    event->modifiers = joined;
    return 0;
}

static int parse_group(struct event_parser *parser, struct scanner *scanner)
{
    parser->is_group_open = false;
    const uint32_t group = next_group(parser);
    const size_t first = parser->set->events.count;
    int result;
    do {
        scanner_skip_blanks(scanner);
        result = parse_member(parser, scanner, group);
    } while (result == 0 && scanner_accept(scanner, ","));
    if (result < 0)
        return result;
    if (!scanner_accept(scanner, "}"))
        return scanner_fail_expected(scanner, "',' or the '}' that closes the group");

    struct span modifiers;
    result = take_modifiers(scanner, &modifiers);
    for (size_t i = first; result == 0 && i < parser->set->events.count; i++)
        result = add_modifiers(&parser->set->events.items[i], scanner, modifiers);
    return result;
}

int event_parser_take_list(struct event_parser *parser, struct scanner *scanner)
{
    for (;;) {
        const int result = scanner_accept(scanner, "{") ? parse_group(parser, scanner)
                                                        : event_parser_take_one(parser, scanner);
        if (result < 0 || !scanner_accept(scanner, ","))
            return result;
        scanner_skip_blanks(scanner);
    }
}

static const char *usual_name(const char *name)
{
    static const char *const synonyms[][2] = {
        {"cpu-cycles", "cycles"},
        {"branches", "branch-instructions"},
        {"idle-cycles-frontend", "stalled-cycles-frontend"},
        {"idle-cycles-backend", "stalled-cycles-backend"},
        {"faults", "page-faults"},
        {"cs", "context-switches"},
        {"migrations", "cpu-migrations"},
    };
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (!strcmp(name, synonyms[i][0]))
            return synonyms[i][1];
    return name;
}

bool event_names_agree(const char *left, const char *right)
{
    return !strcmp(usual_name(left), usual_name(right));
}
