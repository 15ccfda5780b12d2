#include "lib/base/queue.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "lib/base/clock.h"
#include "lib/base/lock.h"

struct queue {
    size_t limit;
    atomic_size_t weight; /* changed under the lock */

    pthread_mutex_t lock;
    pthread_cond_t filled;
    pthread_cond_t emptied;
    struct queue_item *first;
    struct queue_item *last;
    bool is_woken;
    bool is_closed;
};

struct queue *queue_new(size_t limit)
{
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return NULL;
    queue->limit = limit;
    pthread_mutex_init(&queue->lock, NULL);

    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->filled, &monotonic);
    pthread_cond_init(&queue->emptied, &monotonic);
    pthread_condattr_destroy(&monotonic);
    return queue;
}

void queue_free(struct queue *queue)
{
    if (!queue)
        return;
    pthread_cond_destroy(&queue->filled);
    pthread_cond_destroy(&queue->emptied);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

/* False once the deadline has passed. */
static bool wait_until(struct queue *queue, pthread_cond_t *condition, uint64_t deadline)
{
    if (deadline == 0)
        return false;
    if (deadline == TIME_NEVER)
        return pthread_cond_wait(condition, &queue->lock) == 0;
    const struct timespec until = clock_deadline(deadline);
    return pthread_cond_timedwait(condition, &queue->lock, &until) == 0;
}

bool queue_has_room(const struct queue *queue)
{
    return atomic_load_explicit(&queue->weight, memory_order_relaxed) < queue->limit;
}

bool queue_wait_for_room(struct queue *queue, uint64_t deadline)
{
    if (queue_has_room(queue))
        return true;
    LOCK_SCOPE(&queue->lock);
    while (!queue_has_room(queue) && !queue->is_closed &&
           wait_until(queue, &queue->emptied, deadline))
        continue;
    return queue_has_room(queue);
}

void queue_push(struct queue *queue, struct queue_item *item, size_t weight)
{
    *item = (struct queue_item){.weight = weight};
    LOCK_SCOPE(&queue->lock);
    if (queue->first)
        queue->last->next = item;
    else
        queue->first = item;
    queue->last = item;
    queue->weight += weight;
    pthread_cond_signal(&queue->filled);
}

static bool wait_for_item(struct queue *queue, uint64_t deadline)
{
    while (!queue->first && !queue->is_woken && !queue->is_closed &&
           wait_until(queue, &queue->filled, deadline))
        continue;
    queue->is_woken &= queue->first != NULL;
    return queue->first;
}

bool queue_wait(struct queue *queue, uint64_t deadline)
{
    LOCK_SCOPE(&queue->lock);
    return wait_for_item(queue, deadline);
}

struct queue_item *queue_pop(struct queue *queue, uint64_t deadline)
{
    LOCK_SCOPE(&queue->lock);
    if (!wait_for_item(queue, deadline))
        return NULL;
    struct queue_item *item = queue->first;
    queue->first = item->next;
    queue->weight -= item->weight;
    pthread_cond_broadcast(&queue->emptied);
    return item;
}

struct queue_item *queue_pop_all(struct queue *queue)
{
    LOCK_SCOPE(&queue->lock);
    queue->weight = 0;
    pthread_cond_broadcast(&queue->emptied);
    return TAKE_POINTER(queue->first);
}

void queue_wake(struct queue *queue)
{
    LOCK_SCOPE(&queue->lock);
    queue->is_woken = true;
    pthread_cond_signal(&queue->filled);
}

void queue_close(struct queue *queue)
{
    LOCK_SCOPE(&queue->lock);
    queue->is_closed = true;
    pthread_cond_broadcast(&queue->filled);
    pthread_cond_broadcast(&queue->emptied);
}

bool queue_is_finished(struct queue *queue)
{
    LOCK_SCOPE(&queue->lock);
    return queue->is_closed && !queue->first;
}
