/*
 * Finds the functions at some offsets in one pass over an ELF file or a JIT's map, so that no table
 * of all of them is ever built. Each appends reply_put_symbol's entries for the offsets, which are
 * ascending and distinct.
 */
#pragma once

#include "daemon/symbols/job.h"
#include "lib/elf/elf_functions.h"

/*
 * `debug` may be NULL. With `follows_jumps`, unnamed code takes the name of a function that only
 * jumps to it: some compilers build the vDSO's clock_gettime so.
 */
int symbol_search_elf(const struct elf_file *file, const struct elf_file *debug, bool follows_jumps,
                      const uint64_t *offsets, size_t count, struct buffer *reply);

/* Lines are "START SIZE NAME", in hex. Of those that overlap, the last holds. */
int symbol_search_jit_map(int descriptor, const uint64_t *offsets, size_t count,
                          struct buffer *reply);
