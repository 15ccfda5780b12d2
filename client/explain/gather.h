/*
 * Fills a `struct past` from a reader, one boot at a time. It hands that on when the boot ends,
 * and also whenever it has grown large, so that memory does not grow with the window.
 */
#pragma once

#include "client/explain/past.h"
#include "client/read/reader.h"

/* What some boot lacked. Texts are lasting. */
struct gather_lacks {
    bool waits; /* so the scheduler's events stood in */
    const char *why_no_waits;
    bool ticks;
    bool context;
    bool signals;
    const char *scope; /* of waits that were not the whole system's; or NULL */
};

struct gather_visitor {
    void *context;
    /* Stalls that end in `turn` are to be reported now. Returns 0, or a negative errno. */
    int (*study)(void *context, struct past *past, struct period turn, struct error *error);
};

int gather_read(struct reader *reader, struct call_tree *tree, struct gather_visitor visitor,
                struct gather_lacks *lacks, struct error *error);
