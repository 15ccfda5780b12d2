#include "client/read/coverage.h"

#include "client/cli/text.h"
#include "lib/base/cleanup.h"

static int64_t to_wall(uint64_t time, int64_t wall_offset)
{
    return (int64_t)(time + (uint64_t)wall_offset);
}

void coverage_release(struct coverage *coverage)
{
    ARRAY_FREE(&coverage->gaps);
    ARRAY_FREE(&coverage->marks);
    ARRAY_FREE(&coverage->spans);
    *coverage = (struct coverage){0};
}

static int add_span(struct coverage *coverage, struct map *last_of_origin, struct span span)
{
    const uint32_t index = map_get(last_of_origin, span.origin->index, 0);
    struct span *last = index == MAP_MISSING ? NULL : &coverage->spans.items[index];
    if (last && last->wall_offset == span.wall_offset && span.from <= last->until) {
        last->until = MAX(last->until, span.until);
        return 0;
    }
    if (!map_put(last_of_origin, span.origin->index, 0, (uint32_t)coverage->spans.count) ||
        !ARRAY_PUSH(&coverage->spans, span))
        return -ENOMEM;
    return 0;
}

static int find_spans(struct read_pass *pass)
{
    CLEANUP(map_free) struct map last_of_origin = {0};
    ARRAY_FOR_EACH(entry, &pass->catalog->entries) {
        const struct segment_extent *extent = &entry->extent;
        for (size_t i = 0; i < entry->part_count && entry->origin->stream->events.count; i++) {
            struct bounds part;
            if (!read_pass_selected_part(pass, entry, i, &part))
                continue;
            part = (struct bounds){MAX(part.min, extent->start.time), MIN(part.max, extent->ended)};
            const struct bounds own = overlap_trim(overlaps_of(pass->overlaps, entry), part);
            const struct span span = {entry->origin, extent->start.wall_offset, own.min, own.max};
            if (part.min <= part.max && add_span(pass->coverage, &last_of_origin, span) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

/* A perf.data need not have any times. The daemon's recorders always have a timed event. */
static bool has_made_up_times(const struct stream *stream)
{
    ARRAY_FOR_EACH(event, &stream->events)
        if (event->time_resolution)
            return false;
    return stream_attribute(stream, "imported-from") && !stream_attribute(stream, "trace.format");
}

int coverage_begin(struct read_pass *pass)
{
    struct coverage *coverage = pass->coverage;
    coverage_release(coverage);
    ARRAY_FOR_EACH(event, &pass->catalog->origins.events)
        (*event)->samples = (*event)->lost = (*event)->recorded = 0;
    ARRAY_FOR_EACH(file, &pass->catalog->inputs->files)
        coverage->bytes += file->bytes;
    coverage->files = pass->catalog->inputs->files.count;
    if (find_spans(pass) < 0)
        return -ENOMEM;

    ARRAY_FOR_EACH(span, &coverage->spans) {
        const bool is_first = span == coverage->spans.items;
        const int64_t from = to_wall(span->from, span->wall_offset);
        const int64_t until = to_wall(span->until, span->wall_offset);
        coverage->wall_from = is_first ? from : MIN(coverage->wall_from, from);
        coverage->wall_until = is_first ? until : MAX(coverage->wall_until, until);
        coverage->hosts += is_first || span[-1].origin->host != span->origin->host;
        const struct stream *stream = span->origin->stream;
        coverage->has_made_up_times |= has_made_up_times(stream);
        for (size_t i = 0; i < stream->events.count; i++)
            if (!(stream->events.items[i].flags & EVENT_IS_STAND_IN))
                span->origin->events[i]->recorded += span->until - span->from;
    }
    return 0;
}

static int add_gap(struct read_pass *pass, const struct segment *segment, struct gap_note note)
{
    struct event *event = note.event == NO_EVENT ? NULL : segment->origin->events[note.event];
    if (event && note.certainty != GAP_UNKNOWN && strcmp(note.cause, GAP_UNSAMPLED) != 0)
        event->lost += note.lost;
    if (event && !event->is_selected)
        return 0;
    note.cause = names_text(pass->catalog->names, note.cause);
    const struct gap gap = {segment->origin, event, segment->wall_offset, note};
    return note.cause && ARRAY_PUSH(&pass->coverage->gaps, gap) ? 0 : -ENOMEM;
}

static int add_mark(struct read_pass *pass, const struct segment *segment, struct mark_note note)
{
    note.name = names_text(pass->catalog->names, note.name);
    note.id = names_text(pass->catalog->names, note.id);
    note.text = names_text(pass->catalog->names, note.text);
    const struct mark mark = {segment->origin, segment->wall_offset, note};
    return note.name && note.id && note.text && ARRAY_PUSH(&pass->coverage->marks, mark) ? 0
                                                                                         : -ENOMEM;
}

int coverage_add(struct read_pass *pass, const struct segment *segment, const struct note *note)
{
    int result = 0;
    if (note->type == NOTE_GAP)
        result = add_gap(pass, segment, note->gap);
    else if (note->type == NOTE_MARK)
        result = add_mark(pass, segment, note->mark);
    return result < 0 ? result : read_pass_charge(pass);
}

static int compare_gaps(const void *left, const void *right)
{
    const struct gap *first = left, *second = right;
    const int64_t times[] = {to_wall(first->note.from, first->wall_offset),
                             to_wall(second->note.from, second->wall_offset)};
    if (times[0] != times[1])
        return COMPARE(times[0], times[1]);
    if (first->origin != second->origin)
        return COMPARE(first->origin->index, second->origin->index);
    if (first->note.cpu != second->note.cpu)
        return COMPARE(first->note.cpu, second->note.cpu);
    if (first->note.event != second->note.event)
        return COMPARE(first->note.event, second->note.event);
    return strcmp(first->note.cause, second->note.cause);
}

/* A pause or an offline CPU is stored in touching pieces, so that each segment has its share. */
static int join_gaps(struct coverage *coverage)
{
    CLEANUP(map_free) struct map last_alike = {0};
    uint32_t kept = 0;
    ARRAY_FOR_EACH(gap, &coverage->gaps) {
        const struct gap_note *note = &gap->note;
        const bool is_shed = strcmp(note->cause, GAP_SHED) == 0;
        if (is_shed || strcmp(note->cause, GAP_CPU_OFFLINE) == 0) {
            const uint64_t key = (uint64_t)gap->origin->index << 32 | (uint32_t)note->cpu;
            const uint32_t subkey = (uint32_t)note->event << 1 | is_shed;
            const uint32_t index = map_get(&last_alike, key, subkey);
            struct gap *last = index == MAP_MISSING ? NULL : &coverage->gaps.items[index];
            if (last && last->note.until >= note->from && last->wall_offset == gap->wall_offset) {
                last->note.until = MAX(last->note.until, note->until);
                last->note.lost += note->lost;
                last->note.certainty = MAX(last->note.certainty, note->certainty);
                continue;
            }
            if (!map_put(&last_alike, key, subkey, kept))
                return -ENOMEM;
        }
        coverage->gaps.items[kept++] = *gap;
    }
    coverage->gaps.count = kept;
    return 0;
}

static int compare_marks(const void *left, const void *right)
{
    const struct mark *first = left, *second = right;
    const int64_t times[] = {to_wall(first->note.time, first->wall_offset),
                             to_wall(second->note.time, second->wall_offset)};
    return times[0] != times[1] ? COMPARE(times[0], times[1])
                                : COMPARE(first->origin->index, second->origin->index);
}

static int explain_empty_window(const struct read_pass *pass, struct error *error)
{
    struct window held = {INT64_MAX, INT64_MIN};
    ARRAY_FOR_EACH(entry, &pass->catalog->entries) {
        const struct segment_extent *extent = &entry->extent;
        const struct bounds *parts = &pass->catalog->parts.items[entry->first_part];
        const uint64_t from = MAX(extent->start.time, parts[0].min);
        const uint64_t until = MIN(extent->ended, parts[entry->part_count - 1].max);
        if (entry->origin->stream->events.count == 0 || from > until)
            continue;
        held.since = MIN(held.since, to_wall(from, extent->start.wall_offset));
        held.until = MAX(held.until, to_wall(until, extent->start.wall_offset));
    }
    const struct coverage *coverage = pass->coverage;
    const bool utc = pass->catalog->inputs->invocation->utc;
    if (held.since > held.until)
        error_set(error, 0, "the recordings are empty");
    else
        error_set(error, 0, "the recordings run from %s to %s", text_time(held.since, 3, utc).text,
                  text_time(held.until, 3, utc).text);
    if (coverage->gaps.count > 0)
        return error_prefix(error, -ENOENT, "that window falls in a gap (%s)",
                            coverage->gaps.items[0].note.cause);
    return error_prefix(error, -ENOENT, "nothing was recorded in that window");
}

/* Each run of a command is one stream of each recorder, so the recorder with the most counts. */
static int count_runs(struct coverage *coverage)
{
    CLEANUP(map_free) struct map seen = {0}, by_recorder = {0};
    ARRAY_FOR_EACH(span, &coverage->spans) {
        const struct stream *stream = span->origin->stream;
        const char *scope = stream_attribute(stream, "scope");
        const bool is_run =
            stream_attribute(stream, "of-command") || (scope && strcmp(scope, "command") == 0);
        if (!is_run || map_get(&seen, stream->id, 0) != MAP_MISSING)
            continue;
        const uintptr_t recorder = (uintptr_t)span->origin->events[0]->recorder;
        const uint32_t before = map_get(&by_recorder, recorder, 0);
        const uint32_t runs = before == MAP_MISSING ? 1 : before + 1;
        if (!map_put(&seen, stream->id, 0, 0) || !map_put(&by_recorder, recorder, 0, runs))
            return -ENOMEM;
        coverage->runs = MAX(coverage->runs, runs);
    }
    return 0;
}

/* A daemon sends what it cannot read as a gap. That is damaged input, as its own files would be. */
static void notice_unread_files(const struct read_pass *pass)
{
    struct invocation *invocation = pass->catalog->inputs->invocation;
    ARRAY_FOR_EACH(gap, &pass->coverage->gaps)
        if (invocation->arguments.count == 0 && !invocation->is_incomplete &&
            (strcmp(gap->note.cause, GAP_DAMAGED) == 0 ||
             strcmp(gap->note.cause, GAP_NEWER_FORMAT) == 0)) {
            text_warn("%s cannot read some of its recordings (%s)", gap->origin->host_name,
                      gap->note.cause);
            invocation->is_incomplete = true;
        }
}

int coverage_finish(struct read_pass *pass, bool has_window)
{
    struct error *error = pass->error;
    struct coverage *coverage = pass->coverage;
    ARRAY_SORT(&coverage->gaps, compare_gaps);
    if (join_gaps(coverage) < 0)
        return -ENOMEM;
    ARRAY_SORT(&coverage->marks, compare_marks);
    notice_unread_files(pass);
    if (count_runs(coverage) < 0)
        return error_no_memory(error);
    bool holds_any = coverage->spans.count > 0;
    ARRAY_FOR_EACH(event, &pass->catalog->origins.events)
        holds_any |= (*event)->samples > 0;
    return has_window && !holds_any ? explain_empty_window(pass, error) : 0;
}

void coverage_keep_gaps(struct coverage *coverage, int64_t since, int64_t until)
{
    size_t kept = 0;
    ARRAY_FOR_EACH(gap, &coverage->gaps)
        if (gap_wall(gap, gap->note.from) <= until && gap_wall(gap, gap->note.until) >= since)
            coverage->gaps.items[kept++] = *gap;
    coverage->gaps.count = kept;
}
