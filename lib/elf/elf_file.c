#include "lib/elf/elf_file.h"

#include <errno.h>
#include <fcntl.h>
#include <lzma.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"

#define MAX_EMBEDDED_SIZE (64 * MIB)
#define GO_ID_PREFIX "Go\0" /* four bytes, and then a hash */

enum {
    MAX_CODE_SEGMENTS = 16,
    MAX_SEGMENTS = 64,
};

struct code_segment {
    uint64_t offset;
    uint64_t address;
    uint64_t size;
};

/* What is unpacked only when it is first asked for. */
struct embedded {
    bool was_sought;
    struct buffer image;
    struct elf_file *file;
};

struct elf_file {
    Elf *elf;
    GElf_Ehdr header;
    struct bytes build_id;
    struct code_segment segments[MAX_CODE_SEGMENTS];
    size_t segment_count;
    uint8_t go_id[sizeof GO_ID_PREFIX + sizeof(XXH128_canonical_t)];
    struct embedded *embedded;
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

/*
 * Go's own build id ends in a hash of the program, after a slash. Some build systems blank it, and
 * then only the table of functions tells two programs apart.
 */
static void derive_go_id(struct elf_file *file)
{
    struct cursor unique = elf_file_section(file, ".note.go.buildid").contents;
    if (unique.left == 0 || !memchr(unique.next, '/', unique.left))
        unique = elf_file_section(file, ".gopclntab").contents;
    if (unique.left == 0)
        return;
    XXH128_canonical_t hash;
    XXH128_canonicalFromHash(&hash, XXH3_128bits(unique.next, unique.left));
    memcpy(mempcpy(file->go_id, GO_ID_PREFIX, sizeof GO_ID_PREFIX), &hash, sizeof hash);
    file->build_id = (struct bytes){file->go_id, sizeof file->go_id};
}

bool build_id_is_derived(struct bytes id)
{
    return id.size == sizeof GO_ID_PREFIX + sizeof(XXH128_canonical_t) &&
           memcmp(id.data, GO_ID_PREFIX, sizeof GO_ID_PREFIX) == 0;
}

/* Takes the handle, which may be NULL. */
static int adopt(Elf *elf, struct elf_file **result, struct error *error)
{
    CLEANUP(elf_file_free_pointer) struct elf_file *file = calloc(1, sizeof *file);
    if (!file) {
        elf_end(elf);
        return error_no_memory(error);
    }
    file->elf = elf;
    if (!(file->embedded = calloc(1, sizeof *file->embedded)))
        return error_no_memory(error);
    if (!elf || elf_kind(elf) != ELF_K_ELF || !gelf_getehdr(elf, &file->header))
        return error_set(error, -ENOEXEC, "not an ELF file");
    read_segments(file);
    read_build_id(file);
    if (file->build_id.size == 0)
        derive_go_id(file);
    *result = TAKE_POINTER(file);
    return 0;
}

int elf_file_open(int descriptor, struct elf_file **result, struct error *error)
{
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(descriptor, ELF_C_READ_MMAP, NULL);
    elf_cntl(elf, ELF_C_FDDONE);
    return adopt(elf, result, error);
}

int elf_file_open_path(const char *path, struct elf_file **result)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -ENOEXEC;
    CLEANUP(close_descriptor) int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return descriptor < 0 ? -errno : elf_file_open(descriptor, result, NULL);
}

static void free_without_embedded(struct elf_file *file)
{
    if (!file)
        return;
    elf_end(file->elf);
    free(file->embedded);
    free(file);
}

void elf_file_free(struct elf_file *file)
{
    if (file && file->embedded) {
        free_without_embedded(file->embedded->file);
        buffer_free(&file->embedded->image);
    }
    free_without_embedded(file);
}

