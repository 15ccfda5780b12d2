#include "lib/segment/pending_segments.h"

#include <errno.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

int pending_segments_init(struct pending_segments *pending, const struct builder_options *options)
{
    pending->options = options;
    pending->unstored.samples_by_event =
        calloc(options->stream->events.count + 1, sizeof(uint64_t));
    return pending->unstored.samples_by_event ? 0 : -ENOMEM;
}

static void drop_oldest(struct pending_segments *pending)
{
    struct pending_segment *segment = pending->oldest;
    pending->oldest = segment->next;
    note_writer_release(&segment->notes);
    dictionary_free(&segment->subjects);
    buffer_free(&segment->blocks);
    free(segment);
}

void pending_segments_release(struct pending_segments *pending)
{
    while (pending->oldest)
        drop_oldest(pending);
    free(pending->unstored.samples_by_event);
}

static void widen_loss(struct unstored *unstored, uint64_t from, uint64_t until)
{
    unstored->from = unstored->until ? MIN(unstored->from, from) : from;
    unstored->until = MAX(unstored->until, until);
}

static void lose_notes(struct pending_segments *pending, uint64_t from)
{
    widen_loss(&pending->unstored, from, clock_now());
    pending->unstored.has_notes = true;
}

static void lose_gap(struct pending_segments *pending, const struct gap_note *gap)
{
    if (gap_add_to_sum(&pending->unstored.losses, gap))
        widen_loss(&pending->unstored, gap->from, gap->until);
}

static void lose_samples(struct pending_segments *pending, const struct sample_block *block)
{
    widen_loss(&pending->unstored, block->summary.time_min, block->summary.time_max);
    pending->lost_samples += block->summary.samples;
    for (size_t i = 0;
         i < MIN(block->samples_by_event.count, pending->options->stream->events.count); i++)
        pending->unstored.samples_by_event[i] += block->samples_by_event.items[i];
}

static int append_notes(struct pending_segment *segment, struct note_writer *notes)
{
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct block_summary summary;
    const int result = note_writer_finish(notes, &summary, &payload);
    segment->note_bytes += payload.size;
    segment->wants_cut |= segment->note_bytes > SEGMENT_MAX_NOTE_BYTES / 8;
    return result < 0 ? result
                      : segment_append(&segment->writer, &segment->blocks, &summary,
                                       buffer_bytes(&payload));
}

static void finish_notes(struct pending_segments *pending, struct pending_segment *segment)
{
    const struct gap_note losses = segment->noted_losses;
    segment->noted_losses = (struct gap_note){0};
    if (segment->notes.count == 0 || append_notes(segment, &segment->notes) == 0) {
        gap_add_to_sum(&segment->writer.part.losses, &losses);
        return;
    }
    lose_gap(pending, &losses);
    lose_notes(pending, segment->writer.part.started);
    segment->wants_cut = true; /* the next segment describes everything anew */
}

struct gap_note pending_segments_untold_losses(const struct pending_segments *pending)
{
    const struct unstored *unstored = &pending->unstored;
    struct gap_note sum = unstored->losses;
    struct gap_note samples = {GAP_NO_MEMORY, unstored->from, .until = unstored->until};
    for (size_t i = 0; i < pending->options->stream->events.count; i++)
        samples.lost += unstored->samples_by_event[i];
    gap_add_to_sum(&sum, &samples);
    return sum;
}

static void write_losses(struct pending_segments *pending, struct pending_segment *segment)
{
    struct unstored *unstored = &pending->unstored;
    if (unstored->until == 0)
        return;
    struct note_writer notes = {0};
    struct note note = {
        .type = NOTE_GAP,
        .gap = {GAP_NO_MEMORY, unstored->from, unstored->until, NO_CPU, NO_EVENT, 0, GAP_UNKNOWN}};
    if (unstored->has_notes)
        note_writer_add(&notes, &note);
    note.gap.certainty = GAP_EXACT;
    for (size_t i = 0; i < pending->options->stream->events.count; i++) {
        note.gap.event = (int32_t)i;
        note.gap.lost = unstored->samples_by_event[i];
        if (note.gap.lost > 0)
            note_writer_add(&notes, &note);
    }
    note.gap = unstored->losses;
    if (note.gap.lost > 0)
        note_writer_add(&notes, &note);
    if (append_notes(segment, &notes) < 0)
        return;
    const struct gap_note told = pending_segments_untold_losses(pending);
    gap_add_to_sum(&segment->writer.part.losses, &told);
    memset(unstored->samples_by_event, 0,
           pending->options->stream->events.count * sizeof(uint64_t));
    *unstored = (struct unstored){.samples_by_event = unstored->samples_by_event};
}

