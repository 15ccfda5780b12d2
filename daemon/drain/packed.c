#include "daemon/drain/packed.h"

#include "daemon/own_work.h"

/* A record is written in nanoseconds, unless its writer is interrupted or preempted. */
#define WRITER_WAITS 100
#define WRITER_WAIT (50 * MICROSECOND)

#define PACKED_PREFETCH 1024

/* Untimed samples that are waiting to be encoded together. They are counted already. */
struct pending {
    size_t count;
    struct bare_sample samples[ENCODER_MAX_BURST];
};

static const struct pack_header *record_at(const struct pass *pass, uint64_t position)
{
    const uint64_t offset = position & (pass->drain->packed->ring_size - 1);
    return (const void *)(pass->ring->packed.shared->data + offset);
}

/* The `number`th word from the record's end. */
static uint64_t last_word(const struct pack_header *record, size_t number)
{
    return load_integer((const uint8_t *)record + record->size - 8 * number, 8, HOST_IS_BIG_ENDIAN);
}

static uint32_t payload_size(const struct pack_header *record)
{
    const unsigned parts = record->parts;
    const unsigned words = !!(parts & PACK_IDS) + !!(parts & PACK_CGROUP) + !!(parts & PACK_TIME);
    return record->size - (uint32_t)sizeof *record - 8 * words;
}

/* How far the perf ring must be read, from `position`, before the record's turn comes. */
static int32_t perf_bytes_before(const struct pack_header *record, uint64_t position)
{
    return (int32_t)(record->perf_head - (uint32_t)position);
}

bool packed_begin_pass(struct cpu_ring *ring)
{
    struct packed_ring *packed = &ring->packed;
    uint64_t head = __atomic_load_n(&packed->shared->head, __ATOMIC_ACQUIRE);
    unsigned waits = 0;
    for (size_t kind = 0; kind < PACK_KINDS; kind++) {
        for (;;) {
            const uint64_t word = __atomic_load_n(&packed->shared->writing[kind], __ATOMIC_ACQUIRE);
            const int64_t behind = (int64_t)((head << 8) - (word & ~UINT64_C(0xff))) / 256;
            if (word == 0 || behind <= 0)
                break;
            /* The last record is left for the next pass. A writer may also have lost its place. */
            if (behind == (uint8_t)word && (uint64_t)behind <= head - packed->position) {
                head -= (uint64_t)behind;
                break;
            }
            if (waits++ == WRITER_WAITS)
                return false;
            nanosleep(&(struct timespec){.tv_nsec = WRITER_WAIT}, NULL);
        }
    }
    packed->head = head;
    return true;
}

void packed_begin_run(struct pass *pass)
{
    pace_restart(&pass->ring->packed.pace, 0, pass->ring->sequence);
}

/* Encodes all but the last `kept` of the pending samples. */
static void encode_pending(struct pass *pass, struct pending *pending, size_t kept)
{
    const size_t count = pending->count - kept;
    if (count == 0)
        return;
    if (intake_add_burst(&pass->drain->intake, pending->samples, count))
        pass->drain->is_full = pass->must_pause = true;
    memmove(pending->samples, pending->samples + count, kept * sizeof *pending->samples);
    pending->count = kept;
}

/*
 * Ends the line with an anchor after its last hit, if it is not too late for that. `next` is the
 * time of the record that directly follows the samples so far, or 0 if that is not known.
 */
static void end_line(struct pass *pass, struct pending *pending, uint64_t next)
{
    struct pace_line *line = &pass->ring->packed.pace;
    const uint64_t unstamped = pass->ring->sequence - line->last_place;
    if (!pace_has_hits(line) || unstamped > pending->count)
        return;
    /* A reader leaves a step between a sample and its anchor. */
    const uint64_t room = unstamped == 0 ? time_subtract(next, line->last) / 2 : 0;
    const uint64_t time = line->last + MAX(MIN(pace_step(line), room), 1U);
    encode_pending(pass, pending, (size_t)unstamped);
    intake_add_anchor(&pass->drain->intake, time);
    pace_restart(line, time, line->last_place);
}

static __attribute__((noinline)) void begin_line(struct pass *pass, struct pending *pending,
                                                 uint64_t time)
{
    struct pace_line *line = &pass->ring->packed.pace;
    const uint64_t place = pass->ring->sequence;
    struct pace_budget *budget = &pass->ring->packed.budget;
    const double delay = pace_delay(line, time, place + 1);
    const bool has_paused = delay > 4 * budget->tolerance || line->origin == 0;
    const unsigned anchors = pace_has_hits(line) + has_paused;
    pace_spend(budget, anchors * (delay > PACE_TOLERANCE ? 1 : PACE_COST_OF_CHANGE), time, place);
    end_line(pass, pending, time);
    if (has_paused || pace_has_hits(line)) {
        encode_pending(pass, pending, 0);
        intake_add_anchor(&pass->drain->intake, time);
        pace_restart(line, time, place);
    }
}

