#include "lib/trim/trim.h"

#include <errno.h>

#include "lib/base/clock.h"
#include "lib/base/map.h"
#include "lib/format/payload.h"
#include "lib/sched/checkpoint.h"
#include "lib/sched/events.h"
#include "lib/sched/waits.h"
#include "lib/trim/note_filter.h"

struct trimmed_lane {
    struct decoder *decoder;
    struct encoder *encoder;
    struct map hinted_pids;
};

struct trimmer {
    int descriptor;
    const struct segment_extent *segment;
    uint64_t readable_end;
    uint64_t lost_from; /* the time from which damage took samples; or TIME_NEVER */
    struct bounds window;
    struct buffer *out;
    struct stream *stream;
    struct segment_writer writer;
    uint64_t samples;

    struct note_filter *notes;
    struct note_writer kept_notes;
    struct checkpoint *checkpoint; /* NULL if the copy gets none */
    struct sched_event *sched_events;
    struct wait_fields *wait_fields; /* for each event; zeroed unless it is `waits` */
    struct decoder *checkpoint_decoder;
    struct trimmed_lane lanes[BLOCK_MAX_LANES];
    struct placer *placer;
    struct estimate_note estimate; /* that the next sample may continue */

    /* Memory to reuse. */
    struct buffer block_payload;
    struct decoded_block decoded;
    ARRAY(struct placement) placements;
    struct buffer sample_payload;
    struct sample_block encoded;
};

static void trimmer_free(struct trimmer *trimmer)
{
    for (size_t i = 0; i < COUNT_OF(trimmer->lanes); i++) {
        decoder_free(trimmer->lanes[i].decoder);
        encoder_free(trimmer->lanes[i].encoder);
        map_free(&trimmer->lanes[i].hinted_pids);
    }
    decoder_free(trimmer->checkpoint_decoder);
    checkpoint_free(trimmer->checkpoint);
    free(trimmer->sched_events);
    free(trimmer->wait_fields);
    placer_free(trimmer->placer);
    note_filter_free(trimmer->notes);
    note_writer_release(&trimmer->kept_notes);
    buffer_free(&trimmer->block_payload);
    decoded_block_release(&trimmer->decoded);
    ARRAY_FREE(&trimmer->placements);
    buffer_free(&trimmer->sample_payload);
    sample_block_release(&trimmer->encoded);
    stream_free(trimmer->stream);
    free(trimmer);
}

bool trim_is_needed(const struct segment_extent *segment, struct bounds window)
{
    return MIN(segment->time_min, segment->start.time) < window.min ||
           MAX(segment->time_max, segment->ended) > window.max;
}

/* Notes */

static int write_notes(struct trimmer *trimmer)
{
    struct block_summary summary;
    CLEANUP(buffer_free) struct buffer payload = {0};
    if (trimmer->kept_notes.count == 0)
        return 0;
    const int result = note_writer_finish(&trimmer->kept_notes, &summary, &payload);
    return result < 0
               ? result
               : segment_append(&trimmer->writer, trimmer->out, &summary, buffer_bytes(&payload));
}

static int keep_note(void *context, const struct note *note)
{
    struct trimmer *trimmer = context;
    note_writer_add(&trimmer->kept_notes, note);
    return trimmer->kept_notes.size >= NOTE_BLOCK_SIZE ? write_notes(trimmer) : 0;
}

static int end_estimate(struct trimmer *trimmer)
{
    const struct note note = {.type = NOTE_ESTIMATE, .estimate = trimmer->estimate};
    trimmer->estimate.count = 0;
    return note.estimate.count ? keep_note(trimmer, &note) : 0;
}

/* A reader could not work this time out again, since it depends on samples that are left out. */
static int keep_estimate(struct trimmer *trimmer, const struct sample_place *place, uint64_t time)
{
    struct estimate_note *estimate = &trimmer->estimate;
    const bool is_next = estimate->count > 0 && estimate->cpu == place->cpu &&
                         estimate->sequence + estimate->count == place->sequence;
    if (is_next && estimate->count == 1)
        estimate->step = time - estimate->time;
    if (is_next && estimate->time + estimate->count * estimate->step == time) {
        estimate->count++;
        return 0;
    }
    const int result = end_estimate(trimmer);
    *estimate = (struct estimate_note){place->cpu, place->sequence, 1, time, 0};
    return result;
}

