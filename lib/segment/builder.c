#include "lib/segment/builder.h"

#include "lib/base/clock.h"
#include "lib/base/quantity.h"
#include "lib/process/record_queue.h"
#include "lib/segment/pending_segments.h"
#include "lib/segment/references.h"
#include "lib/segment/traced_code.h"
#include "lib/segment/unwinding.h"

/* How long a segment that has ended waits, and with how much piling up behind it. */
#define WAIT_FOR_RECORDS SECOND
#define WAIT_FOR_SYMBOLS (8 * SECOND)
#define WAIT_FOR_LAST_SYMBOLS (20 * SECOND)
#define MAX_BYTES_WAITING (32 * MIB)
#define BYTES_WORTH_A_REQUEST (3 * MIB) /* beyond the batch that each lane may have waiting */

#define KEEP_ENDED (2 * SECOND)
#define KEEP_ENDED_TRACED MINUTE /* a hardware trace names its threads only at a snapshot */
#define PRUNE_EVERY SECOND

enum {
    MAX_REMEMBERED = 128 * 1024, /* mappings and frames of one segment */
};

struct lane_state {
    uint64_t watermark;
    uint64_t drained_until;
    uint64_t ended_below; /* it has ended the segments with lower numbers */
    bool was_asked;       /* for records, since its last batch */
};

struct builder {
    struct builder_options options;
    struct pending_segments pending;
    struct record_queue records;
    struct process_table *table;
    struct process_notes notes;
    struct naming naming;
    struct unwinding unwinding;
    struct thread_states *thread_states;
    uint64_t applied_until;
    size_t references_weight;
    uint64_t next_prune;

    struct lane_state lanes[];
};

static bool is_traced(const struct builder *builder)
{
    return stream_attribute(builder->options.stream, "trace.format") != NULL;
}

static void write_note(void *context, const struct note *note)
{
    struct builder *builder = context;
    if (builder->pending.oldest)
        pending_segments_add_note(&builder->pending, builder->pending.oldest, note);
}

static void queue_references(struct builder *builder, struct pending_segment *segment,
                             struct references *references)
{
    builder->references_weight += references->weight;
    *(segment->first_references ? &segment->last_references->next : &segment->first_references) =
        references;
    segment->last_references = references;
}

/* Queues what the batch's notes refer to. Returns the references of its open waits, or NULL. */
static struct references *take_notes(struct builder *builder, const struct batch *batch)
{
    struct pending_segment *segment = builder->pending.oldest;
    while (segment && segment->number != batch->segment.number)
        segment = segment->next;
    struct references *traces = segment ? references_of_traces(&batch->notes) : NULL;
    struct references *waits = segment ? references_of_waits(batch) : NULL;
    if (traces)
        queue_references(builder, segment, traces);
    if (waits)
        queue_references(builder, segment, waits);
    return waits;
}

void builder_add_batch(struct builder *builder, struct batch *batch)
{
    struct lane_state *lane = &builder->lanes[batch->lane];
    lane->was_asked = false;
    lane->drained_until = batch->drained_until;
    lane->watermark = batch->ends_stream ? TIME_NEVER : MAX(lane->watermark, batch->watermark);
    if (batch->ends_segment || batch->ends_stream)
        lane->ended_below = batch->ends_stream ? UINT64_MAX : batch->segment.number + 1;
    const char *text = (const char *)batch->texts.data;
    ARRAY_FOR_EACH(record, &batch->records) {
        record->text = text;
        text += strlen(text) + 1;
        record_queue_add(&builder->records, record);
    }

    struct pending_segment *segment = pending_segments_add_batch(&builder->pending, batch);
    struct references *references = segment ? references_new(&batch->samples) : NULL;
    struct bounds times = {TIME_NEVER, 0};
    if (batch->has_samples)
        times = (struct bounds){batch->samples.summary.time_min, batch->samples.summary.time_max};
    if (references)
        queue_references(builder, segment, references);
    struct references *waits = take_notes(builder, batch);
    if (waits) {
        times = (struct bounds){MIN(times.min, waits->from), MAX(times.max, waits->until)};
        /* The dumps wait with whichever needs the later mappings. */
        if (!references || waits->until > references->until)
            references = waits;
    }
    struct symbol_job *dumps = unwinding_take_dumps(&builder->unwinding, batch, times);
    if (references)
        references->dumps = dumps;
    else
        unwinding_discard(&builder->unwinding, dumps);
    thread_states_add_batch(builder->thread_states, batch);
}

void builder_add_record(struct builder *builder, const struct process_record *record)
{
    record_queue_add(&builder->records, record);
}

void builder_add_answer(struct builder *builder, const struct symbol_job *job)
{
    if (job->kind == JOB_NAME)
        naming_take_answer(&builder->naming, job);
    else if (job->kind == JOB_CODE)
        traced_code_take_answer(&builder->naming, job);
    else
        unwinding_take_answer(&builder->unwinding, job);
}

