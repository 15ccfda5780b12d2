/*
 * Takes steps in order of time and gives them back thread by thread, with the outermost depth of
 * each unbroken stretch made 0. All but a few of each thread's wait in a temporary file.
 */
#pragma once

#include <stdio.h>

#include "client/calls/flow.h"
#include "lib/base/array.h"

/* A zeroed one is empty. It borrows from the flow. */
struct spool {
    ARRAY(struct spooled_thread *) threads; /* by index; NULL for one without steps */
    FILE *file;
    uint64_t file_size;
    int failure;
};

/* A flow's consumer. It keeps neither `callers`, `self` nor `total`. */
void spool_add(void *context, const struct step *step);
/* Once. A negative errno if a step was not kept, or cannot be read back. */
int spool_replay(struct spool *spool, void (*consume)(void *context, const struct step *step),
                 void *context);
void spool_release(struct spool *spool);
