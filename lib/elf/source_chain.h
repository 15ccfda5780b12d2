/* Where in the source some instructions come from, through the calls that were inlined there. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define SOURCE_MAX_DEPTH 64 /* of a longer chain, the innermost calls are left out */

/* Its texts belong to the table that it was found in, and are "" where they are not known. */
struct source_position {
    const char *function;  /* as in the file, so mangled; "" for the one that was not inlined */
    const char *directory; /* that a relative `file` is in */
    const char *file;
    uint32_t line; /* or 0 */
};

struct source_chain {
    uint64_t from; /* all of [from, until) has this chain */
    uint64_t until;
    size_t depth;
    struct source_position positions[SOURCE_MAX_DEPTH]; /* innermost first */
};

/* Keeps the side of a boundary that `place` is on. */
static inline void source_chain_cut(struct source_chain *chain, uint64_t place, uint64_t boundary)
{
    if (boundary <= place)
        chain->from = MAX(chain->from, boundary);
    else
        chain->until = MIN(chain->until, boundary);
}
