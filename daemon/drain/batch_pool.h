/* The pool holds a lane's batches. Only batch_release is for other threads. */
#pragma once

#include "lib/segment/batch.h"

#define BATCH_POOL_SIZE 32

/* `on_release` is called, on the releasing thread, when a batch returns after a refusal. */
struct batch_pool *batch_pool_new(void (*on_release)(void *context), void *context);
/* Takes NULL. No other thread may still hold a batch. */
void batch_pool_free(struct batch_pool *pool);

/* An empty batch, or NULL unless `spare` more would be left. */
struct batch *batch_pool_take(struct batch_pool *pool, size_t spare);
size_t batch_pool_available(struct batch_pool *pool);

/* Gives the batch back to its lane. Any thread may call it, until annotator_free returns. */
void batch_release(struct batch *batch);
