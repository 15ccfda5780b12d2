#include "daemon/store/request.h"

#include <errno.h>

#include "daemon/store/desk.h"
#include "lib/base/clock.h"

#define NOW_ALLOWANCE (200 * MILLISECOND)

DEFINE_CLEANUP(struct request *, request_free)

void request_free(struct request *request)
{
    gathering_release(&request->gathering);
    text_list_release(&request->words);
    snapshot_free(request->outcome.snapshot);
    ARRAY_FREE(&request->recordings);
    text_list_release(&request->texts);
    free(request);
}

void request_abandon(struct request *request)
{
    if (request)
        request->is_abandoned = true;
}

/* Copies the recording's texts, since holdings and pins may go before the callback comes. */
static int report(struct request *request, struct listed_recording recording,
                  const struct holding *holding, enum holding_state state)
{
    const struct holding_path path =
        holding->path ? holding_path(holding, state) : (struct holding_path){""};
    recording.path = holding->path ? path.text + strlen(holding->root->path) + 1 : "";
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

static int report_holding(struct request *request, const struct gathered *item)
{
    const struct holding *holding = item->holding;
    const struct holding_contents *contents = &item->contents;
    const struct listed_recording recording = {
        .state = holding->place == PLACE_MEMORY      ? RECORDING_IN_MEMORY
                 : contents->state == HOLDING_SEALED ? RECORDING_FINISHED
                                                     : RECORDING_OPEN,
        .recorder = item->recorder,
        .bytes = contents->size,
        .samples = contents->samples,
        .from_wall = (int64_t)contents->from + holding->era.wall_offset,
        .until_wall = (int64_t)contents->until + holding->era.wall_offset};
    return report(request, recording, holding, contents->state);
}

static int report_pin(struct request *request, const struct pin *pin)
{
    const struct listed_recording recording = {.state = RECORDING_PINNED,
                                               .bytes = pin->summary.bytes,
                                               .samples = pin->summary.samples,
                                               .from_wall = pin->summary.from_wall,
                                               .until_wall = pin->summary.until_wall,
                                               .pin = pin_get_label(pin)};
    return report(request, recording, pin->holding, HOLDING_SEALED);
}

static int compare_by_age(const void *left_item, const void *right_item)
{
    const struct gathered *left = left_item, *right = right_item;
    const int by_time = COMPARE((int64_t)left->contents.from + left->holding->era.age_offset,
                                (int64_t)right->contents.from + right->holding->era.age_offset);
    const bool is_same_recorder = text_equal(left->recorder, right->recorder);
    return by_time || !is_same_recorder ? by_time
                                        : COMPARE(left->holding->number, right->holding->number);
}

static int serve_list(struct request *request, struct pins *pins)
{
    struct gathering *gathering = &request->gathering;
    int result = gathering_collect(gathering, &request->outcome.error);
    ARRAY_SORT(&gathering->items, compare_by_age);
    ARRAY_FOR_EACH(item, &gathering->items)
        if (result == 0 && (item->contents.state != HOLDING_SEALED ||
                            !holding_is_missing(item->holding, HOLDING_SEALED)))
            result = report_holding(request, item);
    pins_refresh(pins);
    ARRAY_FOR_EACH(pin, &pins->all)
        if (result == 0 && gathering->recorders.count == 0 &&
            pin->summary.from_wall <= gathering->until.wall &&
            pin->summary.until_wall >= gathering->since.wall)
            result = report_pin(request, pin);
    return result;
}

static int serve_rotate(struct request *request, struct pins *pins)
{
    (void)pins;
    if (request->gathering.is_incomplete)
        return error_set(&request->outcome.error, -ETIMEDOUT,
                         "the files were not finished in time: is the disk stalled?");
    int result = gathering_collect(&request->gathering, &request->outcome.error);
    ARRAY_FOR_EACH(item, &request->gathering.items)
        if (result == 0 && item->contents.sealed_at >= request->made_at)
            result = report_holding(request, item);
    return result;
}

static int serve_fetch(struct request *request, struct pins *pins)
{
    (void)pins;
    struct outcome *outcome = &request->outcome;
    const int result = gathering_collect(&request->gathering, &outcome->error);
    return result < 0 ? result
                      : gathering_make_snapshot(&request->gathering, NULL, &outcome->snapshot,
                                                &outcome->error);
}

static int hand_over_pin(struct request *request, const struct pin *pin)
{
    request->outcome.snapshot = pin_make_snapshot(pin);
    return request->outcome.snapshot ? report_pin(request, pin)
                                     : error_no_memory(&request->outcome.error);
}

static int serve_pin(struct request *request, struct pins *pins)
{
    struct gathering *gathering = &request->gathering;
    struct error *error = &request->outcome.error;
    char *const *words = request->words.items;
    const struct pin_label label = {words[0], words[1], words[2], request->is_automatic};
    const struct mark_note mark = {
        .time = request->made_at,
        .from = gathering_place(gathering, gathering->since, &gathering->era),
        .until = request->due,
        .is_automatic = label.is_automatic,
        .name = label.name,
        .id = label.id,
        .text = label.note};
    CLEANUP(snapshot_free_pointer) struct snapshot *snapshot = NULL;
    int result = gathering_collect(gathering, error);
    if (result == 0)
        result = gathering_make_snapshot(gathering, &mark, &snapshot, error);
    struct storage_status status;
    storage_get_status(gathering->storage, &status);
    pins_refresh(pins);
    if (result == 0)
        result = pins_add(pins, snapshot, &label, status.pin_quota, error);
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

struct request_kind {
    int (*serve)(struct request *request, struct pins *pins);
    enum request_need need;
    bool is_read_only;
};

static struct request *prepare(struct storage *storage, struct request_kind kind,
                               const struct selection *selection, request_callback *done,
                               void *context)
{
    CLEANUP(request_free_pointer) struct request *request = calloc(1, sizeof *request);
    if (!request)
        return NULL;
    request->serve = kind.serve;
    request->need = kind.need;
    request->is_read_only = kind.is_read_only;
    request->due = request->made_at = clock_now();
    request->done = done;
    request->context = context;
    request->gathering = (struct gathering){.storage = storage,
                                            .since = selection ? selection->since : MOMENT_FIRST,
                                            .until = selection ? selection->until : MOMENT_LAST,
                                            .era = storage_era_now(storage)};
    /* "Until now" means until the cut: an untimed sample's estimate may fall after the request. */
    struct gathering *gathering = &request->gathering;
    const uint64_t until = gathering_place(gathering, gathering->until, &gathering->era);
    if (gathering->until.is_relative && until <= request->made_at + MILLISECOND &&
        until >= time_subtract(request->made_at, NOW_ALLOWANCE))
        gathering->until = MOMENT_LAST;
    for (size_t i = 0; selection && i < selection->recorder_count; i++)
        if (!text_list_add(&request->gathering.recorders, "%s", selection->recorders[i]))
            return NULL;
    return TAKE_POINTER(request);
}

static struct request *submit(struct request *request, const char *const *words, size_t word_count)
{
    for (size_t i = 0; request && i < word_count; i++)
        if (!text_list_add(&request->words, "%s", words[i] ? words[i] : ""))
            request_free(TAKE_POINTER(request));
    if (request)
        desk_submit(request->gathering.storage->desk, request);
    return request;
}

struct request *request_list(struct storage *storage, const struct selection *selection,
                             request_callback *done, void *context)
{
    const struct request_kind kind = {serve_list, NEED_NOTHING, true};
    return submit(prepare(storage, kind, selection, done, context), NULL, 0);
}

struct request *request_rotate(struct storage *storage, const struct selection *selection,
                               request_callback *done, void *context)
{
    const struct request_kind kind = {serve_rotate, NEED_ROTATION, false};
    const struct selection current = {{(int64_t)clock_read(CLOCK_REALTIME), true},
                                      MOMENT_LAST,
                                      selection->recorders,
                                      selection->recorder_count};
    return submit(prepare(storage, kind, &current, done, context), NULL, 0);
}

struct request *request_fetch(struct storage *storage, const struct selection *selection,
                              request_callback *done, void *context)
{
    const struct request_kind kind = {serve_fetch, NEED_CUT, true};
    struct request *request = prepare(storage, kind, selection, done, context);
    /* After a step of the clock, an absolute time may lie anywhere in the open segment. */
    if (request && selection->until.is_relative) {
        const struct gathering *gathering = &request->gathering;
        const uint64_t until = gathering_place(gathering, gathering->until, &gathering->era);
        request->due = MIN(request->due, until);
    }
    return submit(request, NULL, 0);
}

struct request *request_pin(struct storage *storage, const struct selection *selection,
                            const struct pin_label *label, request_callback *done, void *context)
{
    const struct request_kind kind = {serve_pin, NEED_CUT, false};
    struct request *request = prepare(storage, kind, selection, done, context);
    if (!request)
        return NULL;
    const struct gathering *gathering = &request->gathering;
    if (gathering->until.wall != INT64_MAX)
        request->due = gathering_place(gathering, gathering->until, &gathering->era);
    request->is_automatic = label->is_automatic;
    return submit(request, (const char *const[]){label->name, label->id, label->note}, 3);
}

struct request *request_fetch_pin(struct storage *storage, const char *pin, request_callback *done,
                                  void *context)
{
    const struct request_kind kind = {serve_fetch_pin, NEED_NOTHING, true};
    return submit(prepare(storage, kind, NULL, done, context), &pin, 1);
}

struct request *request_unpin(struct storage *storage, const char *pin, request_callback *done,
                              void *context)
{
    const struct request_kind kind = {serve_unpin, NEED_NOTHING, false};
    return submit(prepare(storage, kind, NULL, done, context), &pin, 1);
}
