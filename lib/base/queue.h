/*
 * Hands items from any threads to one consumer, in order. An item holds its own link, so pushing
 * can neither fail nor block. The bound is kept by asking for room before making an item: a thread
 * that must not block calls queue_has_room, and one that may calls queue_wait_for_room.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The first member of whatever is queued. */
struct queue_item {
    struct queue_item *next;
    size_t weight;
};

struct queue;

/* It is full once its items weigh `limit`, in any unit. NULL without memory. */
struct queue *queue_new(size_t limit);
/* Items that are left stay the caller's: pop them first. */
void queue_free(struct queue *queue);

/* Takes no lock. */
bool queue_has_room(const struct queue *queue);
/* Deadlines are monotonic times: 0 does not wait, and TIME_NEVER has no limit. */
bool queue_wait_for_room(struct queue *queue, uint64_t deadline);
void queue_push(struct queue *queue, struct queue_item *item, size_t weight);

/* NULL at the deadline, after queue_wake, or once the queue is closed and empty. */
struct queue_item *queue_pop(struct queue *queue, uint64_t deadline);
/* Waits as queue_pop does, but takes nothing. Returns whether there is an item. */
bool queue_wait(struct queue *queue, uint64_t deadline);
/* Takes all that is there now, linked by `next`, without waiting. */
struct queue_item *queue_pop_all(struct queue *queue);
/* Makes the consumer's present or next wait end at once. */
void queue_wake(struct queue *queue);

/* Ends all waiting, for good. What was pushed can still be popped. */
void queue_close(struct queue *queue);
/* Closed and empty. */
bool queue_is_finished(struct queue *queue);
