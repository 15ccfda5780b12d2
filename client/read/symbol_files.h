/* The ELF files under --symbols, found by build id whatever they are called. */
#pragma once

#include "client/command.h"
#include "lib/base/dictionary.h"
#include "lib/elf/elf_functions.h"

/* Zeroed, it has none. */
struct symbol_files {
    struct dictionary build_ids;
    ARRAY(struct symbol_file) files; /* for each of `build_ids` */
};

int symbol_files_index(struct symbol_files *files, const struct text_list *directories,
                       struct error *error);
void symbol_files_release(struct symbol_files *files);

/* Sets a table that lasts as long as `files`, or NULL if no file has this id. */
int symbol_files_functions(struct symbol_files *files, struct bytes build_id,
                           const elf_function_table **table);
