/* A recording is a header, segments and an end. This module writes that frame, and scans it. */
#pragma once

#include "lib/format/segment.h"

#define RECORDING_MAGIC "\x89PTAPE\r\n"
#define RECORDING_VERSION 1
#define RECORDING_HEADER_SIZE 24
#define RECORDING_SUFFIX ".ptape"
#define RECORDING_OPEN_SUFFIX ".ptape.open"

/*
 * The daemon names a file by a running number and the wall time at which it began, rounded down to
 * a second. Returns what follows those in `name`, or NULL if it does not begin with them.
 */
const char *recording_parse_name(const char *name, uint64_t *number, int64_t *wall);

int recording_append_header(struct buffer *out);
/* Limits the segments that follow to a window of their own monotonic time, both ends included. */
int recording_append_window(struct buffer *out, uint64_t from, uint64_t until);
int recording_append_end(struct buffer *out);

/* The readable part of a segment: whole blocks, back to back, from its BLOCK_SEGMENT on. */
struct segment_extent {
    uint64_t offset;
    uint64_t end;
    struct segment_start start;
    uint64_t ended;    /* the end of the time recorded; if unfinished, its last block's */
    uint64_t time_min; /* over all its blocks, so also over gaps that began before it */
    uint64_t time_max;
    uint64_t window_from; /* 0 and TIME_NEVER unless a BLOCK_WINDOW precedes it */
    uint64_t window_until;
    uint64_t samples;
    uint32_t blocks;
    bool is_finished;
    bool has_checkpoint;
};

/* A range of bytes that cannot be read, because it or a block that it depends on is damaged. */
struct damage {
    uint64_t offset;
    uint64_t end;
    uint64_t samples;  /* at least this many were in them */
    uint64_t from;     /* the last time read before, or 0 */
    uint64_t until;    /* the first time read after, or TIME_NEVER */
    bool is_torn_tail; /* the file ends inside a block, as one being written may */
};

struct recording_index {
    ARRAY(struct segment_extent) segments;
    ARRAY(struct damage) damages;
    uint64_t size;
    bool is_finished; /* false if it is still open, or was cut */
};

enum scan_depth {
    SCAN_HEADERS,  /* trusts payloads */
    SCAN_PAYLOADS, /* checks every checksum */
};

/*
 * Damage is listed, and is no failure. -EMEDIUMTYPE if the file is no recording, -EPROTONOSUPPORT
 * if it needs a newer reader. Messages leave the file's name to the caller, who releases the index.
 */
int recording_scan(int descriptor, enum scan_depth depth, struct recording_index *index,
                   struct error *error);
void recording_index_release(struct recording_index *index);
