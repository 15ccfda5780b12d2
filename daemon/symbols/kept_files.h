/*
 * Keeps hold of the files that processes map, so that code can still be named at the next flush
 * when its process, its container or the file itself has gone. Most are simply kept open. That
 * would make a file system too busy to unmount, so except on the root and in a container's image,
 * a file is copied into memory instead. Any thread may call these, and no lock is held while a file
 * system is asked.
 */
#pragma once

#include "lib/symbols/job.h"

struct kept_files;

/* NULL without memory. */
struct kept_files *kept_files_new(void);
/* It is freed when all who hold it have dropped it. */
struct kept_files *kept_files_hold(struct kept_files *kept);
void kept_files_drop(struct kept_files *kept);

/* Its user has just mapped it. Past the limits of count and size, it is not kept. */
void kept_files_add(struct kept_files *kept, const struct code_file *file);
/* For a process that was already running. */
void kept_files_add_executable(struct kept_files *kept, int32_t pid);

/* A new descriptor of the file as it was when it was mapped, or -1. */
int kept_files_open(struct kept_files *kept, const struct code_file *file);

/* Lets go of those whose last user ended a while ago. Returns when to call it again. */
uint64_t kept_files_expire(struct kept_files *kept);
