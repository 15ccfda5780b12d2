#include "daemon/drain/lane.h"
#include "daemon/drain/batch_pool.h"
#include "daemon/drain/packed.h"
#include "daemon/loop.h"
#include "daemon/own_work.h"
#include "lib/base/clock.h"
#include "lib/base/lock.h"
#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <stdatomic.h>

/* Ordinary hand-overs leave one batch, so that a flood cannot put off the end of a segment. */
#define KEPT_FOR_CUTS 1
/* Counts of loss are read when a ring was full, when a segment ends, and otherwise this rarely. */
#define COUNT_LOSS_EVERY (10 * SECOND)

struct watched_ring {
    struct cpu_ring ring;
    struct lane *lane;
    struct event *readable;
};

struct lane {
    struct lane_options options;
    struct event_base *base;
    struct event *wake;
    struct event *timer;
    struct batch_pool *pool;
    pthread_t thread;
    bool is_running; /* the main thread's */
    _Atomic uint64_t flushed_at;

    pthread_mutex_t lock; /* over all below */
    struct drain drain;
    ARRAY(struct watched_ring *) rings;
    struct segment_start segment;
    bool has_asked_for_cut;
    bool must_cut; /* the encoder cannot go on in this segment */
    bool has_ended;
    uint64_t busy_samples;
    uint64_t samples_reported;
};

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

/*
 * A full encoder cannot wait for the main thread, so the lane asks for the cut itself. The rest of
 * its rings and the main thread's notes then miss this segment, so an ordinary cut must follow.
 */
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

/* Without a spare batch it keeps the one that it has, and is woken when one is released. */
static void lane_hand_over(void *context)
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

static void lane_report_if_busy(struct lane *lane)
{
    const struct drain *drain = &lane->drain;
    const uint64_t seen = drain->samples + drain->losses.in_rings + drain->losses.in_queue;
    if (lane->busy_samples == 0 || seen - lane->samples_reported < lane->busy_samples)
        return;
    lane->samples_reported = seen;
    lane->options.report_busy(lane->options.context);
}

static void lane_drain_all(struct lane *lane)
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

/* Drains every ring and hands over, ending the segment or the stream if that is due. */
static void lane_flush(struct lane *lane)
{
    const uint64_t number = lane->segment.number;
    struct segment_start following;
    const enum cut_step step = cuts_next(lane->options.cuts, number, &following);

    lane->drain.is_starved = false;
    lane_drain_all(lane);
    count_loss(lane, step == CUT_STEP_NONE ? time_subtract(clock_now(), COUNT_LOSS_EVERY)
                                           : following.time);
    if (lane->drain.packed && lane->options.number == 0)
        packed_check_missed(&lane->drain);
    if (lane->segment.number != number)
        lane_wake(lane); /* a forced cut took the step, and may have left more to do */
    else if (step == CUT_STEP_STREAM)
        end_stream(lane, following.time);
    else if (step == CUT_STEP_NONE || !end_segment(lane, &following, false))
        lane_hand_over(lane);
    lane_report_if_busy(lane);
    atomic_store_explicit(&lane->flushed_at, clock_now(), memory_order_relaxed);
}

static void on_flush(evutil_socket_t descriptor, short what, void *context)
{
    struct lane *lane = context;
    (void)descriptor;
    (void)what;
    LOCK_SCOPE(&lane->lock);
    if (!lane->has_ended)
        lane_flush(lane);
}

static void on_readable(evutil_socket_t descriptor, short what, void *context)
{
    struct watched_ring *watched = context;
    struct lane *lane = watched->lane;
    (void)descriptor;
    (void)what;
    LOCK_SCOPE(&lane->lock);
    if (!lane->has_ended) {
        const struct batch *batch = lane->drain.intake.batch;
        drain_ring(&lane->drain, &watched->ring);
        /* A quiet CPU's run must not span many blocks, which a reader would have to hold. */
        if (lane->drain.intake.batch != batch)
            lane_drain_all(lane);
        lane_report_if_busy(lane);
    }
}

void lane_wake(struct lane *lane)
{
    event_active(lane->wake, 0, 0);
}

static void on_batch_released(void *context)
{
    lane_wake(context);
}

static int build(struct lane *lane, struct error *error)
{
    const struct stream *stream = lane->options.stream;
    struct drain *drain = &lane->drain;
    errno = ENOMEM;
    lane->base = loop_new();
    if (!lane->base)
        return error_set_errno(error, -errno, "cannot make a loop for draining");
    lane->wake = event_new(lane->base, -1, 0, on_flush, lane);
    lane->timer = event_new(lane->base, -1, EV_PERSIST, on_flush, lane);
    lane->pool = batch_pool_new(on_batch_released, lane);
    *drain = (struct drain){
        .intake.encoder = encoder_new(stream, lane->options.number),
        .keeps_dumps = true,
        .counts_lost = lane->options.counts_lost,
        .scope_pid = lane->options.scope_pid,
        .stacks = lane->options.stacks,
        .packed = lane->options.packed,
        .make_room = lane_hand_over,
        .context = lane,
        .events = calloc(stream->events.count + 1, sizeof *drain->events),
        .scratch = malloc(RECORD_MAX_SIZE),
    };
    if (!lane->wake || !lane->timer || !lane->pool || !drain->intake.encoder || !drain->events ||
        !drain->scratch)
        return error_no_memory(error);
    drain->intake.batch = batch_pool_take(lane->pool, 0);
    return 0;
}

