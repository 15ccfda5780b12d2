#include "daemon/store/desk.h"

#include <errno.h>
#include <event2/event.h>

#include "daemon/loop.h"
#include "daemon/own_work.h"
#include "lib/base/clock.h"

/* How long a request waits for a recorder, before it makes do without its newest samples. */
#define CUT_PATIENCE (10 * SECOND)

struct desk {
    struct storage *storage;
    struct queue *requests;
    struct queue *answers;
    struct event *answered; /* on the main loop */
    pthread_t thread;
    bool has_thread;
    bool awaits_progress; /* under the storage's lock */

    /* The thread's. */
    struct request *waiting;
    struct pins pins;
};

void desk_notice_progress(struct desk *desk)
{
    if (desk->awaits_progress)
        queue_wake(desk->requests);
}

static void publish_pins(struct desk *desk)
{
    LOCK_STORAGE(desk->storage);
    desk->storage->status.pins = desk->pins.all.count;
    desk->storage->status.pin_bytes = pins_size(&desk->pins);
}

static void answer(struct desk *desk, struct request *request)
{
    struct outcome *outcome = &request->outcome;
    if (outcome->code == 0 && !(request->is_read_only && request->is_abandoned))
        outcome->code = request->serve(request, &desk->pins);
    publish_pins(desk);
    gathering_release(&request->gathering);
    queue_push(desk->answers, &request->item, 0);
    event_active(desk->answered, 0, 0);
}

/* Asks for the cuts the first time, and says whether all have come. */
static bool await_cuts(struct request *request, uint64_t now)
{
    struct storage *storage = request->gathering.storage;
    bool is_complete = true;
    LOCK_STORAGE(storage);
    for (struct store *store = storage->stores; store; store = store->next) {
        if (!gathering_selects(&request->gathering, store) ||
            (request->need == NEED_ROTATION && store->config.mode == MODE_FLIGHT))
            continue;
        for (struct feed *feed = store->feeds; feed; feed = feed->next) {
            if (!request->cut_asked && request->need == NEED_ROTATION)
                feed->rotate_after = request->due = now;
            if (feed->ended_until >= request->due)
                continue;
            is_complete = false;
            if (!request->cut_asked && feed->request_cut)
                feed->request_cut(feed->context);
        }
    }
    request->cut_asked = request->cut_asked ? request->cut_asked : now;
    return is_complete;
}

/* When to look at it again, or 0 if it is ready. */
static uint64_t advance(struct desk *desk, struct request *request, bool is_ending)
{
    if (request->need == NEED_NOTHING || (request->is_read_only && request->is_abandoned))
        return 0;
    struct storage_status status;
    storage_get_status(desk->storage, &status);
    if (gathering_size(&request->gathering) <= status.pin_quota)
        request->outcome.code = gathering_collect(&request->gathering, &request->outcome.error);
    const uint64_t now = clock_now();
    if (request->outcome.code < 0 || is_ending)
        return 0;
    if (now < request->due)
        return request->due;
    if (await_cuts(request, now))
        return 0;
    request->gathering.is_incomplete = now >= request->cut_asked + CUT_PATIENCE;
    return request->gathering.is_incomplete ? 0 : request->cut_asked + CUT_PATIENCE;
}

static void set_awaits_progress(struct desk *desk, bool awaits_progress)
{
    LOCK_STORAGE(desk->storage);
    desk->awaits_progress = awaits_progress;
}

static uint64_t serve_waiting(struct desk *desk, bool is_ending)
{
    uint64_t deadline = TIME_NEVER;
    set_awaits_progress(desk, true);
    for (struct request **link = &desk->waiting, *request; (request = *link);) {
        const uint64_t due = advance(desk, request, is_ending);
        if (due) {
            deadline = MIN(deadline, due);
            link = &request->next_waiting;
        } else {
            *link = request->next_waiting;
            answer(desk, request);
        }
    }
    set_awaits_progress(desk, desk->waiting);
    return deadline;
}

static void *run_desk(void *context)
{
    struct desk *desk = context;
    own_work_begin_thread("perftaped-desk");
    uint64_t deadline = TIME_NEVER;
    for (bool is_ending = false; !is_ending; deadline = serve_waiting(desk, is_ending)) {
        struct request **link = &desk->waiting;
        while (*link)
            link = &(*link)->next_waiting;
        *link = (struct request *)queue_pop(desk->requests, deadline);
        is_ending = queue_is_finished(desk->requests);
    }
    return NULL;
}

static void call_back(evutil_socket_t unused, short what, void *context)
{
    (void)unused;
    (void)what;
    struct desk *desk = context;
    for (struct request *request; (request = (struct request *)queue_pop(desk->answers, 0));) {
        request->outcome.recordings = request->recordings.items;
        request->outcome.recording_count = request->recordings.count;
        if (!request->is_abandoned)
            request->done(request->context, &request->outcome);
        request_free(request);
    }
}

void desk_submit(struct desk *desk, struct request *request)
{
    if (desk->has_thread)
        queue_push(desk->requests, &request->item, 0);
    else
        answer(desk, request);
}

int desk_open(struct storage *storage, struct event_base *base, struct desk **opened,
              struct error *error)
{
    struct desk *desk = *opened = calloc(1, sizeof *desk);
    if (!desk)
        return error_no_memory(error);
    desk->storage = storage;
    desk->requests = queue_new(SIZE_MAX);
    desk->answers = queue_new(SIZE_MAX);
    desk->answered = event_new(base, -1, 0, call_back, desk);
    if (!desk->requests || !desk->answers || !desk->answered)
        return error_no_memory(error);
    int result = pins_load(&desk->pins, &storage->root, error);
    if (result < 0)
        return result;
    publish_pins(desk);
    if ((result = -pthread_create(&desk->thread, NULL, run_desk, desk)) < 0)
        return error_set_errno(error, result, "cannot start the thread that serves requests");
    desk->has_thread = true;
    return 0;
}

void desk_finish(struct desk *desk)
{
    if (!desk || !desk->answers)
        return;
    if (desk->has_thread) {
        queue_close(desk->requests);
        pthread_join(desk->thread, NULL);
        desk->has_thread = false;
    }
    call_back(-1, 0, desk);
}

void desk_free(struct desk *desk)
{
    if (!desk)
        return;
    loop_free_event(desk->answered);
    queue_free(desk->requests);
    queue_free(desk->answers);
    pins_release(&desk->pins);
    free(desk);
}