/* Samples */

/* The sample as an encoder takes it. It is valid until the next call. */
static struct stored_sample with_payload(struct trimmer *trimmer, const struct entry *entry)
{
    const struct stream *stream = trimmer->stream;
    struct stored_sample sample = entry->sample;
    const struct payload_fields fields = {&stream->events.items[sample.event], sample.values,
                                          stream->big_endian};
    payload_rebuild(&trimmer->sample_payload, fields, stream->big_endian);
    sample.payload = buffer_bytes(&trimmer->sample_payload);
    return sample;
}

static int use_sample(void *context, const struct sample_place *place,
                      const struct stored_sample *sample, int32_t other_tid)
{
    const struct trimmer *trimmer = context;
    const bool is_unwound = trimmer->stream->events.items[sample->event].flags & EVENT_IS_UNWOUND;
    return (!is_unwound ||
            note_filter_use_unwound_stack(trimmer->notes, place->cpu, place->sequence)) &&
                   (other_tid <= 0 ||
                    note_filter_use_thread(trimmer->notes, (struct thread_use){NO_PID, other_tid}))
               ? 0
               : -ENOMEM;
}

static int write_block(void *context, const struct sample_block *block)
{
    struct trimmer *trimmer = context;
    ARRAY_FOR_EACH(thread, &block->threads)
        if (!note_filter_use_thread(trimmer->notes, *thread))
            return -ENOMEM;
    trimmer->samples += block->summary.samples;
    return segment_append(&trimmer->writer, trimmer->out, &block->summary,
                          buffer_bytes(&block->payload));
}

/* Knowing where a process has mapped its files keeps its stacks small. */
static void give_hints(const struct lives *lives, struct encoder *encoder, int32_t pid)
{
    const struct range_list list = range_index_list(&lives->mapping_index, (uint32_t)pid);
    for (size_t i = 0; i < list.count; i++) {
        const struct mapping_note *mapping = &lives->mappings.items[list.ranges[i].item];
        encoder_hint_mapping(encoder, pid, mapping->start, mapping->size, mapping->offset,
                             mapping->module);
    }
}

static int keep_sample(struct trimmer *trimmer, struct trimmed_lane *lane,
                       const struct sample_place *place, const struct entry *entry)
{
    const struct stored_sample sample = with_payload(trimmer, entry);
    const uint32_t flags = trimmer->stream->events.items[sample.event].flags;
    if (flags & EVENT_HAS_STACK && map_get(&lane->hinted_pids, (uint32_t)sample.pid, 0)) {
        give_hints(note_filter_lives(trimmer->notes), lane->encoder, sample.pid);
        if (!map_put(&lane->hinted_pids, (uint32_t)sample.pid, 0, 0))
            return -ENOMEM;
    }
    if (trimmer->sample_payload.failed)
        return -ENOMEM;
    /* It cannot overflow, since it is part of a block that fitted. */
    encoder_add_sample(lane->encoder, &sample);
    const struct wait_fields *wait = &trimmer->wait_fields[sample.event];
    const struct field *const named[] = {wait->waker_tid, wait->holder_tid, wait->previous_tid};
    for (size_t i = 0; wait->state && i < COUNT_OF(named); i++) {
        const int32_t tid = (int32_t)entry->sample.values[named[i]->first_value].number;
        if (tid > 0 && !note_filter_use_thread(trimmer->notes, (struct thread_use){NO_PID, tid}))
            return -ENOMEM;
    }
    const struct field *other = trimmer->sched_events[sample.event].tid;
    return use_sample(trimmer, place, &sample,
                      other ? (int32_t)entry->sample.values[other->first_value].number : 0);
}

static int leave_out_sample(struct trimmer *trimmer, const struct sample_place *place,
                            const struct entry *entry)
{
    if (!trimmer->checkpoint || !trimmer->sched_events[entry->sample.event].tid)
        return 0;
    const struct stored_sample sample = with_payload(trimmer, entry);
    if (trimmer->sample_payload.failed)
        return -ENOMEM;
    checkpoint_add_sample(trimmer->checkpoint, place, &sample);
    return 0;
}

