/*
 * The functions of the running kernel and its modules. They are kept in an unnamed file, so that
 * only the pages in use take memory. The kernel is trusted, so this needs no sandbox.
 */
#pragma once

#include "lib/symbols/job.h"

struct kernel_symbols;

/* Reads nothing yet. The file is made in `directory`. NULL without memory. */
struct kernel_symbols *kernel_symbols_new(const char *directory);
void kernel_symbols_free(struct kernel_symbols *symbols);

/* Writes the reply to a JOB_NAME, whose offsets are addresses. */
int kernel_symbols_answer(struct kernel_symbols *symbols, struct symbol_job *job);

struct kernel_range {
    uint64_t start;
    uint64_t end;
};

/* Where the functions are that put a task to sleep; empty if that is hidden. */
struct kernel_range kernel_symbols_scheduler(void);

/* Any thread may ask these two. Where the kernel's code begins; 0 if that is hidden. */
uint64_t kernel_symbols_text_start(void);
/* Of a module, or with NULL of the kernel itself. */
struct build_id kernel_symbols_build_id(const char *module);
