/* Visits a file, or the regular files under a directory in the order of their names. */
#pragma once

#include <stdbool.h>

#include "lib/base/error.h"

/*
 * `was_named` is true of the path that the walk began with. `problem` is 0, or the negative errno
 * of a directory that could not be read. A negative result ends the walk.
 */
typedef int file_visitor(void *context, const char *path, bool was_named, int problem,
                         struct error *error);

int file_walk(const char *path, file_visitor *visit, void *context, struct error *error);
