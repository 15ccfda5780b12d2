/*
 * The table that Go's runtime walks its own stacks with (.gopclntab), which survives stripping. It
 * has every Go function's name, lines, inlined calls and frame sizes. The layouts of Go 1.2, 1.16,
 * 1.18 and 1.20 are read in place, so a table costs no memory.
 */
#pragma once

#include "lib/elf/elf_file.h"
#include "lib/elf/source_chain.h"

/* The runtime's flags, which Go before 1.17 lacks. */
#define GO_FUNCTION_IS_OUTERMOST 1 /* no stack goes on past it */
#define GO_FUNCTION_SWITCHES_STACK 2

struct go_table;

struct go_function {
    uint64_t offset;
    uint64_t size; /* up to the next one */
    const char *name;
    uint8_t flags;
    size_t index;
};

/* NULL unless the file has a sound table, or without memory. The file must outlive it. */
struct go_table *go_table_open(const struct elf_file *file);
void go_table_free(struct go_table *table);
DEFINE_CLEANUP(struct go_table *, go_table_free)

size_t go_table_count(const struct go_table *table);
/* False if that entry is damaged. */
bool go_table_function(const struct go_table *table, size_t index, struct go_function *function);
/* False if no Go function holds the offset. */
bool go_table_find(const struct go_table *table, uint64_t offset, struct go_function *function);

/* How far the function has lowered the stack pointer when it reaches the offset. */
bool go_table_frame_size(const struct go_table *table, const struct go_function *function,
                         uint64_t offset, uint32_t *size);
/* The chain's bounds are offsets. False if the function has no line there. */
bool go_table_source(const struct go_table *table, const struct go_function *function,
                     uint64_t offset, struct source_chain *chain);
