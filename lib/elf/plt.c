#include "lib/elf/plt.h"

#include <errno.h>

enum {
    MAX_SECTION_SIZE = 16 << 20,
};

struct plt {
    const struct elf_file *file;
    plt_stub_list *stubs;
    uint64_t got;              /* the address that 32-bit x86 code keeps in %ebx */
    struct cursor relocations; /* of .rela.plt or .rel.plt */
};

/* The slot that a stub at the address would jump through, or 0 if none begins there. */
typedef uint64_t stub_decoder(const struct plt *plt, struct cursor code, uint64_t address);

static bool takes(struct cursor *code, const char *bytes, size_t size)
{
    return code->left >= size && memcmp(code->next, bytes, size) == 0 && cursor_take(code, size);
}

#define TAKES(code, bytes) takes(code, bytes, sizeof(bytes) - 1)

static uint64_t decode_x86(const struct plt *plt, struct cursor code, uint64_t address)
{
    const bool is_wide = elf_file_header(plt->file)->e_machine == EM_X86_64;
    const uint64_t end = address + code.left;
    const bool is_branch_target = TAKES(&code, "\xf3\x0f\x1e") && cursor_u8(&code); /* endbr */
    /* With .plt.sec, the half of a stub that runs at the first call only pushes its relocation. */
    if (is_branch_target && TAKES(&code, "\x68")) {
        struct cursor relocation = plt->relocations;
        cursor_take(&relocation, cursor_u32(&code) * (uint64_t)(is_wide ? sizeof(Elf64_Rela) : 1));
        return cursor_fixed(&relocation, is_wide ? 8 : 4);
    }
    if (TAKES(&code, "\x41\xbb") || TAKES(&code, "\xb9")) /* mold puts the index in a register */
        cursor_u32(&code);
    (void)TAKES(&code, "\xf2");               /* bnd */
    if (!is_wide && TAKES(&code, "\xff\xa3")) /* jmp *N(%ebx) */
        return (uint32_t)(plt->got + cursor_u32(&code));
    if (!TAKES(&code, "\xff\x25") && !TAKES(&code, "\x4c\x8b\x1d")) /* jmp; a retpoline's mov */
        return 0;
    const uint32_t operand = cursor_u32(&code);
    return is_wide ? end - code.left + sign_extend(operand, 4) : operand;
}