void builder_end_lanes(struct builder *builder)
{
    for (uint16_t i = 0; i < builder->options.lane_count; i++) {
        builder->lanes[i].watermark = TIME_NEVER;
        builder->lanes[i].ended_below = UINT64_MAX;
    }
}

/* What holds for every lane. */
static struct lane_state slowest_lane(const struct builder *builder)
{
    struct lane_state slowest = {.watermark = TIME_NEVER, .ended_below = UINT64_MAX};
    for (uint16_t i = 0; i < builder->options.lane_count; i++) {
        slowest.watermark = MIN(slowest.watermark, builder->lanes[i].watermark);
        slowest.ended_below = MIN(slowest.ended_below, builder->lanes[i].ended_below);
    }
    return slowest;
}

static void request_records(struct builder *builder, uint64_t until)
{
    for (uint16_t i = 0; builder->options.request_records && i < builder->options.lane_count; i++) {
        struct lane_state *lane = &builder->lanes[i];
        if (lane->watermark <= until && !lane->was_asked) {
            lane->was_asked = true;
            builder->options.request_records(builder->options.context, i);
        }
    }
}

static void apply_records(struct builder *builder, uint64_t until)
{
    if (until <= builder->applied_until)
        return;
    record_queue_apply(&builder->records, until, builder->table);
    builder->applied_until = until;
}

/*
 * A block is described at once, so that a crash leaves it readable, and again when every CPU's
 * records of its time have come.
 */
static void describe_blocks(struct builder *builder, struct pending_segment *segment)
{
    struct references **link = &segment->first_references;
    for (struct references *references; (references = *link);) {
        const bool is_settled = builder->applied_until > references->until;
        if (is_settled || references->described_until == 0)
            references_describe(references, &builder->naming, builder->applied_until);
        if (!is_settled) {
            segment->last_references = references;
            link = &references->next;
            continue;
        }
        unwinding_ask(&builder->unwinding, references->dumps);
        builder->references_weight -= references->weight;
        *link = references->next;
        free(references);
    }
}

static void write_cut_stacks(struct builder *builder)
{
    struct note gap;
    if (unwinding_take_gap(&builder->unwinding, &gap))
        write_note(builder, &gap);
}

static void close_segment(struct builder *builder)
{
    naming_end_segment(&builder->naming);
    unwinding_end_segment(&builder->unwinding);
    write_cut_stacks(builder);
    thread_states_end_segment(builder->thread_states, builder->pending.oldest->number);
    pending_segments_close(&builder->pending);
    process_notes_reset(&builder->notes);
}

static void write_checkpoint(struct builder *builder)
{
    struct references *next = thread_states_write(builder->thread_states, &builder->pending);
    for (struct references *references; (references = next);) {
        next = TAKE_POINTER(references->next);
        queue_references(builder, builder->pending.oldest, references);
    }
}

static uint64_t latest_reference(const struct pending_segment *segment)
{
    uint64_t time = 0;
    for (const struct references *references = segment->first_references; references;
         references = references->next)
        time = MAX(time, references->until);
    return time;
}

/* Does what can be done for the oldest segment. Returns when to look again: 0 if it was closed. */
static uint64_t advance_segment(struct builder *builder, uint64_t now)
{
    struct pending_segment *segment = builder->pending.oldest;
    if (!segment)
        return TIME_NEVER;
    write_checkpoint(builder);
    const struct lane_state slowest = slowest_lane(builder);
    for (struct pending_segment *later = segment; later; later = later->next)
        if (later->ended_at == 0 && later->number < slowest.ended_below)
            later->ended_at = now;
    const bool has_ended = segment->ended_at != 0;
    const bool is_crowded =
        builder->references_weight + pending_segments_bytes_waiting(&builder->pending) >
        MAX_BYTES_WAITING;
    if (is_crowded || (has_ended && now >= segment->ended_at + WAIT_FOR_RECORDS))
        for (const struct references *references = segment->first_references; references;
             references = references->next)
            apply_records(builder, time_add(references->until, 1));
    describe_blocks(builder, segment);
    naming_ask(&builder->naming, has_ended);

    if (!has_ended) {
        if (segment->first_references && segment->first_references != segment->last_references &&
            builder->references_weight + builder->unwinding.bytes_held >
                BYTES_WORTH_A_REQUEST + builder->options.lane_count * MIB)
            request_records(builder, segment->first_references->until);
        return TIME_NEVER;
    }
    if (segment->first_references) {
        request_records(builder, latest_reference(segment));
        return segment->ended_at + WAIT_FOR_RECORDS;
    }
    const uint64_t deadline =
        segment->ended_at +
        (slowest.ended_below == UINT64_MAX ? WAIT_FOR_LAST_SYMBOLS : WAIT_FOR_SYMBOLS);
    if (now < deadline && !is_crowded &&
        !(naming_is_done(&builder->naming) && builder->unwinding.unanswered.count == 0))
        return deadline;
    close_segment(builder);
    return 0;
}

