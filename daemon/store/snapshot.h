/* Making a snapshot: a list of pieces, which are parts of holdings or bytes of its own. */
#pragma once

#include "daemon/store/holding.h"
#include "daemon/store/request.h"

struct piece {
    struct holding *holding; /* NULL for a part of `own` */
    uint64_t offset;
    uint64_t size;
};

struct snapshot {
    ARRAY(struct piece) pieces;
    struct buffer own;
    size_t own_used; /* by pieces so far */
    struct snapshot_summary summary;

    size_t next_piece;
    uint64_t done_of_piece;
    int descriptor; /* of that piece's holding, or -1 */
};

DEFINE_CLEANUP(struct snapshot *, snapshot_free)

/* NULL without memory. */
struct snapshot *snapshot_new(void);
/* Whatever was appended to `own` meanwhile comes first. With no holding it adds just that. */
int snapshot_add(struct snapshot *snapshot, struct holding *holding, uint64_t offset, uint64_t end);
/* Counts the part of the segment that is within its window in the summary. */
void snapshot_summarise(struct snapshot_summary *summary, const struct segment_extent *segment);
