#include <assert.h>
#include <math.h>

#include "lib/formula/expression.h"
#include "lib/formula/formula.h"

/* A level of nesting leaves at most one value waiting for each level of precedence. */
#define STACK_SIZE (8 * (FORMULA_MAX_NESTING + 1))

static double combine(enum operation operation, double left, double right)
{
    if (isnan(left) || isnan(right))
        return NAN;
    switch (operation) {
    case OPERATION_ADD:
        return left + right;
    case OPERATION_SUBTRACT:
        return left - right;
    case OPERATION_MULTIPLY:
        return left * right;
    case OPERATION_DIVIDE:
        return right == 0 ? NAN : left / right;
    case OPERATION_RATIO:
        return right == 0 ? 0 : left / right;
    case OPERATION_MIN:
        return MIN(left, right);
    case OPERATION_MAX:
        return MAX(left, right);
    case OPERATION_LESS:
        return left < right;
    case OPERATION_AT_MOST:
        return left <= right;
    case OPERATION_GREATER:
        return left > right;
    case OPERATION_AT_LEAST:
        return left >= right;
    case OPERATION_EQUAL:
        return left == right;
    default:
        assert(operation == OPERATION_UNEQUAL);
        return left != right;
    }
}

static double choose(double if_true, double condition, double if_false)
{
    if (isnan(condition))
        return NAN;
    return condition != 0 ? if_true : if_false;
}

double expression_evaluate(const struct expression *expression, const double *variables,
                           double seconds, double cpus)
{
    double stack[STACK_SIZE];
    size_t depth = 0;
    ARRAY_FOR_EACH(step, &expression->steps) {
        double value;
        switch (step->operation) {
        case OPERATION_NUMBER:
            value = step->number;
            break;
        case OPERATION_NAME:
            value = variables[step->variable];
            break;
        case OPERATION_SECONDS:
            value = seconds;
            break;
        case OPERATION_CPUS:
            value = cpus;
            break;
        case OPERATION_NEGATE:
            assert(depth >= 1);
            value = -stack[--depth];
            break;
        case OPERATION_CHOOSE:
            assert(depth >= 3);
            depth -= 3;
            value = choose(stack[depth], stack[depth + 1], stack[depth + 2]);
            break;
        default:
            assert(depth >= 2);
            depth -= 2;
            value = combine(step->operation, stack[depth], stack[depth + 1]);
        }
        assert(depth < COUNT_OF(stack));
        stack[depth++] = isfinite(value) ? value : NAN;
    }
    assert(depth == 1);
    return stack[0] == 0 ? 0 : stack[0]; /* never -0 */
}

void formula_set_evaluate(const struct formula_set *set, const struct formula_inputs *inputs,
                          double *values)
{
    /* A set's variables are its events, then its formulas. */
    double variables[FORMULA_MAX_EVENTS + FORMULA_MAX_FORMULAS];
    for (size_t i = 0; i < set->events.count; i++)
        variables[i] = inputs->counts[i];
    ARRAY_FOR_EACH(index, &set->order) {
        values[*index] = expression_evaluate(set->formulas.items[*index].expression, variables,
                                             inputs->seconds, inputs->cpus);
        variables[set->events.count + *index] = values[*index];
    }
}