/* Before an untimed hit whose time is known. */
static inline void follow_pace(struct pass *pass, struct pending *pending, uint64_t time)
{
    struct pace_line *line = &pass->ring->packed.pace;
    const uint64_t place = pass->ring->sequence + 1;
    time = MAX(time, line->last);
    if (!pace_has_hits(line) || !pace_fits(line, time, place))
        begin_line(pass, pending, time);
    pace_add(line, MAX(time, line->origin), place, pass->ring->packed.budget.tolerance);
}

bool packed_count_loss(struct drain *drain, struct cpu_ring *ring)
{
    struct packed_ring *packed = &ring->packed;
    const uint64_t started = clock_now();
    bool has_lost = false;
    for (size_t kind = 0; kind < PACK_KINDS; kind++) {
        const uint64_t lost = __atomic_load_n(&packed->shared->lost[kind], __ATOMIC_RELAXED);
        if (lost == packed->lost[kind])
            continue;
        const struct loss_span span = {
            ring->cpu, time_subtract(packed->whole_until, ANCHOR_ALLOWANCE), clock_now()};
        drain->losses.in_rings += lost - packed->lost[kind];
        loss_of_samples(drain, GAP_RING_FULL, span, (int32_t)drain->packed->kinds[kind].event,
                        lost - packed->lost[kind]);
        packed->lost[kind] = lost;
        has_lost = true;
    }
    packed->whole_until = MAX(packed->whole_until, time_subtract(started, DRAIN_ALLOWANCE));
    return has_lost;
}

static __attribute__((noinline)) void pass_loss(struct pass *pass, struct pending *pending)
{
    end_line(pass, pending, 0);
    encode_pending(pass, pending, 0);
    packed_count_loss(pass->drain, pass->ring);
    mark_loss(pass);
    packed_begin_run(pass);
}

static void add_cgroup(struct pass *pass, const struct stored_sample *sample, uint64_t id)
{
    const struct cgroup_sighting seen = {id,   sample->time, sample->tid, pass->ring->cpu,
                                         true, true};
    if (!intake_cgroup_is_news(&pass->drain->intake, &seen))
        return;
    intake_add_cgroup(&pass->drain->intake, &seen, sample->time, "");
    pause_if_heavy(pass);
}

/* The long way: for a sample that is timed, thinned or has ids, and any that may not be stored. */
static void read_sample(struct pass *pass, struct pending *pending,
                        const struct pack_header *record)
{
    struct drain *drain = pass->drain;
    struct pace_line *line = &pass->ring->packed.pace;
    const struct packed_event *event = &drain->packed->kinds[record->kind];
    const struct bytes payload = {(const uint8_t *)(record + 1), payload_size(record)};
    const bool has_ids = record->parts & PACK_IDS;
    const struct stored_sample sample = {
        .event = record->level ? event->stand_in : event->event,
        .pid = has_ids ? native_int32(payload.data + payload.size) : NO_PID,
        .tid = native_int32(payload.data + (has_ids ? payload.size + 4 : PAYLOAD_THREAD_OFFSET)),
        .in_kernel = true,
        .time = record->parts & PACK_TIME ? last_word(record, 1) : 0,
        .period = event->period << 4 * record->level,
        .payload = payload,
    };
    if (event->omits_own_work && own_work_may_include(sample.tid) &&
        sample_is_own_work(&sample, pass->last_time))
        return;
    if (!pass->is_encoding) {
        lose_sample(pass, GAP_QUEUE_FULL, (int32_t)sample.event, &drain->losses.in_queue);
        return;
    }

    if (!event->is_timed && sample.time)
        follow_pace(pass, pending, sample.time);
    else if (sample.time && pace_has_hits(line) &&
             !pace_fits(line, sample.time, pass->ring->sequence + 1))
        end_line(pass, pending, sample.time);
    encode_pending(pass, pending, 0);
    pass->ring->sequence++;
    drain->events[sample.event].samples++;
    if (intake_add_sample(&drain->intake, &sample))
        drain->is_full = pass->must_pause = true;
    if (event->is_timed)
        pace_restart(line, sample.time, pass->ring->sequence);
    if (record->parts & PACK_CGROUP)
        add_cgroup(pass, &sample, last_word(record, 2));
}

