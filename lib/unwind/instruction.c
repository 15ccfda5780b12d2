#include "lib/unwind/instruction.h"

#include "lib/base/array.h"
#include "lib/base/cursor.h"

enum {
    X86_MAX_SIZE = 15,
    X86_SP = 4, /* as instructions number them */
    X86_FP = 5,
    X86_NO_BASE = 0xff,
    ARM64_SP = 31,
    ARM64_FP = 29,
};

/* The parts of an x86-64 instruction. */
struct x86 {
    uint8_t rex;
    bool is_short; /* it has the operand-size prefix */
    uint8_t map;   /* 0 for one-byte opcodes; then those after 0f, 0f 38 and 0f 3a */
    uint8_t opcode;
    uint8_t reg;
    uint8_t base; /* the other register, or that of a memory operand without an index */
    bool is_memory;
    bool is_rip_relative;
    int32_t displacement;
    int32_t immediate;
};

static bool is_among(uint8_t value, const char *values)
{
    return value != 0 && strchr(values, value);
}

static bool is_between(uint8_t value, uint8_t first, uint8_t last)
{
    return value >= first && value <= last;
}

static void x86_read_opcode(struct cursor *code, struct x86 *x86)
{
    uint8_t byte;
    while (is_among(byte = cursor_u8(code), "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"))
        x86->is_short |= byte == 0x66;
    if (is_between(byte, 0x40, 0x4f)) {
        x86->rex = byte;
        byte = cursor_u8(code);
    }
    if (byte == 0x0f) {
        byte = cursor_u8(code);
        x86->map = byte == 0x38 ? 2 : byte == 0x3a ? 3 : 1;
        byte = x86->map > 1 ? cursor_u8(code) : byte;
    } else if (is_among(byte, "\x62\xc4\xc5")) { /* EVEX, and the two sizes of VEX */
        const uint8_t first = cursor_u8(code);
        x86->map = byte == 0xc5 ? 1 : MAX(first & 7, 1);
        cursor_take(code, byte == 0x62 ? 2 : byte == 0xc4);
        byte = cursor_u8(code);
    }
    x86->opcode = byte;
}

static bool x86_has_operands(const struct x86 *x86)
{
    const uint8_t op = x86->opcode;
    if (x86->map > 0)
        return x86->map > 1 ||
               !(is_between(op, 0x30, 0x37) || is_between(op, 0x80, 0x8f) ||
                 is_between(op, 0xc8, 0xcf) ||
                 is_among(op, "\x05\x06\x07\x08\x09\x0b\x0e\x77\xa0\xa1\xa2\xa8\xa9\xaa"));
    return (op < 0x40 && op % 8 < 4) || is_between(op, 0x80, 0x8f) || is_between(op, 0xd8, 0xdf) ||
           is_among(op, "\x63\x69\x6b\xc0\xc1\xc6\xc7\xd0\xd1\xd2\xd3\xf6\xf7\xfe\xff");
}

static int32_t take_signed(struct cursor *code, size_t size)
{
    return size ? (int32_t)sign_extend(cursor_fixed(code, size), size) : 0;
}

static void x86_read_operands(struct cursor *code, struct x86 *x86)
{
    const uint8_t modrm = cursor_u8(code), mode = modrm >> 6;
    uint8_t base = modrm & 7;
    x86->reg = (uint8_t)((modrm >> 3 & 7) | (x86->rex & 4) << 1);
    x86->is_memory = mode != 3;
    x86->is_rip_relative = mode == 0 && base == 5;
    bool is_indexed = false;
    if (x86->is_memory && base == 4) {
        const uint8_t sib = cursor_u8(code);
        base = sib & 7;
        is_indexed = (sib >> 3 & 7) != 4 || x86->rex & 2;
    }
    const bool is_absolute = mode == 0 && base == 5;
    x86->base = is_indexed || is_absolute ? X86_NO_BASE : (uint8_t)(base | (x86->rex & 1) << 3);
    x86->displacement = take_signed(code, mode == 2 || is_absolute ? 4 : mode == 1);
}

static size_t x86_immediate_size(const struct x86 *x86)
{
    const uint8_t op = x86->opcode;
    const bool is_wide = x86->rex & 8, is_test = x86->reg % 8 < 2;
    const size_t full = x86->is_short && !is_wide ? 2 : 4;
    if (x86->map == 1 && is_between(op, 0x80, 0x8f))
        return 4;
    if (x86->map > 0)
        return x86->map == 3 ||
               (x86->map == 1 && is_among(op, "\x70\x71\x72\x73\xa4\xac\xba\xc2\xc4\xc5\xc6"));
    if ((op < 0x40 && op % 8 == 4) || is_between(op, 0x70, 0x7f) || is_between(op, 0xb0, 0xb7) ||
        is_between(op, 0xe0, 0xe7) || is_among(op, "\x6a\x6b\x80\x83\xa8\xc0\xc1\xc6\xcd\xeb") ||
        (op == 0xf6 && is_test))
        return 1;
    if ((op < 0x40 && op % 8 == 5) || is_among(op, "\x68\x69\x81\xa9\xc7") ||
        (op == 0xf7 && is_test))
        return full;
    if (is_between(op, 0xb8, 0xbf))
        return is_wide ? 8 : full;
    return is_between(op, 0xa0, 0xa3) ? 8 : op == 0xe8 || op == 0xe9 ? 4 : op == 0xc2 ? 2 : 0;
}

