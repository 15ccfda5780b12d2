/* How a drain accounts for what the kernel could not write, and for what it could not keep. */
#pragma once

#include "daemon/drain/drain.h"

/* An interval on one CPU. */
struct loss_span {
    int32_t cpu;
    uint64_t from;
    uint64_t until;
};

/* An exact count, of one event unless that is NO_EVENT. */
void loss_of_samples(struct drain *drain, const char *cause, struct loss_span span, int32_t event,
                     uint64_t count);
void loss_of_unknown_size(struct drain *drain, const char *cause, struct loss_span span,
                          int32_t event);
void loss_of_process_records(struct drain *drain, struct loss_span span);

/* The ring has been full since `from`. True if records were lost, or may have been. */
bool loss_check_ring(struct drain *drain, struct cpu_ring *ring, uint64_t from);

/*
 * Finds loss that no full ring announced, such as the periods of a clock whose timer fired late.
 * It interrupts the ring's CPU once for each producer.
 */
void loss_check_counts(struct drain *drain, struct cpu_ring *ring);

/* A LOST, LOST_SAMPLES, THROTTLE or UNTHROTTLE record, which entered the ring in `span`. */
void loss_read_record(struct drain *drain, struct cpu_ring *ring,
                      const struct perf_event_header *record, struct loss_span span);
