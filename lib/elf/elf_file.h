/*
 * An ELF file of any class and byte order: its build id, sections and segments. An "offset" is a
 * place in the file that was mapped, as in recordings and uprobes; an "address" is what the file's
 * own tables use. The daemon calls all of lib/elf only in its sandbox. One thread owns a file.
 */
#pragma once

#include <gelf.h>

#include "lib/base/array.h"
#include "lib/base/cleanup.h"
#include "lib/base/cursor.h"
#include "lib/base/error.h"

struct elf_file;

/* Maps the file, so the descriptor may be closed afterwards. -ENOEXEC if it is no ELF file. */
int elf_file_open(int descriptor, struct elf_file **result, struct error *error);
/* Leaves anything but a regular file unopened. */
int elf_file_open_path(const char *path, struct elf_file **result);
void elf_file_free(struct elf_file *file);
DEFINE_CLEANUP(struct elf_file *, elf_file_free)

/*
 * Empty if it has none. A Go program without a GNU build id gets one that is derived from Go's own.
 * Like all that is returned below, it lasts as long as the file.
 */
struct bytes elf_file_build_id(const struct elf_file *file);
/* Whether it is such an id, which other tools would not find in the file. */
bool build_id_is_derived(struct bytes id);

Elf *elf_file_handle(const struct elf_file *file);
const GElf_Ehdr *elf_file_header(const struct elf_file *file);

/* Each is false outside the file's code. */
bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *address);
bool elf_file_offset(const struct elf_file *file, uint64_t address, uint64_t *offset);
/* What to add to its addresses, in a process that has code from that offset mapped at `start`. */
bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t offset, uint64_t *bias);
/* The address of a function or variable that it defines and exports. This searches them all. */
bool elf_file_find_export(const struct elf_file *file, const char *name, uint64_t *address);
/* 0 if it has no entry point. */
uint64_t elf_file_entry_offset(const struct elf_file *file);

/* Cursors have the file's byte order. The second runs to the end of the address's segment. */
struct cursor elf_file_read(const struct elf_file *file, uint64_t offset, uint64_t size);
struct cursor elf_file_read_at_address(const struct elf_file *file, uint64_t address);

struct elf_section {
    uint64_t address;
    struct cursor contents; /* as stored; empty if the section is missing, or left out */
};

struct elf_section elf_file_section(const struct elf_file *file, const char *name);
bool elf_file_has_section(const struct elf_file *file, const char *name);
bool elf_file_has_dwarf(const struct elf_file *file);

/* The small ELF file of symbols that is packed into .gnu_debugdata; or NULL. */
const struct elf_file *elf_file_mini_debug_info(const struct elf_file *file);

/* A word that the loader fills in. */
struct elf_relocation {
    uint64_t address;
    uint64_t addend;       /* 0 where the word itself holds it */
    uint32_t symbol;       /* or 0 */
    uint32_t symbol_table; /* the index of its section */
};

/* A result other than 0 ends the walk and is returned. */
typedef int elf_relocation_visitor(void *context, const struct elf_relocation *relocation);

int elf_file_visit_relocations(const struct elf_file *file, elf_relocation_visitor *visit,
                               void *context);
