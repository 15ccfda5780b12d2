/*
 * The functions and build id of an ELF file of any class and byte order. Places are offsets in the
 * file that was mapped, as in recordings and uprobes. The daemon calls this only in its sandbox.
 */
#pragma once

#include <libelf.h>

#include "lib/base/array.h"
#include "lib/base/buffer.h"
#include "lib/base/error.h"

struct elf_file;

/* Maps the file, so the descriptor may be closed afterwards. -ENOEXEC if it is no ELF file. */
int elf_file_open(int descriptor, struct elf_file **result, struct error *error);
void elf_file_free(struct elf_file *file);

/* Empty if it has none. Like every name below, it lasts as long as the file. */
struct bytes elf_file_build_id(const struct elf_file *file);
bool elf_file_has_section(const struct elf_file *file, const char *name);
Elf *elf_file_handle(const struct elf_file *file);
/* The address that the file's own tables use for an offset. False outside its code. */
bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *address);
/* 0 if it has no entry point. */
uint64_t elf_file_entry_offset(const struct elf_file *file);

struct elf_function {
    uint64_t offset;
    uint64_t size;
    const char *name; /* as in the file, so mangled */
    uint8_t binding;  /* STB_GLOBAL, STB_WEAK or STB_LOCAL */
    bool is_indirect; /* an IFUNC: the code here only chooses the implementation */
    bool is_stub;     /* the PLT entry that leads to `name` */
};

/* A negative result ends the walk and is returned. */
typedef int elf_function_visitor(void *context, const struct elf_function *function);

/*
 * Visits every function, in no order and maybe twice, and aliases each by itself. `debug` is NULL
 * or the separate debug file. `file` may itself be a debug file, when the binary is not at hand.
 */
int elf_file_visit_functions(const struct elf_file *file, const struct elf_file *debug,
                             elf_function_visitor *visit, void *context);

/* If all that an x86-64 function does is jump, moves it to the function that it jumps to. */
bool elf_file_follow_jump(const struct elf_file *file, struct elf_function *function);

/* Of two names for one place, whether `candidate` is the one that people know. */
bool elf_function_is_preferred(const struct elf_function *candidate,
                               const struct elf_function *other);
/* For qsort: by offset, and the preferred name first. */
int elf_function_compare(const void *left, const void *right);

/* Sorted by offset, with one name for each place. Its owner calls ARRAY_FREE. */
typedef ARRAY(struct elf_function) elf_function_table;

int elf_function_table_load(elf_function_table *table, const struct elf_file *file,
                            const struct elf_file *debug);
/* NULL if no function holds the offset. */
const struct elf_function *elf_function_table_find(const elf_function_table *table,
                                                   uint64_t offset);
