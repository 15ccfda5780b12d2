#include "daemon/drain/drain.h"

#include "daemon/drain/batch_pool.h"
#include "daemon/drain/burst.h"
#include "daemon/drain/packed.h"
#include "daemon/drain/sideband.h"
#include "daemon/own_work.h"
#include "lib/base/clock.h"

/* With less room than this, a record of ordinary size may have been refused. */
#define NEARLY_FULL_ROOM 1024

/* It is copied, since its sample may not come until the next pass. */
static void keep_preface(struct cpu_ring *ring, const struct stored_sample *record)
{
    buffer_clear(&ring->preface);
    buffer_put(&ring->preface, record->payload.data, record->payload.size);
    ring->preface_tid = record->tid;
}

static struct bytes take_preface(struct cpu_ring *ring, int32_t tid)
{
    const struct bytes preface = buffer_bytes(&ring->preface);
    buffer_clear(&ring->preface);
    return ring->preface_tid == tid ? preface : (struct bytes){0};
}

/* The kernel's chain of user frames is only a help in unwinding, and is not stored. */
static void keep_stack_dump(struct pass *pass, struct stored_sample *sample,
                            const struct sample_extras *extras)
{
    struct drain *drain = pass->drain;
    const struct stack_dump dump = {.sequence = pass->ring->sequence,
                                    .time = pass->last_time,
                                    .cpu = pass->ring->cpu,
                                    .pid = sample->pid,
                                    .tid = sample->tid,
                                    .abi = extras->abi};
    const struct stack_copy copy = {extras->registers, sample->user_stack, extras->stack,
                                    take_preface(pass->ring, sample->tid)};
    sample->user_stack = (struct stack){0};
    if ((drain->keeps_dumps || copy.registers.size == 0) &&
        batch_add_dump(drain->intake.batch, drain->stacks, dump, &copy)) {
        pause_if_heavy(pass);
        return;
    }
    const struct loss_span span = span_from_here(pass);
    drain->losses.stacks_cut++;
    ledger_add(&drain->ledger, &(struct gap_note){GAP_STACKS_CUT, span.from, span.until, span.cpu,
                                                  NO_EVENT, 1, GAP_EXACT});
}

/* A task of the scope leaves a switch record in this ring before it runs on this CPU. */
static bool is_in_scope(struct pass *pass, int32_t pid)
{
    return pid == pass->drain->scope_pid ||
           (pid > 0 && pid == *cpu_ring_recent_pid(pass->ring, pid));
}

/* What only some events need. False if the sample is not to be stored. */
static __attribute__((noinline)) bool complete_sample(struct pass *pass, struct producer *producer,
                                                      struct stored_sample *sample,
                                                      const struct sample_extras *extras)
{
    const struct sample_layout *layout = &producer->layout;
    if (producer->is_preface) {
        keep_preface(pass->ring, sample);
        return false;
    }
    if (producer->level > 0 && sample->period == 0)
        return false;
    if (producer->may_repeat && cpu_ring_is_repeat(pass->ring, producer, sample->tid))
        return false;
    if (layout->has_extras && layout->has_callchain)
        sample_split_callchain(extras->callchain, NULL, sample);
    if (producer->sees_outsiders && !is_in_scope(pass, sample->pid))
        return false;
    if (producer->translate) {
        if (!layout->has_payload)
            sample->payload = (struct bytes){0};
        const struct bytes registers = layout->has_extras ? extras->registers : (struct bytes){0};
        if (!producer->translate(producer->translator, producer->cookie, sample, registers,
                                 pass->translation))
            return false;
    }
    if (producer->counted) {
        sample->counts = pass->counts;
        if (!producer_take_counts(producer, sample->tid, extras, pass->counts)) {
            lose_sample(pass, GAP_NO_MEMORY, (int32_t)sample->event,
                        &pass->drain->losses.no_memory);
            return false;
        }
    }
    if (layout->has_stack_dump && pass->is_encoding)
        keep_stack_dump(pass, sample, extras);
    return true;
}

static inline struct producer *find_producer(const struct cpu_ring *ring,
                                             const struct perf_event_header *record)
{
    return record->size < SAMPLE_MIN_SIZE
               ? NULL
               : cpu_ring_find_producer(ring, record_word(record, sizeof *record));
}

