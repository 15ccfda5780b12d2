#define UNIT_SUITE "python"
#include "daemon/bpf/user_reads.h"
#include "lib/runtime/python_build.h"
#include "lib/runtime/python_weave.h"
#include "tests/unit/unit.h"

#define FRAME_SIZE 0x100U

UNIT_TEST(kernels_that_could_freeze_are_refused)
{
    static const struct {
        const char *release;
        const char *version;
        bool is_safe;
    } cases[] = {
        {"5.15.0-91-generic", "#101-Ubuntu SMP", false},
        {"5.19.17", "#1 SMP", false},
        {"6.0.0-6-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.0.12-1 (2022-12-09)", false},
        {"6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", false},
        {"6.1.0-10-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.37-1 (2023-07-03)", true},
        {"6.1.0-1-custom", "#1 SMP Debian 12.2.40", false},
        {"6.1.35", "#1 SMP", false},
        {"6.1.36-60.amzn2023.aarch64", "#1 SMP", true},
        {"6.2.16", "#1 SMP", false},
        {"6.3.9", "#1 SMP", false},
        {"6.3.10", "#1 SMP", true},
        {"6.12.9+bpo-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.12.9-1~bpo12+1", true},
        {"7.0", "", true},
        {"", "", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_msg((user_reads_check(cases[i].release, cases[i].version, NULL) == 0) ==
                          cases[i].is_safe,
                      "%s", cases[i].release);
}

UNIT_TEST(only_files_with_pythons_name_are_read)
{
    ck_assert(python_build_may_be_at("/usr/bin/python3.11 (deleted)"));
    ck_assert(python_build_may_be_at("/usr/lib/libpython3.12.so.1.0"));
    ck_assert(!python_build_may_be_at("/usr/lib/python3/_ssl.cpython-311-x86_64-linux-gnu.so"));
    ck_assert(!python_build_may_be_at("/usr/lib/python3/dist-packages/fast.abi3.so"));
}

UNIT_TEST(a_table_that_is_cut_gives_no_line_past_its_end)
{
    static const uint8_t pairs[] = {0, 1, 6, 2};
    struct python_table table = {{pairs, sizeof pairs}, .first_line = 10, .minor = 9};
    ck_assert_uint_eq(python_table_line(&table, 4), 11);
    ck_assert_uint_eq(python_table_line(&table, 8), 13);
    table.is_cut = true;
    ck_assert_uint_eq(python_table_line(&table, 4), 11);
    ck_assert_uint_eq(python_table_line(&table, 8), 0);
}

UNIT_TEST(old_tables_are_forgotten_and_a_key_means_its_last)
{
    static const uint8_t pairs[1000] = {0};
    struct python_table table = {{pairs, sizeof pairs}, .minor = 9};
    struct python_lines *lines = python_lines_new();
    for (table.first_line = 1; table.first_line <= 20000; table.first_line++) {
        python_lines_add(lines, (uint64_t)table.first_line, &table);
        python_lines_add(lines, 0, &table);
        UNIT_REQUIRE(python_lines_find(lines, 0, 2) == (uint32_t)table.first_line);
    }
    ck_assert_uint_eq(python_lines_find(lines, 1, 2), 0);
    ck_assert_uint_eq(python_lines_find(lines, 17000, 2), 17000);
    python_lines_free(lines);
}

/*
 * Each letter is a frame, leaf first, and E the evaluator. In `python`, a digit is the native frame
 * that runs the group before it. A stack that ends with a dot is whole.
 */
static void require_weave(const char *native, const char *python, const char *expected)
{
    uint64_t addresses[16], pointers[16], frames[UNWIND_MAX_FRAMES];
    bool is_evaluator[16], is_whole;
    struct unwound unwound = {
        {addresses, 0}, .is_whole = strchr(native, '.'), .stack_pointers = pointers};
    for (uint32_t i = 0; native[i] && native[i] != '.'; unwound.stack.depth = ++i) {
        addresses[i] = (uint64_t)native[i];
        pointers[i] = (uint64_t)(i + 1) * FRAME_SIZE;
        is_evaluator[i] = native[i] == 'E';
    }
    struct python_stack stack = {.is_whole = strchr(python, '.')};
    for (; *python && *python != '.'; python++) {
        stack.has_places |= *python <= '9';
        if (*python <= '9')
            stack.places[stack.depth - 1] = (uint64_t)(*python - '0' + 1) * FRAME_SIZE + 8;
        else
            stack.frames[stack.depth++] = (uint64_t)*python;
    }
    char found[32] = "";
    const uint32_t depth = python_weave(&stack, &unwound, is_evaluator, frames, &is_whole);
    for (uint32_t i = 0; i < depth; i++)
        found[i] = (char)frames[i];
    found[depth] = depth > 0 && is_whole ? '.' : '\0';
    ck_assert_str_eq(found, expected);
}

UNIT_TEST(groups_go_where_their_addresses_are)
{
    require_weave("aEbEc.", "PQ1R3.", "aPQbRc.");
    require_weave("EbEc.", "R2.", "EbRc.");     /* the inner one has only just begun */
    require_weave("axbEc.", "P1R3.", "aPbRc."); /* in a part of it that no symbol covers */
}

UNIT_TEST(frames_without_addresses_are_counted_from_the_outermost)
{
    require_weave("aEbEc.", "PQ.", "aPbQc.");
    require_weave("EaEbEc.", "PQ.", "EaPbQc.");
    require_weave("aEbEc.", "PQR.", "aPQbRc.");
    require_weave("abc.", "P.", "");
}

UNIT_TEST(a_truncated_stack_gets_no_false_callers)
{
    require_weave("aEb", "P1Q7R9.", "aPbQR");
    require_weave("aEb", "PQR.", "aPbQR");
    require_weave("aEbEc.", "P1QR", "aPbQR");
    require_weave("aEbEc.", "P", "aP");
}
