/* The gaps that a lane has not handed over yet. Like gaps that are close together become one. */
#pragma once

#include "lib/base/map.h"
#include "lib/segment/batch.h"

/* A zeroed ledger is empty. */
struct ledger {
    ARRAY(struct gap_note) gaps;
    ARRAY(struct gap_note) lasting; /* each from where the last batch left it */
    struct map latest;              /* by cause, CPU and event */
    struct gap_note overflow;       /* sums those that found no memory */
    bool has_dropped_gap;           /* so did one that counts no samples */
};

void ledger_release(struct ledger *ledger);

/* It cannot fail. The cause must be static text. */
void ledger_add(struct ledger *ledger, const struct gap_note *gap);

/*
 * The same, for a gap that may last. One that runs until TIME_NEVER goes into every batch and
 * segment, until a like gap gives its end. Like gaps that come meanwhile add their counts.
 */
void ledger_update(struct ledger *ledger, const struct gap_note *gap);

/* Without memory the batch gets only their sum. */
void ledger_move_to(struct ledger *ledger, struct batch *batch);
