/*
 * Writes Chrome trace events, and says what a part of the trace (samples, scheduler slices, calls,
 * counters) provides. Times are the reader's, in nanoseconds; events may come in any order.
 */
#pragma once

#include "client/cli/json_writer.h"
#include "lib/base/error.h"

struct reader;
struct sample;
struct segment;

struct trace_writer {
    struct json_writer json; /* the caller finishes it */
    uint64_t origin;
    bool has_arguments;
};

struct trace_track {
    int32_t pid;
    int32_t tid;
};

/* For counters, gaps and marks. It is above any pid. */
#define TRACE_RECORDING_TRACK ((struct trace_track){1 << 23, 1 << 23})

void trace_begin(struct trace_writer *writer, FILE *out, uint64_t first_time);
void trace_end(struct trace_writer *writer);

/* Each begins an event, which trace_end_event ends. Slices of one track must nest. */
void trace_begin_slice(struct trace_writer *writer, struct trace_track track, const char *category,
                       const char *name, uint64_t from, uint64_t until);
void trace_begin_instant(struct trace_writer *writer, struct trace_track track,
                         const char *category, const char *name, uint64_t time);
/* Where the members of that event's arguments go. */
struct json_writer *trace_arguments(struct trace_writer *writer);
void trace_end_event(struct trace_writer *writer);

/* The series has this value from `time` on. A value that is not finite is left out. */
void trace_write_counter(struct trace_writer *writer, const char *series, uint64_t time,
                         double value);

/* Names a track that is no thread, and with tid -1 the group of tracks. */
void trace_name_track(struct trace_writer *writer, struct trace_track track, const char *name);

/* One is a row in trace_json.c. All share one ordered pass, and all but `begin` may be NULL. */
struct trace_part {
    /* Before anything is read. The writer and the reader outlive the state. */
    int (*begin)(struct trace_writer *writer, struct reader *reader, void **state,
                 struct error *error);
    /* 1 if the part shows this sample, so that it needs no instant event; else 0. */
    int (*add_sample)(void *state, const struct sample *sample, struct error *error);
    /* After the segment's samples. */
    int (*add_segment)(void *state, const struct segment *segment, struct error *error);
    int (*finish)(void *state, struct error *error);
    void (*free)(void *state);
    bool is_unfiltered; /* it also gets the samples that --cpu, --pid and --comm leave out */
};
