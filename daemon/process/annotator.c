#include "daemon/process/annotator.h"

#include <pthread.h>
#include <stdatomic.h>

#include "daemon/own_work.h"
#include "daemon/process/framer.h"
#include "daemon/process/process_scan.h"
#include "daemon/process/record_queue.h"
#include "daemon/process/survey.h"
#include "daemon/process/traced_code.h"
#include "daemon/process/unwinding.h"
#include "daemon/process/uses.h"
#include "daemon/symbols/symbolizer.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

/* How long a segment that has ended waits, and with how much piling up behind it. */
#define WAIT_FOR_RECORDS SECOND
#define WAIT_FOR_SYMBOLS (3 * SECOND)
#define WAIT_FOR_TRACED_CODE (8 * SECOND)
#define WAIT_FOR_LAST_SYMBOLS (20 * SECOND)
#define MAX_BYTES_WAITING (32 * MIB)
#define BYTES_WORTH_A_REQUEST (3 * MIB) /* beyond the batch that each lane may have waiting */

#define KEEP_ENDED (2 * SECOND)
#define KEEP_ENDED_TRACED MINUTE /* a hardware trace names its threads only at a snapshot */
#define PRUNE_EVERY SECOND
#define SWEEP_EVERY MINUTE

enum {
    MAX_REMEMBERED = 128 * 1024, /* mappings and frames of one segment */
};

struct lane_state {
    uint64_t watermark;
    uint64_t drained_until;
    uint64_t ended_below; /* it has ended the segments with lower numbers */
    bool was_asked;       /* for records, since its last batch */
};

struct annotator {
    struct annotator_options options;
    pthread_t thread;
    struct queue *batches;
    struct queue *answers;
    atomic_bool awaits_names; /* otherwise names go out with the next batch, which saves a wakeup */
    atomic_bool wants_scan;
    atomic_bool is_closing;

    /* The rest is the thread's. */
    struct framer framer;
    struct record_queue records;
    struct process_table table;
    struct survey survey;
    struct segment_notes notes;
    struct naming naming;
    struct unwinding unwinding;
    uint64_t applied_until;
    size_t uses_weight;
    uint64_t next_prune;
    uint64_t next_sweep;

    struct lane_state lanes[];
};

static bool is_traced(const struct annotator *annotator)
{
    return stream_attribute(annotator->options.stream, "trace.format") != NULL;
}

static void write_note(void *context, const struct note *note)
{
    struct annotator *annotator = context;
    if (annotator->framer.oldest)
        framer_add_note(&annotator->framer, annotator->framer.oldest, note);
}

static void deliver_answer(void *client, struct symbol_job *job)
{
    struct annotator *annotator = client;
    const bool is_urgent = job->kind == JOB_UNWIND;
    queue_push(annotator->answers, &job->item, 0);
    if (is_urgent || annotator->awaits_names)
        queue_wake(annotator->batches);
}

static void submit_job(void *context, struct symbol_job *job)
{
    struct annotator *annotator = context;
    job->client = annotator;
    job->deliver = deliver_answer;
    symbolizer_submit(annotator->options.symbolizer, job);
}

static void queue_uses(struct annotator *annotator, struct open_segment *segment, struct uses *uses)
{
    annotator->uses_weight += uses->weight;
    *(segment->first_uses ? &segment->last_uses->next : &segment->first_uses) = uses;
    segment->last_uses = uses;
}

static void take_traces(struct annotator *annotator, const struct batch *batch)
{
    struct open_segment *segment = annotator->framer.oldest;
    while (segment && segment->number != batch->segment.number)
        segment = segment->next;
    struct uses *uses = segment ? uses_of_traces(&batch->notes) : NULL;
    if (uses)
        queue_uses(annotator, segment, uses);
}