static uint64_t find_next_anchor(const struct pass *pass, uint64_t position);

static __attribute__((noinline)) void add_cgroup(struct pass *pass,
                                                 const struct sample_layout *layout, int32_t tid,
                                                 uint64_t id, uint64_t position)
{
    struct intake *intake = &pass->drain->intake;
    const struct cgroup_sighting seen = {
        id, pass->last_time, tid, pass->ring->cpu, layout->time != 0, layout->has_payload};
    if (!intake_cgroup_is_news(intake, &seen))
        return;
    const uint64_t anchor = seen.is_timed ? seen.time : find_next_anchor(pass, position);
    intake_add_cgroup(intake, &seen, (anchor ? anchor : pass->until) - 1, "");
    pause_if_heavy(pass);
}

static void keep_process_record(struct drain *drain, int32_t cpu, uint64_t time,
                                const struct process_record *record)
{
    if (!intake_add_record(&drain->intake, record))
        loss_of_process_records(drain, (struct loss_span){cpu, time, time});
}

struct telling {
    struct drain *drain;
    int32_t cpu;
};

static void keep_told_record(void *context, const struct process_record *record)
{
    const struct telling *telling = context;
    keep_process_record(telling->drain, telling->cpu, record->time, record);
}

static __attribute__((noinline)) void tell_of_processes(struct drain *drain,
                                                        const struct cpu_ring *ring,
                                                        const struct perf_event_header *record)
{
    const struct producer *producer = find_producer(ring, record);
    struct stored_sample sample = {0};
    struct sample_extras extras;
    if (producer && producer->tell &&
        sample_parse(&producer->layout, cursor_over_native(record, record->size), record->misc,
                     &sample, &extras))
        producer->tell(producer->translator, producer->cookie, &sample, keep_told_record,
                       &(struct telling){drain, ring->cpu});
}

/* Returns its producer if it was stored. It may overwrite a record that is in the scratch space. */
static inline struct producer *read_sample(struct pass *pass,
                                           const struct perf_event_header *record, uint64_t end,
                                           struct stored_sample *sample)
{
    struct drain *drain = pass->drain;
    struct producer *producer = find_producer(pass->ring, record);
    struct sample_extras extras;
    if (!producer || !sample_parse(&producer->layout, cursor_over_native(record, record->size),
                                   record->misc, sample, &extras)) {
        lose_sample(pass, GAP_DAMAGED, NO_EVENT, &drain->losses.damaged);
        return NULL;
    }
    sample->event = producer->event;
    if (!producer->layout.period)
        sample->period = producer_weigh(producer);
    if (producer->layout.time)
        pass->last_time = sample->time;
    if (producer->omits_own_work && own_work_may_include(sample->tid) &&
        sample_is_own_work(sample, pass->last_time))
        return NULL;
    if (!producer->is_plain && producer->tell && end > pass->ring->peeked)
        tell_of_processes(drain, pass->ring, record);
    if (!producer->is_plain && !complete_sample(pass, producer, sample, &extras))
        return NULL;

    if (!pass->is_encoding) {
        lose_sample(pass, GAP_QUEUE_FULL, (int32_t)sample->event, &drain->losses.in_queue);
        return NULL;
    }
    pass->ring->sequence++;
    drain->events[sample->event].samples++;
    if (intake_add_sample(&drain->intake, sample))
        drain->is_full = pass->must_pause = true;
    if (producer->layout.cgroup_from_end)
        add_cgroup(pass, &producer->layout, sample->tid,
                   sample_cgroup(&producer->layout, cursor_over_native(record, record->size)), end);
    return producer;
}

static void read_sideband_record(struct pass *pass, const struct perf_event_header *header,
                                 uint64_t position)
{
    struct drain *drain = pass->drain;
    struct sideband_record record;
    if (!sideband_parse(header, &record))
        return;
    pass->last_time = record.time;
    if (pass->is_encoding)
        intake_add_anchor(&drain->intake, record.time);
    if (header->type != PERF_RECORD_KSYMBOL && header->type != PERF_RECORD_CGROUP)
        *cpu_ring_recent_pid(pass->ring, record.running_pid) =
            header->type == PERF_RECORD_EXIT ? 0 : record.running_pid;
    if (!record.is_about_process)
        return;
    intake_pass_record(&drain->intake, &record.process, pass->ring->cpu);
    if (position >= pass->ring->peeked)
        keep_process_record(drain, pass->ring->cpu, record.time, &record.process);
    pause_if_heavy(pass);
}

