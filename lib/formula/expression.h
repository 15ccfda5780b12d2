/* The arithmetic of formulas, compiled to steps on a stack. */
#pragma once

#include "lib/base/array.h"
#include "lib/formula/scanner.h"

enum operation {
    OPERATION_NUMBER,
    OPERATION_NAME,
    OPERATION_SECONDS,
    OPERATION_CPUS,
    OPERATION_NEGATE,
    OPERATION_CHOOSE,
    /* The rest take two values. */
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_RATIO,
    OPERATION_MIN,
    OPERATION_MAX,
    OPERATION_LESS,
    OPERATION_AT_MOST,
    OPERATION_GREATER,
    OPERATION_AT_LEAST,
    OPERATION_EQUAL,
    OPERATION_UNEQUAL,
};

struct step {
    enum operation operation;
    double number;
    struct span name;
    uint32_t variable; /* what the name stands for: the parser leaves this to its caller */
};

struct expression {
    ARRAY(struct step) steps;
};

/* Stops before the first thing that cannot continue the expression. */
int expression_parse(struct scanner *scanner, struct expression **expression);
void expression_free(struct expression *expression);

/* Whether the language gives this name a meaning of its own. */
bool expression_is_reserved(const struct scanner *scanner, struct span name);
/* Reports a name that stands for nothing; `known` says what it could have been. */
int expression_fail_unknown(const struct scanner *scanner, struct span name, const char *known);

/* NAN if it divides by zero, overflows, or needs a variable that is NAN. */
double expression_evaluate(const struct expression *expression, const double *variables,
                           double seconds, double cpus);
