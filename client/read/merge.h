/*
 * Reads segments in order of time. A segment is opened, and a block decoded, only once nothing
 * earlier is left, so memory holds little more than a block of each lane that was recording then.
 */
#pragma once

#include "client/read/read_pass.h"

/* The entries are some of the catalog's, in its order. Returns as the consumer's callbacks do. */
int merge_read(struct read_pass *pass, const struct catalog_entry *entries, size_t count);
