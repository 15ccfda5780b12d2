#include "daemon/drain/batch_pool.h"

#include <pthread.h>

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
        batch_free_memory(&pool->batches[i]);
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
    batch_clear(batch);

    pthread_mutex_lock(&pool->lock);
    if (pool->warm_count < WARM_BATCHES) {
        pool->warm_count++;
        push(&pool->warm, batch);
    } else {
        batch_free_memory(batch);
        push(&pool->cold, batch);
    }
    pool->available++;
    const bool is_awaited = pool->has_refused;
    pool->has_refused = false;
    pthread_mutex_unlock(&pool->lock);

    if (is_awaited)
        pool->on_release(pool->context);
}