int lane_new(const struct lane_options *options, struct lane **lane, struct error *error)
{
    struct lane *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->options = *options;
    pthread_mutex_init(&made->lock, NULL);
    const int result = build(made, error);
    if (result < 0)
        lane_free(made);
    else
        *lane = made;
    return result;
}

static void free_watched_ring(struct watched_ring *watched)
{
    loop_free_event(watched->readable);
    cpu_ring_release(&watched->ring);
    free(watched);
}

void lane_free(struct lane *lane)
{
    if (!lane)
        return;
    ARRAY_FOR_EACH(watched, &lane->rings)
        free_watched_ring(*watched);
    ARRAY_FREE(&lane->rings);
    loop_free_event(lane->wake);
    loop_free_event(lane->timer);
    if (lane->base)
        event_base_free(lane->base);
    batch_pool_free(lane->pool);
    intake_release(&lane->drain.intake);
    ledger_release(&lane->drain.ledger);
    free(lane->drain.events);
    free(lane->drain.scratch);
    pthread_mutex_destroy(&lane->lock);
    free(lane);
}

int lane_configure(struct lane *lane, uint64_t flush_every, uint64_t busy_samples)
{
    pthread_mutex_lock(&lane->lock);
    lane->busy_samples = busy_samples;
    pthread_mutex_unlock(&lane->lock);

    /* A little early, since a batch is still on its way to the file when the flush ends. */
    const struct timeval interval = clock_timeval(flush_every - flush_every / 16);
    return event_add(lane->timer, &interval) < 0 ? -ENOMEM : 0;
}

static void *run(void *context)
{
    struct lane *lane = context;
    own_work_begin_thread("perftaped-lane");
    /* The loop breaks at the end of the stream. It fails only without memory, which may return. */
    while (event_base_loop(lane->base, EVLOOP_NO_EXIT_ON_EMPTY) < 0)
        nanosleep(&(struct timespec){.tv_nsec = 10 * MILLISECOND}, NULL);
    return NULL;
}

int lane_start(struct lane *lane, struct error *error)
{
    lane->segment = cuts_latest(lane->options.cuts);
    lane->flushed_at = lane->drain.packed_checked_at = lane->segment.time;
    ARRAY_FOR_EACH(watched, &lane->rings)
        (*watched)->ring.drained_at = (*watched)->ring.full_from = (*watched)->ring.counted_at =
            lane->segment.time;

    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    const int result = -pthread_create(&lane->thread, NULL, run, lane);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    lane->is_running = result == 0;
    return result < 0 ? error_set_errno(error, result, "cannot start a thread for draining") : 0;
}

void lane_join(struct lane *lane)
{
    if (lane->is_running)
        pthread_join(lane->thread, NULL);
    lane->is_running = false;

    /* Without a thread it must still end the segments that the other lanes end. */
    LOCK_SCOPE(&lane->lock);
    while (!lane->has_ended)
        lane_flush(lane);
}

int lane_add_ring(struct lane *lane, int32_t cpu, struct perf_event_mmap_page *control,
                  int descriptor, struct cpu_ring **ring)
{
    struct watched_ring *watched = calloc(1, sizeof *watched);
    if (!watched)
        return -ENOMEM;
    const uint64_t now = clock_now();
    watched->lane = lane;
    watched->ring = (struct cpu_ring){.ring = ring_over(control),
                                      .cpu = cpu,
                                      .drained_at = now,
                                      .full_from = now,
                                      .counted_at = now};
    if (lane->options.packed)
        watched->ring.packed = (struct packed_ring){
            .shared = packer_ring(lane->options.packed->packer, cpu), .whole_until = now};
    watched->readable =
        event_new(lane->base, descriptor, EV_READ | EV_PERSIST, on_readable, watched);

    bool is_added = watched->readable && event_add(watched->readable, NULL) == 0;
    pthread_mutex_lock(&lane->lock);
    is_added = is_added && ARRAY_PUSH(&lane->rings, watched);
    pthread_mutex_unlock(&lane->lock);
    if (!is_added) {
        free_watched_ring(watched);
        return -ENOMEM;
    }
    *ring = &watched->ring;
    return 0;
}

int lane_add_producer(struct lane *lane, struct cpu_ring *ring, const struct producer *producer)
{
    LOCK_SCOPE(&lane->lock);
    return cpu_ring_add_producer(ring, producer) ? 0 : -ENOMEM;
}

