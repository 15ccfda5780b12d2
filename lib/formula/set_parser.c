#include "lib/base/cleanup.h"
#include "lib/formula/event_parser.h"
#include "lib/formula/expression.h"
#include "lib/formula/set.h"

DEFINE_CLEANUP(struct formula_set *, formula_set_free)

struct parser {
    struct scanner *scanner;
    struct formula_set *set;
    struct event_parser events;
    ARRAY(struct span) printed;
};

typedef int statement_parser(struct parser *parser);

/* Parses statements up to the '}' that matches the '{' just read. */
static int parse_block(struct parser *parser, statement_parser *parse_statement)
{
    struct scanner *scanner = parser->scanner;
    const size_t opening = scanner->offset - 1;
    while (!scanner_accept(scanner, "}")) {
        scanner_skip_blanks(scanner);
        if (scanner_at_end(scanner))
            return scanner_fail(scanner, opening, "this '{' is never closed");
        const int result = scanner_accept(scanner, ";") ? 0 : parse_statement(parser);
        if (result < 0)
            return result;
    }
    return 0;
}

static int copy_name(const struct scanner *scanner, struct span name, char **copy)
{
    if (name.size > SCANNER_MAX_NAME)
        return scanner_fail(scanner, name.offset, "a name has at most %d characters",
                            SCANNER_MAX_NAME);
    if (expression_is_reserved(scanner, name))
        return scanner_fail(scanner, name.offset,
                            "'%.*s' is part of the language; choose another name",
                            SPAN_TEXT(scanner, name));
    *copy = scanner_copy(scanner, name);
    return *copy ? 0 : error_no_memory(scanner->error);
}

static int check_new_name(const struct parser *parser, struct span name)
{
    bool is_taken = false;
    ARRAY_FOR_EACH(event, &parser->set->events)
        is_taken |= event->alias && scanner_span_is(parser->scanner, name, event->alias);
    ARRAY_FOR_EACH(formula, &parser->set->formulas)
        is_taken |= scanner_span_is(parser->scanner, name, formula->name);
    if (is_taken)
        return scanner_fail(parser->scanner, name.offset, "'%.*s' is defined twice in set '%s'",
                            SPAN_TEXT(parser->scanner, name), parser->set->name);
    return 0;
}

/* Statements may share a line, but "a b" is far more likely to lack an operator. */
static int check_statement_end(const struct scanner *scanner, const char *what)
{
    struct scanner ahead = *scanner;
    struct span name;
    scanner_skip_spaces(&ahead);
    if (scanner_at_line_end(&ahead) || strchr("#;}", scanner_peek(&ahead, 0)) ||
        scanner_accept_word(&ahead, "print"))
        return 0;
    if (scanner_accept_name(&ahead, &name) &&
        (scanner_accept(&ahead, "=") || scanner_accept(&ahead, "{")))
        return 0;
    return scanner_fail_expected(scanner, what);
}

static int parse_alias(struct parser *parser)
{
    struct scanner *scanner = parser->scanner, ahead = *scanner;
    struct span alias;
    if (!scanner_accept_name(&ahead, &alias) || !scanner_accept(&ahead, "="))
        return scanner_fail_expected(scanner, "'ALIAS = EVENT' or '}'");
    *scanner = ahead;
    int result = check_new_name(parser, alias);
    if (result == 0)
        result = event_parser_take_one(&parser->events, scanner);
    if (result == 0)
        result = copy_name(scanner, alias,
                           &parser->set->events.items[parser->set->events.count - 1].alias);
    if (result < 0 || scanner_accept(scanner, ","))
        return result;
    return check_statement_end(scanner, "the end of the line");
}

static int parse_events(struct parser *parser)
{
    parser->events.is_group_open = false;
    if (scanner_accept(parser->scanner, "{"))
        return parse_block(parser, parse_alias);
    if (!scanner_accept(parser->scanner, "="))
        return scanner_fail_expected(parser->scanner, "'=' or '{' after 'events'");
    const int result = event_parser_take_list(&parser->events, parser->scanner);
    return result < 0 ? result : check_statement_end(parser->scanner, "',' or the end of the line");
}

static struct formula *last_formula(const struct parser *parser)
{
    return &parser->set->formulas.items[parser->set->formulas.count - 1];
}

static int parse_expression(struct parser *parser)
{
    const int result = expression_parse(parser->scanner, &last_formula(parser)->expression);
    return result < 0 ? result
                      : check_statement_end(parser->scanner, "an operator or the end of the line");
}

/* Text in quotes; or else up to the line's end, a comment, or a '}' that it did not open. */
static struct span take_description(struct scanner *scanner)
{
    scanner_skip_spaces(scanner);
    struct scanner ahead = *scanner;
    if (scanner_peek(&ahead, 0) == '"') {
        do
            ahead.offset++;
        while (!scanner_at_line_end(&ahead) && scanner_peek(&ahead, 0) != '"');
        const struct span quoted = scanner_since(&ahead, scanner->offset + 1);
        if (!scanner_at_line_end(&ahead)) {
            ahead.offset++;
            scanner_skip_spaces(&ahead);
            if (scanner_at_line_end(&ahead) || strchr("#;}", scanner_peek(&ahead, 0))) {
                *scanner = ahead;
                return quoted;
            }
        }
    }
    struct span text = {.offset = scanner->offset};
    for (int braces = 0; !scanner_at_line_end(scanner); scanner_skip_spaces(scanner)) {
        const char next = scanner_peek(scanner, 0);
        const bool follows_space = scanner->offset > text.offset + text.size;
        braces += (next == '{') - (next == '}');
        if (braces < 0 || (next == '#' && follows_space && scanner_peek(scanner, 1) == ' '))
            break;
        scanner->offset++;
        text = scanner_since(scanner, text.offset);
    }
    return text;
}

