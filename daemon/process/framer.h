/*
 * Frames the blocks of the segments that are open. Lanes may begin the next segment while the
 * oldest still waits for a lane or for symbols, so the later ones are kept here until their turn,
 * and no batch is held up. It belongs to the annotator's thread.
 */
#pragma once

#include "daemon/capture/batch.h"

struct writer_input;
struct uses;

struct open_segment {
    struct open_segment *next;
    uint64_t number;
    uint64_t end;
    uint64_t ended_at; /* when its last lane did, or 0 */
    struct segment_writer writer;
    struct buffer blocks;
    struct note_writer notes;
    size_t note_bytes;
    bool wants_cut;
    bool has_asked_for_cut;
    bool is_lane_broken[BLOCK_MAX_LANES]; /* a block is missing, on which the rest depend */
    struct uses *first_uses;              /* the annotator's */
    struct uses *last_uses;
};

/* Samples or notes that could not be kept, until a gap says so. */
struct unstored {
    uint64_t from;
    uint64_t until; /* 0 if there are none */
    bool has_notes;
    uint64_t *samples_by_event;
};

struct framer {
    const struct stream *stream;
    struct writer_input *output;
    struct open_segment *oldest;
    struct unstored unstored;
    uint64_t unopened_below; /* a segment with a lower number has lost blocks */
};

int framer_init(struct framer *framer, const struct stream *stream, struct writer_input *output);
/* Every segment must have been closed. */
void framer_release(struct framer *framer);

/* Takes the batch's block and notes. Returns its segment if the block was stored, or NULL. */
struct open_segment *framer_add_batch(struct framer *framer, const struct batch *batch);
void framer_add_note(struct framer *framer, struct open_segment *segment, const struct note *note);

/* The bytes that wait behind the oldest segment. */
size_t framer_bytes_waiting(const struct framer *framer);
/* Gives the store what the oldest segment has so far. */
void framer_flush(struct framer *framer);
/* Ends the oldest segment, whose uses must be gone. */
void framer_close(struct framer *framer);