static void take_batch(struct annotator *annotator, struct batch *batch)
{
    struct lane_state *lane = &annotator->lanes[batch->lane];
    lane->was_asked = false;
    lane->drained_until = batch->drained_until;
    lane->watermark = batch->ends_stream ? TIME_NEVER : MAX(lane->watermark, batch->watermark);
    if (batch->ends_segment || batch->ends_stream)
        lane->ended_below = batch->ends_stream ? UINT64_MAX : batch->segment.number + 1;
    record_queue_add(&annotator->records, batch);

    struct open_segment *segment = framer_add_batch(&annotator->framer, batch);
    struct uses *uses = segment ? uses_new(&batch->samples) : NULL;
    struct symbol_job *dumps = unwinding_take_dumps(&annotator->unwinding, batch);
    if (uses) {
        uses->dumps = dumps;
        queue_uses(annotator, segment, uses);
    } else {
        unwinding_discard(&annotator->unwinding, dumps);
    }
    take_traces(annotator, batch);
    batch_release(batch);
}

/* Waits for work until the deadline, and takes it. Returns whether the annotator is closing. */
static bool take_work(struct annotator *annotator, uint64_t deadline)
{
    annotator->awaits_names = deadline != TIME_NEVER;
    if (annotator->awaits_names ? !queue_wait(annotator->answers, 0) : !annotator->is_closing)
        queue_wait(annotator->batches, deadline);
    const bool is_closing = annotator->is_closing;
    for (struct queue_item *item = queue_pop_all(annotator->batches), *next; item; item = next) {
        next = item->next;
        take_batch(annotator, (struct batch *)item);
    }
    for (struct queue_item *item = queue_pop_all(annotator->answers), *next; item; item = next) {
        struct symbol_job *job = (struct symbol_job *)item;
        next = item->next;
        if (job->kind == JOB_NAME)
            naming_take_answer(&annotator->naming, job);
        else if (job->kind == JOB_CODE)
            traced_code_take_answer(&annotator->naming, job);
        else
            unwinding_take_answer(&annotator->unwinding, job);
        symbol_job_free(job);
    }
    if (atomic_exchange(&annotator->wants_scan, false))
        survey_begin(&annotator->survey, &annotator->table, 0);
    return is_closing;
}

/* What holds for every lane. */
static struct lane_state slowest_lane(const struct annotator *annotator)
{
    struct lane_state slowest = {.watermark = TIME_NEVER, .ended_below = UINT64_MAX};
    for (uint16_t i = 0; i < annotator->options.lane_count; i++) {
        slowest.watermark = MIN(slowest.watermark, annotator->lanes[i].watermark);
        slowest.ended_below = MIN(slowest.ended_below, annotator->lanes[i].ended_below);
    }
    return slowest;
}

static void request_records(struct annotator *annotator, uint64_t until)
{
    for (uint16_t i = 0; annotator->options.request_records && i < annotator->options.lane_count;
         i++) {
        struct lane_state *lane = &annotator->lanes[i];
        if (lane->watermark <= until && !lane->was_asked) {
            lane->was_asked = true;
            annotator->options.request_records(annotator->options.context, i);
        }
    }
}

static void apply_records(struct annotator *annotator, uint64_t until)
{
    if (until <= annotator->applied_until)
        return;
    record_queue_apply(&annotator->records, until, &annotator->table);
    annotator->applied_until = until;
}

/*
 * A block is described at once, so that a crash leaves it readable, and again when every CPU's
 * records of its time have come.
 */
static void describe_blocks(struct annotator *annotator, struct open_segment *segment)
{
    struct uses **link = &segment->first_uses;
    for (struct uses *uses; (uses = *link);) {
        const bool is_settled = annotator->applied_until > uses->until;
        if (is_settled || uses->described_until == 0)
            uses_describe(uses, &annotator->naming, annotator->applied_until);
        if (!is_settled) {
            segment->last_uses = uses;
            link = &uses->next;
            continue;
        }
        unwinding_ask(&annotator->unwinding, uses->dumps);
        annotator->uses_weight -= uses->weight;
        *link = uses->next;
        uses_free(uses);
    }
}

static void write_cut_stacks(struct annotator *annotator)
{
    struct note gap;
    if (unwinding_take_gap(&annotator->unwinding, &gap))
        write_note(annotator, &gap);
}

static void close_segment(struct annotator *annotator)
{
    naming_end_segment(&annotator->naming);
    unwinding_end_segment(&annotator->unwinding);
    write_cut_stacks(annotator);
    framer_close(&annotator->framer);
    segment_notes_reset(&annotator->notes);
}

