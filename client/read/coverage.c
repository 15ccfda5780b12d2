#include "client/read/coverage.h"

#include "client/cli/text.h"
#include "lib/base/cleanup.h"

#define MAX_CAUSES 32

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

static int find_spans(struct reader *reader)
{
    CLEANUP(map_free) struct map last_of_origin = {0};
    ARRAY_FOR_EACH(entry, &reader->catalog.entries) {
        const struct segment_extent *extent = &entry->extent;
        for (size_t i = 0; i < entry->part_count && entry->origin->stream->events.count; i++) {
            struct bounds part;
            if (!pipeline_selected_part(reader, entry, i, &part))
                continue;
            part = (struct bounds){MAX(part.min, extent->start.time), MIN(part.max, extent->ended)};
            const struct bounds own = overlap_trim(overlaps_of(reader->overlaps, entry), part);
            const struct span span = {entry->origin, extent->start.wall_offset, own.min, own.max};
            if (part.min <= part.max && add_span(&reader->coverage, &last_of_origin, span) < 0)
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

int coverage_begin(struct reader *reader)
{
    struct coverage *coverage = &reader->coverage;
    coverage_release(coverage);
    ARRAY_FOR_EACH(event, &reader->catalog.origins.events)
        (*event)->samples = (*event)->lost = (*event)->recorded = 0;
    ARRAY_FOR_EACH(file, &reader->inputs.files)
        coverage->bytes += file->bytes;
    coverage->files = reader->inputs.files.count;
    if (find_spans(reader) < 0)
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

static int add_gap(struct reader *reader, const struct segment *segment, struct gap_note note)
{
    struct event *event = note.event == NO_EVENT ? NULL : segment->origin->events[note.event];
    if (event && note.certainty != GAP_UNKNOWN && strcmp(note.cause, GAP_UNSAMPLED) != 0)
        event->lost += note.lost;
    if (event && !event->is_selected)
        return 0;
    note.cause = names_text(&reader->names, note.cause);
    const struct gap gap = {segment->origin, event, segment->wall_offset, note};
    return note.cause && ARRAY_PUSH(&reader->coverage.gaps, gap) ? 0 : -ENOMEM;
}

static int add_mark(struct reader *reader, const struct segment *segment, struct mark_note note)
{
    note.name = names_text(&reader->names, note.name);
    note.id = names_text(&reader->names, note.id);
    note.text = names_text(&reader->names, note.text);
    const struct mark mark = {segment->origin, segment->wall_offset, note};
    return note.name && note.id && note.text && ARRAY_PUSH(&reader->coverage.marks, mark) ? 0
                                                                                          : -ENOMEM;
}

int coverage_add(struct reader *reader, const struct segment *segment, const struct note *note)
{
    int result = 0;
    if (note->type == NOTE_GAP)
        result = add_gap(reader, segment, note->gap);
    else if (note->type == NOTE_MARK)
        result = add_mark(reader, segment, note->mark);
    return result < 0 ? result : pipeline_charge(reader);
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

static int explain_empty_window(const struct reader *reader, struct error *error)
{
    struct window held = {INT64_MAX, INT64_MIN};
    ARRAY_FOR_EACH(entry, &reader->catalog.entries) {
        const struct segment_extent *extent = &entry->extent;
        const struct bounds *parts = &reader->catalog.parts.items[entry->first_part];
        const uint64_t from = MAX(extent->start.time, parts[0].min);
        const uint64_t until = MIN(extent->ended, parts[entry->part_count - 1].max);
        if (entry->origin->stream->events.count == 0 || from > until)
            continue;
        held.since = MIN(held.since, to_wall(from, extent->start.wall_offset));
        held.until = MAX(held.until, to_wall(until, extent->start.wall_offset));
    }
    const struct coverage *coverage = &reader->coverage;
    const bool utc = reader->invocation->utc;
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
static void notice_unread_files(const struct reader *reader)
{
    ARRAY_FOR_EACH(gap, &reader->coverage.gaps)
        if (reader->invocation->arguments.count == 0 && !reader->invocation->is_incomplete &&
            (strcmp(gap->note.cause, GAP_DAMAGED) == 0 ||
             strcmp(gap->note.cause, GAP_NEWER_FORMAT) == 0)) {
            text_warn("%s cannot read some of its recordings (%s)", gap->origin->host_name,
                      gap->note.cause);
            reader->invocation->is_incomplete = true;
        }
}

int coverage_finish(struct reader *reader, struct error *error)
{
    struct coverage *coverage = &reader->coverage;
    ARRAY_SORT(&coverage->gaps, compare_gaps);
    if (join_gaps(coverage) < 0)
        return -ENOMEM;
    ARRAY_SORT(&coverage->marks, compare_marks);
    notice_unread_files(reader);
    if (count_runs(coverage) < 0)
        return error_no_memory(error);
    const bool has_window = reader->selection->since.is_set || reader->selection->until.is_set;
    bool holds_any = coverage->spans.count > 0;
    ARRAY_FOR_EACH(event, &reader->catalog.origins.events)
        holds_any |= (*event)->samples > 0;
    return has_window && !holds_any ? explain_empty_window(reader, error) : 0;
}

struct cause_total {
    const struct gap *first;
    size_t gaps;
    int64_t until;
    uint64_t lost;
    uint64_t cpu_time; /* that the lost samples of clocks stand for */
    bool omits_kernel;
    bool has_upper_bound;
    bool has_unknown;
};

static int64_t gap_wall(const struct gap *gap, uint64_t time)
{
    return time == TIME_NEVER ? INT64_MAX : to_wall(time, gap->wall_offset);
}

void reader_keep_gaps(struct reader *reader, int64_t since, int64_t until)
{
    size_t kept = 0;
    ARRAY_FOR_EACH(gap, &reader->coverage.gaps)
        if (gap_wall(gap, gap->note.from) <= until && gap_wall(gap, gap->note.until) >= since)
            reader->coverage.gaps.items[kept++] = *gap;
    reader->coverage.gaps.count = kept;
}

static void print_cause(const struct cause_total *total, bool utc, FILE *out)
{
    const struct gap *first = total->first;
    char lost[192] = "";
    if (strcmp(first->note.cause, GAP_OVERLAP) == 0)
        snprintf(lost, sizeof lost, "; recorded twice, and counted once");
    else if (strcmp(first->note.cause, GAP_UNSAMPLED) == 0 && total->cpu_time > 0)
        snprintf(lost, sizeof lost, "; about %s of CPU time has no samples: it was %s",
                 quantity_duration(total->cpu_time).text,
                 total->omits_kernel
                     ? "in the kernel, which may not be recorded, or in tasks that ended too soon"
                     : "in tasks that ended before their next sample; a higher rate sees more");
    else if (total->lost > 0)
        snprintf(lost, sizeof lost, "; %s%s %s%s", total->has_upper_bound ? "at most " : "",
                 quantity_count(total->lost).text,
                 strcmp(first->note.cause, GAP_STACKS_CUT) == 0 ? "cut short" : "lost",
                 total->has_unknown ? ", and an unknown number" : "");
    text_print(out, "Gap: %s, %s%s from %s to %s%s\n", first->note.cause,
               total->gaps > 1 ? quantity_count(total->gaps).text : "once",
               total->gaps > 1 ? " times" : "",
               text_time(gap_wall(first, first->note.from), 3, utc).text,
               total->until == INT64_MAX ? "the end" : text_time(total->until, 3, utc).text, lost);
}

void reader_print_gaps(const struct reader *reader, FILE *out)
{
    struct cause_total totals[MAX_CAUSES];
    size_t causes = 0, others = 0;
    ARRAY_FOR_EACH(gap, &reader->coverage.gaps) {
        struct cause_total *total = totals;
        while (total < totals + causes && total->first->note.cause != gap->note.cause)
            total++;
        if (total == totals + MAX_CAUSES) {
            others++;
            continue;
        }
        if (total == totals + causes)
            totals[causes++] = (struct cause_total){.first = gap, .until = INT64_MIN};
        total->gaps++;
        total->until = MAX(total->until, gap_wall(gap, gap->note.until));
        total->lost += gap->note.certainty == GAP_UNKNOWN ? 0 : gap->note.lost;
        if (gap->event && event_is_clock(gap->event->description)) {
            total->cpu_time += gap->note.lost * gap->event->description->period;
            total->omits_kernel |= gap->event->description->flags & EVENT_EXCLUDES_KERNEL;
        }
        total->has_upper_bound |= gap->note.certainty == GAP_AT_MOST;
        total->has_unknown |= gap->note.certainty == GAP_UNKNOWN;
    }
    for (size_t i = 0; i < causes; i++)
        print_cause(&totals[i], reader->invocation->utc, out);
    if (others)
        fprintf(out, "Gap: %zu of other causes\n", others);
    if (reader->coverage.runs > 1)
        fprintf(
            out,
            "These are %zu runs of a command together: name the files of one to see it alone.\n",
            reader->coverage.runs);
}

static void put_gap(const struct gap *gap, struct json_writer *writer)
{
    const struct gap_note *note = &gap->note;
    json_begin_object(writer, NULL);
    json_put_text(writer, "cause", note->cause);
    json_put_unsigned(writer, "from", note->from);
    if (note->until != TIME_NEVER)
        json_put_unsigned(writer, "until", note->until);
    if (note->cpu != NO_CPU)
        json_put_signed(writer, "cpu", note->cpu);
    if (note->certainty != GAP_UNKNOWN)
        json_put_unsigned(writer, "lost", note->lost);
    json_put_text(writer, "certainty",
                  note->certainty == GAP_EXACT     ? "exact"
                  : note->certainty == GAP_AT_MOST ? "at-most"
                                                   : "unknown");
    json_put_text(writer, "event", gap->event ? gap->event->name : NULL);
    json_put_text(writer, "recorder", gap->origin->stream->recorder);
    json_put_text(writer, "host", gap->origin->host_name);
    json_put_wall(writer, "wall_from", gap_wall(gap, note->from));
    if (note->until != TIME_NEVER)
        json_put_wall(writer, "wall_until", gap_wall(gap, note->until));
    json_end_object(writer);
}

void reader_put_gaps(const struct reader *reader, struct json_writer *writer)
{
    json_begin_array(writer, "gaps");
    ARRAY_FOR_EACH(gap, &reader->coverage.gaps)
        put_gap(gap, writer);
    json_end_array(writer);
    if (reader->coverage.runs > 0)
        json_put_unsigned(writer, "runs", reader->coverage.runs);
}