static uint64_t decode_arm64(const struct plt *plt, struct cursor code, uint64_t address)
{
    (void)plt;
    code.big_endian = false;
    if (TAKES(&code, "\x5f\x24\x03\xd5")) /* bti c */
        address += 4;
    const uint32_t page = cursor_u32(&code), load = cursor_u32(&code);
    if ((page & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
        return 0; /* not adrp x16 and ldr x17, [x16] */
    const uint64_t pages = (page >> 3 & 0x1ffffc) | (page >> 29 & 3);
    return ((address >> 12) + (pages ^ 0x100000) - 0x100000) * 4096 + (load >> 10 & 0xfff) * 8ULL;
}

static uint64_t decode_arm(const struct plt *plt, struct cursor code, uint64_t address)
{
    (void)plt;
    uint32_t slot = (uint32_t)address + 8, word = cursor_u32(&code);
    /* add ip, pc, #N; any number of add ip, ip, #N; ldr pc, [ip, #N]! */
    for (uint32_t add = 0xe28fc; word >> 12 == add; add = 0xe28cc, word = cursor_u32(&code)) {
        const uint32_t value = word & 0xff, rotation = word >> 7 & 30;
        slot += value >> rotation | value << (32 - rotation) % 32;
    }
    return word >> 12 == 0xe5bcf && slot != address + 8 ? slot + (word & 0xfff) : 0;
}

static uint64_t decode_s390x(const struct plt *plt, struct cursor code, uint64_t address)
{
    (void)plt;
    return TAKES(&code, "\xc0\x10") ? address + 2 * sign_extend(cursor_u32(&code), 4)
                                    : 0; /* larl */
}

static const struct machine {
    uint16_t number;
    uint8_t alignment; /* of a stub */
    uint8_t min_size;
    uint8_t max_size;
    stub_decoder *decode;
} machines[] = {
    {EM_X86_64, 8, 8, 32, decode_x86},     {EM_386, 8, 8, 16, decode_x86},
    {EM_AARCH64, 4, 16, 24, decode_arm64}, {EM_ARM, 4, 12, 16, decode_arm},
    {EM_S390, 32, 32, 32, decode_s390x},
};

static int decode_section(const struct plt *plt, const struct machine *machine, const char *name)
{
    const struct elf_section section = elf_file_section(plt->file, name);
    const size_t size = section.contents.left;
    uint64_t start;
    if (size > MAX_SECTION_SIZE || !elf_file_offset(plt->file, section.address, &start))
        return 0;
    plt_stub_list *stubs = plt->stubs;
    const size_t first = stubs->count;
    for (size_t at = 0; at < size;) {
        struct cursor code = section.contents;
        cursor_take(&code, at);
        const size_t room = MIN(machine->max_size, code.left);
        const struct plt_stub stub = {
            start + at, room,
            .slot = machine->decode(plt, cursor_slice(&code, room), section.address + at)};
        at += stub.slot ? machine->min_size : machine->alignment;
        if (!stub.slot)
            continue;
        if (stubs->count > first) {
            struct plt_stub *previous = &stubs->items[stubs->count - 1];
            previous->size = MIN(previous->size, stub.offset - previous->offset);
        }
        if (!ARRAY_PUSH(stubs, stub))
            return -ENOMEM;
    }
    return 0;
}

static int compare_slots(const void *left, const void *right)
{
    return COMPARE(((const struct plt_stub *)left)->slot, ((const struct plt_stub *)right)->slot);
}

static void describe_stub(const struct elf_file *file, const struct elf_relocation *relocation,
                          struct plt_stub *stub)
{
    Elf *elf = elf_file_handle(file);
    if (relocation->symbol == 0) {
        struct cursor slot = elf_file_read_at_address(file, stub->slot);
        const uint64_t target = relocation->addend ? relocation->addend : cursor_u32(&slot);
        const uint64_t mode_bit = elf_file_header(file)->e_machine == EM_ARM;
        elf_file_offset(file, target & ~mode_bit, &stub->resolver);
        return;
    }
    Elf_Scn *symbols = elf_getscn(elf, relocation->symbol_table);
    GElf_Shdr header;
    GElf_Sym symbol;
    if (gelf_getshdr(symbols, &header) &&
        gelf_getsym(elf_getdata(symbols, NULL), (int)relocation->symbol, &symbol))
        stub->name = elf_strptr(elf, header.sh_link, symbol.st_name);
}

static int match_relocation(void *context, const struct elf_relocation *relocation)
{
    const struct plt *plt = context;
    struct plt_stub *const all = plt->stubs->items;
    const struct plt_stub *found = bsearch(&(struct plt_stub){.slot = relocation->address}, all,
                                           plt->stubs->count, sizeof *all, compare_slots);
    if (!found)
        return 0;
    /* The two halves of a stub have one slot. */
    const size_t index = (size_t)(found - all);
    for (size_t i = index - (index > 0); i < MIN(index + 2, plt->stubs->count); i++)
        if (all[i].slot == relocation->address)
            describe_stub(plt->file, relocation, &all[i]);
    return 0;
}

int plt_find_stubs(const struct elf_file *file, plt_stub_list *stubs)
{
    static const char *const sections[] = {".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt"};
    const uint16_t number = elf_file_header(file)->e_machine;
    struct plt plt = {file, stubs, elf_file_section(file, ".got.plt").address,
                      elf_file_section(file, number == EM_386 ? ".rel.plt" : ".rela.plt").contents};
    if (plt.got == 0)
        plt.got = elf_file_section(file, ".got").address;
    for (const struct machine *machine = machines; machine < machines + COUNT_OF(machines);
         machine++)
        for (size_t i = 0; machine->number == number && i < COUNT_OF(sections); i++)
            if (decode_section(&plt, machine, sections[i]) < 0)
                return -ENOMEM;
    ARRAY_SORT(stubs, compare_slots);
    return stubs->count > 0 ? elf_file_visit_relocations(file, match_relocation, &plt) : 0;
}
