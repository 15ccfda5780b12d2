#include <fcntl.h>

#include "lib/elf/elf_functions.h"
#include "lib/unwind/code_rules.h"
#include "lib/unwind/instruction.h"
#include "lib/unwind/unwinder.h"
#include "tests/unit/unit.h"

#define UNIT_SUITE "unwind"

#define RULE_AT(machine, code, offset, is_return)                                                  \
    code_rule(machine_named(machine), (struct bytes){(const uint8_t *)(code), sizeof(code) - 1},   \
              offset, is_return)

static void require_offsets(struct rule rule, int32_t cfa, int32_t ra, int32_t fp)
{
    ck_assert_int_eq(rule.kind, RULE_OFFSETS);
    ck_assert_int_eq(rule.cfa_offset, cfa);
    ck_assert_int_eq(rule.ra_offset, ra);
    ck_assert_int_eq(rule.fp_offset, fp);
}

UNIT_TEST(x86_code_gives_its_own_rules)
{
    /* push %rbp; sub $16,%rsp; call *%rdi; add $16,%rsp; pop %rbp; ret */
    static const char code[] = "\x55\x48\x83\xec\x10\xff\xd7\x48\x83\xc4\x10\x5d\xc3";
    require_offsets(RULE_AT("x86_64", code, 0, false), 8, -8, RULE_NOT_SAVED);
    require_offsets(RULE_AT("x86_64", code, 1, false), 16, -8, -16);
    require_offsets(RULE_AT("x86_64", code, 7, true), 32, -8, -16);
    require_offsets(RULE_AT("x86_64", code, 12, false), 8, -8, RULE_NOT_SAVED);
}

UNIT_TEST(arm64_code_gives_its_own_rules)
{
    /* stp x29,x30,[sp,#-32]!; blr x0; ldp x29,x30,[sp],#32; ret */
    static const char code[] = "\xfd\x7b\xbe\xa9\x00\x00\x3f\xd6\xfd\x7b\xc2\xa8\xc0\x03\x5f\xd6";
    require_offsets(RULE_AT("aarch64", code, 0, false), 0, RULE_NOT_SAVED, RULE_NOT_SAVED);
    require_offsets(RULE_AT("aarch64", code, 4, false), 32, -24, -32);
    require_offsets(RULE_AT("aarch64", code, 8, true), 32, -24, -32);
    require_offsets(RULE_AT("aarch64", code, 12, false), 0, RULE_NOT_SAVED, RULE_NOT_SAVED);
}

UNIT_TEST(a_call_that_never_returns_gives_no_rule)
{
    /* In each, a whole function follows the call. */
    static const char x86[] = "\xff\xd7\x53\xff\xd6\x5b\xc3";
    static const char arm64[] = "\x00\x00\x3f\xd6\xfd\x7b\xbe\xa9\xfd\x7b\xc2\xa8\xc0\x03\x5f\xd6";
    ck_assert_int_eq(RULE_AT("x86_64", x86, 0, false).kind, RULE_UNKNOWN);
    ck_assert_int_eq(RULE_AT("x86_64", x86, 2, true).kind, RULE_UNKNOWN);
    ck_assert_int_eq(RULE_AT("aarch64", arm64, 0, false).kind, RULE_UNKNOWN);
    ck_assert_int_eq(RULE_AT("aarch64", arm64, 4, true).kind, RULE_UNKNOWN);
}

