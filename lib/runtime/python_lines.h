/*
 * CPython's line tables, which say what line each instruction of a function comes from. The walker
 * sends a table only now and then, so they are kept here, in a bounded amount of memory.
 */
#pragma once

#include "lib/base/buffer.h"

struct python_table {
    struct bytes bytes;
    int32_t first_line;
    uint8_t minor; /* of the version, since 3.10 and 3.11 each changed the encoding */
    bool is_cut;
};

/* `instruction` is in bytes. 0 if it has no line, or the table does not reach it. */
uint32_t python_table_line(const struct python_table *table, int32_t instruction);

struct python_lines;

/* NULL without memory. */
struct python_lines *python_lines_new(void);
void python_lines_free(struct python_lines *lines);

/* Keeps a copy, in place of any with that key. */
void python_lines_add(struct python_lines *lines, uint64_t key, const struct python_table *table);
/* 0 if no table has the key. */
uint32_t python_lines_find(struct python_lines *lines, uint64_t key, int32_t instruction);
