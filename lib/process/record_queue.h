/*
 * Each CPU's process records come in their own order. This queue holds them until they can be
 * applied to the process table in order of time. A zeroed queue is empty.
 */
#pragma once

#include "lib/process/process_table.h"

struct record_queue {
    ARRAY(struct queued_record) records;
    size_t applied; /* the first so many */
    uint64_t arrivals;
    bool is_sorted;
    uint64_t lost_at; /* the time of the earliest loss, until the caller clears it; or 0 */
};

/* Copies the record. Without memory, it counts as lost. */
void record_queue_add(struct record_queue *queue, const struct process_record *record);
/* Applies and removes the records before that time. */
void record_queue_apply(struct record_queue *queue, uint64_t until, struct process_table *table);
void record_queue_release(struct record_queue *queue);
