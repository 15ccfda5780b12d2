/* Turns a recorder's `calls` lines, BINARY:GLOB[/TERMS/], into the places to probe. */
#pragma once

#include "daemon/config/event_spec.h"

/* Each takes two descriptors on every CPU, and the kernel is slow to close them. */
#define PROBE_MAX_FUNCTIONS 128

struct symbolizer;

struct probe {
    int binary; /* an O_PATH descriptor, so that a file that is replaced is never probed blindly */
    uint64_t device;
    uint64_t inode;
    uint64_t offset;
    char *name;
};

struct probe_plan {
    ARRAY(struct probe) probes;
    ARRAY(int) binaries;
    struct event_spec terms; /* of both events */
    char *terms_text;        /* or NULL */
};

/* Logs what it skips. Release the plan, which starts zeroed, even after a failure. */
int probe_plan_make(struct probe_plan *plan, const text_list *lines, struct symbolizer *symbolizer,
                    struct error *error);
void probe_plan_release(struct probe_plan *plan);
