#include "lib/formula/expression.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>

#include "lib/base/cleanup.h"
#include "lib/formula/formula.h"

#define MAX_NUMBER_SIZE 64

DEFINE_CLEANUP(struct expression *, expression_free)

struct parser {
    struct scanner *scanner;
    struct expression *expression;
    unsigned nesting;
};

struct spelling {
    const char *text;
    enum operation operation;
};

static const struct spelling comparisons[] = {
    {"<=", OPERATION_AT_MOST},
    {">=", OPERATION_AT_LEAST},
    {"==", OPERATION_EQUAL},
    {"!=", OPERATION_UNEQUAL},
    {"<", OPERATION_LESS},
    {">", OPERATION_GREATER},
    {0},
};
static const struct spelling sums[] = {{"+", OPERATION_ADD}, {"-", OPERATION_SUBTRACT}, {0}};
static const struct spelling products[] = {{"*", OPERATION_MULTIPLY}, {"/", OPERATION_DIVIDE}, {0}};
static const struct spelling functions[] = {
    {"min", OPERATION_MIN},
    {"max", OPERATION_MAX},
    {"d_ratio", OPERATION_RATIO},
    {0},
};

typedef int parse_function(struct parser *parser);
static parse_function parse_choice;

static int emit_step(struct parser *parser, struct step step)
{
    return ARRAY_PUSH(&parser->expression->steps, step) ? 0
                                                        : error_no_memory(parser->scanner->error);
}

static int emit(struct parser *parser, enum operation operation)
{
    return emit_step(parser, (struct step){.operation = operation});
}

static const struct spelling *accept_operator(struct parser *parser, const struct spelling *table)
{
    for (; table->text; table++)
        if (scanner_accept(parser->scanner, table->text))
            return table;
    return NULL;
}

static int parse_nested(struct parser *parser, parse_function *parse)
{
    if (parser->nesting == FORMULA_MAX_NESTING)
        return scanner_fail(parser->scanner, parser->scanner->offset - 1,
                            "this nests deeper than %d levels; move a part into another formula",
                            FORMULA_MAX_NESTING);
    parser->nesting++;
    const int result = parse(parser);
    parser->nesting--;
    return result;
}

static bool continues_number(const struct scanner *scanner, size_t start)
{
    const char next = scanner_peek(scanner, 0);
    if (next != '-' && next != '+')
        return scanner_is_name_character(next);
    const char *number = (const char *)scanner->text.data + start;
    const size_t size = scanner->offset - start;
    return size >= 2 && (number[size - 1] | 0x20) == 'e' && (number[1] | 0x20) != 'x';
}

static int parse_number(struct parser *parser)
{
    struct scanner *scanner = parser->scanner;
    const size_t start = scanner->offset;
    char text[MAX_NUMBER_SIZE + 1] = "";
    for (size_t size = 0; continues_number(scanner, start); scanner->offset++) {
        if (size == MAX_NUMBER_SIZE)
            return scanner_fail(scanner, start, "a number has at most %d characters",
                                MAX_NUMBER_SIZE);
        text[size++] = scanner_peek(scanner, 0);
    }
    char *end;
    const double number = strtod(text, &end);
    if (*end)
        return scanner_fail(scanner, start, "'%s' is not a number; write 12, 0x1f, 0.5 or 1e9",
                            text);
    if (!isfinite(number))
        return scanner_fail(scanner, start, "the number %s is too large", text);
    return emit_step(parser, (struct step){.operation = OPERATION_NUMBER, .number = number});
}

static int parse_call(struct parser *parser, struct span name)
{
    struct scanner *scanner = parser->scanner;
    const struct spelling *function = functions;
    while (function->text && !scanner_span_is(scanner, name, function->text))
        function++;
    if (!function->text)
        return scanner_fail(scanner, name.offset,
                            "unknown function '%.*s'; there are min, max and d_ratio",
                            SPAN_TEXT(scanner, name));

    unsigned count = 0;
    do {
        int result = parse_nested(parser, parse_choice);
        if (result == 0 && ++count > 1)
            result = emit(parser, function->operation);
        if (result < 0)
            return result;
    } while (scanner_accept(scanner, ","));
    if (!scanner_accept(scanner, ")"))
        return scanner_fail_expected(scanner, "',' or ')'");

    const bool is_ratio = function->operation == OPERATION_RATIO;
    if (count < 2 || (is_ratio && count > 2))
        return scanner_fail(scanner, name.offset, "%s takes two arguments%s, not %u",
                            function->text, is_ratio ? "" : " or more", count);
    return 0;
}

/* An expression may span lines, so an unfinished one would otherwise swallow what follows. */
static bool begins_statement(struct scanner ahead)
{
    struct span name;
    if (scanner_accept_word(&ahead, "print"))
        return true;
    return scanner_accept_name(&ahead, &name) && !scanner_accept(&ahead, "==") &&
           (scanner_accept(&ahead, "=") || scanner_accept(&ahead, "{"));
}

static int parse_name(struct parser *parser, struct span name)
{
    struct scanner *scanner = parser->scanner;
    if (scanner_accept(scanner, "("))
        return parse_call(parser, name);
    if (scanner_span_is(scanner, name, "duration_time"))
        return emit(parser, OPERATION_SECONDS);
    if (expression_is_reserved(scanner, name))
        return scanner_fail(scanner, name.offset, "expected a value, but found '%.*s'",
                            SPAN_TEXT(scanner, name));
    return emit_step(parser, (struct step){.operation = OPERATION_NAME, .name = name});
}

