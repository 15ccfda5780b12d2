/*
 * Writes Chrome trace events, and says what a part of the trace (samples, scheduler slices, calls,
 * counters) provides. Times are the reader's, in nanoseconds; events may come in any order.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/base/error.h"

struct json_writer;
struct reader;
struct sample;
struct segment;
struct trace_writer;

struct trace_track {
    int32_t pid;
    int32_t tid;
};

/* `arguments` is the text of a JSON object, or NULL. Slices of one track must nest. */
void trace_write_slice(struct trace_writer *writer, struct trace_track track, const char *category,
                       const char *name, uint64_t from, uint64_t until, const char *arguments);
void trace_write_instant(struct trace_writer *writer, struct trace_track track,
                         const char *category, const char *name, uint64_t time,
                         const char *arguments);
/* The series has this value from `time` on. A value that is not finite is left out. */
void trace_write_counter(struct trace_writer *writer, const char *series, uint64_t time,
                         double value);

/* Ends the one object of a writer without a file. The text lasts until its next; NULL on failure.
 */
const char *trace_end_arguments(struct json_writer *arguments);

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
