#include "lib/elf/elf_file.h"

#include <errno.h>
#include <gelf.h>

#include "lib/base/cleanup.h"
#include "lib/base/cursor.h"

enum {
    MAX_CODE_SEGMENTS = 16,
    PLT_ENTRY_SIZE = 16,
};

struct code_segment {
    uint64_t offset;
    uint64_t address;
    uint64_t size;
};

struct elf_file {
    Elf *elf;
    GElf_Ehdr header;
    struct bytes build_id;
    struct code_segment segments[MAX_CODE_SEGMENTS];
    size_t segment_count;
};

struct walk {
    const struct elf_file *layout;
    elf_function_visitor *visit;
    void *context;
};

/*
 * objcopy zeroes the sizes and loses the offsets of a debug file's segments. Linkers place each at
 * the first offset after the last that suits its address, so they can be worked out again.
 */
static uint64_t original_offset(const GElf_Phdr *segment, uint64_t previous_end)
{
    const uint64_t alignment = segment->p_align ? segment->p_align : 1;
    return previous_end + (segment->p_vaddr - previous_end) % alignment;
}

static void read_segments(struct elf_file *file)
{
    uint64_t previous_end = 0;
    GElf_Phdr segment;
    for (int i = 0; file->segment_count < MAX_CODE_SEGMENTS && gelf_getphdr(file->elf, i, &segment);
         i++) {
        if (segment.p_type != PT_LOAD)
            continue;
        const bool is_hollow = segment.p_filesz < segment.p_memsz && !(segment.p_flags & PF_W);
        const uint64_t offset =
            is_hollow ? original_offset(&segment, previous_end) : segment.p_offset;
        previous_end = offset + segment.p_memsz;
        if (segment.p_flags & PF_X)
            file->segments[file->segment_count++] =
                (struct code_segment){offset, segment.p_vaddr, segment.p_memsz};
    }
}

static bool find_build_id(struct elf_file *file, Elf_Data *notes)
{
    GElf_Nhdr note;
    size_t name, value;
    for (size_t at = 0; notes && (at = gelf_getnote(notes, at, &note, &name, &value)) > 0;) {
        const uint8_t *bytes = notes->d_buf;
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
            memcmp(bytes + name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0) {
            file->build_id = (struct bytes){bytes + value, note.n_descsz};
            return true;
        }
    }
    return false;
}

static void read_build_id(struct elf_file *file)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == SHT_NOTE &&
            find_build_id(file, elf_getdata(section, NULL)))
            return;
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
        if (segment.p_type == PT_NOTE &&
            find_build_id(file, elf_getdata_rawchunk(file->elf, (int64_t)segment.p_offset,
                                                     (size_t)segment.p_filesz, ELF_T_NHDR)))
            return;
}

DEFINE_CLEANUP(struct elf_file *, elf_file_free)

int elf_file_open(int descriptor, struct elf_file **result, struct error *error)
{
    CLEANUP(elf_file_free_pointer) struct elf_file *file = calloc(1, sizeof *file);
    if (!file)
        return error_no_memory(error);
    elf_version(EV_CURRENT);
    file->elf = elf_begin(descriptor, ELF_C_READ_MMAP, NULL);
    elf_cntl(file->elf, ELF_C_FDDONE);
    if (!file->elf || elf_kind(file->elf) != ELF_K_ELF || !gelf_getehdr(file->elf, &file->header))
        return error_set(error, -ENOEXEC, "not an ELF file");
    read_segments(file);
    read_build_id(file);
    *result = TAKE_POINTER(file);
    return 0;
}

void elf_file_free(struct elf_file *file)
{
    if (!file)
        return;
    elf_end(file->elf);
    free(file);
}

struct bytes elf_file_build_id(const struct elf_file *file)
{
    return file->build_id;
}

Elf *elf_file_handle(const struct elf_file *file)
{
    return file->elf;
}

static Elf_Scn *find_section(const struct elf_file *file, const char *wanted, GElf_Shdr *header)
{
    size_t names;
    if (elf_getshdrstrndx(file->elf, &names) != 0)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        const char *name =
            gelf_getshdr(section, header) ? elf_strptr(file->elf, names, header->sh_name) : NULL;
        if (name && strcmp(name, wanted) == 0)
            return section;
    }
    return NULL;
}

bool elf_file_has_section(const struct elf_file *file, const char *name)
{
    GElf_Shdr header;
    return find_section(file, name, &header) != NULL;
}

bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *address)
{
    for (size_t i = 0; i < file->segment_count; i++) {
        const struct code_segment *segment = &file->segments[i];
        if (offset - segment->offset < segment->size) {
            *address = offset - segment->offset + segment->address;
            return true;
        }
    }
    return false;
}

