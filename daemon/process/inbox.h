/* What other threads hand to the annotator's. Handing over neither fails nor waits. */
#pragma once

#include <pthread.h>

#include "daemon/symbols/job.h"

struct mail {
    struct batch *batches; /* oldest first, once taken */
    struct symbol_job *answers;
    bool wants_scan;
    bool is_closing; /* it stays set */
};

struct inbox {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct mail mail;
    bool awaits_names;
};

void inbox_init(struct inbox *inbox);
/* Frees the answers that are left. */
void inbox_release(struct inbox *inbox);

void inbox_put_batch(struct inbox *inbox, struct batch *batch);
/* A job's `deliver`, for a client that is an inbox. */
void inbox_put_answer(void *client, struct symbol_job *job);
void inbox_ask_for_scan(struct inbox *inbox);
void inbox_close(struct inbox *inbox);

/*
 * Waits until there is mail or the deadline comes. Without a deadline, names do not count as mail:
 * they go out with the next batch, which saves a wakeup.
 */
struct mail inbox_take(struct inbox *inbox, uint64_t deadline);
