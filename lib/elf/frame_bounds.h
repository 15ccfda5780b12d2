/* Where functions begin and end by .eh_frame, which even a stripped file keeps for each of them. */
#pragma once

#include "lib/elf/elf_file.h"

/* A negative result ends the walk and is returned. */
typedef int frame_bounds_visitor(void *context, uint64_t offset, uint64_t size);

/* Visits them in no order. A damaged section ends the walk early, without an error. */
int frame_bounds_visit(const struct elf_file *file, frame_bounds_visitor *visit, void *context);
