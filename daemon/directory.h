/* Lists the names in a directory, and walks trees of directories. */
#pragma once

#include "daemon/text_list.h"

/* Appends those that match the shell pattern and begin with no dot, in byte order. */
int directory_list(const char *path, const char *pattern, text_list *names);

/*
 * Visits `root` and the directories below it on its file system, parents first, and skips those
 * that cannot be read. A negative result of `visit` ends the walk, and is returned.
 */
typedef int directory_visitor(void *context, const char *path, uint64_t inode);
int directory_walk(const char *root, directory_visitor *visit, void *context);
