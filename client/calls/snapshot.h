/*
 * Assembles the hardware traces of one segment from its notes, with what decoding them needs.
 * It borrows from the segment, and so lasts no longer than the call that delivered that.
 */
#pragma once

#include "client/read/sample.h"

/* Trace without a hole in it. */
struct trace_piece {
    uint64_t position;
    uint64_t from;
    struct buffer data;
};

struct trace_run {
    int32_t tid;
    uint64_t until;
};

/* The trace of one CPU, or of one thread wherever it ran. */
struct track {
    const struct event *event;
    int32_t cpu;
    int32_t tid; /* where no run says better; or NO_PID */
    ARRAY(struct trace_piece) pieces;
    ARRAY(struct trace_run) runs; /* by time */
};

struct snapshot {
    const struct segment *segment;
    ARRAY(struct track) tracks;
    ARRAY(struct code_note) code;
    ARRAY(struct clock_note) clocks; /* by ticks */
};

/* Fills a zeroed snapshot with the selected events' traces. Release it even after -ENOMEM. */
int snapshot_load(struct snapshot *snapshot, const struct segment *segment);
void snapshot_release(struct snapshot *snapshot);

/* The monotonic time of a timestamp counter's value, or `otherwise` if that cannot be told. */
uint64_t snapshot_time(const struct snapshot *snapshot, uint64_t ticks, uint64_t otherwise);

/* The stored instructions around an address. */
struct code_window {
    uint64_t start;
    struct bytes bytes; /* empty if there are none */
};

struct code_window snapshot_code(const struct snapshot *snapshot, int32_t pid, uint64_t address,
                                 uint64_t time);
