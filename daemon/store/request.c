#include "daemon/store/request.h"

#include <errno.h>
#include <event2/event.h>

#include "daemon/loop.h"
#include "daemon/own_work.h"
#include "lib/base/clock.h"
#include "lib/base/queue.h"

/* How long a request waits for a recorder, before it makes do without its newest samples. */
#define CUT_PATIENCE (10 * SECOND)
/* A window that ended less than this before the request is taken to end "now". */
#define NOW_ALLOWANCE (200 * MILLISECOND)

struct request;
typedef int request_server(struct request *request, struct pins *pins);

/* The worker's thread owns a request from its submission until it is answered. */
struct request {
    struct queue_item item;
    struct request *next_waiting;
    request_server *serve;
    enum writer_demand demand;

    uint64_t made_at;
    uint64_t due;       /* it waits for segments that end no earlier */
    uint64_t cut_asked; /* when the cuts were asked for, or 0 */
    struct file_selection files;
    text_list words; /* a pin's name, id and note; or the pin asked for */
    bool is_automatic;

    request_callback *done;
    void *context;
    struct outcome outcome;
    ARRAY(struct listed_recording) recordings;
    text_list texts; /* what those point to */
};

struct request_worker {
    struct store_set *stores;
    struct queue *requests;
    struct queue *answers;
    struct event *answered; /* on the main loop */
    pthread_t thread;
    bool has_thread;

    /* Only the thread uses these. */
    struct request *waiting;
    struct pins pins;
};

DEFINE_CLEANUP(struct request_worker *, request_worker_free)

static void request_free(struct request *request)
{
    file_selection_release(&request->files);
    text_list_release(&request->words);
    extract_free(request->outcome.extract);
    ARRAY_FREE(&request->recordings);
    text_list_release(&request->texts);
    free(request);
}

/* Copies the recording's texts, since files and pins may go before the callback comes. */
static int report(struct request *request, struct listed_recording recording,
                  const struct stored_file *file, enum file_state state)
{
    const struct stored_path path =
        file->path ? stored_path(file, state) : (struct stored_path){""};
    recording.path = file->path ? path.text + strlen(file->root->path) + 1 : "";
    const char **const texts[] = {&recording.recorder, &recording.path, &recording.pin.name,
                                  &recording.pin.id, &recording.pin.note};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (!text_list_add(&request->texts, "%s", *texts[i] ? *texts[i] : ""))
            return error_no_memory(&request->outcome.error);
        *texts[i] = request->texts.items[request->texts.count - 1];
    }
    return ARRAY_PUSH(&request->recordings, recording) ? 0
                                                       : error_no_memory(&request->outcome.error);
}

static int report_file(struct request *request, const struct selected_file *item)
{
    const struct stored_file *file = item->file;
    const struct file_contents *contents = &item->contents;
    const struct listed_recording recording = {
        .state = file->place == PLACE_MEMORY      ? RECORDING_IN_MEMORY
                 : contents->state == FILE_SEALED ? RECORDING_FINISHED
                                                  : RECORDING_OPEN,
        .recorder = item->recorder,
        .bytes = contents->size,
        .samples = contents->samples,
        .from_wall = (int64_t)contents->from + file->timebase.wall_offset,
        .until_wall = (int64_t)contents->until + file->timebase.wall_offset};
    return report(request, recording, file, contents->state);
}

static int report_pin(struct request *request, const struct pin *pin)
{
    const struct listed_recording recording = {.state = RECORDING_PINNED,
                                               .bytes = pin->summary.bytes,
                                               .samples = pin->summary.samples,
                                               .from_wall = pin->summary.from_wall,
                                               .until_wall = pin->summary.until_wall,
                                               .pin = pin_get_label(pin)};
    return report(request, recording, pin->file, FILE_SEALED);
}

static int compare_by_age(const void *left_item, const void *right_item)
{
    const struct selected_file *left = left_item, *right = right_item;
    const int by_time = COMPARE((int64_t)left->contents.from + left->file->timebase.age_offset,
                                (int64_t)right->contents.from + right->file->timebase.age_offset);
    const bool is_same_recorder = text_equal(left->recorder, right->recorder);
    return by_time || !is_same_recorder ? by_time
                                        : COMPARE(left->file->number, right->file->number);
}

