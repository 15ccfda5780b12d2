/*
 * A recorder's rings are drained every few seconds, which is too late to reach the files of a short
 * process. So a thread has tiny rings of its own, with only the kernel's records of mappings, which
 * wake it at once, and it has their files kept. Nothing is recorded from them: if they overflow or
 * cannot be opened, files are still looked for at the flush.
 */
#pragma once

#include "daemon/symbols/kept_files.h"

struct mapping_watch;
struct python_finder;

/* Called on the watch's thread when a file is mapped that needs haste, until the watch stops. */
struct haste_listener {
    void (*hear)(void *context);
    void *context;
};

/*
 * Watches the process and what it starts, or with 0 every process. It also keeps the executables
 * of those that are running: that process, those of the cgroup's directory, or with neither, all.
 * The finder, which may be NULL, hears of each mapping. NULL if it cannot.
 */
struct mapping_watch *mapping_watch_start(struct kept_files *kept, struct python_finder *python,
                                          struct haste_listener listener, int32_t pid,
                                          const char *cgroup);
/* Takes NULL. */
void mapping_watch_stop(struct mapping_watch *watch);
