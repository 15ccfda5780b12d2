#include "daemon/background.h"

#include <stdlib.h>

#include "daemon/loop.h"
#include "daemon/own_work.h"

struct background {
    struct queue *finished;
    struct event *has_finished;
    size_t tasks;
    uint64_t busy_since;
};

void background_wait(struct background *background, uint64_t patience)
{
    while (background && background->tasks > 0) {
        const uint64_t deadline = patience ? time_add(background->busy_since, patience) : 0;
        struct background_task *task = (void *)queue_pop(background->finished, deadline);
        if (!task)
            return;
        if (task->has_thread)
            pthread_join(task->thread, NULL);
        background->tasks--;
        task->done(task->context);
    }
}

static void on_finished(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    background_wait(context, 0);
}

struct background *background_new(struct event_base *base)
{
    struct background *background = calloc(1, sizeof *background);
    if (background && (background->finished = queue_new(SIZE_MAX)) &&
        (background->has_finished = event_new(base, -1, 0, on_finished, background)))
        return background;
    background_free(background);
    return NULL;
}

void background_free(struct background *background)
{
    if (!background)
        return;
    loop_free_event(background->has_finished);
    queue_free(background->finished);
    free(background);
}

static void run_task(struct background_task *task)
{
    struct background *background = task->background;
    task->work(task->context);
    queue_push(background->finished, &task->item, 0);
    event_active(background->has_finished, 0, 0);
}

static void *run_thread(void *task)
{
    own_work_begin_thread("perftaped-task");
    run_task(task);
    return NULL;
}

void background_run(struct background *background, struct background_task *task)
{
    if (background->tasks++ == 0)
        background->busy_since = clock_now();
    task->background = background;
    task->has_thread = pthread_create(&task->thread, NULL, run_thread, task) == 0;
    if (!task->has_thread)
        run_task(task);
}
