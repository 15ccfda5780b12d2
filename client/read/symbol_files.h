/*
 * The ELF files under --symbols are found by build id, whatever they are called. Where different
 * programs share an id, the file's name must tell them apart, or none is used.
 */
#pragma once

#include "client/cli/command.h"
#include "lib/base/dictionary.h"
#include "lib/elf/elf_functions.h"
#include "lib/format/note.h"

/* Zeroed, it has none. */
struct symbol_files {
    struct dictionary keys;
    ARRAY(struct symbol_file) files; /* for each of `keys` */
};

int symbol_files_index(struct symbol_files *files, const struct word_list *directories,
                       struct error *error);
void symbol_files_release(struct symbol_files *files);

/* Sets a table that lasts as long as `files`, or NULL if no file is known to be the module's. */
int symbol_files_functions(struct symbol_files *files, const struct module_note *module,
                           const elf_function_table **table);