static enum instruction_flow x86_flow(const struct x86 *x86)
{
    const uint8_t op = x86->opcode;
    if (x86->map == 1 && is_among(op, "\x0b\xb9\xff"))
        return FLOW_UNKNOWN;
    if (x86->map > 0)
        return x86->map == 1 && is_between(op, 0x80, 0x8f) ? FLOW_BRANCH : FLOW_NEXT;
    if (is_between(op, 0x70, 0x7f) || is_between(op, 0xe0, 0xe3))
        return FLOW_BRANCH;
    if (op == 0xff && x86->reg % 8 == 2)
        return FLOW_INDIRECT_CALL;
    if (op == 0xff && is_between(x86->reg % 8, 3, 5))
        return x86->is_rip_relative ? FLOW_STUB : FLOW_UNKNOWN;
    if (op == 0 || is_among(op, "\xc8\xca\xcb\xcc\xcf\xf4")) /* zeros are padding, in practice */
        return x86->reg == 0 && x86->base == 0 ? FLOW_UNKNOWN : FLOW_NEXT;
    return op == 0xe8                 ? FLOW_CALL
           : op == 0xe9 || op == 0xeb ? FLOW_JUMP
           : op == 0xc2 || op == 0xc3 ? FLOW_RETURN
                                      : FLOW_NEXT;
}

static void x86_note_assignment(uint8_t to, uint8_t from, int32_t offset, struct instruction *out)
{
    if (to == X86_SP && from == X86_SP)
        out->sp_change = offset;
    else if (to == X86_SP)
        out->source = from == X86_FP ? STACK_FROM_FP : STACK_LOST;
    else if (to == X86_FP && from == X86_SP)
        out->source = STACK_TO_FP;
    out->source_offset = offset;
}

static void x86_note_stack(const struct machine *machine, const struct x86 *x86,
                           struct instruction *out)
{
    const uint8_t op = x86->opcode, operation = x86->reg % 8;
    const uint8_t direct = x86->is_memory ? X86_NO_BASE : x86->base;
    const bool is_push = is_between(op, 0x50, 0x57) || is_among(op, "\x68\x6a\x9c") ||
                         (op == 0xff && operation == 6);
    if (is_push || is_between(op, 0x58, 0x5f) || is_among(op, "\x8f\x9d\xc9")) {
        out->source = op == 0xc9 ? STACK_FROM_FP : STACK_KEPT;
        out->is_load = !is_push;
        out->moved_count = op == 0xc9 || ((op == 0x55 || op == 0x5d) && !(x86->rex & 1));
        out->moved[0] = machine->fp;
        out->slot = is_push ? -8 : 0;
        out->sp_change = is_push ? -8 : 8;
    } else if (!(x86->rex & 8)) {
        return;
    } else if ((op == 0x81 || op == 0x83) && direct == X86_SP && operation != 7) {
        const bool is_sum = (operation == 0 || operation == 5) && x86->immediate != INT32_MIN;
        x86_note_assignment(X86_SP, is_sum ? X86_SP : X86_NO_BASE,
                            is_sum && operation ? -x86->immediate : x86->immediate, out);
    } else if (op == 0x8d) {
        x86_note_assignment(x86->reg, x86->base, x86->displacement, out);
    } else if (is_among(op, "\x89\x01\x21\x29\x87")) {
        x86_note_assignment(direct, op == 0x89 ? x86->reg : X86_NO_BASE, 0, out);
    } else if (is_among(op, "\x8b\x03\x23\x2b")) {
        x86_note_assignment(x86->reg, op == 0x8b ? direct : X86_NO_BASE, 0, out);
    }
}

static struct instruction decode_x86(const struct machine *machine, struct cursor *code,
                                     uint64_t offset)
{
    const size_t before = code->left;
    struct x86 x86 = {0};
    x86_read_opcode(code, &x86);
    if (x86_has_operands(&x86))
        x86_read_operands(code, &x86);
    x86.immediate = take_signed(code, x86_immediate_size(&x86));
    struct instruction out = {.size = (uint8_t)(before - code->left), .flow = x86_flow(&x86)};
    out.target = offset + out.size + (uint64_t)x86.immediate;
    if (x86.map == 0)
        x86_note_stack(machine, &x86, &out);
    return out;
}

static uint32_t bits(uint32_t word, unsigned first, unsigned count)
{
    return word >> first & ((1U << count) - 1);
}

static int32_t signed_bits(uint32_t word, unsigned first, unsigned count)
{
    const int32_t sign = 1 << (count - 1);
    return ((int32_t)bits(word, first, count) ^ sign) - sign;
}

