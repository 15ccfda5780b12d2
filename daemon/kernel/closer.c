#include "daemon/kernel/closer.h"

#include <pthread.h>

#include "daemon/own_work.h"

#define MAX_CLOSED_IN_PLACE 64

/* The list ends with NULL. */
static void *close_all(void *list)
{
    own_work_begin_thread("perftaped-close");
    for (struct kernel_event **event = list; *event; event++)
        kernel_event_close(*event);
    free(list);
    return NULL;
}

void closer_close(struct kernel_event *const *events, size_t count)
{
    void *const list =
        count > MAX_CLOSED_IN_PLACE ? calloc(count + 1, sizeof(struct kernel_event *)) : NULL;
    pthread_t thread;
    if (list) {
        memcpy(list, (const void *)events, count * sizeof(struct kernel_event *));
        if (pthread_create(&thread, NULL, close_all, list) == 0) {
            pthread_detach(thread);
            return;
        }
        free(list);
    }
    for (size_t i = 0; i < count; i++)
        kernel_event_close(events[i]);
}
