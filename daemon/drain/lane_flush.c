#include "daemon/drain/lane_flush.h"

#include <event2/event.h>
#include <stdatomic.h>

#include "daemon/drain/batch_pool.h"
#include "daemon/drain/loss.h"

/* Ordinary hand-overs leave one batch, so that a flood cannot put off the end of a segment. */
#define KEPT_FOR_CUTS 1
/* Counts of loss are read when a ring was full, when a segment ends, and otherwise this rarely. */
#define COUNT_LOSS_EVERY (10 * SECOND)

static void count_unstored_block(struct lane *lane, const struct block_summary *summary)
{
    const struct loss_span span = {NO_CPU, summary->time_min, summary->time_max};
    lane->drain.losses.no_memory += summary->samples;
    loss_of_samples(&lane->drain, GAP_NO_MEMORY, span, NO_EVENT, summary->samples);
}

static void finish_block(struct lane *lane)
{
    struct drain *drain = &lane->drain;
    struct batch *batch = drain->intake.batch;
    if (encoder_pending(drain->intake.encoder) == 0)
        return;
    if (intake_finish_block(&drain->intake) < 0) {
        count_unstored_block(lane, &batch->samples.summary);
        stack_dumps_release(&batch->dumps);
    }
    lane->must_cut = !batch->has_samples || encoder_needs_new_segment(drain->intake.encoder);
}

/* Hands over the batch, and goes on with `next`. */
static void submit(struct lane *lane, struct batch *next)
{
    struct drain *drain = &lane->drain;
    struct batch *batch = drain->intake.batch;

    /* With the process records up to now, the block need not wait for this lane's next batch. */
    batch->watermark = batch->ends_stream ? TIME_NEVER : clock_now();
    batch->drained_until = TIME_NEVER;
    ARRAY_FOR_EACH(watched, &lane->rings) {
        struct cpu_ring *ring = &(*watched)->ring;
        drain_peek(drain, ring);
        batch->drained_until = MIN(batch->drained_until, drain_lower_bound(ring));
    }
    batch->drained_until = MIN(batch->drained_until, batch->watermark);
    finish_block(lane);
    drain_close_batch(drain);
    batch->lane = lane->options.number;
    batch->segment = lane->segment;
    lane->options.submit(lane->options.context, batch);

    drain->intake.batch = next;
    drain->is_full = lane->must_cut;
    drain->keeps_dumps = batch_pool_available(lane->pool) >= BATCH_POOL_SIZE / 2;
}

static bool end_segment(struct lane *lane, const struct segment_start *following, bool is_short)
{
    struct batch *next = batch_pool_take(lane->pool, 0);
    if (!next)
        return false;
    lane->drain.intake.batch->ends_segment = true;
    lane->drain.intake.batch->segment_end = following->time;
    lane->drain.intake.batch->is_cut_short = is_short;
    submit(lane, next);

    encoder_reset(lane->drain.intake.encoder);
    lane->segment = *following;
    lane->must_cut = lane->has_asked_for_cut = false;
    lane->drain.is_full = lane->drain.is_starved = false;
    cuts_follow(lane->options.cuts);
    return true;
}

/* What waits in the rings goes into the next segment, so another cut must follow this one. */
static void force_cut(struct lane *lane)
{
    struct cuts *cuts = lane->options.cuts;
    struct segment_start following;
    cuts_request(cuts);
    if (cuts_next(cuts, lane->segment.number, &following) == CUT_STEP_SEGMENT &&
        end_segment(lane, &following, true))
        lane->options.request_cut(lane->options.context);
    else
        lane->drain.is_starved = true;
}

void lane_hand_over(void *context)
{
    struct lane *lane = context;
    struct batch *next = batch_pool_take(lane->pool, KEPT_FOR_CUTS);
    lane->drain.is_starved = !next;
    if (next)
        submit(lane, next);

    if (lane->must_cut) {
        force_cut(lane);
    } else if (!lane->has_asked_for_cut && encoder_wants_new_segment(lane->drain.intake.encoder)) {
        lane->has_asked_for_cut = true;
        lane->options.request_cut(lane->options.context);
    }
}

void lane_report_if_busy(struct lane *lane)
{
    const struct drain *drain = &lane->drain;
    const uint64_t seen = drain->samples + drain->losses.in_rings + drain->losses.in_queue;
    if (lane->busy_samples == 0 || seen - lane->samples_reported < lane->busy_samples)
        return;
    lane->samples_reported = seen;
    lane->options.report_busy(lane->options.context);
}

void lane_drain_all(struct lane *lane)
{
    ARRAY_FOR_EACH(watched, &lane->rings)
        drain_ring(&lane->drain, &(*watched)->ring);
}

static void count_loss(struct lane *lane, uint64_t unless_since)
{
    ARRAY_FOR_EACH(watched, &lane->rings)
        if ((*watched)->ring.counted_at < unless_since)
            loss_check_counts(&lane->drain, &(*watched)->ring);
}

static void end_stream(struct lane *lane, uint64_t time)
{
    struct batch *batch = lane->drain.intake.batch;
    ARRAY_FOR_EACH(watched, &lane->rings)
        drain_settle(&lane->drain, &(*watched)->ring);
    batch->ends_segment = batch->ends_stream = true;
    batch->segment_end = time;
    submit(lane, NULL);
    lane->has_ended = true;
    event_base_loopbreak(lane->base);
}

void lane_flush(struct lane *lane)
{
    const uint64_t number = lane->segment.number;
    struct segment_start following;
    const enum cut_step step = cuts_next(lane->options.cuts, number, &following);

    lane->drain.is_starved = false;
    lane_drain_all(lane);
    count_loss(lane, step == CUT_STEP_NONE ? time_subtract(clock_now(), COUNT_LOSS_EVERY)
                                           : following.time);
    if (lane->segment.number != number)
        lane_wake(lane); /* a forced cut took the step, and may have left more to do */
    else if (step == CUT_STEP_STREAM)
        end_stream(lane, following.time);
    else if (step == CUT_STEP_NONE || !end_segment(lane, &following, false))
        lane_hand_over(lane);
    lane_report_if_busy(lane);
    atomic_store_explicit(&lane->flushed_at, clock_now(), memory_order_relaxed);
}
