/*
 * A stored file is one recording that the daemon keeps: a named file, or a nameless one in memory
 * or on disk. It is counted by reference, and stays readable after retention has deleted it.
 */
#pragma once

#include "daemon/store/root.h"
#include "lib/base/cleanup.h"
#include "lib/format/recording.h"

/* Says whose monotonic clock some times were read from. All the segments of a file share one. */
struct timebase {
    char boot_id[BOOT_ID_SIZE];
    int64_t wall_offset; /* add it to such a time to get the wall time */
    int64_t age_offset;  /* add it to such a time to get one of this boot's clock */
};

struct timebase timebase_now(const struct root *root);

static inline bool timebase_is_this_boot(const struct timebase *timebase, const struct root *root)
{
    return strcmp(timebase->boot_id, root->boot_id) == 0;
}

enum file_place {
    PLACE_FILE,
    PLACE_MEMORY,
    PLACE_TEMPORARY,
};

enum file_state {
    FILE_OPEN,     /* the writer is writing it */
    FILE_UNSEALED, /* it has all its blocks, but still lacks its end and its final name */
    FILE_SEALED,
};

struct file_contents {
    enum file_state state;
    uint64_t size; /* of its whole blocks */
    uint64_t samples;
    uint64_t from;  /* of its first segment */
    uint64_t reach; /* the earliest time that it speaks of: a gap may begin before `from` */
    uint64_t until;
    uint64_t sealed_at;
};

struct stored_file {
    struct root *root;
    enum file_place place;
    uint64_t number; /* the order in which a store made them, whatever the clock did */
    char *path;      /* the final one; NULL if it is nameless */
    struct timebase timebase;
    bool is_unrecognised; /* only its name says that it is ours, so it is never deleted */

    struct file_contents contents; /* the writer changes it, under its store's lock */

    atomic_uint references;
    atomic_int descriptor; /* while no name leads to it; otherwise -1 */
    uint64_t lingering_bytes;
};

/* With one reference. It copies `path`, which may be NULL. NULL without memory. */
struct stored_file *stored_file_new(struct root *root, enum file_place place, const char *path);
struct stored_file *stored_file_hold(struct stored_file *file);
void stored_file_drop(struct stored_file *file);
DEFINE_CLEANUP(struct stored_file *, stored_file_drop)

typedef ARRAY(struct stored_file *) stored_file_list;

struct stored_path {
    char text[PATH_MAX];
};

/* "ROOT/FOLDER/0000000042-20260301T031200Z" + detail + ".ptape" */
struct stored_path stored_path_make(const struct root *root, const char *folder, uint64_t number,
                                    int64_t wall, const char *detail);
/* Where a named file is while it is in that state. */
struct stored_path stored_path(const struct stored_file *file, enum file_state state);

/* For a message. */
const char *stored_file_describe(const struct stored_file *file);

/* Makes the file, with its header, in a folder that exists. Returns a descriptor to append to it.
 */
int stored_file_create(struct stored_file *file, struct error *error);
/* A descriptor to read it with pread. Any thread may ask. */
int stored_file_open(struct stored_file *file);
/* Appends the end, syncs, and gives it its final name. It may be tried again. */
int stored_file_seal(const struct stored_file *file, uint64_t keep_for, struct error *error);
/* Call it once nobody can take a new reference. A file that has gone already is no failure. */
int stored_file_delete(struct stored_file *file, struct error *error);
bool stored_file_is_missing(const struct stored_file *file, enum file_state state);