static inline void read_record(struct pass *pass, struct pending *pending,
                               const struct pack_header *record)
{
    struct drain *drain = pass->drain;
    struct packed_ring *packed = &pass->ring->packed;
    const struct packed_event *event = &drain->packed->kinds[record->kind];
    const uint8_t *payload = (const uint8_t *)(record + 1);
    const int32_t tid = native_int32(payload + PAYLOAD_THREAD_OFFSET);
    const bool has_time = record->parts & PACK_TIME;
    if (record->parts & PACK_FOLLOWS_LOSS)
        pass_loss(pass, pending);
    if (has_time) {
        pass->last_time = last_word(record, 1);
        packed->whole_until = MAX(packed->whole_until, pass->last_time);
    }
    if (event->is_timed || record->parts & PACK_IDS || record->level || !pass->is_encoding ||
        own_work_may_include(tid)) {
        read_sample(pass, pending, record);
        return;
    }
    if (has_time)
        follow_pace(pass, pending, pass->last_time);
    pending->samples[pending->count++] = (struct bare_sample){
        payload, record->size - (uint32_t)sizeof *record - 8 * has_time, event->event, tid};
    pass->ring->sequence++;
    drain->events[event->event].samples++;
    /* Those since the last stamp stay pending, since an anchor may yet have to go before them. */
    if (pending->count == ENCODER_MAX_BURST ||
        (has_time && pending->count > ENCODER_MAX_BURST - PACK_STAMP_EVERY))
        encode_pending(pass, pending, 0);
}

/* Once perf's records have followed, it is too late to end the line: so look at what comes next. */
static void leave_ring(struct pass *pass, struct pending *pending)
{
    const struct packed_ring *packed = &pass->ring->packed;
    const struct pack_header *next = record_at(pass, packed->position);
    if (pass->must_pause || !packed_has_more(packed) ||
        (next->parts & PACK_TIME &&
         !pace_fits(&packed->pace, last_word(next, 1), pass->ring->sequence + 1)))
        end_line(pass, pending, 0);
    encode_pending(pass, pending, 0);
}

uint64_t packed_read(struct pass *pass, uint64_t position)
{
    struct packed_ring *packed = &pass->ring->packed;
    struct pending pending;
    pending.count = 0;
    uint64_t limit = pass->head;
    /* A timed record in the perf ring is an anchor too. */
    if (packed->pace.origin && pass->last_time > packed->pace.last)
        pace_restart(&packed->pace, pass->last_time, pass->ring->sequence);

    while (packed_has_more(packed) && !pass->must_pause) {
        const struct pack_header *record = record_at(pass, packed->position);
        const int32_t before = perf_bytes_before(record, position);
        if (before > 0) {
            /* One that follows records which this pass does not take must wait too. */
            if ((uint64_t)before > pass->head - position)
                packed->head = packed->position;
            else
                limit = position + (uint64_t)before;
            break;
        }
        __builtin_prefetch((const uint8_t *)record + PACKED_PREFETCH);
        read_record(pass, &pending, record);
        packed->position += record->size;
    }
    leave_ring(pass, &pending);
    return limit;
}

uint64_t packed_end_run(struct pass *pass)
{
    struct packed_ring *packed = &pass->ring->packed;
    uint64_t next_time = 0;
    for (uint64_t position = packed->position; position != packed->head && !next_time;) {
        const struct pack_header *record = record_at(pass, position);
        next_time = record->parts & PACK_TIME ? last_word(record, 1) : 0;
        position += record->size;
    }
    __atomic_store_n(&packed->shared->tail, packed->position, __ATOMIC_SEQ_CST);
    if (!packed_has_more(packed) && packed_count_loss(pass->drain, pass->ring))
        mark_loss(pass);
    return next_time;
}

void packed_settle(struct drain *drain, struct cpu_ring *ring)
{
    const struct packed_ring *packed = &ring->packed;
    packed_count_loss(drain, ring);
    if (time_subtract(clock_now(), ring->drained_at) >= WRITER_WAITS * WRITER_WAIT &&
        __atomic_load_n(&packed->shared->head, __ATOMIC_ACQUIRE) != packed->position)
        loss_of_unknown_size(drain, GAP_MISSED,
                             (struct loss_span){ring->cpu, drain_lower_bound(ring), clock_now()},
                             NO_EVENT);
}

void packed_check_missed(struct drain *drain)
{
    const uint64_t started = clock_now();
    bool is_whole = true;
    for (enum pack_kind kind = 0; kind < PACK_KINDS; kind++) {
        const struct packed_event *event = &drain->packed->kinds[kind];
        uint64_t missed = drain->packed_missed[kind];
        is_whole &=
            !event->period || packer_count_missed(drain->packed->packer, kind, &missed) == 0;
        const uint64_t count = missed - drain->packed_missed[kind];
        if (count == 0)
            continue;
        /* The kernel also counts hits that the program would have left out. */
        ledger_add(&drain->ledger,
                   &(struct gap_note){GAP_MISSED, drain->packed_checked_at, clock_now(), NO_CPU,
                                      (int32_t)event->event, count, GAP_AT_MOST});
        drain->packed_missed[kind] = missed;
        drain->losses.missed += count;
        drain->events[event->event].lost += count;
    }
    if (is_whole)
        drain->packed_checked_at = started;
}