static bool find_offset(const struct elf_file *file, uint64_t address, uint64_t *offset)
{
    for (size_t i = 0; i < file->segment_count; i++) {
        const struct code_segment *segment = &file->segments[i];
        if (address - segment->address < segment->size) {
            *offset = address - segment->address + segment->offset;
            return true;
        }
    }
    return false;
}

uint64_t elf_file_entry_offset(const struct elf_file *file)
{
    uint64_t offset;
    return find_offset(file, file->header.e_entry, &offset) ? offset : 0;
}

static int visit_symbols(const struct walk *walk, Elf *elf, Elf_Scn *section, size_t names)
{
    Elf_Data *symbols = elf_getdata(section, NULL);
    const uint64_t mode_bit = walk->layout->header.e_machine == EM_ARM; /* marks Thumb code */
    int result = 0;
    GElf_Sym symbol;
    for (int i = 0; result >= 0 && symbols && gelf_getsym(symbols, i, &symbol); i++) {
        const unsigned type = GELF_ST_TYPE(symbol.st_info);
        struct elf_function function = {.size = symbol.st_size,
                                        .binding = GELF_ST_BIND(symbol.st_info),
                                        .is_indirect = type == STT_GNU_IFUNC};
        const bool is_sized_label = type == STT_NOTYPE && symbol.st_size > 0;
        if ((type != STT_FUNC && !function.is_indirect && !is_sized_label) ||
            symbol.st_shndx == SHN_UNDEF ||
            !find_offset(walk->layout, symbol.st_value & ~mode_bit, &function.offset))
            continue;
        function.name = elf_strptr(elf, names, symbol.st_name);
        if (function.name && *function.name)
            result = walk->visit(walk->context, &function);
    }
    return result;
}

/* -ENOENT if the file has no table of that type. */
static int visit_table(const struct walk *walk, const struct elf_file *file, uint32_t type)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; file && (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == type)
            return visit_symbols(walk, file->elf, section, header.sh_link);
    return -ENOENT;
}

/* Where the PLT's entries are, if they have the usual size and are one for each relocation. */
static bool find_stubs(const struct elf_file *file, uint64_t count, uint64_t *offset)
{
    const bool is_arm64 = file->header.e_machine == EM_AARCH64;
    if (!is_arm64 && file->header.e_machine != EM_X86_64)
        return false;
    GElf_Shdr header;
    uint64_t preamble = 0;
    if (!find_section(file, ".plt.sec", &header)) {
        if (!find_section(file, ".plt", &header))
            return false;
        preamble = (is_arm64 ? 2 : 1) * PLT_ENTRY_SIZE;
    }
    return header.sh_size == preamble + count * PLT_ENTRY_SIZE &&
           find_offset(file, header.sh_addr + preamble, offset);
}

static int visit_stubs(const struct walk *walk, const struct elf_file *file)
{
    GElf_Shdr header = {0}, symbols_header;
    Elf_Data *relocations = elf_getdata(find_section(file, ".rela.plt", &header), NULL);
    if (!relocations || !relocations->d_buf)
        return 0;
    Elf_Scn *symbols_section = elf_getscn(file->elf, header.sh_link);
    Elf_Data *symbols = elf_getdata(symbols_section, NULL);
    const uint64_t count = header.sh_size / sizeof(Elf64_Rela);
    uint64_t first_stub, first_slot = UINT64_MAX;
    if (!symbols || !gelf_getshdr(symbols_section, &symbols_header) ||
        !find_stubs(file, count, &first_stub))
        return 0;

    /* Entries are in the order of their slots in the GOT, which the relocations need not be. */
    GElf_Rela relocation;
    for (int i = 0; gelf_getrela(relocations, i, &relocation); i++)
        first_slot = MIN(first_slot, relocation.r_offset);
    int result = 0;
    for (int i = 0; result >= 0 && gelf_getrela(relocations, i, &relocation); i++) {
        const uint64_t place = (relocation.r_offset - first_slot) / sizeof(uint64_t);
        GElf_Sym symbol;
        if (place >= count || !gelf_getsym(symbols, (int)GELF_R_SYM(relocation.r_info), &symbol))
            continue;
        const struct elf_function stub = {
            .offset = first_stub + place * PLT_ENTRY_SIZE,
            .size = PLT_ENTRY_SIZE,
            .name = elf_strptr(file->elf, symbols_header.sh_link, symbol.st_name),
            .is_stub = true};
        if (stub.name && *stub.name)
            result = walk->visit(walk->context, &stub);
    }
    return result;
}

