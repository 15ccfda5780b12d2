/* A lane's batches, and how it fills one. Only batch_release is for other threads. */
#pragma once

#include "daemon/capture/batch.h"

#define BATCH_POOL_SIZE 32

/* `on_release` is called, on the releasing thread, when a batch returns after a refusal. */
struct batch_pool *batch_pool_new(void (*on_release)(void *context), void *context);
/* Takes NULL. No other thread may still hold a batch. */
void batch_pool_free(struct batch_pool *pool);

/* An empty batch, or NULL unless `spare` more would be left. */
struct batch *batch_pool_take(struct batch_pool *pool, size_t spare);
size_t batch_pool_available(struct batch_pool *pool);

/* Whether it holds so much beside its samples that it should be handed over. */
bool batch_is_heavy(const struct batch *batch);

/* Each is false, and leaves the batch as it was, without memory or once it is far too heavy. */
bool batch_add_record(struct batch *batch, const struct process_record *record, const char *text);
bool batch_add_note(struct batch *batch, const struct note *note);