static __attribute__((noinline)) void
read_other_record(struct pass *pass, const struct perf_event_header *record, uint64_t position)
{
    switch (record->type) {
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
    case PERF_RECORD_THROTTLE:
    case PERF_RECORD_UNTHROTTLE:
        mark_loss(pass);
        loss_read_record(pass->drain, pass->ring, record, span_from_here(pass));
        break;
    default:
        read_sideband_record(pass, record, position);
    }
}

/* Stores the bare samples that stand in a row from `position` on, and returns where they end. */
static uint64_t read_burst(struct pass *pass, uint64_t position, uint64_t limit,
                           const struct bare_producers *known)
{
    struct drain *drain = pass->drain;
    struct burst burst;
    burst_read(&burst, known, ring_stretch(&pass->ring->ring, position, limit), drain->events);
    pass->ring->sequence += burst.count;
    if (burst.count > 0 && intake_add_burst(&drain->intake, burst.samples, burst.count))
        drain->is_full = pass->must_pause = true;
    return position + burst.size;
}

/* Returns the position at which it stopped. */
static uint64_t read_records(struct pass *pass)
{
    const struct ring ring = pass->ring->ring;
    const uint64_t head = pass->head;
    uint8_t *scratch = pass->drain->scratch;
    struct stored_sample sample = {0};
    struct bare_producers bare = {0};
    uint64_t position = ring.tail;
    const bool has_packed = packed_has_more(&pass->ring->packed);
    uint64_t limit = has_packed ? position : head; /* where packed records have their turn */
    while (!pass->must_pause) {
        if (has_packed && position >= limit)
            limit = packed_read(pass, position);
        if (position == head || pass->must_pause)
            break;
        const uint64_t burst_end =
            bare.is_used ? read_burst(pass, position, limit, &bare) : position;
        if (burst_end != position) {
            position = burst_end;
            continue;
        }
        const struct perf_event_header *record = ring_record(&ring, position, head, scratch);
        if (!record) {
            mark_loss(pass);
            loss_of_unknown_size(pass->drain, GAP_DAMAGED, span_from_here(pass), NO_EVENT);
            loss_of_process_records(pass->drain, span_from_here(pass));
            return head;
        }
        ring_prefetch(&ring, position + PREFETCH_DISTANCE);
        ring_prefetch(&ring, position + PREFETCH_DISTANCE + 64);
        if (record->size > PREFETCH_DISTANCE)
            ring_prefetch_around(&ring, position + UINT64_C(2) * record->size);
        const uint64_t end = position + record->size;
        if (record->type != PERF_RECORD_SAMPLE)
            read_other_record(pass, record, position);
        else
            burst_learn(&bare, read_sample(pass, record, end, &sample), record, &sample);
        position = end;
    }
    return position;
}

/* The time of the first timed record from `position` on, or 0. */
static uint64_t find_next_anchor(const struct pass *pass, uint64_t position)
{
    const struct perf_event_header *record;
    for (; position != pass->head &&
           (record = ring_record(&pass->ring->ring, position, pass->head, pass->drain->scratch));
         position += record->size) {
        struct sideband_record sideband;
        if (record->type != PERF_RECORD_SAMPLE)
            return sideband_parse(record, &sideband) ? sideband.time : 0;
        const struct producer *producer = find_producer(pass->ring, record);
        if (producer && producer->layout.time && record->size >= producer->layout.fixed_size)
            return record_word(record, producer->layout.time);
    }
    return 0;
}

