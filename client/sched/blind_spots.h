/* When the scheduler's events may be missing, so that nothing is measured across such a time. */
#pragma once

#include "client/sched/events.h"
#include "lib/base/map.h"

/* Zeroed for each boot. */
struct blind_spots {
    ARRAY(struct gap_note) ahead; /* that have not begun, the earliest last */
    struct map segments_seen;
    uint64_t recorded_until;
    uint64_t until;          /* of the latest that has begun, on any CPU */
    uint64_t all_cpus_until; /* of the latest on all of them */
    ARRAY(uint64_t) cpu_until;
};

void blind_spots_release(struct blind_spots *spots);

/* Takes each sample in order of time. */
int blind_spots_advance(struct blind_spots *spots, const struct sched_events *events,
                        const struct sample *sample);

/* Whether all events have been seen since that time: of one CPU, or with NO_CPU of every one. */
bool blind_spots_saw_all(const struct blind_spots *spots, int32_t cpu, uint64_t since);
