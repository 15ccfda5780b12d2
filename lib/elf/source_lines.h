/*
 * Source lines and inlined calls, from Go's table or else from DWARF, which libdw reads. Only the
 * compilation units that are asked about are parsed, but libdw unpacks compressed sections whole,
 * and their memory is freed only with the file that holds them.
 */
#pragma once

#include "lib/elf/elf_file.h"
#include "lib/elf/source_chain.h"

struct source_lines;

/* The memory that the compressed DWARF of a file takes once it is read. `file` may be NULL. */
uint64_t source_lines_unpacked_size(const struct elf_file *file);

/*
 * `dwarf` is the binary or its debug file, and `shared` the file that dwz has moved part of that
 * to; either may be NULL. All three must outlive the result, which is NULL without memory.
 */
struct source_lines *source_lines_new(const struct elf_file *file, const struct elf_file *dwarf,
                                      const struct elf_file *shared);
void source_lines_free(struct source_lines *lines);
DEFINE_CLEANUP(struct source_lines *, source_lines_free)

/* The chain's bounds are offsets, and hold the one given. Its depth is 0 if nothing is known. */
void source_lines_find(struct source_lines *lines, uint64_t offset, struct source_chain *chain);

/* Appends the position's file, within its directory, and a NUL. */
void source_position_put_path(const struct source_position *position, struct buffer *out);
