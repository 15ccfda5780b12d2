/*
 * Tells from an ELF file whether it is CPython, and where that build keeps what the walker reads.
 * It needs only the dynamic symbols, which a stripped interpreter keeps for its extensions.
 */
#pragma once

#include "lib/elf/elf_file.h"
#include "lib/runtime/python_record.h"

struct python_build {
    uint64_t evaluator_offset; /* in the file */
    uint64_t evaluator_size;
    struct python_interpreter interpreter;
};

/* By its name alone, so that other programs cost nothing: python3.11, libpython3.12.so.1.0. */
bool python_build_may_be_at(const char *path);

/*
 * -ENOENT if the file holds no interpreter. -ENOTSUP if its frames cannot be read, and then the
 * message says which Python it is, as in "Python 3.8".
 */
int python_build_read(const struct elf_file *file, struct python_build *build, struct error *error);
