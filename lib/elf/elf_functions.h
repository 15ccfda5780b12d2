/*
 * The functions of an ELF file, from all that can name them: the symbol tables of the file, of its
 * debug file and of its MiniDebugInfo, Go's table, and the PLT. The daemon, `import` and --symbols
 * all get their names here.
 */
#pragma once

#include "lib/elf/elf_file.h"

#define ELF_MAX_NAME 16384 /* a longer one is cut */

struct elf_function {
    uint64_t offset;
    uint64_t size;
    const char *name; /* as in the file, so mangled; it lasts as long as the file */
    uint8_t binding;  /* STB_GLOBAL, STB_WEAK or STB_LOCAL */
    bool is_indirect; /* an IFUNC: the code here only chooses the implementation */
    bool is_stub;     /* the PLT entry that leads to `name` */
    bool is_label;    /* a symbol without a type, which may as well be in a function's middle */
};

/* A negative result ends the walk and is returned. */
typedef int elf_function_visitor(void *context, const struct elf_function *function);

/*
 * Visits every function that has a name, in no order and maybe twice, and aliases each by itself.
 * A symbol without a size is given the code up to the next function. `debug` is NULL or the
 * separate debug file. `file` may itself be a debug file, when the binary is not at hand.
 */
int elf_file_visit_functions(const struct elf_file *file, const struct elf_file *debug,
                             elf_function_visitor *visit, void *context);

/* The name that recordings store: without a symbol's version, and with "@plt" after a stub's. */
const char *elf_function_name(const struct elf_function *function, char storage[ELF_MAX_NAME + 1]);

/* If all that an x86-64 function does is jump, moves it to the function that it jumps to. */
bool elf_file_follow_jump(const struct elf_file *file, struct elf_function *function);

/* Of two names for one place, whether `candidate` is the one that people know. */
bool elf_function_is_preferred(const struct elf_function *candidate,
                               const struct elf_function *other);
/* For qsort: by offset, and the preferred name first. */
int elf_function_compare(const void *left, const void *right);

/* Sorted by offset, with one name for each place. Its owner calls ARRAY_FREE. */
typedef ARRAY(struct elf_function) elf_function_table;

/* Functions of which only the bounds are known are in it too, with an empty name. */
int elf_function_table_load(elf_function_table *table, const struct elf_file *file,
                            const struct elf_file *debug);
/* NULL if no function holds the offset. */
const struct elf_function *elf_function_table_find(const elf_function_table *table,
                                                   uint64_t offset);