int elf_file_visit_functions(const struct elf_file *file, const struct elf_file *debug,
                             elf_function_visitor *visit, void *context)
{
    const struct walk walk = {file, visit, context};
    int result = visit_table(&walk, debug, SHT_SYMTAB);
    if (result == -ENOENT)
        result = visit_table(&walk, file, SHT_SYMTAB);
    /* Exported names are visited too, since the full table may have them only with versions. */
    if (result >= 0 || result == -ENOENT)
        result = visit_table(&walk, file, SHT_DYNSYM);
    return result >= 0 || result == -ENOENT ? visit_stubs(&walk, file) : result;
}

/* By the sorted table in .eh_frame_hdr, which lists unnamed functions too. 0 if none begins there.
 */
static uint64_t size_of_function_at(const struct elf_file *file, uint64_t address)
{
    static const uint8_t usual_encodings[] = {1, 0x1b, 0x03, 0x3b};
    GElf_Shdr header = {0};
    const Elf_Data *data = elf_getdata(find_section(file, ".eh_frame_hdr", &header), NULL);
    if (!data || !data->d_buf)
        return 0;
    struct cursor table = cursor_over(data->d_buf, data->d_size);
    const uint8_t *encodings = cursor_take(&table, 12);
    if (!encodings || memcmp(encodings, usual_encodings, sizeof usual_encodings) != 0)
        return 0;
    for (bool is_found = false; table.left > 0;) {
        const uint64_t start = header.sh_addr + sign_extend(cursor_u64(&table), 4);
        if (is_found)
            return start - address;
        is_found = start == address;
    }
    return 0;
}

bool elf_file_follow_jump(const struct elf_file *file, struct elf_function *function)
{
    static const uint32_t endbr64 = 0xfa1e0ff3;
    size_t size = 0;
    const char *contents = elf_rawfile(file->elf, &size);
    struct cursor image = cursor_over(contents, size);
    cursor_take(&image, function->offset);
    struct cursor code = cursor_slice(&image, function->size);
    if (file->header.e_machine != EM_X86_64 || (code.left > 5 && cursor_u32(&code) != endbr64))
        return false;
    const uint8_t opcode = cursor_u8(&code);
    const size_t width = opcode == 0xe9 ? 4 : 1;
    const uint64_t target =
        function->offset + function->size + sign_extend(cursor_fixed(&code, width), width);
    uint64_t address;
    if ((opcode != 0xe9 && opcode != 0xeb) || code.failed ||
        !elf_file_address(file, target, &address))
        return false;
    function->offset = target;
    function->size = size_of_function_at(file, address);
    return function->size > 0;
}

bool elf_function_is_preferred(const struct elf_function *candidate,
                               const struct elf_function *other)
{
    int order = COMPARE(candidate->size == 0, other->size == 0);
    if (!order)
        order = COMPARE(strchr(candidate->name, '@') != NULL, strchr(other->name, '@') != NULL);
    if (!order)
        order = COMPARE(strspn(candidate->name, "_"), strspn(other->name, "_"));
    if (!order)
        order = COMPARE(candidate->binding == STB_LOCAL, other->binding == STB_LOCAL);
    if (!order)
        order = COMPARE(strlen(candidate->name), strlen(other->name));
    return (order ? order : strcmp(candidate->name, other->name)) < 0;
}

static int add_function(void *context, const struct elf_function *function)
{
    elf_function_table *table = context;
    return function->size == 0 || ARRAY_PUSH(table, *function) ? 0 : -ENOMEM;
}

int elf_function_compare(const void *left_pointer, const void *right_pointer)
{
    const struct elf_function *left = left_pointer, *right = right_pointer;
    if (left->offset != right->offset)
        return COMPARE(left->offset, right->offset);
    return elf_function_is_preferred(right, left) - elf_function_is_preferred(left, right);
}

int elf_function_table_load(elf_function_table *table, const struct elf_file *file,
                            const struct elf_file *debug)
{
    table->count = 0;
    const int result = elf_file_visit_functions(file, debug, add_function, table);
    if (result < 0) {
        table->count = 0;
        return result;
    }
    ARRAY_SORT(table, elf_function_compare);
    size_t kept = 0;
    ARRAY_FOR_EACH(function, table)
        if (kept == 0 || table->items[kept - 1].offset != function->offset)
            table->items[kept++] = *function;
    table->count = kept;
    return 0;
}

const struct elf_function *elf_function_table_find(const elf_function_table *table, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = table->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (table->items[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    const struct elf_function *function = low > 0 ? &table->items[low - 1] : NULL;
    return function && offset - function->offset < function->size ? function : NULL;
}
