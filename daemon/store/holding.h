/*
 * A holding is one recording that the storage keeps: a named file, or a nameless one in memory or
 * on disk. It is counted by reference, and stays readable after retention has deleted it.
 */
#pragma once

#include "daemon/store/root.h"
#include "lib/base/cleanup.h"
#include "lib/format/recording.h"

#define BOOT_ID_SIZE 40

/* What ties monotonic times to the world. All the segments of a holding share one. */
struct era {
    char boot_id[BOOT_ID_SIZE];
    int64_t wall_offset;
    int64_t age_offset; /* add it to a time of the era, to get one of this boot's clock */
};

enum holding_place {
    PLACE_FILE,
    PLACE_MEMORY,
    PLACE_TEMPORARY,
};

enum holding_state {
    HOLDING_OPEN,     /* a feed is writing it */
    HOLDING_UNSEALED, /* it has all its blocks, but still lacks its end and its final name */
    HOLDING_SEALED,
};

struct holding_contents {
    enum holding_state state;
    uint64_t size; /* of its whole blocks */
    uint64_t samples;
    uint64_t from;  /* of its first segment */
    uint64_t reach; /* the earliest time that it speaks of: a gap may begin before `from` */
    uint64_t until;
    uint64_t sealed_at;
};

struct holding {
    struct root *root;
    enum holding_place place;
    uint64_t number; /* the order in which a store made them, whatever the clock did */
    char *path;      /* the final one; NULL if it is nameless */
    struct era era;

    struct holding_contents contents; /* the writer changes it, under the storage's lock */

    atomic_uint references;
    atomic_int descriptor; /* while no name leads to it; otherwise -1 */
    uint64_t lingering_bytes;
};

/* With one reference. It copies `path`, which may be NULL. NULL without memory. */
struct holding *holding_new(struct root *root, enum holding_place place, const char *path);
struct holding *holding_hold(struct holding *holding);
void holding_drop(struct holding *holding);
DEFINE_CLEANUP(struct holding *, holding_drop)

struct holding_path {
    char text[PATH_MAX];
};

/* "ROOT/FOLDER/0000000042-20260301T031200Z" + detail + ".ptape" */
struct holding_path holding_make_path(const struct root *root, const char *folder, uint64_t number,
                                      int64_t wall, const char *detail);
/* What follows the number and the time in such a name; NULL if it does not begin with them. */
const char *holding_parse_name(const char *name, uint64_t *number);
/* Where a named holding is while it is in that state. */
struct holding_path holding_path(const struct holding *holding, enum holding_state state);

/* For a message. */
const char *holding_describe(const struct holding *holding);

/* A descriptor to read it with pread. Any thread may ask. */
int holding_open(struct holding *holding);
/* Appends the end, syncs, and gives it its final name. It may be tried again. */
int holding_seal(const struct holding *holding, struct error *error);
/* Call it once nobody can take a new reference. A file that has gone already is no failure. */
int holding_delete(struct holding *holding, struct error *error);
bool holding_is_missing(const struct holding *holding, enum holding_state state);

/*
 * Learns the era and contents of a file that an earlier run left, and until when it is complete.
 * -EMEDIUMTYPE if that recorder did not write it, -ENODATA if it did and nothing is in it.
 */
int holding_inspect(struct holding *holding, const char *recorder, uint64_t *complete_until,
                    struct error *error);
/* The era and the recorder of the segment at `offset`. The caller frees `recorder`, if it asks. */
int holding_read_origin(int descriptor, uint64_t offset, struct segment_start *start,
                        struct era *era, char **recorder);
