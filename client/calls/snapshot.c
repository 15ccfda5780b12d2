#include "client/calls/snapshot.h"

#include <errno.h>

#include "client/read/segment_state.h"
#include "lib/base/clock.h"

#define MAX_TRACKS 8192

static struct track *find_track(struct snapshot *snapshot, const struct event *event,
                                const struct trace_note *note)
{
    ARRAY_FOR_EACH(track, &snapshot->tracks)
        if (track->cpu == note->cpu && (note->cpu != NO_CPU || track->tid == note->tid))
            return track;
    const struct track track = {.event = event, .cpu = note->cpu, .tid = note->tid};
    if (snapshot->tracks.count == MAX_TRACKS || !ARRAY_PUSH(&snapshot->tracks, track))
        return NULL;
    return &snapshot->tracks.items[snapshot->tracks.count - 1];
}

static int add_trace(struct snapshot *snapshot, const struct trace_note *note)
{
    const struct origin *const origin = snapshot->segment->origin;
    if ((size_t)note->event >= origin->stream->events.count ||
        !origin->events[note->event]->is_selected)
        return 0;
    struct track *const track = find_track(snapshot, origin->events[note->event], note);
    if (!track)
        return -ENOMEM;
    if (note->data.size == 0)
        return ARRAY_PUSH(&track->runs, (struct trace_run){note->tid, note->until}) ? 0 : -ENOMEM;

    track->tid = note->tid;
    if (!ARRAY_RESERVE(&track->pieces, 1))
        return -ENOMEM;
    struct trace_piece *const pieces = track->pieces.items;
    const size_t count = track->pieces.count;
    if (count == 0 || pieces[count - 1].position + pieces[count - 1].data.size != note->position)
        pieces[track->pieces.count++] = (struct trace_piece){note->position, note->from, {0}};
    struct buffer *const data = &pieces[track->pieces.count - 1].data;
    buffer_put(data, note->data.data, note->data.size);
    return data->failed ? -ENOMEM : 0;
}

static int add_note(void *context, const struct note *note)
{
    struct snapshot *snapshot = context;
    if (note->type == NOTE_TRACE)
        return add_trace(snapshot, &note->trace);
    const bool is_kept = note->type == NOTE_CODE ? ARRAY_PUSH(&snapshot->code, note->code)
                                                 : ARRAY_PUSH(&snapshot->clocks, note->clock);
    return is_kept ? 0 : -ENOMEM;
}

static int compare_clocks(const void *left, const void *right)
{
    return COMPARE(((const struct clock_note *)left)->ticks,
                   ((const struct clock_note *)right)->ticks);
}

static int compare_runs(const void *left, const void *right)
{
    return COMPARE(((const struct trace_run *)left)->until,
                   ((const struct trace_run *)right)->until);
}

int snapshot_load(struct snapshot *snapshot, const struct segment *segment)
{
    snapshot->segment = segment;
    int result = segment_visit_notes(segment, NOTE_TRACE, add_note, snapshot);
    if (result == 0 && snapshot->tracks.count > 0)
        result = segment_visit_notes(segment, NOTE_CODE, add_note, snapshot);
    if (result == 0 && snapshot->tracks.count > 0)
        result = segment_visit_notes(segment, NOTE_CLOCK, add_note, snapshot);
    ARRAY_SORT(&snapshot->clocks, compare_clocks);
    ARRAY_FOR_EACH(track, &snapshot->tracks)
        ARRAY_SORT(&track->runs, compare_runs);
    return result;
}

void snapshot_release(struct snapshot *snapshot)
{
    ARRAY_FOR_EACH(track, &snapshot->tracks) {
        ARRAY_FOR_EACH(piece, &track->pieces)
            buffer_free(&piece->data);
        ARRAY_FREE(&track->pieces);
        ARRAY_FREE(&track->runs);
    }
    ARRAY_FREE(&snapshot->tracks);
    ARRAY_FREE(&snapshot->code);
    ARRAY_FREE(&snapshot->clocks);
}

uint64_t snapshot_time(const struct snapshot *snapshot, uint64_t ticks, uint64_t otherwise)
{
    if (ticks == 0 || snapshot->clocks.count < 2)
        return otherwise;
    const struct clock_note *before = snapshot->clocks.items;
    const struct clock_note *after = before + snapshot->clocks.count - 1;
    while (after - before > 1) {
        const struct clock_note *const middle = before + (after - before) / 2;
        *(middle->ticks <= ticks ? &before : &after) = middle;
    }
    if (after->ticks == before->ticks || after->time < before->time)
        return otherwise;
    const double rate =
        (double)(after->time - before->time) / (double)(after->ticks - before->ticks);
    const double distance = rate * (double)(MAX(ticks, before->ticks) - MIN(ticks, before->ticks));
    if (distance >= (double)INT64_MAX)
        return otherwise;
    return ticks < before->ticks ? time_subtract(before->time, (uint64_t)distance)
                                 : time_add(before->time, (uint64_t)distance);
}

struct code_window snapshot_code(const struct snapshot *snapshot, int32_t pid, uint64_t address,
                                 uint64_t time)
{
    const struct mapping_note *const mapping =
        segment_mapping(snapshot->segment, pid, address, time);
    if (!mapping)
        return (struct code_window){0};
    const uint64_t into_mapping = address - mapping->start;
    const uint64_t offset = into_mapping + mapping->offset;
    ARRAY_FOR_EACH(code, &snapshot->code) {
        const uint64_t into_code = offset - code->offset;
        if (code->module != mapping->module || into_code >= code->data.size)
            continue;
        const uint64_t back = MIN(into_code, into_mapping);
        const uint64_t ahead = MIN(code->data.size - into_code, mapping->size - into_mapping);
        return (struct code_window){address - back,
                                    {code->data.data + into_code - back, (size_t)(back + ahead)}};
    }
    return (struct code_window){0};
}
