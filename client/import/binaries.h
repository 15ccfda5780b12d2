/*
 * Answers the segment builder's questions about the code that a perf.data refers to, as far as this
 * host has it. A file is used only if its build id matches, or else if it is provably the one that
 * was mapped.
 */
#pragma once

#include "client/import/prescan.h"
#include "lib/elf/elf_functions.h"
#include "lib/symbols/job.h"

struct binary {
    const char *path;
    struct elf_file *file; /* or NULL */
    struct elf_file *debug;
    struct elf_file *shared;    /* what dwz has moved out of the debug file */
    struct source_lines *lines; /* once they are asked for */
    struct call_frames *frames; /* once a stack leads through it; or NULL */
    bool is_on_stack;
    bool is_kernel; /* or one of its modules */
    bool has_build_id;
    bool was_wanted; /* for its functions, and not only for its build id */
    bool has_names;
};

/* Zeroed but for the first two members. */
struct binaries {
    const struct prescan *prescan;
    time_t written; /* when perf last wrote to its file */
    ARRAY(struct binary) sought;
    struct map sought_by_key;
    bool has_sought_kernel;
    elf_function_table kernel;
    struct dictionary names;
    struct unwinder *unwinder;
};

void binaries_release(struct binaries *binaries);

/* Sets the job's reply and results, or its error. */
void binaries_answer(struct binaries *binaries, struct symbol_job *job);
