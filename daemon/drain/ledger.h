/* The gaps that a lane has not handed over yet. Nearby gaps of one kind become one. */
#pragma once

#include "lib/base/map.h"
#include "lib/segment/batch.h"

/* A zeroed ledger is empty. */
struct ledger {
    ARRAY(struct gap_note) gaps;
    ARRAY(struct gap_note) lasting; /* gaps that have not ended yet */
    struct map latest;              /* the last gap of each kind: cause, CPU and event */
    struct gap_note overflow;       /* the sum of the gaps that there was no memory for */
    bool has_dropped_gap;           /* there was no memory for a gap that counts no samples */
};

void ledger_release(struct ledger *ledger);

/* It cannot fail. The cause must be static text. */
void ledger_add(struct ledger *ledger, const struct gap_note *gap);

/*
 * The same, for a gap that may last. One that runs until TIME_NEVER goes into every batch and
 * segment, until one of its kind gives its end. Others of its kind add their counts meanwhile.
 */
void ledger_update(struct ledger *ledger, const struct gap_note *gap);

/* Without memory the batch gets only their sum. */
void ledger_move_to(struct ledger *ledger, struct batch *batch);
