/* Lists every segment of the input files, once however many hold it, by host, boot and time. */
#pragma once

#include "client/read/attribution.h"
#include "client/read/inputs.h"
#include "client/read/origins.h"
#include "lib/format/recording.h"

/* Wall time, with both ends included. */
struct window {
    int64_t since;
    int64_t until;
};

#define WHOLE_WINDOW ((struct window){INT64_MIN, INT64_MAX})

/* Where some or all of a segment is to be read: see copies.h. */
struct segment_copy {
    struct input_file *file;
    uint64_t offset;
    uint64_t end;
    struct bounds holds;
    bool is_self_contained; /* earlier segments add nothing on what its threads were doing */
};

struct catalog_entry {
    const struct origin *origin;
    struct input_file *file;
    struct segment_extent extent;
    /* The last wall offset of its boot. Boots are ordered by it, so clock steps do not matter. */
    int64_t boot_offset;

    /* The parts of it that its files were fetched for, in order: see `parts`. */
    size_t first_part;
    size_t part_count;
    size_t first_copy; /* see `copies` */
    size_t copy_count;
    bool is_trimmed;

    /* What damage took from the file just before and just after it; `until` is 0 if nothing. */
    struct interval lost_before;
    struct interval lost_after;
    bool is_too_new; /* that time is not damaged, but needs a newer reader */
};

/* Zeroed but for the first three. */
struct segment_catalog {
    struct inputs *inputs;
    struct names *names;
    struct budget *budget;
    uint64_t charged;
    struct origins origins;
    ARRAY(struct catalog_entry) entries;
    ARRAY(struct bounds) parts;
    ARRAY(struct segment_copy) copies;
    struct dictionary other_recorders; /* that were not selected */
};

/* Checks the checksums of the files that reach into the window, and names their damage. */
int segment_catalog_build(struct segment_catalog *catalog, struct window window,
                          struct error *error);
void segment_catalog_release(struct segment_catalog *catalog);

/* The window by a segment's clock. False if it ends before that clock began. */
bool window_to_bounds(struct window window, int64_t wall_offset, struct bounds *bounds);
/* The time that a segment recorded, widened to cover its notes and any damage beside it. */
struct bounds catalog_entry_reach(const struct catalog_entry *entry);
