/*
 * The root is the daemon's directory. It is locked against other daemons, and is made again if
 * someone removes it. Any thread may use it.
 */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "lib/base/error.h"

/* Leaves room for a recorder's name and a file's. */
#define ROOT_MAX_PATH (PATH_MAX - 2 * NAME_MAX)
#define BOOT_ID_SIZE 40

struct root {
    char path[ROOT_MAX_PATH];
    char boot_id[BOOT_ID_SIZE]; /* of the running kernel, to tell its files from older ones */
    _Atomic gid_t group;        /* of what is made in it, or NO_GROUP */
    /* Of files that are deleted but still being read: space that will soon be free. */
    atomic_uint_least64_t lingering_bytes;

    pthread_mutex_t mutex;
    int lock; /* a descriptor of the directory */
};

/* root_close must follow, even if this fails. */
int root_open(struct root *root, const char *path, gid_t group, struct error *error);
void root_close(struct root *root);

/*
 * Moves the folders that hold recordings into a new directory beside the root, and logs where. If
 * they cannot be moved, it logs that, and they stay.
 */
void root_set_aside(struct root *root);
/* Makes sure of the directory, its lock, and the folder in it. 1 if the folder had to be made. */
int root_prepare(struct root *root, const char *folder, struct error *error);
/* A descriptor of a new file, given its whole path, that only its owner and group can read. */
int root_create_file(struct root *root, const char *path, struct error *error);
/* Makes the names in the directory that holds `path` survive a power cut. */
int root_sync_name(const char *path);