static void arm64_note_flow(uint32_t word, uint64_t offset, struct instruction *out)
{
    int32_t distance = 0;
    if ((word & 0x7c000000) == 0x14000000) { /* b, bl */
        out->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
        distance = signed_bits(word, 0, 26);
    } else if (word >> 24 == 0x54 || (word & 0x7c000000) == 0x34000000) { /* b.cond, cbz, tbz */
        out->flow = FLOW_BRANCH;
        distance = signed_bits(word, 5, (word & 0x7e000000) == 0x36000000 ? 14 : 19);
    } else if ((word & 0xfe000000) == 0xd6000000) { /* br, blr, ret */
        const uint32_t kind = bits(word, 21, 3);
        out->flow = kind == 1            ? FLOW_INDIRECT_CALL
                    : kind == 2          ? FLOW_RETURN
                    : word == 0xd61f0220 ? FLOW_STUB /* br x17 */
                                         : FLOW_UNKNOWN;
    } else if (word >> 16 == 0 || word >> 21 == 0x6a1) { /* udf, brk */
        out->flow = FLOW_UNKNOWN;
    }
    out->target = offset + 4 * (uint64_t)distance;
}

/* `mode` is 1 to move sp afterwards, 3 to move it before, and otherwise leaves it. */
static void arm64_note_transfer(uint32_t word, uint8_t count, uint32_t mode, int32_t distance,
                                struct instruction *out)
{
    out->is_load = bits(word, 22, 1);
    out->moved_count = count;
    out->moved[0] = (uint8_t)bits(word, 0, 5);
    out->moved[1] = (uint8_t)bits(word, 10, 5);
    out->slot = mode == 1 ? 0 : distance;
    out->sp_change = mode % 2 ? distance : 0;
}

static void arm64_note_stack(uint32_t word, struct instruction *out)
{
    const uint32_t to = bits(word, 0, 5), from = bits(word, 5, 5), size = word >> 30;
    const bool is_vector = bits(word, 26, 1);
    if ((word & 0xbf800000) == 0x91000000) { /* add and sub of a number */
        const int32_t number = (int32_t)bits(word, 10, 12) << 12 * bits(word, 22, 1);
        out->source_offset = bits(word, 30, 1) ? -number : number;
        if (to == ARM64_SP && from == ARM64_SP)
            out->sp_change = out->source_offset;
        else if (to == ARM64_SP)
            out->source = from == ARM64_FP ? STACK_FROM_FP : STACK_LOST;
        else if (to == ARM64_FP && from == ARM64_SP)
            out->source = STACK_TO_FP;
    } else if (to == ARM64_SP && ((word & 0xbfe00000) == 0x8b200000 || word >> 23 == 0x124)) {
        out->source = STACK_LOST; /* add and sub of a register; and */
    } else if (from != ARM64_SP) {
        return;
    } else if ((word & 0x3a000000) == 0x28000000) { /* ldp, stp */
        const int32_t scale = is_vector ? 4 << size : size == 2 ? 8 : 4;
        arm64_note_transfer(word, !is_vector && size == 2 ? 2 : 0, bits(word, 23, 2),
                            signed_bits(word, 15, 7) * scale, out);
    } else if ((word & 0x3b200000) == 0x38000000) { /* ldr and str, with a signed offset */
        arm64_note_transfer(word, !is_vector && size == 3, bits(word, 10, 2),
                            signed_bits(word, 12, 9), out);
    } else if ((word & 0xff800000) == 0xf9000000) { /* and with an unsigned one */
        arm64_note_transfer(word, 1, 0, 8 * (int32_t)bits(word, 10, 12), out);
    }
}

static struct instruction decode_arm64(struct cursor *code, uint64_t offset)
{
    const uint32_t word = cursor_u32(code);
    struct instruction out = {.size = 4, .flow = FLOW_NEXT};
    arm64_note_flow(word, offset, &out);
    arm64_note_stack(word, &out);
    return out;
}

struct instruction instruction_at(const struct machine *machine, struct bytes file, uint64_t offset)
{
    struct cursor code = cursor_over(file.data, file.size);
    cursor_take(&code, offset);
    code.left = MIN(code.left, (size_t)X86_MAX_SIZE);
    const struct instruction decoded = machine->has_link_register
                                           ? decode_arm64(&code, offset)
                                           : decode_x86(machine, &code, offset);
    return code.failed ? (struct instruction){0} : decoded;
}

struct instruction instruction_call_before(const struct machine *machine, struct bytes file,
                                           uint64_t offset)
{
    static const uint8_t sizes[] = {4, 5, 2, 3, 6, 7};
    for (size_t i = 0; i < (machine->has_link_register ? 1 : COUNT_OF(sizes)); i++) {
        const struct instruction call = instruction_at(machine, file, offset - sizes[i]);
        if (call.size == sizes[i] && (call.flow == FLOW_INDIRECT_CALL ||
                                      (call.flow == FLOW_CALL && call.target < file.size)))
            return call;
    }
    return (struct instruction){0};
}
