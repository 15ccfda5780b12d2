/* Whole reads and writes. Each returns 0 or a negative errno. */
#pragma once

#include "lib/base/buffer.h"

int io_write_all(int descriptor, const void *data, size_t size);

/* -ENODATA if the file ends first. */
int io_read_at(int descriptor, void *data, size_t size, uint64_t offset);

/* Appends all that is left, and a NUL that `size` does not count. -EFBIG past `limit` bytes. */
int io_read_all(int descriptor, size_t limit, struct buffer *contents);
int io_read_file(const char *path, size_t limit, struct buffer *contents);

/* The first line of a small file, as in /proc and /sys, without its newline. */
int io_read_line(const char *path, char *line, size_t capacity);
