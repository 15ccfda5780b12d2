/*
 * The code that a perf.data refers to, as far as this host has it. A file is used only if its build
 * id matches, or else if it is provably the one that was mapped.
 */
#pragma once

#include "client/import/history.h"
#include "lib/elf/elf_functions.h"

struct binary {
    bool is_sought;
    struct elf_file *file; /* or NULL */
    struct elf_file *debug;
    elf_function_table functions; /* empty if nothing was found */
};

struct binaries {
    const struct history *history;
    const struct perf_header *header;
    time_t written; /* when perf last wrote to its file */
    struct binary *items;
    struct dictionary names;
};

void binaries_release(struct binaries *binaries);

/* Looks for a module's code the first time that it is asked for. NULL without memory. */
const struct binary *binaries_get(struct binaries *binaries, uint32_t module);