/* Does what can be done for the oldest segment. Returns when to look again: 0 if it was closed. */
static uint64_t advance_segment(struct annotator *annotator, struct lane_state slowest)
{
    struct open_segment *segment = annotator->framer.oldest;
    if (!segment)
        return TIME_NEVER;
    const uint64_t now = clock_now();
    for (struct open_segment *later = segment; later; later = later->next)
        if (later->ended_at == 0 && later->number < slowest.ended_below)
            later->ended_at = now;
    const bool has_ended = segment->ended_at != 0;
    const bool is_crowded =
        annotator->uses_weight + framer_bytes_waiting(&annotator->framer) > MAX_BYTES_WAITING;
    if (is_crowded || (has_ended && now >= segment->ended_at + WAIT_FOR_RECORDS))
        for (const struct uses *uses = segment->first_uses; uses; uses = uses->next)
            apply_records(annotator, time_add(uses->until, 1));
    describe_blocks(annotator, segment);
    naming_ask(&annotator->naming, has_ended);

    if (!has_ended) {
        if (segment->first_uses && segment->first_uses != segment->last_uses &&
            annotator->uses_weight + annotator->unwinding.bytes_held >
                BYTES_WORTH_A_REQUEST + annotator->options.lane_count * MIB)
            request_records(annotator, segment->first_uses->until);
        return TIME_NEVER;
    }
    if (segment->first_uses) {
        request_records(annotator, segment->last_uses->until);
        return segment->ended_at + WAIT_FOR_RECORDS;
    }
    const uint64_t usual_wait = is_traced(annotator) ? WAIT_FOR_TRACED_CODE : WAIT_FOR_SYMBOLS;
    const uint64_t deadline =
        segment->ended_at +
        (slowest.ended_below == UINT64_MAX ? WAIT_FOR_LAST_SYMBOLS : usual_wait);
    if (now < deadline && !is_crowded &&
        !(naming_is_done(&annotator->naming) && annotator->unwinding.unanswered.count == 0))
        return deadline;
    close_segment(annotator);
    return 0;
}

static void flush_segment(struct annotator *annotator)
{
    struct open_segment *segment = annotator->framer.oldest;
    write_cut_stacks(annotator);
    framer_flush(&annotator->framer);
    segment->wants_cut |=
        annotator->notes.mappings.count + annotator->unwinding.frame_count > MAX_REMEMBERED;
    while (segment->next)
        segment = segment->next;
    if (segment->wants_cut && !segment->has_asked_for_cut && segment->ended_at == 0) {
        segment->has_asked_for_cut = true;
        annotator->options.request_cut(annotator->options.context);
    }
}

/* No sample that is still to be described is older than this. */
static uint64_t horizon(const struct annotator *annotator)
{
    uint64_t time = annotator->applied_until;
    for (uint16_t i = 0; i < annotator->options.lane_count; i++)
        time = MIN(time, annotator->lanes[i].drained_until);
    for (const struct open_segment *open = annotator->framer.oldest; open; open = open->next)
        for (const struct uses *uses = open->first_uses; uses; uses = uses->next)
            time = MIN(time, uses->from);
    if (annotator->unwinding.unanswered.count > 0)
        time = MIN(time, MAX(annotator->unwinding.unanswered.from, time_subtract(time, MINUTE)));
    return time_subtract(time, is_traced(annotator) ? KEEP_ENDED_TRACED : KEEP_ENDED);
}

static void tidy(struct annotator *annotator, uint64_t now)
{
    if (now >= annotator->next_sweep) {
        process_scan_sweep(&annotator->table);
        cgroup_table_prune(&annotator->table.cgroups);
        annotator->next_sweep = now + SWEEP_EVERY;
    }
    if (now >= annotator->next_prune) {
        process_table_prune(&annotator->table, horizon(annotator));
        annotator->next_prune = now + PRUNE_EVERY;
    }
}

/* False while /proc is being read, which records and samples must wait for. */
static bool update_table(struct annotator *annotator, uint64_t watermark)
{
    struct survey *survey = &annotator->survey;
    if (survey_is_running(survey)) {
        survey_continue(survey, &annotator->table);
        return false;
    }
    apply_records(annotator, watermark);
    if (annotator->records.lost_at != 0 &&
        survey_begin(survey, &annotator->table, annotator->records.lost_at))
        annotator->records.lost_at = 0;
    return !survey_is_running(survey);
}