/* A run that is only part of its pass is bounded by the timed records on either side. */
static void read_run(struct pass *pass)
{
    struct drain *drain = pass->drain;
    struct cpu_ring *ring = pass->ring;
    const uint64_t first_sequence = ring->sequence;
    const uint64_t from =
        ring->has_batched ? pass->from : MAX(pass->from, span_from_here(pass).from);
    pass->must_pause = false;
    pass->is_encoding = !drain->is_full;
    if (pass->is_encoding)
        intake_begin_run(&drain->intake, ring->cpu, ring->sequence, from);

    packed_begin_run(pass);
    const uint64_t position = read_records(pass);
    const uint64_t packed_anchor = ring->packed.shared ? packed_end_run(pass) : 0;
    pass->was_full |= ring_consume(&ring->ring, position);
    if (position == pass->head && pass->was_full &&
        loss_check_ring(drain, ring, span_from_here(pass).from))
        mark_loss(pass);
    drain->samples += ring->sequence - first_sequence;
    if (!pass->is_encoding)
        return;

    const uint64_t anchor = packed_anchor ? packed_anchor : find_next_anchor(pass, position);
    const uint64_t until = anchor ? MAX(anchor, pass->last_time) + ANCHOR_ALLOWANCE : pass->until;
    intake_end_run(&drain->intake, MIN(until, pass->until));
}

/* Reading a batched event makes the CPU write out the samples that it is holding. */
static void flush_batched(struct cpu_ring *ring)
{
    struct kernel_count count;
    ARRAY_FOR_EACH(producer, &ring->producers)
        if (producer->is_batched && producer->kernel)
            kernel_event_read(producer->kernel, &count);
}

void drain_ring(struct drain *drain, struct cpu_ring *ring)
{
    const uint64_t started = clock_now();
    if (ring->has_batched)
        flush_batched(ring);
    const uint64_t head = ring_head(&ring->ring);
    const uint64_t from = drain_lower_bound(ring);
    if (ring->packed.shared && !packed_begin_pass(ring))
        return;

    if (head == ring->ring.tail && !packed_has_more(&ring->packed)) {
        /* A ring that is smaller than a record loses it without a trace. */
        if (ring->ring.size <= RECORD_MAX_SIZE && drain->counts_lost)
            loss_check_ring(drain, ring, from);
        if (ring->packed.shared)
            packed_count_loss(drain, ring);
        ring->drained_at = started;
        return;
    }

    struct pass pass = {
        .drain = drain, .ring = ring, .head = head, .from = from, .last_time = from};
    pass.until = clock_now();
    pass.must_pause = drain->is_full && !drain->is_starved;
    ring->may_hide_loss = head - ring->ring.tail + NEARLY_FULL_ROOM > ring->ring.size;
    do {
        if (pass.must_pause)
            drain->make_room(drain->context);
        read_run(&pass);
    } while (ring->ring.tail != head || packed_has_more(&ring->packed));
    ring->drained_at = started;
    if (pass.must_pause)
        drain->make_room(drain->context);
}

void drain_peek(struct drain *drain, struct cpu_ring *ring)
{
    const uint64_t head = ring_head(&ring->ring);
    uint64_t position = MAX(ring->peeked, ring->ring.tail);
    const struct perf_event_header *header;
    for (; position != head && (header = ring_record(&ring->ring, position, head, drain->scratch));
         position += header->size) {
        struct sideband_record record;
        ring_prefetch(&ring->ring, position + PREFETCH_DISTANCE);
        if (header->type != PERF_RECORD_SAMPLE && sideband_parse(header, &record) &&
            record.is_about_process)
            keep_process_record(drain, ring->cpu, record.time, &record.process);
        else if (header->type == PERF_RECORD_SAMPLE && ring->has_tellers)
            tell_of_processes(drain, ring, header);
    }
    ring->peeked = position;
}

void drain_settle(struct drain *drain, struct cpu_ring *ring)
{
    loss_check_counts(drain, ring);
    if (ring->packed.shared)
        packed_settle(drain, ring);
    if (ring->may_hide_loss && !drain->counts_lost)
        loss_of_unknown_size(drain, GAP_RING_FULL,
                             (struct loss_span){ring->cpu, ring->full_from, clock_now()}, NO_EVENT);
    ring->may_hide_loss = false;
}

void drain_close_batch(struct drain *drain)
{
    const struct process_record lost = {
        .type = PROCESS_RECORDS_LOST, .text = "", .time = drain->records_lost_at};
    if (lost.time && intake_add_record(&drain->intake, &lost))
        drain->records_lost_at = 0;
    ledger_move_to(&drain->ledger, drain->intake.batch);
}
