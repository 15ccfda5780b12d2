#include "daemon/control/store_calls.h"

#include <errno.h>

#include "lib/base/clock.h"

/* Well within the limit on a reply, whatever the paths and notes. */
#define MAX_LISTING_BYTES (VARLINK_MAX_REPLY / 2)

int range_of_call(const struct call *call, uint64_t default_length, struct request_range *range,
                  struct error *error)
{
    const int64_t now = (int64_t)clock_read(CLOCK_REALTIME);
    struct wall_time start = WALL_TIME_FIRST;
    if (default_length != TIME_NEVER) {
        start = wall_time_of(call->until, now, (struct wall_time){now, true});
        start.wall = wall_add(MIN(start.wall, now), -(int64_t)default_length);
    }
    *range = (struct request_range){
        .since = wall_time_of(call->since, now, start),
        .until = wall_time_of(call->until, now, WALL_TIME_LAST),
        .recorders = call->recorders.items,
        .recorder_count = call->recorders.count,
    };
    if (range->since.wall > range->until.wall)
        return error_set(error, -EINVAL, "the window ends before it begins");
    return 0;
}

static json_t *describe(const struct listed_recording *recording)
{
    static const char *const states[] = {[RECORDING_FINISHED] = "finished",
                                         [RECORDING_OPEN] = "open",
                                         [RECORDING_IN_MEMORY] = "memory"};
    json_auto_t *path = varlink_text(recording->path);
    json_auto_t *window = window_to_json(recording->from_wall, recording->until_wall);
    const json_int_t bytes = (json_int_t)recording->bytes;
    const json_int_t samples = (json_int_t)recording->samples;
    if (recording->state != RECORDING_PINNED) {
        json_auto_t *recorder = varlink_text(recording->recorder);
        return json_pack("{sO sO sI sI ss sO}", "recorder", recorder, "path", path, "bytes", bytes,
                         "samples", samples, "state", states[recording->state], "window", window);
    }
    const struct pin_label *pin = &recording->pin;
    json_auto_t *id = varlink_text(pin->id ? pin->id : "");
    json_auto_t *name = varlink_text(pin->name ? pin->name : "");
    json_auto_t *note = varlink_text(pin->note ? pin->note : "");
    return json_pack("{sO sO sO sb sO sI sI sO}", "id", id, "name", name, "note", note,
                     "is_automatic", pin->is_automatic, "path", path, "bytes", bytes, "samples",
                     samples, "window", window);
}

json_t *listing_to_json(const struct outcome *outcome)
{
    json_auto_t *files = json_array();
    json_auto_t *pins = json_array();
    size_t left = outcome->recording_count;
    for (size_t size = 0; left > 0 && size < MAX_LISTING_BYTES; left--) {
        const struct listed_recording *recording = &outcome->recordings[left - 1];
        json_auto_t *entry = describe(recording);
        if (json_array_insert(recording->state == RECORDING_PINNED ? pins : files, 0, entry) < 0)
            return NULL;
        size += json_dumpb(entry, NULL, 0, JSON_COMPACT);
    }
    return json_pack("{sO sO sI}", "files", files, "pins", pins, "left_out", (json_int_t)left);
}
