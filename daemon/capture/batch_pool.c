#include "daemon/capture/batch_pool.h"

#include <pthread.h>

#include "lib/base/quantity.h"

#define HEAVY_RECORDS 4096U
#define HEAVY_NOTES 4096U
#define HEAVY_BYTES MIB
#define MAX_RECORDS (16 * HEAVY_RECORDS)
#define MAX_TEXT_BYTES (4 * HEAVY_BYTES)
#define MAX_NOTES (64 * HEAVY_NOTES)
#define MAX_NOTE_BYTES (SEGMENT_MAX_NOTE_BYTES / 2)

/* Free batches beyond these give their memory back, so that a burst leaves nothing behind. */
#define WARM_BATCHES 2

struct batch_pool {
    pthread_mutex_t lock;
    struct batch *warm;
    struct batch *cold;
    size_t warm_count;
    size_t available;
    bool has_refused;
    void (*on_release)(void *context);
    void *context;
    struct batch batches[BATCH_POOL_SIZE];
};

static void empty_batch(struct batch *batch)
{
    ARRAY_FOR_EACH(copy, &batch->notes.copies)
        free(*copy);
    batch->notes.copies.count = 0;
    batch->notes.notes.count = 0;
    batch->notes.bytes_held = 0;
    batch->records.count = 0;
    stack_dumps_release(&batch->dumps);
    buffer_clear(&batch->texts);
    batch->ends_segment = batch->ends_stream = batch->has_samples = false;
}

static void free_batch_memory(struct batch *batch)
{
    empty_batch(batch);
    sample_block_release(&batch->samples);
    ARRAY_FREE(&batch->notes.copies);
    ARRAY_FREE(&batch->notes.notes);
    ARRAY_FREE(&batch->records);
    buffer_free(&batch->texts);
    *batch = (struct batch){.pool = batch->pool};
}

static void push(struct batch **stack, struct batch *batch)
{
    batch->item.next = (struct queue_item *)*stack;
    *stack = batch;
}

static struct batch *pop(struct batch **stack)
{
    struct batch *batch = *stack;
    *stack = (struct batch *)batch->item.next;
    return batch;
}

struct batch_pool *batch_pool_new(void (*on_release)(void *context), void *context)
{
    struct batch_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    pool->on_release = on_release;
    pool->context = context;
    pool->available = BATCH_POOL_SIZE;
    for (size_t i = 0; i < BATCH_POOL_SIZE; i++) {
        pool->batches[i].pool = pool;
        push(&pool->cold, &pool->batches[i]);
    }
    return pool;
}

void batch_pool_free(struct batch_pool *pool)
{
    if (!pool)
        return;
    for (size_t i = 0; i < BATCH_POOL_SIZE; i++)
        free_batch_memory(&pool->batches[i]);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

struct batch *batch_pool_take(struct batch_pool *pool, size_t spare)
{
    struct batch *batch = NULL;
    pthread_mutex_lock(&pool->lock);
    if (pool->available <= spare) {
        pool->has_refused = true;
    } else {
        pool->available--;
        pool->warm_count -= pool->warm != NULL;
        batch = pop(pool->warm ? &pool->warm : &pool->cold);
    }
    pthread_mutex_unlock(&pool->lock);
    return batch;
}

size_t batch_pool_available(struct batch_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    const size_t available = pool->available;
    pthread_mutex_unlock(&pool->lock);
    return available;
}

void batch_release(struct batch *batch)
{
    struct batch_pool *pool = batch->pool;
    empty_batch(batch);

    pthread_mutex_lock(&pool->lock);
    if (pool->warm_count < WARM_BATCHES) {
        pool->warm_count++;
        push(&pool->warm, batch);
    } else {
        free_batch_memory(batch);
        push(&pool->cold, batch);
    }
    pool->available++;
    const bool is_awaited = pool->has_refused;
    pool->has_refused = false;
    pthread_mutex_unlock(&pool->lock);

    if (is_awaited)
        pool->on_release(pool->context);
}

bool batch_is_heavy(const struct batch *batch)
{
    return batch->records.count >= HEAVY_RECORDS || batch->notes.notes.count >= HEAVY_NOTES ||
           batch->texts.size + batch->notes.bytes_held >= HEAVY_BYTES ||
           stack_dumps_weight(&batch->dumps) > HEAVY_BYTES;
}

/* Unlike buffer_put, a failure here does not spoil what the buffer holds. */
static bool append(struct buffer *buffer, const void *data, size_t size)
{
    const bool has_room = buffer_reserve(buffer, size);
    buffer->failed = false;
    if (has_room)
        buffer_put(buffer, data, size);
    return has_room;
}

bool batch_add_record(struct batch *batch, const struct process_record *record, const char *text)
{
    struct process_record placed = *record;
    placed.text = (uint32_t)batch->texts.size;
    const bool is_too_heavy =
        batch->records.count >= MAX_RECORDS || batch->texts.size >= MAX_TEXT_BYTES;
    if (is_too_heavy && record->type != PROCESS_RECORDS_LOST)
        return false;
    return ARRAY_RESERVE(&batch->records, 1) && append(&batch->texts, text, strlen(text) + 1) &&
           ARRAY_PUSH(&batch->records, placed);
}

static bool keep_copy(struct note_list *list, struct bytes *bytes)
{
    if (list->bytes_held + bytes->size > MAX_NOTE_BYTES || !ARRAY_RESERVE(&list->copies, 1))
        return false;
    void *copy = malloc(bytes->size);
    if (!copy)
        return false;
    bytes->data = memcpy(copy, bytes->data, bytes->size);
    list->copies.items[list->copies.count++] = copy;
    list->bytes_held += bytes->size;
    return true;
}

bool batch_add_note(struct batch *batch, const struct note *note)
{
    struct note_list *list = &batch->notes;
    if ((list->notes.count >= MAX_NOTES && note->type != NOTE_GAP) ||
        !ARRAY_RESERVE(&list->notes, 1))
        return false;
    struct note kept = *note;
    struct bytes *data = note->type == NOTE_TRACE  ? &kept.trace.data
                         : note->type == NOTE_CODE ? &kept.code.data
                                                   : NULL;
    if (data && data->size > 0 && !keep_copy(list, data))
        return false;
    return ARRAY_PUSH(&list->notes, kept);
}
