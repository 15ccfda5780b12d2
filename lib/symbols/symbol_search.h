/*
 * Finds the functions at some offsets in one pass over an ELF file or a JIT's map, so that no table
 * of all of them is ever built. Each appends reply_put_symbol's entries for the offsets, which are
 * ascending and distinct.
 */
#pragma once

#include "lib/elf/elf_functions.h"
#include "lib/elf/source_lines.h"
#include "lib/symbols/job.h"

/*
 * `debug` may be NULL. With `follows_jumps`, unnamed code takes the name of a function that only
 * jumps to it: some compilers build the vDSO's clock_gettime so.
 */
int symbol_search_elf(const struct elf_file *file, const struct elf_file *debug, bool follows_jumps,
                      const uint64_t *offsets, size_t count, struct buffer *reply);

/* Appends reply_put_source's entries, until the thread's CPU clock reaches the deadline. */
void symbol_search_sources(struct source_lines *lines, const uint64_t *offsets, size_t count,
                           uint64_t deadline, struct buffer *reply);

struct jit_maps {
    int descriptors[2]; /* the older first; -1 for none */
    /* The addresses that count, and the offset of the first. */
    uint64_t start;
    uint64_t size;
    uint64_t offset;
};

/* Lines are "START SIZE NAME", in hex. Of those that overlap, the last holds. */
int symbol_search_jit_maps(const struct jit_maps *maps, const uint64_t *offsets, size_t count,
                           struct buffer *reply);
