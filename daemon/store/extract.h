/*
 * An extract is one recording that stands alone, ready to be sent or saved. It is a list of pieces:
 * ranges of stored files, and bytes of its own between them. It holds references to those files, so
 * rotation and retention do not disturb it. One thread uses it at a time.
 */
#pragma once

#include "daemon/store/stored_file.h"

struct extract_summary {
    uint64_t bytes;
    uint64_t samples;
    int64_t from_wall; /* the part of the window that was really recorded */
    int64_t until_wall;
    bool is_incomplete; /* a recorder did not hand over its newest samples in time */
};

struct piece {
    struct stored_file *file; /* NULL for a part of `own` */
    uint64_t offset;
    uint64_t size;
};

struct extract {
    ARRAY(struct piece) pieces;
    struct buffer own;
    size_t own_used; /* by pieces so far */
    struct extract_summary summary;

    size_t next_piece;
    uint64_t done_of_piece;
    int descriptor; /* of that piece's file, or -1 */
};

/* NULL without memory. */
struct extract *extract_new(void);
void extract_free(struct extract *extract);
DEFINE_CLEANUP(struct extract *, extract_free)

/* Adds what was appended to `own` since the last call, and then the range of `file`, if any. */
int extract_add(struct extract *extract, struct stored_file *file, uint64_t offset, uint64_t end);
/* Counts the part of the segment that is within its window in the summary. */
void extract_summarise(struct extract_summary *summary, const struct segment_extent *segment);
/* The next bytes: their number, 0 at the end, or a negative errno. It may wait for the disk. */
ssize_t extract_read(struct extract *extract, void *data, size_t capacity, struct error *error);
