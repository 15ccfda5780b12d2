/*
 * Runs work that may wait for the disk, each task on a thread of its own, so that the main loop
 * goes on serving clients and the watchdog. Only the main thread calls these.
 */
#pragma once

#include <pthread.h>

#include "lib/base/queue.h"

struct background;
struct event_base;

/* The caller sets the last three members, and keeps the task until `done` is called. */
struct background_task {
    struct queue_item item;
    struct background *background;
    pthread_t thread;
    bool has_thread;

    void (*work)(void *context);
    void (*done)(void *context); /* on the main thread, and never within background_run */
    void *context;
};

/* NULL without memory. */
struct background *background_new(struct event_base *base);
/* Once no task is left. Takes NULL. */
void background_free(struct background *background);

/* It cannot fail: if there is no thread to be had, the caller's does the work. */
void background_run(struct background *background, struct background_task *task);

/* How long a stop or a reload waits for its task, before the main loop goes on without it. */
#define BACKGROUND_PATIENCE SECOND

/*
 * Finishes tasks until none is left, or until there have been some for as long as `patience`.
 * So a stalled disk costs that wait only once. Takes NULL.
 */
void background_wait(struct background *background, uint64_t patience);
