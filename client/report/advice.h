/* Finds why a stack was cut short or a frame has no name, and gives the remedy for that cause. */
#pragma once

#include "client/read/reader.h"

/* Below this share, in percent, a flaw is stated without its remedy. */
#define ADVICE_MIN_SHARE 1.0

enum cut_cause {
    CUT_BY_CODE,      /* a function without a frame pointer ended the chain */
    CUT_BY_SYSCTL,    /* kernel.perf_event_max_stack */
    CUT_BY_TERM,      /* the event's own max-stack */
    CUT_BY_UNWINDING, /* the copy of the stack ended, or was not unwound in time */
    CUT_CAUSES,
};

/* Why a stack of this depth, which does not reach the start of its thread, ends where it does. */
enum cut_cause advice_find_cut_cause(const struct origin *origin,
                                     const struct event_description *event, uint32_t depth);
/* A sentence on the commonest of the causes, given how many stacks each has cut. */
const char *advice_on_stacks(const uint64_t cuts[CUT_CAUSES]);

/* What kind of code an unnamed frame is in. */
enum unnamed_cause {
    UNNAMED_UNMAPPED,
    UNNAMED_KERNEL,
    UNNAMED_BPF,
    UNNAMED_JIT,
    UNNAMED_VDSO,
    UNNAMED_FILE,
    UNNAMED_FILE_WITHOUT_ID,
};

enum unnamed_cause advice_find_unnamed_cause(const struct frame *frame);
const char *advice_on_names(const struct reader *reader, enum unnamed_cause cause);
