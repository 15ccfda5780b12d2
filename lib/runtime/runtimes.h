/* The list of runtimes, and what the daemon and its sandbox tell each other of them. */
#pragma once

#include "lib/runtime/runtime.h"

/* NULL past the last. */
const struct runtime *runtime_at(unsigned index);
/* False if the path is that of no runtime's file. */
bool runtime_of_file(const char *path, unsigned *index);
/* Whether a process with this file must be alive when its samples are unwound. */
bool runtime_file_needs_haste(const char *path);

/* A runtime's file that a process has mapped. */
struct runtime_use {
    int32_t pid;
    uint32_t runtime;
    uint32_t file; /* among the job's */
    uint32_t has_ended;
    uint64_t from; /* when the process began to run this program */
    uint64_t until;
    uint64_t start; /* of the mapping */
    uint64_t offset;
};

/*
 * A frame is described by a byte for its runtime and a byte for its kind. Then come the function,
 * file and line of each call, innermost first, as two texts and a varint, with a byte that says
 * whether it holds a monitor.
 */
enum runtime_frame_kind {
    RUNTIME_FRAME_FUNCTION,
    RUNTIME_FRAME_STUB,
};

/* Whether an untrusted description is well formed, and within the limits. */
bool runtime_frame_is_valid(struct bytes description);
