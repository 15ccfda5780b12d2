/*
 * The annotator is the thread between a recorder's lanes and its store. It runs the segment
 * builder, with /proc for what the records leave out and the symbolizer for names.
 */
#pragma once

#include "lib/segment/batch.h"

struct annotator;
struct writer_input;
struct python_finder;
struct symbolizer;

/* The stream, output and symbolizer must outlive the annotator. */
struct annotator_options {
    const struct stream *stream;
    struct writer_input *output;
    struct symbolizer *symbolizer;
    struct python_finder *python; /* or NULL; it is held */
    uint16_t lane_count;          /* each hands over a batch at every flush, even an empty one */
    bool wants_arguments;
    bool wants_symbols;
    bool wants_runtimes;

    /* Whose state is read from /proc at the start; with neither, everyone's. */
    int32_t scope_pid;        /* the command, or the process of a pid scope */
    const char *scope_cgroup; /* a directory; copied */

    /* Both are called on the annotator's thread, and must only wake someone. */
    void (*request_cut)(void *context);
    /* Another lane's block waits for this lane to drain and hand over its records. */
    void (*request_records)(void *context, uint16_t lane);
    void *context;
};

int annotator_new(const struct annotator_options *options, struct annotator **result,
                  struct error *error);

/* Call it once the events are enabled: the thread then reads from /proc what was there before. */
void annotator_scan(struct annotator *annotator);

/* Any thread may call it. It neither fails nor blocks, and batch_release follows in time. */
void annotator_submit(struct annotator *annotator, struct batch *batch);

/* The samples that it had no memory for, in all. Any thread may ask. */
uint64_t annotator_lost_samples(const struct annotator *annotator);

/* Returns once all that was submitted is with the store, and its segment is ended. Takes NULL. */
void annotator_free(struct annotator *annotator);
