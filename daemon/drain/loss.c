#include "daemon/drain/loss.h"

#include "lib/base/clock.h"

static void add_gap(struct drain *drain, const char *cause, struct loss_span span, int32_t event,
                    uint64_t count, enum gap_certainty certainty)
{
    const struct gap_note gap = {
        .cause = cause,
        .from = span.from,
        .until = MAX(span.from, span.until),
        .cpu = span.cpu,
        .event = event,
        .lost = count,
        .certainty = certainty,
    };
    ledger_add(&drain->ledger, &gap);
}

void loss_of_samples(struct drain *drain, const char *cause, struct loss_span span, int32_t event,
                     uint64_t count)
{
    if (event != NO_EVENT)
        drain->events[event].lost += count;
    add_gap(drain, cause, span, event, count, GAP_EXACT);
}

void loss_of_unknown_size(struct drain *drain, const char *cause, struct loss_span span,
                          int32_t event)
{
    add_gap(drain, cause, span, event, 0, GAP_UNKNOWN);
}

void loss_of_process_records(struct drain *drain, struct loss_span span)
{
    /* They are no samples, so their number would only mislead a sum. */
    loss_of_unknown_size(drain, GAP_PROCESS_RECORDS, span, NO_EVENT);
    drain->records_lost_at = MAX(drain->records_lost_at, span.until);
}

static void lose_from_producer(struct drain *drain, struct cpu_ring *ring,
                               const struct producer *producer, uint64_t count, bool was_full)
{
    struct loss_span span = {ring->cpu, was_full ? ring->full_from : ring->counted_at, clock_now()};
    if (producer->is_sideband) {
        loss_of_process_records(drain, span);
    } else if (was_full || ring_may_be_full(&ring->ring, ring->ring.tail)) {
        drain->losses.in_rings += count;
        loss_of_samples(drain, GAP_RING_FULL, span, (int32_t)producer->event, count);
    } else {
        drain->losses.missed += count;
        loss_of_samples(drain, GAP_MISSED, span, (int32_t)producer->event, count);
    }
}

static bool read_lost_counts(struct drain *drain, struct cpu_ring *ring, bool was_full)
{
    const uint64_t started = clock_now();
    bool has_lost = false;
    ARRAY_FOR_EACH(producer, &ring->producers) {
        struct kernel_count count;
        if (!producer->kernel || kernel_event_read(producer->kernel, &count) < 0 ||
            count.lost <= producer->lost)
            continue;
        lose_from_producer(drain, ring, producer, count.lost - producer->lost, was_full);
        producer->lost = count.lost;
        has_lost = true;
    }
    ring->counted_at = started;
    return has_lost;
}

void loss_check_counts(struct drain *drain, struct cpu_ring *ring)
{
    if (drain->counts_lost)
        read_lost_counts(drain, ring, false);
}

bool loss_check_ring(struct drain *drain, struct cpu_ring *ring, uint64_t from)
{
    ring->full_from = from;
    return drain->counts_lost ? read_lost_counts(drain, ring, true) : ring->may_hide_loss;
}

/* Its count is of records of every kind, so it serves only where the kernel has no better. */
static void read_lost(struct drain *drain, struct cpu_ring *ring, struct cursor *body,
                      struct loss_span span)
{
    if (drain->counts_lost) {
        loss_check_ring(drain, ring, span.from);
        return;
    }
    cursor_u64(body);
    const uint64_t count = cursor_u64(body);
    span.from = MIN(span.from, ring->full_from);
    drain->losses.in_rings += count;
    add_gap(drain, GAP_RING_FULL, span, NO_EVENT, count, GAP_AT_MOST);
    loss_of_process_records(drain, span);
}

static void read_throttle(struct drain *drain, struct cpu_ring *ring, struct cursor *body,
                          bool begins)
{
    const uint64_t time = cursor_u64(body);
    struct producer *producer = cpu_ring_find_producer(ring, cursor_u64(body));
    if (!producer || (!begins && !producer->throttled_at))
        return;
    const struct loss_span span = {ring->cpu, begins ? time : producer->throttled_at, time};
    producer->throttled_at = begins ? time : 0;
    drain->losses.throttles += begins;
    loss_of_unknown_size(drain, GAP_THROTTLED, span, (int32_t)producer->event);
}

void loss_read_record(struct drain *drain, struct cpu_ring *ring,
                      const struct perf_event_header *record, struct loss_span span)
{
    struct cursor body = cursor_over_native(record + 1, record->size - sizeof *record);
    if (record->type == PERF_RECORD_LOST) {
        read_lost(drain, ring, &body, span);
    } else if (record->type == PERF_RECORD_LOST_SAMPLES) {
        const uint64_t count = cursor_u64(&body);
        drain->losses.in_hardware += count;
        loss_of_samples(drain, GAP_HARDWARE, span, NO_EVENT, count);
    } else {
        read_throttle(drain, ring, &body, record->type == PERF_RECORD_THROTTLE);
    }
}