/* A wait that ends after the window may have begun in it. */
static bool is_inside(const struct trimmer *trimmer, const struct run *run, size_t index)
{
    const struct entry *entry = &run->entries[index];
    if (entry->kind != ENTRY_SAMPLE)
        return true;
    const uint64_t time = trimmer->placements.items[index].time;
    const struct wait_fields *wait = &trimmer->wait_fields[entry->sample.event];
    const uint64_t began = wait->state ? wait_began(wait, entry->sample.values, time) : time;
    return time >= trimmer->window.min && began <= trimmer->window.max;
}

/* Copies the entries in [begin, end) as a run, between the anchors that bounded them. */
static int copy_entries(struct trimmer *trimmer, struct trimmed_lane *lane, const struct run *run,
                        size_t begin, size_t end, uint64_t *sequence)
{
    while (run->entries[begin].kind == ENTRY_ANCHOR)
        begin++;
    while (run->entries[end - 1].kind == ENTRY_ANCHOR)
        end--;
    const struct bounds anchors = placement_anchors_around(trimmer->stream, run, begin, end);
    /* Beside a loss, estimates follow the pace of earlier samples. */
    bool has_loss = false;
    for (size_t i = 0; i < run->entry_count; i++)
        has_loss |= run->entries[i].kind == ENTRY_LOSS;
    int result = 0;
    encoder_begin_run(lane->encoder, run->cpu, *sequence, run->from);
    if (anchors.min > 0)
        encoder_add_anchor(lane->encoder, anchors.min);
    for (size_t i = begin; result == 0 && i < end; i++) {
        const struct entry *entry = &run->entries[i];
        const struct placement *placement = &trimmer->placements.items[i];
        if (entry->kind == ENTRY_ANCHOR) {
            encoder_add_anchor(lane->encoder, entry->sample.time);
        } else if (entry->kind == ENTRY_LOSS) {
            encoder_add_loss(lane->encoder);
        } else {
            const struct sample_place place = {.cpu = run->cpu, .sequence = (*sequence)++};
            result = keep_sample(trimmer, lane, &place, entry);
            if (result == 0 && !placement->is_exact &&
                (has_loss || placement->bounds.min < trimmer->window.min ||
                 placement->bounds.max > trimmer->window.max))
                result = keep_estimate(trimmer, &place, placement->time);
        }
    }
    if (anchors.max < TIME_NEVER)
        encoder_add_anchor(lane->encoder, anchors.max);
    encoder_end_run(lane->encoder, run->until);
    return result;
}

/* Without a lane the run is a checkpoint's, all of which lies before the window. */
static int trim_run(struct trimmer *trimmer, struct trimmed_lane *lane, const struct run *run)
{
    if (!ARRAY_RESERVE(&trimmer->placements, run->entry_count + 1))
        return -ENOMEM;
    int result = lane ? placer_place_run(trimmer->placer, run, trimmer->placements.items) : 0;
    uint64_t sequence = run->sequence;
    for (size_t begin = 0, end; result == 0 && begin < run->entry_count; begin = end) {
        for (end = begin; lane && end < run->entry_count && is_inside(trimmer, run, end);)
            end++;
        bool has_samples = false;
        for (size_t i = begin; i < end; i++)
            has_samples |= run->entries[i].kind == ENTRY_SAMPLE;
        if (has_samples)
            result = copy_entries(trimmer, lane, run, begin, end, &sequence);
        if (end > begin || run->entries[end++].kind != ENTRY_SAMPLE)
            continue;
        const struct placement *placement = &trimmer->placements.items[begin];
        const struct bounds bounds =
            lane ? placement->bounds : (struct bounds){run->from, run->until};
        const struct sample_place place = {run->cpu, sequence++, .from = bounds.min,
                                           .until = bounds.max};
        if (!lane || placement->time < trimmer->window.min)
            result = leave_out_sample(trimmer, &place, &run->entries[begin]);
    }
    return result;
}

/* Blocks */

