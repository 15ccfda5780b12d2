#include "client/calls/flow.h"
#include "client/calls/spool.h"
#include "lib/base/buffer.h"
#include "lib/base/histogram.h"
#include "tests/unit/unit.h"

#define UNIT_SUITE "flow"

/* "2+f" is a call at depth 2, '-' a return, '?' a missing one, '!' a gap; flags follow. */
static void describe(void *text, const struct step *step)
{
    buffer_printf(text, "%d%c%s%s%s%s ", step->depth, "+-?bi!"[step->kind], step -> name,
                  step -> flags &STEP_IS_TAIL ? "^" : "", step->flags &STEP_LACKS_CALL ? "*" : "",
                  step->flags &STEP_SPANS_GAP ? "~" : "");
}

/* Each word of the script is '+', '-', '^' (a jump) or '!', a name of one letter, and a key. */
static void check(bool is_traced, const char *script, const char *expected)
{
    struct spool spool = {0};
    struct flow *flow = flow_new(&(struct flow_options){.consume = spool_add, .context = &spool});
    struct flow_thread *thread =
        flow_thread(flow, &(struct thread_identity){.is_traced = is_traced});
    struct step_time moment = {.is_selected = true};
    for (char *next = (char *)script; *next; next += *next == ' ') {
        const char action = next[0];
        const char name[] = {next[1], '\0'};
        const uint64_t key = strtoull(next + 2, &next, 10);
        moment.time++;
        if (action == '+')
            (is_traced ? flow_traced_call : flow_probed_call)(flow, thread, &moment, name, key);
        else if (action == '-')
            (is_traced ? flow_traced_return : flow_probed_return)(flow, thread, &moment, name, key);
        else if (action == '^')
            flow_traced_tail_call(flow, thread, &moment, name);
        else
            flow_gap(flow, thread, &moment, name, 0);
    }
    struct buffer text = {0};
    ck_assert_int_eq(flow_finish(flow), 0);
    ck_assert_int_eq(spool_replay(&spool, describe, &text), 0);
    ck_assert_str_eq((const char *)text.data, expected);
    buffer_free(&text);
    spool_release(&spool);
    flow_free(flow);
}

UNIT_TEST(probes_are_paired_by_frame)
{
    check(false, "+f9 +f8 +f7 -f8 -f9", "0+f 1+f 2+f 2?f 1-f 0-f ");
    check(false, "+f9 +g9 -g9 -f9", "0+f 1+g^ 1-g 0-f ");
    check(false, "+f9 +f9 -f9", "0+f 0?f 0+f 0-f ");
    check(false, "-h7 +i7 -i7 -g8 -f9 +f9", "2-h* 2+i 2-i 1-g* 0-f* 0+f 0?f ");
}

UNIT_TEST(probes_find_their_place_after_a_loss)
{
    check(false, "+f9 +g8 !x0 +h8 -h8 -f9", "0+f 1+g 2!x 1?g 1+h 1-h 0-f~ ");
    check(false, "+f9 !x0 !x0 -g8 -f9", "0+f 1!x 1-g* 0-f~ ");
    check(false, "+f9 -f9 !x0 -g8 -f9", "0+f 0-f 2!x 1-g* 0-f* ");
}

UNIT_TEST(traces_are_paired_by_return_address)
{
    check(true, "+f1 ^g0 ^h0 -h1", "0+f 1+g^ 2+h^ 2-h 1-g 0-f ");
    check(true, "+f1 +g2 +h3 -f1", "0+f 1+g 2+h 2?h 1?g 0-f ");
    check(true, "+f1 +s0 -s7 -f1", "0+f 1+s 1-s 0-f ");
    check(true, "^g0 -g5 +h6 -h6", "1+g^ 1-g 0+h 0-h ");
    check(true, "+f1 !x0 -g2 -f1", "0+f 0?f 2!x 1-g* 0-f* ");
}

static void note_deepest(void *context, const struct step *step)
{
    int32_t *deepest = context;
    *deepest = MAX(*deepest, step->depth);
}

UNIT_TEST(endless_tail_calls_do_not_pile_up)
{
    int32_t deepest = 0;
    struct flow *flow =
        flow_new(&(struct flow_options){.consume = note_deepest, .context = &deepest});
    struct flow_thread *thread = flow_thread(flow, &(struct thread_identity){.is_traced = true});
    const struct step_time moment = {.time = 1, .is_selected = true};
    flow_traced_call(flow, thread, &moment, "run", 1);
    for (int i = 0; i < 1000; i++)
        flow_traced_tail_call(flow, thread, &moment, i % 2 ? "odd" : "even");
    ck_assert_int_eq(deepest, 64);
    flow_free(flow);
}

static void count_flags(void *context, const struct step *step)
{
    unsigned *counts = context;
    counts[0] += step->kind == STEP_MISSING_RETURN;
    counts[1] += (step->flags & STEP_IS_TAIL) != 0;
}

UNIT_TEST(calls_without_return_probes_are_siblings_and_not_tail_calls)
{
    unsigned counts[2] = {0};
    struct flow *flow = flow_new(&(struct flow_options){.consume = count_flags, .context = counts});
    struct flow_thread *thread = flow_thread(flow, &(struct thread_identity){0});
    const struct step_time moment = {.time = 1, .is_selected = true};
    for (uint64_t depth = 0; depth < 64; depth++)
        flow_probed_call(flow, thread, &moment, "descend", 1000 - depth);
    flow_probed_call(flow, thread, &moment, "first", 1);
    flow_probed_call(flow, thread, &moment, "second", 1);
    ck_assert_uint_eq(counts[0], 1);
    ck_assert_uint_eq(counts[1], 0);
    flow_free(flow);
}

UNIT_TEST(an_exec_begins_another_thread)
{
    unsigned counts[2] = {0};
    struct flow *flow = flow_new(&(struct flow_options){.consume = count_flags, .context = counts});
    struct flow_thread *before = flow_thread(flow, &(struct thread_identity){.born = 1});
    flow_probed_call(flow, before, &(struct step_time){.time = 5, .is_selected = true}, "main", 9);
    ck_assert_ptr_eq(flow_thread(flow, &(struct thread_identity){.born = 1}), before);
    ck_assert_ptr_ne(flow_thread(flow, &(struct thread_identity){.born = 6}), before);
    ck_assert_uint_eq(counts[0], 1);
    flow_free(flow);
}

static int compare_values(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

UNIT_TEST(percentiles_are_within_one_percent)
{
    struct histogram histogram = {0};
    uint64_t values[1000];
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        values[i] = unit_random() >> unit_random_below(64);
        UNIT_REQUIRE(histogram_add(&histogram, values[i]));
    }
    qsort(values, COUNT_OF(values), sizeof *values, compare_values);
    for (unsigned percent = 1; percent <= 100; percent++) {
        const uint64_t truth = values[percent * 10 - 1];
        const uint64_t given = histogram_percentile(&histogram, percent);
        UNIT_REQUIRE(MAX(truth, given) - MIN(truth, given) <= truth / 100);
    }
    histogram_free(&histogram);
}
