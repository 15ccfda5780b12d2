#include "lib/unwind/call_frames.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <gelf.h>

#include "lib/unwind/code_rules.h"
#include "lib/unwind/go_rules.h"
#include "lib/unwind/instruction.h"

enum {
    MAX_OPERANDS = 16,
};

struct call_frames {
    const struct machine *machine;
    const struct elf_file *file;
    const struct elf_file *debug;
    struct bytes contents;
    struct go_table *go;
    Dwarf_CFI *eh_frame;
    Dwarf *dwarf; /* for .debug_frame; opened only when needed, since that unpacks every section */
    bool has_tried_dwarf;
};

struct call_frames *call_frames_new(const struct machine *machine, const struct elf_file *file,
                                    const struct elf_file *debug)
{
    Elf *elf = elf_file_handle(file);
    GElf_Ehdr header;
    if (!gelf_getehdr(elf, &header) || header.e_machine != machine->elf_machine)
        return NULL;
    struct call_frames *frames = malloc(sizeof *frames);
    if (!frames)
        return NULL;
    *frames = (struct call_frames){.machine = machine,
                                   .file = file,
                                   .debug = debug,
                                   .go = go_table_open(file),
                                   .eh_frame = dwarf_getcfi_elf(elf)};
    frames->contents.data = (const uint8_t *)elf_rawfile(elf, &frames->contents.size);
    return frames;
}

