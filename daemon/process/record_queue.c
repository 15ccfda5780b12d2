#include "daemon/process/record_queue.h"

static void mark_loss(struct record_queue *queue, uint64_t time)
{
    if (queue->lost_at == 0)
        queue->lost_at = time;
}

void record_queue_add(struct record_queue *queue, const struct batch *batch)
{
    ARRAY_FOR_EACH(record, &batch->records) {
        const bool has_text = record->type == PROCESS_COMM || record->type == PROCESS_MMAP ||
                              record->type == PROCESS_KSYMBOL || record->type == PROCESS_CGROUP;
        const struct queued_record queued = {*record, queue->arrivals++,
                                             has_text ? strdup(batch_text(batch, record)) : NULL};
        if ((has_text && !queued.text) || !ARRAY_PUSH(&queue->records, queued)) {
            free(queued.text);
            mark_loss(queue, record->time);
        }
    }
}

static int compare_times(const void *left_pointer, const void *right_pointer)
{
    const struct queued_record *left = left_pointer, *right = right_pointer;
    return left->record.time != right->record.time ? COMPARE(left->record.time, right->record.time)
                                                   : COMPARE(left->arrival, right->arrival);
}

void record_queue_apply(struct record_queue *queue, uint64_t until, struct process_table *table)
{
    process_table_begin_round(table);
    ARRAY_SORT(&queue->records, compare_times);
    size_t kept = 0;
    ARRAY_FOR_EACH(queued, &queue->records) {
        if (queued->record.time >= until) {
            queue->records.items[kept++] = *queued;
            continue;
        }
        if (queued->record.type == PROCESS_RECORDS_LOST)
            mark_loss(queue, queued->record.time);
        else
            process_table_apply(table, &queued->record, queued->text);
        free(queued->text);
    }
    queue->records.count = kept;
    if (kept == 0)
        ARRAY_FREE(&queue->records);
}

void record_queue_release(struct record_queue *queue)
{
    ARRAY_FOR_EACH(queued, &queue->records)
        free(queued->text);
    ARRAY_FREE(&queue->records);
}
