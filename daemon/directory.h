/* Lists the names in a directory. */
#pragma once

#include "daemon/text_list.h"

/* Appends those that match the shell pattern and begin with no dot, in byte order. */
int directory_list(const char *path, const char *pattern, text_list *names);
