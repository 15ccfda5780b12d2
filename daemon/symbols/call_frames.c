#include "daemon/symbols/call_frames.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "lib/base/cursor.h"
#include "lib/base/map.h"

enum {
    MAX_RULES = 4096,
    MAX_OPERANDS = 16,
};

struct call_frames {
    const struct elf_file *file;
    const struct elf_file *debug;
    Dwarf_CFI *eh_frame;
    Dwarf *dwarf; /* for .debug_frame; opened only when needed, since that unpacks every section */
    bool has_tried_dwarf;
    ARRAY(Dwarf_Frame *) rules; /* NULL where there is none */
    struct map rule_by_offset;
};

struct call_frames *call_frames_new(const struct elf_file *file, const struct elf_file *debug)
{
    struct call_frames *frames = malloc(sizeof *frames);
    if (frames)
        *frames = (struct call_frames){
            .file = file, .debug = debug, .eh_frame = dwarf_getcfi_elf(elf_file_handle(file))};
    return frames;
}

static void forget_rules(struct call_frames *frames)
{
    ARRAY_FOR_EACH(rule, &frames->rules)
        free(*rule);
    ARRAY_FREE(&frames->rules);
    map_free(&frames->rule_by_offset);
}

void call_frames_free(struct call_frames *frames)
{
    if (!frames)
        return;
    forget_rules(frames);
    dwarf_cfi_end(frames->eh_frame);
    dwarf_end(frames->dwarf);
    free(frames);
}

static Dwarf_CFI *debug_frame(struct call_frames *frames)
{
    const struct elf_file *files[] = {frames->file, frames->debug};
    for (size_t i = 0; !frames->has_tried_dwarf && !frames->dwarf && i < COUNT_OF(files); i++)
        if (files[i] && (elf_file_has_section(files[i], ".debug_frame") ||
                         elf_file_has_section(files[i], ".zdebug_frame")))
            frames->dwarf = dwarf_begin_elf(elf_file_handle(files[i]), DWARF_C_READ, NULL);
    frames->has_tried_dwarf = true;
    return dwarf_getcfi(frames->dwarf);
}

static Dwarf_Frame *find_rule(struct call_frames *frames, uint64_t offset)
{
    const uint32_t known = map_get(&frames->rule_by_offset, offset, 0);
    if (known != MAP_MISSING)
        return frames->rules.items[known];
    if (frames->rules.count >= MAX_RULES)
        forget_rules(frames);
    if (!ARRAY_RESERVE(&frames->rules, 1))
        return NULL;
    Dwarf_Frame *rule = NULL;
    uint64_t address;
    if (elf_file_address(frames->file, offset, &address) &&
        dwarf_cfi_addrframe(frames->eh_frame, address, &rule) != 0 &&
        dwarf_cfi_addrframe(debug_frame(frames), address, &rule) != 0)
        rule = NULL;
    map_put(&frames->rule_by_offset, offset, 0, (uint32_t)frames->rules.count);
    return frames->rules.items[frames->rules.count++] = rule;
}

bool frame_state_read(const struct frame_state *state, uint64_t address, uint64_t *value)
{
    struct cursor stack = cursor_over_native(state->stack.data, state->stack.size);
    cursor_take(&stack, address - state->stack_address);
    const uint64_t word = cursor_u64(&stack);
    if (!stack.failed)
        *value = word;
    return !stack.failed;
}

/* The operations that compilers, linkers and hand-written trampolines use in frame rules. */
static bool combine(uint8_t operation, uint64_t *left, uint64_t right)
{
    switch (operation) {
    case DW_OP_plus:
        *left += right;
        return true;
    case DW_OP_minus:
        *left -= right;
        return true;
    case DW_OP_mul:
        *left *= right;
        return true;
    case DW_OP_and:
        *left &= right;
        return true;
    case DW_OP_shl:
        *left <<= right % 64;
        return true;
    case DW_OP_ge:
        *left = (int64_t)*left >= (int64_t)right;
        return true;
    case DW_OP_drop:
        return true;
    default:
        return false;
    }
}