static int serve_list(struct request *request, struct pins *pins)
{
    struct file_selection *files = &request->files;
    int result = file_selection_collect(files, &request->outcome.error);
    ARRAY_SORT(&files->items, compare_by_age);
    ARRAY_FOR_EACH(item, &files->items)
        if (result == 0 && (item->contents.state != FILE_SEALED ||
                            !stored_file_is_missing(item->file, FILE_SEALED)))
            result = report_file(request, item);
    pins_refresh(pins);
    ARRAY_FOR_EACH(pin, &pins->all)
        if (result == 0 && files->recorders.count == 0 &&
            pin->summary.from_wall <= files->until.wall &&
            pin->summary.until_wall >= files->since.wall)
            result = report_pin(request, pin);
    return result;
}

static int serve_rotate(struct request *request, struct pins *pins)
{
    (void)pins;
    if (request->files.is_incomplete)
        return error_set(&request->outcome.error, -ETIMEDOUT,
                         "the files were not finished in time: is the disk stalled?");
    int result = file_selection_collect(&request->files, &request->outcome.error);
    ARRAY_FOR_EACH(item, &request->files.items)
        if (result == 0 && item->contents.sealed_at >= request->made_at)
            result = report_file(request, item);
    return result;
}

static int serve_fetch(struct request *request, struct pins *pins)
{
    (void)pins;
    struct outcome *outcome = &request->outcome;
    return file_selection_make_extract(&request->files, NULL, &outcome->extract, &outcome->error);
}

static int hand_over_pin(struct request *request, const struct pin *pin)
{
    request->outcome.extract = pin_make_extract(pin);
    return request->outcome.extract ? report_pin(request, pin)
                                    : error_no_memory(&request->outcome.error);
}

static int serve_pin(struct request *request, struct pins *pins)
{
    struct file_selection *files = &request->files;
    struct error *error = &request->outcome.error;
    char *const *words = request->words.items;
    const struct pin_label label = {words[0], words[1], words[2], request->is_automatic};
    const struct mark_note mark = {.time = request->made_at,
                                   .from =
                                       file_selection_place(files, files->since, &files->timebase),
                                   .until = request->due,
                                   .is_automatic = label.is_automatic,
                                   .name = label.name,
                                   .id = label.id,
                                   .text = label.note};
    CLEANUP(extract_free_pointer) struct extract *extract = NULL;
    int result = file_selection_make_extract(files, &mark, &extract, error);
    struct store_set_status status;
    store_set_get_status(files->stores, &status);
    pins_refresh(pins);
    if (result == 0)
        result = pins_add(pins, extract, &label, status.pin_quota, error);
    return result < 0 ? result : hand_over_pin(request, &pins->all.items[pins->all.count - 1]);
}

static int refuse_unknown_pin(struct request *request)
{
    return error_set(&request->outcome.error, -ENOENT,
                     "no pin has the id or file '%.300s': 'perftape list' shows them",
                     request->words.items[0]);
}

static int serve_fetch_pin(struct request *request, struct pins *pins)
{
    pins_refresh(pins);
    for (size_t i = pins->all.count; i-- > 0;)
        if (pin_matches(&pins->all.items[i], request->words.items[0]))
            return hand_over_pin(request, &pins->all.items[i]);
    return refuse_unknown_pin(request);
}

static int serve_unpin(struct request *request, struct pins *pins)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < pins->all.count;) {
        if (!pin_matches(&pins->all.items[i], request->words.items[0]))
            i++;
        else if ((result = report_pin(request, &pins->all.items[i])) == 0)
            result = pins_delete(pins, i, &request->outcome.error);
    }
    return result == 0 && request->recordings.count == 0 ? refuse_unknown_pin(request) : result;
}

static void answer(struct request_worker *worker, struct request *request)
{
    if (request->outcome.code == 0)
        request->outcome.code = request->serve(request, &worker->pins);
    store_set_count_pins(worker->stores, worker->pins.all.count, pins_size(&worker->pins));
    file_selection_release(&request->files);
    queue_push(worker->answers, &request->item, 0);
    event_active(worker->answered, 0, 0);
}

