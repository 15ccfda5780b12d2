/* Process records from all CPUs, held until they can be applied in order. Zeroed when empty. */
#pragma once

#include "daemon/process/process_table.h"

struct queued_record {
    struct process_record record;
    uint64_t arrival; /* breaks ties */
    char *text;
};

struct record_queue {
    ARRAY(struct queued_record) records;
    uint64_t arrivals;
    uint64_t lost_at; /* the earliest loss that /proc has not been read for, or 0 */
};

/* Copies the batch's records. Those that find no memory count as lost. */
void record_queue_add(struct record_queue *queue, const struct batch *batch);
/* Applies and removes the records before that time. */
void record_queue_apply(struct record_queue *queue, uint64_t until, struct process_table *table);
void record_queue_release(struct record_queue *queue);