/* A subject's name is stored once in a segment, and its readings refer to it by number. */
static void add_reading_of_subject(struct pending_segments *pending,
                                   struct pending_segment *segment, struct note note)
{
    const char *name = note.reading.subject;
    const size_t known = segment->subjects.entries.count;
    const uint32_t number = dictionary_add(&segment->subjects, name, strlen(name));
    if (number == MAP_MISSING) {
        lose_notes(pending, note.reading.from);
        return;
    }
    note.reading.subject_id = number + 1;
    if (number == known)
        note_writer_add(&segment->notes,
                        &(struct note){.type = NOTE_SUBJECT, .subject = {number + 1, name}});
    note_writer_add(&segment->notes, &note);
}

void pending_segments_add_note(struct pending_segments *pending, struct pending_segment *segment,
                               const struct note *note)
{
    if (note->type == NOTE_CONTEXT && note->reading.subject)
        add_reading_of_subject(pending, segment, *note);
    else
        note_writer_add(&segment->notes, note);
    if (note->type == NOTE_GAP)
        gap_add_to_sum(&segment->noted_losses, &note->gap);
    if (segment->notes.size >= NOTE_BLOCK_SIZE)
        finish_notes(pending, segment);
}

static struct pending_segment *find_or_open(struct pending_segments *pending,
                                            const struct segment_start *start)
{
    struct pending_segment **link = &pending->oldest;
    while (*link && (*link)->number < start->number)
        link = &(*link)->next;
    if (*link && (*link)->number == start->number)
        return *link;
    struct pending_segment *segment = calloc(1, sizeof *segment);
    if (!segment)
        return NULL;
    if (segment_begin(&segment->writer, &segment->blocks, pending->options->stream, start) < 0) {
        buffer_free(&segment->blocks);
        free(segment);
        return NULL;
    }
    segment->number = start->number;
    segment->next = *link;
    /* It may have failed to open before, and blocks of it be lost. */
    if (start->number < pending->unopened_below) {
        memset(segment->is_lane_broken, true, sizeof segment->is_lane_broken);
        segment->wants_cut = true;
    }
    return *link = segment;
}

struct pending_segment *pending_segments_add_batch(struct pending_segments *pending,
                                                   const struct batch *batch)
{
    struct pending_segment *segment = find_or_open(pending, &batch->segment);
    lose_gap(pending, &batch->unlisted_losses);
    if (batch->lacks_notes || (!segment && batch->notes.notes.count > 0))
        lose_notes(pending, batch->segment.time);
    if (!segment) {
        ARRAY_FOR_EACH(note, &batch->notes.notes)
            if (note->type == NOTE_GAP)
                lose_gap(pending, &note->gap);
        if (batch->has_samples) {
            lose_samples(pending, &batch->samples);
            pending->unopened_below = MAX(pending->unopened_below, batch->segment.number + 1);
        }
        return NULL;
    }
    ARRAY_FOR_EACH(note, &batch->notes.notes)
        pending_segments_add_note(pending, segment, note);
    if (batch->ends_segment)
        segment->end = MAX(segment->end, batch->segment_end);
    segment->is_cut_short |= batch->is_cut_short;
    segment->wants_cut |= segment->writer.next_index > SEGMENT_MAX_BLOCKS / 2;
    if (!batch->has_samples)
        return NULL;
    if (!segment->is_lane_broken[batch->lane] &&
        segment_append(&segment->writer, &segment->blocks, &batch->samples.summary,
                       buffer_bytes(&batch->samples.payload)) == 0)
        return segment;
    segment->is_lane_broken[batch->lane] = segment->wants_cut = true;
    lose_samples(pending, &batch->samples);
    return NULL;
}

size_t pending_segments_bytes_waiting(const struct pending_segments *pending)
{
    size_t bytes = 0;
    for (const struct pending_segment *segment = pending->oldest;
         segment && (segment = segment->next);)
        bytes += segment->blocks.size + sizeof *segment;
    return bytes;
}

void pending_segments_flush(struct pending_segments *pending)
{
    struct pending_segment *segment = pending->oldest;
    finish_notes(pending, segment);
    write_losses(pending, segment);
    if (segment->blocks.size > 0)
        pending->options->write(pending->options->context, &segment->blocks,
                                segment_take_part(&segment->writer));
}

void pending_segments_close(struct pending_segments *pending)
{
    struct pending_segment *segment = pending->oldest;
    finish_notes(pending, segment);
    write_losses(pending, segment);
    /* Without its end, a segment reads like one that a crash cut short. */
    (void)segment_end(&segment->writer, &segment->blocks, segment->end);
    segment->writer.part.is_cut_short = segment->is_cut_short;
    if (segment->blocks.size > 0)
        pending->options->write(pending->options->context, &segment->blocks,
                                segment_take_part(&segment->writer));
    drop_oldest(pending);
}