/* Returns when to look at the request again, or 0 if it is ready to be served. */
static uint64_t advance(struct request_worker *worker, struct request *request, bool is_ending)
{
    if (request->demand == DEMAND_NOTHING)
        return 0;
    struct store_set_status status;
    store_set_get_status(worker->stores, &status);
    if (file_selection_size(&request->files) <= status.pin_quota)
        request->outcome.code = file_selection_collect(&request->files, &request->outcome.error);
    const uint64_t now = clock_now();
    if (request->outcome.code < 0 || is_ending)
        return 0;
    if (now < request->due)
        return request->due;
    const bool asks = !request->cut_asked;
    if (asks) {
        request->cut_asked = now;
        request->due = request->demand == DEMAND_ROTATION ? now : request->due;
    }
    if (writer_has_reached(store_set_writer(worker->stores), &request->files.recorders,
                           request->due, request->demand, asks))
        return 0;
    request->files.is_incomplete = now >= request->cut_asked + CUT_PATIENCE;
    return request->files.is_incomplete ? 0 : request->cut_asked + CUT_PATIENCE;
}

static uint64_t serve_waiting(struct request_worker *worker, bool is_ending)
{
    uint64_t deadline = TIME_NEVER;
    writer_watch(store_set_writer(worker->stores), worker->requests);
    for (struct request **link = &worker->waiting, *request; (request = *link);) {
        const uint64_t due = advance(worker, request, is_ending);
        if (due) {
            deadline = MIN(deadline, due);
            link = &request->next_waiting;
        } else {
            *link = request->next_waiting;
            answer(worker, request);
        }
    }
    writer_watch(store_set_writer(worker->stores), worker->waiting ? worker->requests : NULL);
    return deadline;
}

static void *run(void *context)
{
    struct request_worker *worker = context;
    own_work_begin_thread("perftaped-desk");
    uint64_t deadline = TIME_NEVER;
    for (bool is_ending = false; !is_ending; deadline = serve_waiting(worker, is_ending)) {
        struct request **link = &worker->waiting;
        while (*link)
            link = &(*link)->next_waiting;
        *link = (struct request *)queue_pop(worker->requests, deadline);
        is_ending = queue_is_finished(worker->requests);
    }
    return NULL;
}

static void call_back(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct request_worker *worker = context;
    for (struct request *request; (request = (struct request *)queue_pop(worker->answers, 0));) {
        request->outcome.recordings = request->recordings.items;
        request->outcome.recording_count = request->recordings.count;
        request->done(request->context, &request->outcome);
        request_free(request);
    }
}

int request_worker_new(struct store_set *stores, struct event_base *base,
                       struct request_worker **made, struct error *error)
{
    CLEANUP(request_worker_free_pointer) struct request_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return error_no_memory(error);
    worker->stores = stores;
    worker->requests = queue_new(SIZE_MAX);
    worker->answers = queue_new(SIZE_MAX);
    worker->answered = event_new(base, -1, 0, call_back, worker);
    if (!worker->requests || !worker->answers || !worker->answered)
        return error_no_memory(error);
    int result = pins_load(&worker->pins, store_set_root(stores), error);
    if (result < 0)
        return result;
    store_set_count_pins(worker->stores, worker->pins.all.count, pins_size(&worker->pins));
    if ((result = -pthread_create(&worker->thread, NULL, run, worker)) < 0)
        return error_set_errno(error, result, "cannot start the thread that serves requests");
    worker->has_thread = true;
    *made = TAKE_POINTER(worker);
    return 0;
}

void request_worker_finish(struct request_worker *worker)
{
    if (!worker || !worker->answers)
        return;
    if (worker->has_thread) {
        queue_close(worker->requests);
        pthread_join(worker->thread, NULL);
        worker->has_thread = false;
    }
    call_back(-1, 0, worker);
}

void request_worker_free(struct request_worker *worker)
{
    if (!worker)
        return;
    request_worker_finish(worker);
    loop_free_event(worker->answered);
    queue_free(worker->requests);
    queue_free(worker->answers);
    pins_release(&worker->pins);
    free(worker);
}