void call_frames_free(struct call_frames *frames)
{
    if (!frames)
        return;
    go_table_free(frames->go);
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

/* The row of a table that holds the offset, which the caller frees; or NULL. */
static Dwarf_Frame *find_row(struct call_frames *frames, uint64_t offset)
{
    Dwarf_Frame *row;
    uint64_t address;
    return elf_file_address(frames->file, offset, &address) &&
                   (dwarf_cfi_addrframe(frames->eh_frame, address, &row) == 0 ||
                    dwarf_cfi_addrframe(debug_frame(frames), address, &row) == 0)
               ? row
               : NULL;
}

/* A register's rule in a row. */
struct location {
    enum {
        LOCATION_UNCHANGED,
        LOCATION_UNDEFINED,
        LOCATION_SAVED, /* at `offset` from the CFA */
        LOCATION_OTHER
    } kind;
    int16_t offset;
    Dwarf_Op space[3];
    Dwarf_Op *ops;
    size_t count;
};

static void locate(Dwarf_Frame *row, int number, struct location *location)
{
    *location = (struct location){.kind = LOCATION_OTHER};
    if (dwarf_frame_register(row, number, location->space, &location->ops, &location->count) != 0) {
        location->count = 0;
        return;
    }
    const Dwarf_Op *ops = location->ops;
    if (location->count == 0) {
        location->kind = ops ? LOCATION_UNDEFINED : LOCATION_UNCHANGED;
    } else if (location->count == 2 && ops[0].atom == DW_OP_call_frame_cfa &&
               ops[1].atom == DW_OP_plus_uconst && (int64_t)ops[1].number < 0 &&
               (int64_t)ops[1].number >= INT16_MIN) {
        location->kind = LOCATION_SAVED;
        location->offset = (int16_t)ops[1].number;
    }
}

static struct rule compile(const struct machine *machine, Dwarf_Frame *row)
{
    bool is_signal;
    const int returns_by = dwarf_frame_info(row, NULL, NULL, &is_signal);
    struct location ra, other;
    locate(row, returns_by, &ra);
    if (returns_by >= 0 && ra.kind == LOCATION_UNDEFINED)
        return (struct rule){.kind = RULE_OUTERMOST};

    struct rule rule = {.kind = RULE_EXPRESSION, .interrupts = is_signal};
    Dwarf_Op *cfa;
    size_t count;
    locate(row, machine->sp, &other);
    if (is_signal || returns_by != machine->ra || ra.kind == LOCATION_OTHER ||
        other.kind == LOCATION_SAVED || other.count > 2 ||
        dwarf_frame_cfa(row, &cfa, &count) != 0 || count != 1 || cfa->atom != DW_OP_bregx ||
        cfa->number >= machine->register_count || cfa->number2 > INT32_MAX)
        return rule;
    rule.cfa_register = (uint8_t)cfa->number;
    rule.cfa_offset = (int32_t)cfa->number2;
    rule.ra_offset = ra.offset;
    for (int i = 0; i <= machine->preserved_count; i++) {
        const bool is_fp = i == machine->preserved_count;
        locate(row, is_fp ? machine->fp : machine->preserved[i], &other);
        if (other.kind == LOCATION_OTHER)
            return rule;
        if (is_fp)
            rule.fp_offset = other.offset;
        else
            rule.preserved_offsets[i] = other.offset;
    }
    rule.kind = RULE_OFFSETS;
    /* arm64's tables go by sp even so, but its compilers save the pair only as a record. */
    rule.has_record = rule.fp_offset == rule.ra_offset - 8 &&
                      (machine->has_link_register ||
                       (rule.cfa_register == machine->fp && rule.cfa_offset == -rule.fp_offset));
    return rule;
}

struct rule call_frames_rule(struct call_frames *frames, uint64_t offset, bool is_return)
{
    const struct machine *machine = frames->machine;
    struct rule rule;
    if (frames->go && code_is_signal_trampoline(machine, frames->contents, offset))
        return (struct rule){.kind = RULE_SIGNAL};
    if (frames->go && go_rule(machine, frames->go, frames->contents, offset, is_return, &rule))
        return rule;
    CLEANUP(free_pointer) Dwarf_Frame *row = find_row(frames, offset - is_return);
    rule = row ? compile(machine, row) : (struct rule){0};
    /* Only now are the instructions looked at, which may have to be read from the disk. */
    if ((!row || rule.interrupts) && code_is_signal_trampoline(machine, frames->contents, offset))
        return (struct rule){.kind = RULE_SIGNAL};
    if (row)
        return rule;
    if (code_is_entry(machine, frames->contents, elf_file_entry_offset(frames->file), offset))
        return (struct rule){.kind = RULE_OUTERMOST};
    return code_rule(machine, frames->contents, offset, is_return);
}

enum callee call_frames_callee(struct call_frames *frames, uint64_t offset, uint64_t *callee)
{
    const struct machine *machine = frames->machine;
    const struct instruction call = instruction_call_before(machine, frames->contents, offset);
    if (call.flow != FLOW_CALL)
        return call.flow == FLOW_INDIRECT_CALL ? CALLEE_UNKNOWN : CALLEE_NONE;
    struct go_function function;
    const bool is_go = frames->go && go_table_find(frames->go, call.target, &function);
    CLEANUP(free_pointer) Dwarf_Frame *row = is_go ? NULL : find_row(frames, call.target);
    if ((!row && !is_go) || code_is_stub(machine, frames->contents, call.target))
        return CALLEE_UNKNOWN;
    *callee = call.target;
    return code_begins_with_record(machine, frames->contents, call.target) ? CALLEE_WITH_RECORD
                                                                           : CALLEE_DESCRIBED;
}

bool call_frames_closure_parent(const struct call_frames *frames, uint64_t offset, uint64_t *parent)
{
    return frames->go && go_closure_parent(frames->go, offset, parent);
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
    if (frame_knows(state, number))
        *value = state->registers[number] + addend;
    return frame_knows(state, number);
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
    for (size_t i = 0; i < count; i++) {
        const Dwarf_Op *op = &ops[i];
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
            is_valid = frame_read(state, *top, top);
        else if (op->atom != DW_OP_stack_value)
            is_valid = --depth > 0 && combine(op->atom, top - 1, *top);
        if (!is_valid)
            return false;
    }
    if (depth > 0)
        *result = operands[depth - 1];
    return depth > 0;
}

static void restore(Dwarf_Frame *row, const struct frame_state *state, uint64_t cfa, int number,
                    struct frame_state *caller)
{
    struct location location;
    uint64_t result;
    locate(row, number, &location);
    if (location.kind == LOCATION_UNCHANGED || location.kind == LOCATION_UNDEFINED)
        return;
    if (!evaluate(state, cfa, location.ops, location.count, &result))
        frame_forget(caller, (unsigned)number);
    else if (location.ops[location.count - 1].atom == DW_OP_stack_value ||
             location.ops[location.count - 1].atom == DW_OP_regx)
        frame_set(caller, (unsigned)number, result);
    else
        frame_restore(caller, (unsigned)number, result);
}

bool call_frames_evaluate(struct call_frames *frames, uint64_t offset, struct frame_state *state)
{
    const struct machine *machine = frames->machine;
    CLEANUP(free_pointer) Dwarf_Frame *row = find_row(frames, offset - state->is_return);
    bool is_signal;
    const int returns_by = dwarf_frame_info(row, NULL, NULL, &is_signal);
    Dwarf_Op *ops;
    size_t count;
    uint64_t cfa;
    if (returns_by < 0 || returns_by >= machine->register_count ||
        dwarf_frame_cfa(row, &ops, &count) != 0 || !evaluate(state, 0, ops, count, &cfa))
        return false;
    struct frame_state caller = *state;
    if (!machine->has_link_register)
        frame_forget(&caller, machine->ra);
    frame_set(&caller, machine->sp, cfa);
    for (int number = 0; number < machine->register_count; number++)
        restore(row, state, cfa, number, &caller);
    caller.pc = caller.registers[returns_by];
    caller.is_return = !is_signal;
    *state = caller;
    return frame_knows(state, (uint64_t)returns_by);
}