static int parse_property(struct parser *parser)
{
    struct scanner *scanner = parser->scanner;
    struct formula *formula = last_formula(parser);
    const size_t start = scanner->offset;
    const bool is_formula = scanner_accept_word(scanner, "formula");
    if (!is_formula && !scanner_accept_word(scanner, "desc"))
        return scanner_fail_expected(scanner, "'formula', 'desc' or '}'");
    if (!scanner_accept(scanner, "="))
        return scanner_fail_expected(scanner, "'='");
    if (is_formula ? formula->expression != NULL : formula->description != NULL)
        return scanner_fail(scanner, start, "'%s' has a second '%s'", formula->name,
                            is_formula ? "formula" : "desc");
    if (is_formula)
        return parse_expression(parser);
    formula->description = scanner_copy(scanner, take_description(scanner));
    return formula->description ? 0 : error_no_memory(scanner->error);
}

static int parse_formula(struct parser *parser, struct span name)
{
    struct scanner *scanner = parser->scanner;
    if (parser->set->formulas.count == FORMULA_MAX_FORMULAS)
        return scanner_fail(scanner, name.offset, "a set has at most %d formulas",
                            FORMULA_MAX_FORMULAS);
    int result = check_new_name(parser, name);
    if (result < 0)
        return result;
    if (!ARRAY_PUSH(&parser->set->formulas, (struct formula){0}))
        return error_no_memory(scanner->error);
    result = copy_name(scanner, name, &last_formula(parser)->name);
    if (result < 0)
        return result;

    if (scanner_accept(scanner, "="))
        return parse_expression(parser);
    if (!scanner_accept(scanner, "{"))
        return scanner_fail(scanner, scanner->offset, "expected '=' or '{' after '%.*s'",
                            SPAN_TEXT(scanner, name));
    result = parse_block(parser, parse_property);
    if (result == 0 && !last_formula(parser)->expression)
        return scanner_fail(scanner, name.offset, "'%.*s' has no 'formula = ...'",
                            SPAN_TEXT(scanner, name));
    return result;
}

static int parse_print(struct parser *parser)
{
    do {
        struct span name;
        if (!scanner_accept_name(parser->scanner, &name))
            return scanner_fail_expected(parser->scanner, "the name of a formula to print");
        if (!ARRAY_PUSH(&parser->printed, name))
            return error_no_memory(parser->scanner->error);
    } while (scanner_accept(parser->scanner, ","));
    return check_statement_end(parser->scanner, "',' or the end of the line");
}

static int parse_set_statement(struct parser *parser)
{
    struct span name;
    if (scanner_accept_word(parser->scanner, "events"))
        return parse_events(parser);
    if (scanner_accept_word(parser->scanner, "print"))
        return parse_print(parser);
    if (scanner_accept_name(parser->scanner, &name))
        return parse_formula(parser, name);
    return scanner_fail_expected(parser->scanner, "'events', 'print', a formula's name or '}'");
}

static int mark_printed(const struct parser *parser)
{
    ARRAY_FOR_EACH(formula, &parser->set->formulas)
        formula->is_printed = parser->printed.count == 0;
    ARRAY_FOR_EACH(span, &parser->printed) {
        CLEANUP(free_pointer) char *name = scanner_copy(parser->scanner, *span);
        if (!name)
            return error_no_memory(parser->scanner->error);
        const int formula = formula_set_find(parser->set, name);
        size_t event; /* counts are always shown */
        if (formula >= 0)
            parser->set->formulas.items[formula].is_printed = true;
        else if (formula_set_find_events(parser->set, name, &event) == 0)
            return expression_fail_unknown(parser->scanner, *span,
                                           "'print' takes the names of this set's formulas");
    }
    return 0;
}

int formula_set_parse(struct scanner *scanner, struct formula_set **set)
{
    struct span name;
    if (!scanner_accept_name(scanner, &name))
        return scanner_fail_expected(scanner, "the name of a set");
    if (!scanner_accept(scanner, "{"))
        return scanner_fail_expected(scanner, "'{' after the name of a set");
    if (memchr(scanner->text.data + name.offset, ':', name.size))
        return scanner_fail(scanner, name.offset, "a set's name cannot hold ':', as FILE:SET does");

    CLEANUP(formula_set_free_pointer) struct formula_set *parsed = calloc(1, sizeof *parsed);
    if (!parsed)
        return error_no_memory(scanner->error);
    struct parser parser = {
        .scanner = scanner, .set = parsed, .events = {.set = parsed, .limit = FORMULA_MAX_EVENTS}};
    int result = copy_name(scanner, name, &parsed->name);
    if (result == 0)
        result = parse_block(&parser, parse_set_statement);
    if (result == 0)
        result = formula_set_resolve(parsed, scanner);
    if (result == 0)
        result = mark_printed(&parser);
    ARRAY_FREE(&parser.printed);
    if (result < 0)
        return result;
    if (parsed->events.count == 0 && parsed->formulas.count == 0)
        return scanner_fail(scanner, name.offset, "set '%s' is empty", parsed->name);

    parsed->source = scanner_copy(scanner, scanner_since(scanner, name.offset));
    if (!parsed->source)
        return error_no_memory(scanner->error);
    *set = TAKE_POINTER(parsed);
    return 0;
}