/* NULL without memory. `range` may be NULL. */
static struct request *prepare(struct request_worker *worker, request_server *serve,
                               enum writer_demand demand, const struct request_range *range,
                               request_callback *done, void *context)
{
    struct request *request = malloc(sizeof *request);
    if (!request)
        return NULL;
    const uint64_t now = clock_now();
    *request = (struct request){.serve = serve,
                                .demand = demand,
                                .made_at = now,
                                .due = now,
                                .done = done,
                                .context = context};
    struct file_selection *files = &request->files;
    *files = (struct file_selection){.stores = worker->stores,
                                     .since = range ? range->since : WALL_TIME_FIRST,
                                     .until = range ? range->until : WALL_TIME_LAST,
                                     .timebase = timebase_now(store_set_root(worker->stores))};
    /* "Until now" means until the cut: an untimed sample's estimate may fall after the request. */
    const uint64_t until = file_selection_place(files, files->until, &files->timebase);
    if (files->until.is_relative && until <= now + MILLISECOND &&
        until >= time_subtract(now, NOW_ALLOWANCE))
        files->until = WALL_TIME_LAST;
    for (size_t i = 0; request && range && i < range->recorder_count; i++)
        if (!text_list_add(&files->recorders, "%s", range->recorders[i]))
            request_free(TAKE_POINTER(request));
    return request;
}

static bool submit(struct request_worker *worker, struct request *request, const char *const *words,
                   size_t word_count)
{
    for (size_t i = 0; request && i < word_count; i++)
        if (!text_list_add(&request->words, "%s", words[i] ? words[i] : ""))
            request_free(TAKE_POINTER(request));
    if (!request)
        return false;
    if (worker->has_thread)
        queue_push(worker->requests, &request->item, 0);
    else
        answer(worker, request);
    return true;
}

bool request_list(struct request_worker *worker, const struct request_range *range,
                  request_callback *done, void *context)
{
    return submit(worker, prepare(worker, serve_list, DEMAND_NOTHING, range, done, context), NULL,
                  0);
}

bool request_rotate(struct request_worker *worker, const struct request_range *range,
                    request_callback *done, void *context)
{
    const struct request_range current = {{(int64_t)clock_read(CLOCK_REALTIME), true},
                                          WALL_TIME_LAST,
                                          range->recorders,
                                          range->recorder_count};
    return submit(worker, prepare(worker, serve_rotate, DEMAND_ROTATION, &current, done, context),
                  NULL, 0);
}

bool request_fetch(struct request_worker *worker, const struct request_range *range,
                   request_callback *done, void *context)
{
    struct request *request = prepare(worker, serve_fetch, DEMAND_CUT, range, done, context);
    /* After a step of the clock, an absolute time may lie anywhere in the open segment. */
    if (request && range->until.is_relative) {
        const struct file_selection *files = &request->files;
        const uint64_t until = file_selection_place(files, files->until, &files->timebase);
        request->due = MIN(request->due, until);
    }
    return submit(worker, request, NULL, 0);
}

bool request_pin(struct request_worker *worker, const struct request_range *range,
                 const struct pin_label *label, request_callback *done, void *context)
{
    struct request *request = prepare(worker, serve_pin, DEMAND_CUT, range, done, context);
    if (!request)
        return false;
    const struct file_selection *files = &request->files;
    if (files->until.wall != INT64_MAX)
        request->due = file_selection_place(files, files->until, &files->timebase);
    request->is_automatic = label->is_automatic;
    return submit(worker, request, (const char *const[]){label->name, label->id, label->note}, 3);
}

bool request_fetch_pin(struct request_worker *worker, const char *pin, request_callback *done,
                       void *context)
{
    return submit(worker, prepare(worker, serve_fetch_pin, DEMAND_NOTHING, NULL, done, context),
                  &pin, 1);
}

bool request_unpin(struct request_worker *worker, const char *pin, request_callback *done,
                   void *context)
{
    return submit(worker, prepare(worker, serve_unpin, DEMAND_NOTHING, NULL, done, context), &pin,
                  1);
}
