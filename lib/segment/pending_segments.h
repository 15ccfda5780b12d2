/*
 * The segments that have begun and not ended, with their blocks framed and compressed. Lanes may
 * begin the next segment while the oldest still waits for a lane or for symbols, so the later ones
 * are kept here until their turn, and no batch is held up.
 */
#pragma once

#include <stdatomic.h>

#include "lib/base/dictionary.h"
#include "lib/segment/builder.h"

struct references;

struct pending_segment {
    struct pending_segment *next;
    uint64_t number;
    uint64_t end;
    uint64_t ended_at; /* when the last of the lanes ended it, or 0 */
    struct segment_writer writer;
    struct buffer blocks;
    struct note_writer notes;
    struct gap_note noted_losses; /* the sum of the gaps in `notes` */
    struct dictionary subjects;   /* that it has notes for; an id is one more than the number */
    size_t note_bytes;
    bool is_cut_short;
    bool wants_cut;
    bool has_asked_for_cut;
    bool is_lane_broken[BLOCK_MAX_LANES]; /* a block is missing, on which the rest depend */
    struct references *first_references;  /* the builder's */
    struct references *last_references;
};

/* Samples or notes that could not be kept, until a gap says so. */
struct unstored {
    uint64_t from;
    uint64_t until; /* 0 if there are none */
    bool has_notes;
    uint64_t *samples_by_event;
    struct gap_note losses; /* the sum of the gaps among the notes */
};

struct pending_segments {
    const struct builder_options *options;
    struct pending_segment *oldest;
    struct unstored unstored;
    atomic_uint_least64_t lost_samples;
    uint64_t unopened_below; /* a segment with a lower number has lost blocks */
};

int pending_segments_init(struct pending_segments *pending, const struct builder_options *options);
/* The references of any segments that are left must be gone. */
void pending_segments_release(struct pending_segments *pending);

/* Takes the batch's block and notes. Returns its segment if the block was stored, or NULL. */
struct pending_segment *pending_segments_add_batch(struct pending_segments *pending,
                                                   const struct batch *batch);
void pending_segments_add_note(struct pending_segments *pending, struct pending_segment *segment,
                               const struct note *note);

/* The sum of the lost samples that no gap has told of yet. */
struct gap_note pending_segments_untold_losses(const struct pending_segments *pending);

/* The bytes that wait behind the oldest segment. */
size_t pending_segments_bytes_waiting(const struct pending_segments *pending);
/* Writes what the oldest segment has so far. */
void pending_segments_flush(struct pending_segments *pending);
/* Ends the oldest segment, whose references must be gone. */
void pending_segments_close(struct pending_segments *pending);