static int trim_runs(struct trimmer *trimmer, struct decoder **decoder, struct trimmed_lane *lane)
{
    if (!*decoder && !(*decoder = decoder_new(trimmer->stream)))
        return -ENOMEM;
    int result =
        decoder_read_block(*decoder, buffer_bytes(&trimmer->block_payload), &trimmer->decoded);
    ARRAY_FOR_EACH(run, &trimmer->decoded.runs)
        if (result == 0)
            result = trim_run(trimmer, lane, run);
    return result;
}

static int take_samples(struct trimmer *trimmer, const struct block_summary *summary)
{
    if (summary->type == BLOCK_CHECKPOINT)
        return trim_runs(trimmer, &trimmer->checkpoint_decoder, NULL);
    if (summary->lane >= BLOCK_MAX_LANES)
        return -EBADMSG;
    struct trimmed_lane *lane = &trimmer->lanes[summary->lane];
    if (!lane->encoder && !(lane->encoder = encoder_new(trimmer->stream, summary->lane)))
        return -ENOMEM;
    int result = trim_runs(trimmer, &lane->decoder, lane);
    if (result < 0 || encoder_pending(lane->encoder) == 0)
        return result;
    result = encoder_finish_block(lane->encoder, &trimmer->encoded);
    return result < 0 ? result : write_block(trimmer, &trimmer->encoded);
}

static int take_notes(struct trimmer *trimmer, const struct block_summary *summary)
{
    (void)summary;
    return note_filter_add_block(trimmer->notes, &trimmer->block_payload);
}

static int begin_copy(struct trimmer *trimmer, const struct block_summary *summary)
{
    (void)summary;
    struct segment_start start;
    struct bytes encoded;
    int result;
    if ((result = segment_parse_start(buffer_bytes(&trimmer->block_payload), &start, &encoded)) <
            0 ||
        (result = stream_decode(encoded, &trimmer->stream, NULL)) < 0)
        return result;
    trimmer->stream->incompatible_features |= STREAM_FEATURE_TRIMMED;
    return segment_begin(&trimmer->writer, trimmer->out, trimmer->stream, &start);
}

/* Reads each block of the types in that mask into `block_payload`, and hands it on. */
static int for_each_block(struct trimmer *trimmer, unsigned types,
                          int (*take)(struct trimmer *, const struct block_summary *))
{
    struct block_header header;
    for (uint64_t offset = trimmer->segment->offset; offset < trimmer->readable_end;
         offset = block_end(offset, &header)) {
        int result = block_read_header(trimmer->descriptor, offset, &header);
        if (result == 0 && header.summary.type <= BLOCK_CHECKPOINT &&
            types & 1U << header.summary.type &&
            (result = block_read_payload(trimmer->descriptor, offset, &header,
                                         &trimmer->block_payload)) == 0)
            result = take(trimmer, &header.summary);
        if (result < 0)
            return result == -ENODATA ? -EBADMSG : result;
    }
    return 0;
}

/* Damage costs all from the last whole block of notes on, since notes follow their samples. */
static int find_damage(struct trimmer *trimmer)
{
    const struct segment_extent *segment = trimmer->segment;
    struct block_header header;
    bool is_damaged = false;
    for (uint64_t offset = segment->offset; offset < segment->end;
         offset = block_end(offset, &header)) {
        int result = block_read_header(trimmer->descriptor, offset, &header);
        if (result < 0)
            return result == -ENODATA ? -EBADMSG : result;
        result = block_check_payload(trimmer->descriptor, offset, &header, &trimmer->block_payload);
        if (result < 0 && result != -EBADMSG)
            return result;
        is_damaged |= result < 0;
        if (!is_damaged &&
            (header.summary.type == BLOCK_NOTES || header.summary.type == BLOCK_SEGMENT)) {
            trimmer->readable_end = block_end(offset, &header);
            trimmer->lost_from = segment->ended;
        } else {
            trimmer->lost_from = MIN(trimmer->lost_from, header.summary.time_min);
        }
    }
    if (!is_damaged) {
        trimmer->readable_end = segment->end;
        trimmer->lost_from = TIME_NEVER;
    }
    return trimmer->readable_end > segment->offset ? 0 : -EBADMSG;
}

