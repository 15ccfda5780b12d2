/* Sums a recorder's counts over all its runs, and keeps its recent rates. A zeroed meter is empty.
 */
#pragma once

#include <jansson.h>

#include "daemon/recorder/recorder_run.h"
#include "daemon/store/store.h"
#include "lib/base/clock.h"
#include "lib/base/dictionary.h"

#define METER_HISTORY 6

struct meter_point {
    uint64_t time;
    uint64_t samples;
    uint64_t bytes;
};

struct meter {
    struct recorder_run_statistics ended; /* of the runs that have stopped */
    struct dictionary event_names;
    ARRAY(struct event_statistics) ended_events; /* by the numbers of their names */
    struct meter_point history[METER_HISTORY];
    size_t measurements;
};

void meter_release(struct meter *meter);

/* Adds the counts of a run that has stopped. */
void meter_add_run(struct meter *meter, struct recorder_run *stopped);

/* In these, `running` may be NULL. */
void meter_measure(struct meter *meter, struct recorder_run *running,
                   const struct store_status *store);
uint64_t meter_lost(const struct meter *meter, struct recorder_run *running,
                    const struct store_status *store);
/* The counts and rates of a RecorderStatus. NULL without memory. */
json_t *meter_status(const struct meter *meter, struct recorder_run *running,
                     const struct store_status *store);
