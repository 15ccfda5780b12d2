#include "daemon/process/framer.h"

#include <errno.h>

#include "daemon/log.h"
#include "daemon/store/writer.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

int framer_init(struct framer *framer, const struct stream *stream, struct writer_input *output)
{
    *framer = (struct framer){.stream = stream, .output = output};
    framer->unstored.samples_by_event = calloc(stream->events.count + 1, sizeof(uint64_t));
    return framer->unstored.samples_by_event ? 0 : -ENOMEM;
}

void framer_release(struct framer *framer)
{
    if (framer->unstored.until != 0)
        log_error("recorder %s: out of memory, so the end of the recording is incomplete",
                  framer->stream->recorder);
    free(framer->unstored.samples_by_event);
}

static void widen_loss(struct unstored *unstored, uint64_t from, uint64_t until)
{
    unstored->from = unstored->until ? MIN(unstored->from, from) : from;
    unstored->until = MAX(unstored->until, until);
}

static void lose_notes(struct framer *framer, uint64_t from)
{
    widen_loss(&framer->unstored, from, clock_now());
    framer->unstored.has_notes = true;
}

static void lose_samples(struct framer *framer, const struct sample_block *block)
{
    widen_loss(&framer->unstored, block->summary.time_min, block->summary.time_max);
    for (size_t i = 0; i < MIN(block->samples_by_event.count, framer->stream->events.count); i++)
        framer->unstored.samples_by_event[i] += block->samples_by_event.items[i];
}

static int append_notes(struct open_segment *segment, struct note_writer *notes)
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

static void finish_notes(struct framer *framer, struct open_segment *segment)
{
    if (segment->notes.count == 0 || append_notes(segment, &segment->notes) == 0)
        return;
    lose_notes(framer, segment->writer.part.started);
    segment->wants_cut = true; /* the next segment describes everything anew */
}

static void write_losses(struct framer *framer, struct open_segment *segment)
{
    struct unstored *unstored = &framer->unstored;
    if (unstored->until == 0)
        return;
    struct note_writer notes = {0};
    struct note note = {
        .type = NOTE_GAP,
        .gap = {GAP_NO_MEMORY, unstored->from, unstored->until, NO_CPU, NO_EVENT, 0, GAP_UNKNOWN}};
    if (unstored->has_notes)
        note_writer_add(&notes, &note);
    note.gap.certainty = GAP_EXACT;
    for (size_t i = 0; i < framer->stream->events.count; i++) {
        note.gap.event = (int32_t)i;
        note.gap.lost = unstored->samples_by_event[i];
        if (note.gap.lost > 0)
            note_writer_add(&notes, &note);
    }
    if (append_notes(segment, &notes) < 0)
        return;
    memset(unstored->samples_by_event, 0, framer->stream->events.count * sizeof(uint64_t));
    *unstored = (struct unstored){.samples_by_event = unstored->samples_by_event};
}

void framer_add_note(struct framer *framer, struct open_segment *segment, const struct note *note)
{
    note_writer_add(&segment->notes, note);
    if (segment->notes.size >= NOTE_BLOCK_SIZE)
        finish_notes(framer, segment);
}

static struct open_segment *find_or_open(struct framer *framer, const struct segment_start *start)
{
    struct open_segment **link = &framer->oldest;
    while (*link && (*link)->number < start->number)
        link = &(*link)->next;
    if (*link && (*link)->number == start->number)
        return *link;
    struct open_segment *segment = calloc(1, sizeof *segment);
    if (!segment)
        return NULL;
    if (segment_begin(&segment->writer, &segment->blocks, framer->stream, start) < 0) {
        buffer_free(&segment->blocks);
        free(segment);
        return NULL;
    }
    segment->number = start->number;
    segment->next = *link;
    /* It may have failed to open before, and blocks of it be lost. */
    if (start->number < framer->unopened_below) {
        memset(segment->is_lane_broken, true, sizeof segment->is_lane_broken);
        segment->wants_cut = true;
    }
    return *link = segment;
}

struct open_segment *framer_add_batch(struct framer *framer, const struct batch *batch)
{
    struct open_segment *segment = find_or_open(framer, &batch->segment);
    if (!segment) {
        if (batch->notes.notes.count > 0)
            lose_notes(framer, batch->segment.time);
        if (batch->has_samples) {
            lose_samples(framer, &batch->samples);
            framer->unopened_below = MAX(framer->unopened_below, batch->segment.number + 1);
        }
        return NULL;
    }
    ARRAY_FOR_EACH(note, &batch->notes.notes)
        framer_add_note(framer, segment, note);
    if (batch->ends_segment)
        segment->end = MAX(segment->end, batch->segment_end);
    segment->wants_cut |= segment->writer.next_index > SEGMENT_MAX_BLOCKS / 2;
    if (!batch->has_samples)
        return NULL;
    if (!segment->is_lane_broken[batch->lane] &&
        segment_append(&segment->writer, &segment->blocks, &batch->samples.summary,
                       buffer_bytes(&batch->samples.payload)) == 0)
        return segment;
    segment->is_lane_broken[batch->lane] = segment->wants_cut = true;
    lose_samples(framer, &batch->samples);
    return NULL;
}

size_t framer_bytes_waiting(const struct framer *framer)
{
    size_t bytes = 0;
    for (const struct open_segment *segment = framer->oldest; segment && (segment = segment->next);)
        bytes += segment->blocks.size + sizeof *segment;
    return bytes;
}

void framer_flush(struct framer *framer)
{
    struct open_segment *segment = framer->oldest;
    finish_notes(framer, segment);
    write_losses(framer, segment);
    if (segment->blocks.size > 0)
        writer_input_put(framer->output, &segment->blocks, segment_take_part(&segment->writer));
}

void framer_close(struct framer *framer)
{
    struct open_segment *segment = framer->oldest;
    finish_notes(framer, segment);
    write_losses(framer, segment);
    /* Without its end, a segment reads like one that a crash cut short. */
    (void)segment_end(&segment->writer, &segment->blocks, segment->end);
    if (segment->blocks.size > 0)
        writer_input_put(framer->output, &segment->blocks, segment_take_part(&segment->writer));
    framer->oldest = segment->next;
    buffer_free(&segment->blocks);
    free(segment);
}