/* Where a value belongs, `#` and a letter begin a constant and not a comment. */
static bool accept_constant(struct scanner *scanner, struct span *name)
{
    struct scanner ahead = *scanner;
    for (scanner_skip_spaces(&ahead); !scanner_at_end(&ahead); scanner_skip_spaces(&ahead)) {
        if (scanner_peek(&ahead, 0) == '#' && isalpha((uint8_t)scanner_peek(&ahead, 1)))
            break;
        if (scanner_peek(&ahead, 0) != '#' && !scanner_at_line_end(&ahead))
            return false;
        scanner_skip_line(&ahead);
        ahead.offset++;
    }
    if (scanner_at_end(&ahead))
        return false;
    const size_t start = ahead.offset++;
    while (isalnum((uint8_t)scanner_peek(&ahead, 0)) || scanner_peek(&ahead, 0) == '_')
        ahead.offset++;
    *name = scanner_since(&ahead, start);
    *scanner = ahead;
    return true;
}

static int parse_value(struct parser *parser)
{
    struct scanner *scanner = parser->scanner;
    struct span name;
    if (accept_constant(scanner, &name)) {
        if (scanner_span_is(scanner, name, "#num_cpus"))
            return emit(parser, OPERATION_CPUS);
        return scanner_fail(scanner, name.offset, "unknown constant '%.*s'; there is #num_cpus",
                            SPAN_TEXT(scanner, name));
    }
    if (scanner_accept(scanner, "-")) {
        const int result = parse_nested(parser, parse_value);
        return result < 0 ? result : emit(parser, OPERATION_NEGATE);
    }
    if (scanner_accept(scanner, "(")) {
        const size_t opening = scanner->offset - 1;
        const int result = parse_nested(parser, parse_choice);
        if (result < 0 || scanner_accept(scanner, ")"))
            return result;
        scanner_skip_spaces(scanner);
        return scanner_at_line_end(scanner)
                   ? scanner_fail(scanner, opening, "this '(' is never closed")
                   : scanner_fail_expected(scanner, "an operator or ')'");
    }

    struct scanner ahead = *scanner;
    scanner_skip_blanks(&ahead);
    const char first = scanner_peek(&ahead, 0);
    if (isdigit((uint8_t)first) || first == '.') {
        *scanner = ahead;
        return parse_number(parser);
    }
    if (first == '}' || begins_statement(ahead))
        return scanner_fail(scanner, scanner->offset, "expected a value, but the formula ends");
    if (scanner_accept_name(scanner, &name))
        return parse_name(parser, name);
    return scanner_fail_expected(scanner, "a value");
}

static int parse_chain(struct parser *parser, const struct spelling *operators,
                       parse_function *parse_operand)
{
    int result = parse_operand(parser);
    for (const struct spelling *found;
         result == 0 && (found = accept_operator(parser, operators));) {
        result = parse_operand(parser);
        if (result == 0)
            result = emit(parser, found->operation);
    }
    return result;
}

static int parse_product(struct parser *parser)
{
    return parse_chain(parser, products, parse_value);
}

static int parse_comparison(struct parser *parser)
{
    int result = parse_chain(parser, sums, parse_product);
    const struct spelling *first = result < 0 ? NULL : accept_operator(parser, comparisons);
    if (!first)
        return result;
    result = parse_chain(parser, sums, parse_product);
    if (result < 0)
        return result;
    const struct spelling *second = accept_operator(parser, comparisons);
    if (second)
        return scanner_fail(parser->scanner, parser->scanner->offset - strlen(second->text),
                            "comparisons do not chain; for both, write (a < b) * (b < c)");
    return emit(parser, first->operation);
}

static int parse_choice(struct parser *parser)
{
    int result = parse_comparison(parser);
    if (result < 0 || !scanner_accept_word(parser->scanner, "if"))
        return result;
    result = parse_comparison(parser);
    if (result < 0)
        return result;
    if (!scanner_accept_word(parser->scanner, "else"))
        return scanner_fail_expected(parser->scanner, "'else', as in 'a if condition else b'");
    result = parse_nested(parser, parse_choice);
    return result < 0 ? result : emit(parser, OPERATION_CHOOSE);
}

int expression_parse(struct scanner *scanner, struct expression **expression)
{
    CLEANUP(expression_free_pointer) struct expression *parsed = calloc(1, sizeof *parsed);
    if (!parsed)
        return error_no_memory(scanner->error);
    const int result = parse_choice(&(struct parser){.scanner = scanner, .expression = parsed});
    if (result < 0)
        return result;
    *expression = TAKE_POINTER(parsed);
    return 0;
}

void expression_free(struct expression *expression)
{
    if (expression)
        ARRAY_FREE(&expression->steps);
    free(expression);
}

bool expression_is_reserved(const struct scanner *scanner, struct span name)
{
    static const char *const words[] = {"if", "else", "print", "duration_time"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (scanner_span_is(scanner, name, words[i]))
            return true;
    return false;
}

int expression_fail_unknown(const struct scanner *scanner, struct span name, const char *known)
{
    const bool has_dash = memchr(scanner->text.data + name.offset, '-', name.size);
    name.size = MIN(name.size, SCANNER_MAX_NAME);
    return scanner_fail(scanner, name.offset, "unknown name '%.*s'%s; %s", SPAN_TEXT(scanner, name),
                        has_dash ? " (names may hold '-', so subtraction takes spaces: a - b)" : "",
                        known);
}
