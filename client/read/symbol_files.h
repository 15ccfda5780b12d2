/*
 * The ELF files that the reader is given: those under --symbols, and those of debuginfod's servers.
 * They are found by build id, whatever they are called. Where different programs share an id, the
 * file's name must tell them apart, or none is used.
 */
#pragma once

#include "client/cli/command.h"
#include "client/read/names.h"
#include "lib/elf/elf_functions.h"

struct symbol_file;

/* Zeroed, it has none. */
struct symbol_files {
    struct dictionary keys;
    ARRAY(struct symbol_file) files;     /* for each of `keys` */
    struct debuginfod *servers;          /* or NULL */
    struct dictionary asked;             /* build ids */
    ARRAY(struct symbol_file *) fetched; /* for each of `asked` */
};

int symbol_files_index(struct symbol_files *files, const struct selection *selection,
                       struct error *error);
void symbol_files_release(struct symbol_files *files);

/*
 * Sets a file that lasts as long as `files`, or NULL if none is known to be the module's. It may
 * wait for a server.
 */
int symbol_files_find(struct symbol_files *files, const struct module_note *module,
                      struct symbol_file **file);

/* NULL if no function holds the offset. */
const struct elf_function *symbol_file_function(const struct symbol_file *file, uint64_t offset);
/* Sets NULL if the file has no line for the offset. Fails only without memory. */
int symbol_file_lines(struct symbol_file *file, struct names *names, const char *dso,
                      uint64_t offset, const struct code_lines **lines);