static int note_damage(struct trimmer *trimmer)
{
    const struct note note = {.type = NOTE_GAP,
                              .gap = {GAP_DAMAGED, trimmer->lost_from, trimmer->segment->ended,
                                      NO_CPU, NO_EVENT, 0, GAP_UNKNOWN}};
    return trimmer->lost_from <= trimmer->window.max && trimmer->lost_from != TIME_NEVER
               ? keep_note(trimmer, &note)
               : 0;
}

static int add_earlier_gap(void *context, const struct note *note)
{
    const struct trimmer *trimmer = context;
    if (note->type == NOTE_GAP && note->gap.from < trimmer->window.min)
        checkpoint_add_gap(trimmer->checkpoint, &note->gap);
    return 0;
}

static bool narrow(void *lives, const struct event_description *event,
                   const struct stored_sample *sample, struct bounds *bounds)
{
    if (!(event->flags & EVENT_HAS_TID))
        return false;
    lives_narrow_to_thread(lives, sample->tid, bounds);
    return lives_narrow_to_code(lives, event, sample, bounds);
}

static int prepare(struct trimmer *trimmer)
{
    const struct stream *stream = trimmer->stream;
    const struct bounds recorded = {trimmer->segment->start.time, trimmer->segment->ended};
    const bool gets_checkpoint =
        checkpoint_suits(stream) && bounds_overlap(recorded, trimmer->window);
    trimmer->sched_events = calloc(stream->events.count + 1, sizeof *trimmer->sched_events);
    trimmer->wait_fields = calloc(stream->events.count + 1, sizeof *trimmer->wait_fields);
    struct lives *lives = note_filter_lives(trimmer->notes);
    trimmer->placer = placer_new(stream, (struct placement_notes){lives, .narrow = narrow});
    if (lives_finish(lives) < 0 || !trimmer->sched_events || !trimmer->wait_fields ||
        !trimmer->placer || (gets_checkpoint && !(trimmer->checkpoint = checkpoint_new(stream))))
        return -ENOMEM;
    for (size_t i = 0; i < stream->events.count; i++) {
        sched_event_find(&stream->events.items[i], &trimmer->sched_events[i]);
        wait_fields_find(&stream->events.items[i], &trimmer->wait_fields[i]);
    }
    return gets_checkpoint ? note_filter_visit_all(trimmer->notes, add_earlier_gap, trimmer) : 0;
}

static int trim(struct trimmer *trimmer)
{
    const struct segment_extent *segment = trimmer->segment;
    const struct checkpoint_sink sink = {trimmer, use_sample, write_block};
    const unsigned with_samples = 1U << BLOCK_SAMPLES | 1U << BLOCK_CHECKPOINT;
    int result;
    if ((result = find_damage(trimmer)) < 0 ||
        (result = for_each_block(trimmer, 1U << BLOCK_SEGMENT, begin_copy)) < 0 ||
        (result = for_each_block(trimmer, 1U << BLOCK_NOTES, take_notes)) < 0 ||
        (result = prepare(trimmer)) < 0 ||
        (result = for_each_block(trimmer, with_samples, take_samples)) < 0 ||
        (trimmer->checkpoint &&
         (result = checkpoint_encode(trimmer->checkpoint,
                                     MAX(trimmer->window.min, segment->start.time), &sink)) < 0) ||
        (result = end_estimate(trimmer)) < 0 || (result = note_damage(trimmer)) < 0 ||
        (result = note_filter_visit_kept(trimmer->notes, keep_note, trimmer)) < 0 ||
        (result = write_notes(trimmer)) < 0)
        return result;
    return segment_end(&trimmer->writer, trimmer->out, segment->ended);
}

int trim_segment(int descriptor, const struct segment_extent *segment, struct bounds window,
                 struct buffer *out, uint64_t *samples)
{
    struct trimmer *trimmer = calloc(1, sizeof *trimmer);
    if (!trimmer)
        return -ENOMEM;
    trimmer->descriptor = descriptor;
    trimmer->segment = segment;
    trimmer->window = window;
    trimmer->out = out;
    trimmer->notes = note_filter_new(window);
    const size_t size = out->size;
    const int result = trimmer->notes ? trim(trimmer) : -ENOMEM;
    if (result < 0)
        out->size = size;
    else
        *samples = trimmer->samples;
    trimmer_free(trimmer);
    return result;
}