static bool samples_cgroups(const struct stream *stream)
{
    ARRAY_FOR_EACH(event, &stream->events)
        if (event->sample_type & PERF_SAMPLE_CGROUP)
            return true;
    return false;
}

static void *run(void *context)
{
    struct annotator *annotator = context;
    own_work_begin_thread("perftaped-notes");
    naming_start(&annotator->naming, annotator->options.stream);
    naming_ask(&annotator->naming, true);
    if (samples_cgroups(annotator->options.stream))
        cgroup_table_scan(&annotator->table.cgroups);
    annotator->next_sweep = clock_now() + SWEEP_EVERY;
    for (uint64_t deadline = TIME_NEVER;;) {
        const bool is_closing = take_work(annotator, deadline);
        struct lane_state slowest = slowest_lane(annotator);
        if (is_closing)
            slowest = (struct lane_state){.watermark = TIME_NEVER, .ended_below = UINT64_MAX};
        deadline = 0;
        if (!update_table(annotator, slowest.watermark))
            continue;
        while (deadline == 0)
            deadline = advance_segment(annotator, slowest);
        if (annotator->framer.oldest)
            flush_segment(annotator);
        else if (is_closing)
            return NULL;
        tidy(annotator, clock_now());
    }
}

static void destroy(struct annotator *annotator)
{
    symbolizer_cancel(annotator->options.symbolizer, annotator);
    for (void *job; annotator->answers && (job = queue_pop(annotator->answers, 0));)
        symbol_job_free(job);
    queue_free(annotator->answers);
    queue_free(annotator->batches);
    naming_release(&annotator->naming);
    segment_notes_reset(&annotator->notes);
    record_queue_release(&annotator->records);
    process_table_release(&annotator->table);
    framer_release(&annotator->framer);
    survey_release(&annotator->survey);
    free(annotator);
}

DEFINE_CLEANUP(struct annotator *, destroy)

int annotator_new(const struct annotator_options *options, struct annotator **result,
                  struct error *error)
{
    CLEANUP(destroy_pointer)
    struct annotator *annotator =
        calloc(1, sizeof *annotator + options->lane_count * sizeof *annotator->lanes);
    if (!annotator)
        return error_no_memory(error);
    annotator->options = *options;
    annotator->batches = queue_new(SIZE_MAX);
    annotator->answers = queue_new(SIZE_MAX);
    annotator->survey.scope_pid = options->scope_pid;
    annotator->notes =
        (struct segment_notes){.serial = 1, .write = write_note, .context = annotator};
    annotator->table.listener = segment_notes_listener(&annotator->notes);
    annotator->naming = (struct naming){.table = &annotator->table,
                                        .notes = &annotator->notes,
                                        .outlet = {submit_job, annotator},
                                        .wants_symbols = options->wants_symbols};
    annotator->unwinding.naming = &annotator->naming;
    if (!annotator->batches || !annotator->answers || framer_init(&annotator->framer, options->stream, options->output) < 0 ||
        (options->scope_cgroup &&
         !(annotator->survey.scope_cgroup = strdup(options->scope_cgroup))))
        return error_no_memory(error);
    const int failure = pthread_create(&annotator->thread, NULL, run, annotator);
    if (failure)
        return error_set_errno(error, -failure, "cannot start a thread");
    *result = TAKE_POINTER(annotator);
    return 0;
}

void annotator_scan(struct annotator *annotator)
{
    annotator->wants_scan = true;
    queue_wake(annotator->batches);
}

void annotator_submit(struct annotator *annotator, struct batch *batch)
{
    queue_push(annotator->batches, &batch->item, 0);
}

uint64_t annotator_stacks_cut(const struct annotator *annotator)
{
    return annotator->unwinding.cut_in_all;
}

void annotator_free(struct annotator *annotator)
{
    if (!annotator)
        return;
    annotator->is_closing = true;
    queue_wake(annotator->batches);
    pthread_join(annotator->thread, NULL);
    destroy(annotator);
}