static bool read_register(const struct frame_state *state, uint64_t number, uint64_t addend,
                          uint64_t *value)
{
    if (number < REGISTER_COUNT)
        *value = state->registers[number] + addend;
    return number < REGISTER_COUNT;
}

/* False unless it is an operation that only pushes a value. */
static bool produce(const struct frame_state *state, uint64_t cfa, const Dwarf_Op *op,
                    uint64_t *value)
{
    if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
        return read_register(state, (uint64_t)op->atom - DW_OP_breg0, op->number, value);
    if (op->atom == DW_OP_bregx || op->atom == DW_OP_regx)
        return read_register(state, op->number, op->atom == DW_OP_bregx ? op->number2 : 0, value);
    if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31)
        *value = (uint64_t)op->atom - DW_OP_lit0;
    else if (op->atom >= DW_OP_const1u && op->atom <= DW_OP_consts)
        *value = op->number;
    else if (op->atom == DW_OP_call_frame_cfa)
        *value = cfa;
    else
        return false;
    return true;
}

static bool evaluate(const struct frame_state *state, uint64_t cfa, const Dwarf_Op *ops,
                     size_t count, uint64_t *result)
{
    uint64_t operands[MAX_OPERANDS];
    size_t depth = 0;
    for (const Dwarf_Op *op = ops; op < ops + count; op++) {
        if (depth < MAX_OPERANDS && produce(state, cfa, op, &operands[depth])) {
            depth++;
            continue;
        }
        if (depth == 0)
            return false;
        uint64_t *top = &operands[depth - 1];
        bool is_valid = true;
        if (op->atom == DW_OP_plus_uconst)
            *top += op->number;
        else if (op->atom == DW_OP_deref)
            is_valid = frame_state_read(state, *top, top);
        else if (op->atom != DW_OP_stack_value)
            is_valid = --depth > 0 && combine(op->atom, top - 1, *top);
        if (!is_valid)
            return false;
    }
    if (depth > 0)
        *result = operands[depth - 1];
    return depth > 0;
}

/* Leaves `value` alone unless the rule says where the caller's is, and that can be read. */
static enum step_result restore(Dwarf_Frame *rule, const struct frame_state *state, uint64_t cfa,
                                int number, uint64_t *value)
{
    Dwarf_Op space[3], *ops;
    size_t count;
    uint64_t result;
    if (dwarf_frame_register(rule, number, space, &ops, &count) != 0)
        return STEP_FAILED;
    if (count == 0)
        return ops ? STEP_OUTERMOST : STEP_DONE; /* undefined, or unchanged */
    if (!evaluate(state, cfa, ops, count, &result))
        return STEP_FAILED;
    if (ops[count - 1].atom == DW_OP_stack_value || ops[count - 1].atom == DW_OP_regx)
        *value = result;
    else if (!frame_state_read(state, result, value))
        return STEP_FAILED;
    return STEP_DONE;
}

enum step_result call_frames_step(struct call_frames *frames, uint64_t offset,
                                  struct frame_state *state)
{
    Dwarf_Frame *rule = find_rule(frames, offset);
    if (!rule)
        return STEP_NO_RULE;
    struct frame_state caller = *state;
    const int returns_by = dwarf_frame_info(rule, NULL, NULL, &caller.is_interrupted);
    Dwarf_Op *ops;
    size_t count;
    uint64_t cfa;
    if (returns_by < 0 || returns_by >= REGISTER_COUNT ||
        dwarf_frame_cfa(rule, &ops, &count) != 0 || count == 0 ||
        !evaluate(state, 0, ops, count, &cfa))
        return STEP_FAILED;
    const enum step_result result =
        restore(rule, state, cfa, returns_by, &caller.registers[returns_by]);
    if (result != STEP_DONE)
        return result;
    caller.pc = caller.registers[returns_by];
    caller.registers[REGISTER_SP] = cfa;
    /* In an epilogue a rule may still name a slot below sp, whose register has been popped. */
    for (int number = 0; number < REGISTER_COUNT; number++)
        if (number != returns_by && (caller.is_interrupted || REGISTERS_SAVED >> number & 1))
            restore(rule, state, cfa, number, &caller.registers[number]);
    *state = caller;
    return STEP_DONE;
}
