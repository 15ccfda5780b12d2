/*
 * Opens the files that processes run, which belong to anyone: confined to the process's root, only
 * if they are regular, and never by their path alone.
 */
#pragma once

#include <time.h>

#include "lib/elf/debug_link.h"
#include "lib/symbols/job.h"

/*
 * Each returns a descriptor of the next candidate, or -1 when none is left. `attempt` is 0 at
 * first. An inode has been checked; a build id is for the parser to check.
 */
int file_source_open(const struct code_file *file, unsigned *attempt);
int file_source_open_debug(const struct code_file *file, const struct debug_link *link,
                           unsigned *attempt);

/* A file's time stamp on the monotonic clock. */
uint64_t file_source_time_of(struct timespec wall);
