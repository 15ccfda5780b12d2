#include "lib/process/record_queue.h"

struct queued_record {
    struct process_record record;
    uint64_t arrival; /* breaks ties */
    char *text;       /* the record's, unless that is empty */
};

static void mark_loss(struct record_queue *queue, uint64_t time)
{
    if (queue->lost_at == 0)
        queue->lost_at = time;
}

void record_queue_add(struct record_queue *queue, const struct process_record *record)
{
    struct queued_record queued = {*record, queue->arrivals++,
                                   *record->text ? strdup(record->text) : NULL};
    queued.record.text = queued.text ? queued.text : "";
    queue->is_sorted = false;
    if ((*record->text && !queued.text) || !ARRAY_PUSH(&queue->records, queued)) {
        free(queued.text);
        mark_loss(queue, record->time);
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
    struct queued_record *records = queue->records.items;
    if (!queue->is_sorted && records) {
        queue->records.count -= queue->applied;
        memmove(records, records + queue->applied, queue->records.count * sizeof *records);
        ARRAY_SORT(&queue->records, compare_times);
        queue->applied = 0;
        queue->is_sorted = true;
    }
    process_table_begin_round(table);
    for (; records && queue->applied < queue->records.count; queue->applied++) {
        struct queued_record *queued = &records[queue->applied];
        if (queued->record.time >= until)
            return;
        if (queued->record.type == PROCESS_RECORDS_LOST)
            mark_loss(queue, queued->record.time);
        else
            process_table_apply(table, &queued->record);
        free(TAKE_POINTER(queued->text));
    }
    record_queue_release(queue);
}

void record_queue_release(struct record_queue *queue)
{
    ARRAY_FOR_EACH(queued, &queue->records)
        free(queued->text);
    ARRAY_FREE(&queue->records);
    queue->applied = 0;
}
