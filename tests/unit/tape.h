/* Makes small recordings by hand, and reads them back through the whole pipeline. */
#pragma once

#include "client/read/reader.h"
#include "lib/base/clock.h"
#include "lib/format/encoder.h"
#include "lib/format/recording.h"

#define TAPE_CPUS 4
#define TAPE_WALL_OFFSET ((int64_t)(1700000000 * SECOND))
#define TAPE_RESOLUTION (10 * MICROSECOND)

enum tape_event {
    TAPE_TIMED,
    TAPE_UNTIMED,
    TAPE_ROUNDED,
    TAPE_BATCHED,
};

/* An even CPU's runs go to one lane, and an odd one's to another. */
struct tape {
    struct buffer file;
    struct stream *stream;
    struct encoder *lanes[2];
    struct segment_writer segment;
    struct note_writer notes;
    int64_t wall_offset;
    uint64_t segments;
    uint64_t sequences[TAPE_CPUS];
    int32_t cpu;
};

struct tape *tape_new(const char *host);
void tape_begin_segment(struct tape *tape, uint64_t time);
void tape_end_segment(struct tape *tape, uint64_t time);
void tape_note(struct tape *tape, struct note note);
/* Writes the notes and samples so far as blocks. */
void tape_flush(struct tape *tape);

void tape_begin_run(struct tape *tape, int32_t cpu, uint64_t from);
void tape_end_run(struct tape *tape, uint64_t until);
struct encoder *tape_lane(const struct tape *tape);
/* The sample's address is `time` too, so that a test can compare it with the estimate. */
void tape_sample(struct tape *tape, enum tape_event event, int32_t tid, uint64_t time, uint64_t ip);

/* Ends the file, saves it in the scratch directory and frees the tape. Returns the path. */
const char *tape_save(struct tape *tape, const char *name);
const char *tape_write_bytes(const char *name, const void *data, size_t size);

struct seen {
    struct sample sample; /* without its pointers */
    char host[16];
    char comm[16];
    char symbol[32];
    char dso[32];
};

struct playback {
    struct invocation invocation; /* the test may set its selection */
    ARRAY(struct seen) samples;
    ARRAY(struct gap_note) gaps; /* without their causes */
    struct error error;
};

/* Reads the paths, up to a NULL, in order of time. It replaces what was read before. */
int tape_play(struct playback *playback, const char *path, ...) __attribute__((sentinel));
void playback_release(struct playback *playback);