#if defined(__x86_64__) || defined(__aarch64__)
/* This very program has the ground truth. Its many calls that never return mislead a few paths. */
UNIT_TEST(rules_from_instructions_agree_with_the_compilers)
{
    const struct machine *machine = machine_native();
    CLEANUP(close_descriptor) int descriptor = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    struct elf_file *file;
    elf_function_table functions = {0};
    ck_assert_int_eq(elf_file_open(descriptor, &file, NULL), 0);
    ck_assert_int_eq(elf_function_table_load(&functions, file, NULL), 0);
    struct call_frames *frames = call_frames_new(machine, file, NULL);
    struct bytes code;
    code.data = (const uint8_t *)elf_rawfile(elf_file_handle(file), &code.size);

    size_t compared = 0, wrong = 0;
    ARRAY_FOR_EACH(function, &functions) {
        struct instruction next = {.size = 1, .flow = FLOW_NEXT};
        for (uint64_t at = function->offset; next.size && at - function->offset < function->size;
             at += next.size) {
            const bool is_return = next.flow == FLOW_CALL || next.flow == FLOW_INDIRECT_CALL;
            const bool may_be_padding = next.flow == FLOW_RETURN || next.flow == FLOW_JUMP;
            next = instruction_at(machine, code, at);
            if (may_be_padding || unit_random_below(16) != 0)
                continue;
            const struct rule told = call_frames_rule(frames, at, is_return);
            const struct rule found = code_rule(machine, code, at, is_return);
            if (told.kind != RULE_OFFSETS || told.is_inferred || found.kind != RULE_OFFSETS ||
                told.cfa_register != found.cfa_register)
                continue;
            compared++;
            wrong += told.cfa_offset != found.cfa_offset;
        }
    }
    ck_assert_uint_gt(compared, 1000);
    ck_assert_uint_le(wrong, compared / 100);
    call_frames_free(frames);
    ARRAY_FREE(&functions);
    elf_file_free(file);
}
#endif

static uint32_t add_stack(struct stack_dumps *dumps, struct stack_pool *pool, int32_t tid,
                          uint64_t sp, struct bytes stack)
{
    const struct machine *machine = machine_named("x86_64");
    uint64_t registers[17] = {0};
    registers[machine->in_sample[machine->sp]] = sp;
    const struct stack_copy copy = {{(const uint8_t *)registers, sizeof registers}, .stack = stack};
    return stack_dumps_add(dumps, pool, (struct stack_dump){.tid = tid}, &copy)
               ? dumps->list.items[dumps->list.count - 1].stack_size
               : 0;
}

UNIT_TEST(a_stack_is_copied_only_as_far_as_it_is_known_to_go)
{
    struct stack_pool *pool;
    struct stack_dumps dumps = {0};
    uint8_t stack[4096];
    for (size_t i = 0; i < sizeof stack; i++)
        stack[i] = (uint8_t)unit_random();
    ck_assert_int_eq(stack_pool_new(machine_named("x86_64"), &pool), 0);
    ck_assert_uint_eq(add_stack(&dumps, pool, 7, 0x7100, (struct bytes){stack + 0x100, 2048}),
                      2048);
    stack_dumps_note_end(&dumps, dumps.list.items, 0x200);

    const struct bytes deeper = {stack, 2048};
    ck_assert_uint_eq(add_stack(&dumps, pool, 7, 0x7000, deeper), 0x300);
    ck_assert_uint_eq(add_stack(&dumps, pool, 8, 0x7000, deeper), 2048);
    ck_assert_uint_eq(add_stack(&dumps, pool, 7, 0x7008, deeper), 2048);
    stack[0x2f8]++;
    ck_assert_uint_eq(add_stack(&dumps, pool, 7, 0x7000, deeper), 2048);
    stack_dumps_release(&dumps);
    stack_pool_free(pool);
}

UNIT_TEST(a_full_pool_refuses_stacks_until_some_are_released)
{
    static const uint8_t stack[60000];
    struct stack_pool *pool;
    struct stack_dumps dumps = {0}, more = {0};
    ck_assert_int_eq(stack_pool_new(machine_named("x86_64"), &pool), 0);
    while (add_stack(&dumps, pool, 1, 0, (struct bytes){stack, sizeof stack}))
        continue;
    ck_assert_uint_eq(stack_dumps_weight(&dumps), stack_pool_bytes(pool).size);
    ck_assert_uint_eq(add_stack(&more, pool, 1, 0, (struct bytes){stack, 8}), 0);
    stack_dumps_release(&dumps);
    ck_assert_uint_eq(add_stack(&more, pool, 1, 0, (struct bytes){stack, 8}), 8);
    stack_dumps_release(&more);
    stack_pool_free(pool);
}
