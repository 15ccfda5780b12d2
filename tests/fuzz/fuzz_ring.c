/*
 * A ring's records. The first eight bytes give an event's sample_type, and where in the ring the
 * rest begins. That event's id is 1.
 */
#include "daemon/drain/batch_pool.h"
#include "daemon/drain/drain.h"

#define RING_SIZE 4096
#define OFFERED_PARTS                                                                              \
    (PERF_SAMPLE_IP | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD |                   \
     PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | PERF_SAMPLE_TID |                \
     PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_CGROUP)

static void stay_full(void *context)
{
    struct drain *drain = context;
    drain->is_starved = true;
}

static struct stream *describe(const struct producer *producer)
{
    struct stream *stream = stream_new();
    struct event_description *event = stream_add_event(stream);
    event->flags = EVENT_HAS_TID | EVENT_HAS_PERIOD |
                   (producer->layout.has_callchain ? EVENT_HAS_STACK | EVENT_HAS_IP : 0);
    event->time_resolution = producer->layout.time != 0;
    event->counted = producer->counted;
    const struct field all = {.name = (char *)"all", .place = FIELD_TAIL, .element_size = 1};
    if (producer->layout.has_payload && event_add_field(event, &all, NULL) < 0)
        abort();
    return stream;
}

static void drain_once(struct cpu_ring *ring)
{
    static _Alignas(8) uint8_t scratch[RECORD_MAX_SIZE];
    static struct stack_pool *stacks;
    if (!stacks && stack_pool_new(machine_named("x86_64"), &stacks) < 0)
        abort();
    struct stream *stream = describe(ring->producers.items);
    struct batch_pool *pool = batch_pool_new(NULL, NULL);
    struct event_tally tally = {0};
    struct drain drain = {
        .intake.encoder = encoder_new(stream, 0),
        .intake.batch = batch_pool_take(pool, 0),
        .keeps_dumps = true,
        .stacks = stacks,
        .make_room = stay_full,
        .context = &drain,
        .events = &tally,
        .scratch = scratch,
    };
    drain_peek(&drain, ring);
    drain_ring(&drain, ring);
    drain_settle(&drain, ring);
    drain_close_batch(&drain);
    if (ring->ring.tail != ring_head(&ring->ring) ||
        tally.samples != encoder_pending(drain.intake.encoder))
        abort();
    ledger_release(&drain.ledger);
    intake_release(&drain.intake);
    batch_pool_free(pool);
    stream_free(stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    const struct perf_event_attr attributes = {
        .sample_type = (cursor_u32(&input) & OFFERED_PARTS) | PERF_SAMPLE_IDENTIFIER,
        .sample_regs_user = 7,
    };
    struct perf_event_mmap_page control = {.data_tail = cursor_u32(&input) / 8 * 8};
    struct producer producer = {.id = 1,
                                .counted = attributes.sample_type & PERF_SAMPLE_READ ? 1 : 0};
    if (input.left >= RING_SIZE || producer_set_layout(&producer, &attributes) < 0)
        return 0;

    CLEANUP(free_pointer) uint8_t *bytes = calloc(1, RING_SIZE);
    for (control.data_head = control.data_tail; input.left > 0; control.data_head++)
        bytes[control.data_head % RING_SIZE] = cursor_u8(&input);
    struct cpu_ring ring = {.ring = {&control, bytes, RING_SIZE, control.data_tail}};
    if (cpu_ring_add_producer(&ring, &producer))
        drain_once(&ring);
    cpu_ring_release(&ring);
    return 0;
}
