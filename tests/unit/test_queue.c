#define UNIT_SUITE "queue"

#include <pthread.h>

#include "lib/base/clock.h"
#include "lib/base/queue.h"
#include "tests/unit/unit.h"

enum {
    ITEMS = 2000,
    LIMIT = 10,
};

static struct queue_item items[ITEMS];

static void *produce(void *queue)
{
    for (size_t i = 0; i < ITEMS; i++) {
        queue_wait_for_room(queue, TIME_NEVER);
        queue_push(queue, &items[i], 1);
    }
    queue_close(queue);
    return NULL;
}

UNIT_TEST(items_cross_threads_in_order)
{
    struct queue *queue = queue_new(LIMIT);
    pthread_t producer;
    ck_assert_int_eq(pthread_create(&producer, NULL, produce, queue), 0);
    for (size_t i = 0; i < ITEMS; i++)
        UNIT_REQUIRE(queue_pop(queue, TIME_NEVER) == &items[i]);
    ck_assert_ptr_null(queue_pop(queue, TIME_NEVER));
    ck_assert(queue_is_finished(queue));
    pthread_join(producer, NULL);
    queue_free(queue);
}

UNIT_TEST(a_queue_is_full_by_weight_and_a_wake_is_not_lost)
{
    struct queue *queue = queue_new(LIMIT);
    queue_push(queue, &items[0], LIMIT - 1);
    ck_assert(queue_has_room(queue));
    queue_push(queue, &items[1], 1);
    ck_assert(!queue_wait_for_room(queue, clock_now() + MILLISECOND));
    queue_wake(queue);
    ck_assert_ptr_eq(queue_pop(queue, 0), &items[0]);
    ck_assert(queue_has_room(queue));
    ck_assert_ptr_eq(queue_pop(queue, 0), &items[1]);
    ck_assert_ptr_null(queue_pop(queue, TIME_NEVER));
    queue_free(queue);
}