const GElf_Ehdr *elf_file_header(const struct elf_file *file)
{
    return &file->header;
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

bool elf_file_has_dwarf(const struct elf_file *file)
{
    return elf_file_has_section(file, ".debug_info") || elf_file_has_section(file, ".zdebug_info");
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

bool elf_file_offset(const struct elf_file *file, uint64_t address, uint64_t *offset)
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

bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t offset, uint64_t *bias)
{
    /* A mapping begins at a page, which may be before its segment does. */
    for (size_t i = 0; i < file->segment_count; i++) {
        const struct code_segment *segment = &file->segments[i];
        if (offset < segment->offset + segment->size) {
            *bias = start - offset + segment->offset - segment->address;
            return true;
        }
    }
    return false;
}

bool elf_file_find_export(const struct elf_file *file, const char *name, uint64_t *address)
{
    Elf_Scn *section = NULL;
    GElf_Shdr header = {0};
    while (header.sh_type != SHT_DYNSYM && (section = elf_nextscn(file->elf, section)))
        gelf_getshdr(section, &header);
    Elf_Data *symbols = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; symbols && gelf_getsym(symbols, i, &symbol); i++) {
        const char *own = elf_strptr(file->elf, header.sh_link, symbol.st_name);
        if (own && symbol.st_shndx != SHN_UNDEF && strcmp(own, name) == 0) {
            *address = symbol.st_value;
            return true;
        }
    }
    return false;
}

uint64_t elf_file_entry_offset(const struct elf_file *file)
{
    uint64_t offset;
    return elf_file_offset(file, file->header.e_entry, &offset) ? offset : 0;
}

struct cursor elf_file_read(const struct elf_file *file, uint64_t offset, uint64_t size)
{
    size_t file_size = 0;
    const char *contents = elf_rawfile(file->elf, &file_size);
    struct cursor image = cursor_over(contents, contents ? file_size : 0);
    image.big_endian = file->header.e_ident[EI_DATA] == ELFDATA2MSB;
    cursor_take(&image, offset);
    return cursor_slice(&image, size);
}

struct elf_section elf_file_section(const struct elf_file *file, const char *name)
{
    GElf_Shdr header;
    if (!find_section(file, name, &header) || header.sh_type == SHT_NOBITS)
        return (struct elf_section){0};
    return (struct elf_section){header.sh_addr,
                                elf_file_read(file, header.sh_offset, header.sh_size)};
}

struct cursor elf_file_read_at_address(const struct elf_file *file, uint64_t address)
{
    GElf_Phdr segment;
    for (int i = 0; i < MAX_SEGMENTS && gelf_getphdr(file->elf, i, &segment); i++) {
        const uint64_t within = address - segment.p_vaddr;
        if (segment.p_type == PT_LOAD && within < segment.p_filesz)
            return elf_file_read(file, segment.p_offset + within, segment.p_filesz - within);
    }
    return (struct cursor){.failed = true};
}

static bool unpack_xz(struct cursor packed, struct buffer *image)
{
    lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret state = lzma_stream_decoder(&stream, 2 * MAX_EMBEDDED_SIZE, 0);
    stream.next_in = packed.next;
    stream.avail_in = packed.left;
    while (state == LZMA_OK && image->size < MAX_EMBEDDED_SIZE && buffer_reserve(image, 64 * KIB)) {
        stream.next_out = image->data + image->size;
        stream.avail_out = image->capacity - image->size;
        state = lzma_code(&stream, LZMA_FINISH);
        image->size = (size_t)stream.total_out;
    }
    lzma_end(&stream);
    return state == LZMA_STREAM_END;
}

const struct elf_file *elf_file_mini_debug_info(const struct elf_file *file)
{
    struct embedded *embedded = file->embedded;
    if (embedded->was_sought)
        return embedded->file;
    embedded->was_sought = true;
    const struct cursor packed = elf_file_section(file, ".gnu_debugdata").contents;
    if (packed.left > 0 && (!unpack_xz(packed, &embedded->image) ||
                            adopt(elf_memory((char *)embedded->image.data, embedded->image.size),
                                  &embedded->file, NULL) < 0))
        buffer_free(&embedded->image);
    return embedded->file;
}

int elf_file_visit_relocations(const struct elf_file *file, elf_relocation_visitor *visit,
                               void *context)
{
    int result = 0;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; result == 0 && (section = elf_nextscn(file->elf, section));) {
        if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_ALLOC) ||
            (header.sh_type != SHT_RELA && header.sh_type != SHT_REL))
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        for (int i = 0; result == 0 && data; i++) {
            GElf_Rela entry;
            GElf_Rel plain;
            if (header.sh_type == SHT_REL && gelf_getrel(data, i, &plain))
                entry = (GElf_Rela){plain.r_offset, plain.r_info, 0};
            else if (!gelf_getrela(data, i, &entry))
                break;
            result =
                visit(context,
                      &(struct elf_relocation){entry.r_offset, (uint64_t)entry.r_addend,
                                               (uint32_t)GELF_R_SYM(entry.r_info), header.sh_link});
        }
    }
    return result;
}