static void flush_segment(struct builder *builder)
{
    struct pending_segment *segment = builder->pending.oldest;
    write_cut_stacks(builder);
    pending_segments_flush(&builder->pending);
    segment->wants_cut |=
        builder->notes.mappings.count + builder->unwinding.frame_count > MAX_REMEMBERED ||
        runtime_frames_are_heavy(&builder->naming.runtime_frames);
    while (segment->next)
        segment = segment->next;
    if (segment->wants_cut && !segment->has_asked_for_cut && segment->ended_at == 0) {
        segment->has_asked_for_cut = true;
        builder->options.request_cut(builder->options.context);
    }
}

/* No sample that is still to be described is older than this. */
static uint64_t horizon(const struct builder *builder)
{
    uint64_t time = builder->applied_until;
    for (uint16_t i = 0; i < builder->options.lane_count; i++)
        time = MIN(time, builder->lanes[i].drained_until);
    for (const struct pending_segment *open = builder->pending.oldest; open; open = open->next)
        for (const struct references *references = open->first_references; references;
             references = references->next)
            time = MIN(time, references->from);
    /* A later segment's checkpoint is written only once it is the oldest. */
    if (builder->pending.oldest && builder->pending.oldest->next)
        time = MIN(time, builder->pending.oldest->next->writer.part.started);
    if (builder->unwinding.unanswered.count > 0)
        time = MIN(time, MAX(builder->unwinding.unanswered.from, time_subtract(time, MINUTE)));
    return time_subtract(time, is_traced(builder) ? KEEP_ENDED_TRACED : KEEP_ENDED);
}

uint64_t builder_apply_records(struct builder *builder)
{
    apply_records(builder, slowest_lane(builder).watermark);
    const uint64_t lost_at = builder->records.lost_at;
    builder->records.lost_at = 0;
    return lost_at;
}

uint64_t builder_advance(struct builder *builder, uint64_t now)
{
    uint64_t deadline = 0;
    while (deadline == 0)
        deadline = advance_segment(builder, now);
    if (builder->pending.oldest)
        flush_segment(builder);
    if (now >= builder->next_prune) {
        process_table_prune(builder->table, horizon(builder));
        builder->next_prune = now + PRUNE_EVERY;
    }
    return deadline;
}

struct builder *builder_new(const struct builder_options *options)
{
    struct builder *builder =
        calloc(1, sizeof *builder + options->lane_count * sizeof *builder->lanes);
    if (!builder)
        return NULL;
    builder->options = *options;
    builder->notes = (struct process_notes){.serial = 1, .write = write_note, .context = builder};
    builder->table = process_table_new(process_notes_listener(&builder->notes), options->host);
    builder->naming = (struct naming){.table = builder->table,
                                      .notes = &builder->notes,
                                      .outlet = {options->ask, options->context},
                                      .wants_symbols = options->wants_symbols,
                                      .wants_runtimes = options->wants_runtimes};
    builder->unwinding.naming = &builder->naming;
    builder->thread_states = builder->unwinding.thread_states = thread_states_new(options->stream);
    if (pending_segments_init(&builder->pending, &builder->options) < 0 || !builder->table ||
        !builder->thread_states)
        builder_free(TAKE_POINTER(builder));
    return builder;
}

void builder_free(struct builder *builder)
{
    if (!builder)
        return;
    for (struct pending_segment *segment = builder->pending.oldest; segment;
         segment = segment->next)
        for (struct references *references; (references = segment->first_references);
             free(references)) {
            segment->first_references = references->next;
            unwinding_discard(&builder->unwinding, references->dumps);
        }
    unwinding_end_segment(&builder->unwinding);
    naming_end_segment(&builder->naming);
    runtime_frames_release(&builder->naming.runtime_frames);
    process_notes_reset(&builder->notes);
    record_queue_release(&builder->records);
    process_table_free(builder->table);
    pending_segments_release(&builder->pending);
    thread_states_free(builder->thread_states);
    free(builder);
}

struct process_table *builder_processes(struct builder *builder)
{
    return builder->table;
}

void builder_load_kernel(struct builder *builder)
{
    naming_load_kernel(&builder->naming, builder->options.stream);
    naming_ask(&builder->naming, false);
}

void builder_hold_names(struct builder *builder, uint64_t until)
{
    builder->naming.held_until = until;
}

bool builder_is_idle(const struct builder *builder)
{
    return !builder->pending.oldest;
}

uint64_t builder_lost_samples(const struct builder *builder)
{
    return builder->pending.lost_samples;
}

bool builder_owes_gap(const struct builder *builder)
{
    return builder->pending.unstored.until != 0;
}

struct gap_note builder_untold_losses(const struct builder *builder)
{
    return pending_segments_untold_losses(&builder->pending);
}

bool builder_has_cut_code(const struct builder *builder)
{
    return builder->naming.has_cut_code;
}
