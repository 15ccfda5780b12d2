#include "lib/elf/frame_bounds.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

struct frames {
    const struct elf_file *file;
    struct elf_section section;
    Elf_Data data;
    Dwarf_Off common; /* the last CIE that was read, and how its functions' bounds are written */
    uint8_t encoding;
};

static int read_entry(struct frames *frames, Dwarf_Off at, Dwarf_Off *next, Dwarf_CFI_Entry *entry)
{
    return dwarf_next_cfi(elf_file_header(frames->file)->e_ident, &frames->data, true, at, next,
                          entry);
}

static uint64_t read_number(const struct frames *frames, struct cursor *in, uint8_t encoding)
{
    const bool is_wide = elf_file_header(frames->file)->e_ident[EI_CLASS] == ELFCLASS64;
    const size_t sizes[8] = {[DW_EH_PE_absptr] = is_wide ? 8 : 4,
                             [DW_EH_PE_udata2] = 2,
                             [DW_EH_PE_udata4] = 4,
                             [DW_EH_PE_udata8] = 8};
    const size_t size = sizes[encoding % 8];
    if (size == 0) {
        cursor_fail(in);
        return 0;
    }
    const uint64_t number = cursor_fixed(in, size);
    return encoding & DW_EH_PE_signed ? sign_extend(number, size) : number;
}

/* Each letter of a CIE's augmentation stands for an item of its data, and 'R' for the encoding. */
static uint8_t read_encoding(struct frames *frames, Dwarf_Off common)
{
    Dwarf_CFI_Entry entry;
    Dwarf_Off next;
    if (read_entry(frames, common, &next, &entry) != 0 || !dwarf_cfi_cie_p(&entry))
        return DW_EH_PE_omit;
    struct cursor in = frames->section.contents;
    if (entry.cie.augmentation_data)
        cursor_take(&in, (uint64_t)(entry.cie.augmentation_data - in.next));
    for (size_t i = 0; i < 8 && entry.cie.augmentation[i]; i++) {
        const char letter = entry.cie.augmentation[i];
        const uint8_t item = strchr("RLP", letter) ? cursor_u8(&in) : 0;
        if (letter == 'R')
            return in.failed ? DW_EH_PE_omit : item;
        if (letter == 'P')
            read_number(frames, &in, item);
    }
    return DW_EH_PE_absptr;
}

static bool read_bounds(struct frames *frames, const Dwarf_FDE *entry, uint64_t *offset,
                        uint64_t *size)
{
    if (entry->CIE_pointer != frames->common)
        frames->encoding = read_encoding(frames, frames->common = entry->CIE_pointer);
    struct cursor in = frames->section.contents;
    const uint64_t position = (uint64_t)(entry->start - in.next);
    cursor_take(&in, position);
    uint64_t address = read_number(frames, &in, frames->encoding), last;
    *size = read_number(frames, &in, frames->encoding);
    const uint8_t base = frames->encoding & 0xf0;
    if (base == DW_EH_PE_pcrel)
        address += frames->section.address + position;
    return !in.failed && (base == DW_EH_PE_pcrel || base == DW_EH_PE_absptr) && *size > 0 &&
           elf_file_offset(frames->file, address, offset) &&
           elf_file_offset(frames->file, address + *size - 1, &last) && last >= *offset;
}

int frame_bounds_visit(const struct elf_file *file, frame_bounds_visitor *visit, void *context)
{
    struct frames frames = {file, elf_file_section(file, ".eh_frame"), .common = (Dwarf_Off)-1,
                            .encoding = DW_EH_PE_omit};
    frames.data = (Elf_Data){.d_buf = (void *)frames.section.contents.next,
                             .d_size = frames.section.contents.left};
    int result = 0;
    Dwarf_CFI_Entry entry;
    for (Dwarf_Off at = 0, next; result >= 0 && at < frames.data.d_size &&
                                 read_entry(&frames, at, &next, &entry) == 0 && next > at;
         at = next) {
        uint64_t offset, size;
        if (!dwarf_cfi_cie_p(&entry) && read_bounds(&frames, &entry.fde, &offset, &size))
            result = visit(context, offset, size);
    }
    return result;
}
