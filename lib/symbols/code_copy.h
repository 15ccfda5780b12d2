/* The answer to a JOB_CODE: all of a file's instructions and functions, for a hardware trace. */
#pragma once

#include "lib/elf/elf_functions.h"
#include "lib/symbols/job.h"

/* In the child. It copies at most `limit` bytes of code. `debug` may be NULL. */
int code_copy_answer(const struct elf_file *file, const struct elf_file *debug, uint64_t limit,
                     struct buffer *reply);

/* Visits the reply as code and symbol notes of a module. It is not trusted: a bad one ends early.
 */
void code_copy_visit(struct bytes reply, uint32_t module,
                     void (*visit)(void *context, const struct note *note), void *context);