void lane_remove_producers(struct lane *lane, struct cpu_ring *ring, bool keep_sideband)
{
    LOCK_SCOPE(&lane->lock);
    if (lane->is_running) {
        drain_ring(&lane->drain, ring);
        drain_settle(&lane->drain, ring);
    }
    cpu_ring_remove_producers(ring, keep_sideband);
}

static void count_dropped_note(struct lane *lane, const struct note *note)
{
    const uint64_t now = clock_now();
    struct loss_span span = {NO_CPU, now, now};
    int32_t event = NO_EVENT;
    if (note->type == NOTE_READING || note->type == NOTE_CONTEXT) {
        span = (struct loss_span){note->reading.cpu, note->reading.from, note->reading.until};
        event = note->reading.event;
    } else if (note->type == NOTE_TRACE) {
        span = (struct loss_span){note->trace.cpu, note->trace.from, note->trace.until};
        event = note->trace.event;
    }
    loss_of_unknown_size(&lane->drain, GAP_QUEUE_FULL, span, event);
}

void lane_add_note(struct lane *lane, const struct note *note)
{
    struct drain *drain = &lane->drain;
    LOCK_SCOPE(&lane->lock);
    if (lane->has_ended)
        return;
    if (note->type == NOTE_GAP)
        ledger_update(&drain->ledger, &note->gap);
    else if (!batch_add_note(drain->intake.batch, note))
        count_dropped_note(lane, note);
    if (lane->is_running && !drain->is_starved && batch_is_heavy(drain->intake.batch))
        lane_hand_over(lane);
}

void lane_add_gap(struct lane *lane, const char *cause, uint64_t from, uint64_t until, int32_t cpu,
                  int32_t event)
{
    const struct gap_note gap = {cause, from, until, cpu, event, 0, GAP_UNKNOWN};
    lane_add_note(lane, &(struct note){.type = NOTE_GAP, .gap = gap});
}

void lane_add_open_wait(struct lane *lane, const struct wait_note *note,
                        const struct wait_dump *dump)
{
    struct drain *drain = &lane->drain;
    LOCK_SCOPE(&lane->lock);
    if (lane->has_ended)
        return;
    struct batch *batch = drain->intake.batch;
    const struct loss_span span = {NO_CPU, note->seen, note->seen};
    if (!batch_add_note(batch, &(struct note){.type = NOTE_WAIT, .wait = *note})) {
        loss_of_unknown_size(drain, GAP_QUEUE_FULL, span, note->event);
    } else if (dump && lane->options.stream->events.items[note->event].flags & EVENT_IS_UNWOUND) {
        const struct stack_dump place = {.sequence = note->sequence,
                                         .time = note->seen,
                                         .cpu = NO_CPU,
                                         .pid = note->pid,
                                         .tid = note->tid,
                                         .abi = dump->abi};
        if (!drain->keeps_dumps || !batch_add_dump(batch, drain->stacks, place, &dump->copy)) {
            drain->losses.stacks_cut++;
            ledger_add(&drain->ledger, &(struct gap_note){GAP_STACKS_CUT, span.from, span.until,
                                                          NO_CPU, NO_EVENT, 1, GAP_EXACT});
        }
    }
    if (!drain->is_starved && batch_is_heavy(batch))
        lane_hand_over(lane);
}

bool lane_is_behind(struct lane *lane)
{
    return batch_pool_available(lane->pool) < BATCH_POOL_SIZE * 3 / 4;
}

void lane_note_missed_processes(struct lane *lane)
{
    pthread_mutex_lock(&lane->lock);
    lane->drain.records_lost_at = clock_now();
    pthread_mutex_unlock(&lane->lock);
    lane_wake(lane);
}

void lane_drain(struct lane *lane)
{
    LOCK_SCOPE(&lane->lock);
    if (!lane->has_ended)
        lane_drain_all(lane);
}

uint64_t lane_progress(const struct lane *lane)
{
    return atomic_load_explicit(&lane->flushed_at, memory_order_relaxed);
}

void lane_add_tallies(struct lane *lane, struct loss_tally *losses, struct event_tally *events)
{
    const struct drain *drain = &lane->drain;
    LOCK_SCOPE(&lane->lock);
    losses->in_rings += drain->losses.in_rings;
    losses->in_queue += drain->losses.in_queue;
    losses->missed += drain->losses.missed;
    losses->in_hardware += drain->losses.in_hardware;
    losses->damaged += drain->losses.damaged;
    losses->no_memory += drain->losses.no_memory;
    losses->throttles += drain->losses.throttles;
    losses->stacks_cut += drain->losses.stacks_cut;
    for (size_t i = 0; i < lane->options.stream->events.count; i++) {
        events[i].samples += drain->events[i].samples;
        events[i].lost += drain->events[i].lost;
    }
}
