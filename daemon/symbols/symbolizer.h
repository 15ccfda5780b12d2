/*
 * Names code for every recorder. One thread opens the files, which may block, and one child
 * without privileges parses them, since they belong to anyone.
 */
#pragma once

#include "lib/base/error.h"
#include "lib/elf/elf_functions.h"

struct stack_pool;
struct symbol_job;
struct symbolizer;

/* The first call in main. The child is this program run again, and in it this never returns. */
void symbolizer_run_child_if_asked(int argc, char **argv);

/*
 * Starts the thread and the child, whose comm begins like the daemon's, as filters need. The
 * kernel's symbols are kept in an unnamed file in `directory`. The child is reaped here, so nobody
 * else may wait for any child (-1).
 */
int symbolizer_new(const char *directory, struct symbolizer **result, struct error *error);
/* After every annotator that uses it. */
void symbolizer_free(struct symbolizer *symbolizer);

/* Where the dumps of a JOB_UNWIND must be, for the child to see them. */
struct stack_pool *symbolizer_stacks(const struct symbolizer *symbolizer);

/* Where it looks for a file that is no longer anywhere else. */
struct kept_files *symbolizer_kept_files(const struct symbolizer *symbolizer);

/* Takes the job, whose `deliver` gives it back. Any thread may call it, and does not wait. */
void symbolizer_submit(struct symbolizer *symbolizer, struct symbol_job *job);
/* Frees the client's jobs that have not been delivered. None is, once this returns. */
void symbolizer_cancel(struct symbolizer *symbolizer, const void *client);

/* What probing a binary needs to know. Release it even after a failure. */
struct function_list {
    elf_function_table functions; /* sorted by offset; aliases are each listed; no PLT entries */
    bool is_go;                   /* built by Go's toolchain */
    bool uses_exceptions;
    uint64_t entry_offset; /* of the entry point, or 0 */
    struct buffer names;
};

/*
 * Lists the functions whose names match a glob, with those of the separate debug file. Any thread
 * may call it, and waits some seconds at most. -E2BIG past `limit` matches.
 */
int symbolizer_list_functions(struct symbolizer *symbolizer, const char *path, const char *glob,
                              size_t limit, struct function_list *list, struct error *error);
void function_list_release(struct function_list *list);
