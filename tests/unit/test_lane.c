/* Real lanes on simulated rings. The test stands in for the annotator, and decodes what it gets. */
#define UNIT_SUITE "lane"

#include <event2/thread.h>
#include <sys/eventfd.h>

#include "daemon/drain/batch_pool.h"
#include "daemon/drain/lane.h"
#include "lib/base/clock.h"
#include "lib/format/decoder.h"
#include "tests/unit/fake_ring.h"
#include "tests/unit/unit.h"

#define MOST_CPUS 256
#define MOST_LANES (MOST_CPUS / CPUS_PER_LANE)
#define LARGEST_TAIL (65528 - 40)

struct lane_view {
    struct lane *lane;
    struct decoder *decoder;
    uint64_t segment;
    uint64_t drained_until;
    bool has_ended;
};

struct bench {
    struct stream *stream;
    struct cuts cuts;
    int never_readable;
    size_t cpu_count;
    size_t lane_count;
    struct perf_event_mmap_page *rings[MOST_CPUS];
    uint64_t written[MOST_CPUS];

    pthread_mutex_t lock; /* over the rest */
    struct lane_view lanes[MOST_LANES];
    bool is_stalled;
    ARRAY(struct batch *) held;
    uint64_t next_number[MOST_CPUS];
    uint64_t next_sequence[MOST_CPUS];
    uint64_t samples;
    uint64_t tail_bytes;
    uint64_t lost_in_queue;
    uint64_t damaged;
    uint64_t batches;
    uint64_t runs;
    uint64_t forks;
    uint64_t rescans;
};

static void check_run(struct bench *bench, const struct run *run)
{
    UNIT_REQUIRE(run->sequence == bench->next_sequence[run->cpu] && run->from <= run->until);
    for (const struct entry *entry = run->entries; entry < run->entries + run->entry_count;
         entry++) {
        if (entry->kind != ENTRY_SAMPLE)
            continue;
        const uint64_t number = entry->sample.values[0].number;
        const struct bytes *tail = entry->sample.values[1].bytes;
        UNIT_REQUIRE(number >= bench->next_number[run->cpu]);
        for (size_t i = 0; i < tail->size; i++)
            UNIT_REQUIRE(tail->data[i] == fake_tail_byte(number, i));
        bench->next_number[run->cpu] = number + 1;
        bench->next_sequence[run->cpu]++;
        bench->samples++;
        bench->tail_bytes += tail->size;
    }
    bench->runs++;
}

static void check_samples(struct bench *bench, struct lane_view *view, const struct batch *batch)
{
    struct decoded_block block = {0};
    UNIT_REQUIRE(batch->watermark >= batch->samples.summary.time_max);
    UNIT_REQUIRE(decoder_read_block(view->decoder, buffer_bytes(&batch->samples.payload), &block) ==
                 0);
    ARRAY_FOR_EACH(run, &block.runs) {
        UNIT_REQUIRE(run->from >= view->drained_until);
        check_run(bench, run);
    }
    decoded_block_release(&block);
}

static void take_batch(void *context, struct batch *batch)
{
    struct bench *bench = context;
    struct lane_view *view = &bench->lanes[batch->lane];
    pthread_mutex_lock(&bench->lock);
    UNIT_REQUIRE(!view->has_ended && batch->segment.number == view->segment);
    bench->batches++;
    if (batch->has_samples)
        check_samples(bench, view, batch);
    view->drained_until = batch->drained_until;
    ARRAY_FOR_EACH(note, &batch->notes.notes) {
        bench->lost_in_queue += strcmp(note->gap.cause, GAP_QUEUE_FULL) == 0 ? note->gap.lost : 0;
        bench->damaged += strcmp(note->gap.cause, GAP_DAMAGED) == 0;
    }
    ARRAY_FOR_EACH(record, &batch->records) {
        bench->forks += record->type == PROCESS_FORK;
        bench->rescans += record->type == PROCESS_RECORDS_LOST;
    }
    if (batch->ends_segment) {
        view->segment++;
        decoder_free(view->decoder);
        view->decoder = decoder_new(bench->stream);
    }
    view->has_ended = batch->ends_stream;
    if (bench->is_stalled)
        UNIT_REQUIRE(ARRAY_PUSH(&bench->held, batch));
    else
        batch_release(batch);
    pthread_mutex_unlock(&bench->lock);
}

static void wake_lanes(void *context)
{
    struct bench *bench = context;
    for (size_t i = 0; i < bench->lane_count; i++)
        lane_wake(bench->lanes[i].lane);
}

static void ignore(void *context)
{
    (void)context;
}

static void add_cpu(struct bench *bench, int32_t cpu, size_t ring_size, uint64_t position)
{
    const struct perf_event_attr attributes = {.sample_type =
                                                   PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_RAW};
    struct lane *lane = bench->lanes[cpu / CPUS_PER_LANE].lane;
    struct producer producer = {.id = FAKE_EVENT_ID, .weight = 1};
    struct cpu_ring *ring;
    bench->rings[cpu] = fake_ring_new(ring_size, position);
    UNIT_REQUIRE(producer_set_layout(&producer, &attributes) == 0);
    UNIT_REQUIRE(lane_add_ring(lane, cpu, bench->rings[cpu], bench->never_readable, &ring) == 0);
    UNIT_REQUIRE(lane_add_producer(lane, ring, &producer) == 0);
}

static struct bench *bench_start(size_t cpus, size_t ring_size, uint64_t position)
{
    struct bench *bench = calloc(1, sizeof *bench);
    evthread_use_pthreads();
    pthread_mutex_init(&bench->lock, NULL);
    bench->stream = fake_stream_new();
    bench->never_readable = eventfd(0, 0);
    bench->cpu_count = cpus;
    bench->lane_count = (cpus + CPUS_PER_LANE - 1) / CPUS_PER_LANE;
    cuts_init(&bench->cuts, 1, (unsigned)bench->lane_count, wake_lanes, bench);
    for (size_t i = 0; i < bench->lane_count; i++) {
        const struct lane_options options = {
            .stream = bench->stream,
            .cuts = &bench->cuts,
            .number = (uint16_t)i,
            .counts_lost = true,
            .submit = take_batch,
            .request_cut = ignore,
            .report_busy = ignore,
            .context = bench,
        };
        UNIT_REQUIRE(lane_new(&options, &bench->lanes[i].lane, NULL) == 0);
        bench->lanes[i].decoder = decoder_new(bench->stream);
    }
    for (size_t cpu = 0; cpu < cpus; cpu++)
        add_cpu(bench, (int32_t)cpu, ring_size, position);
    cuts_start(&bench->cuts);
    for (size_t i = 0; i < bench->lane_count; i++)
        UNIT_REQUIRE(lane_start(bench->lanes[i].lane, NULL) == 0);
    return bench;
}

/* The counts stay, until the caller frees it. */
static void bench_stop(struct bench *bench)
{
    cuts_end_stream(&bench->cuts);
    for (size_t i = 0; i < bench->lane_count; i++)
        lane_join(bench->lanes[i].lane);
    for (size_t i = 0; i < bench->lane_count; i++) {
        UNIT_REQUIRE(bench->lanes[i].has_ended &&
                     bench->lanes[i].segment == bench->lanes[0].segment);
        lane_free(bench->lanes[i].lane);
        decoder_free(bench->lanes[i].decoder);
    }
    for (size_t cpu = 0; cpu < bench->cpu_count; cpu++)
        free(bench->rings[cpu]);
    close(bench->never_readable);
    stream_free(bench->stream);
}

static void write_sample(struct bench *bench, size_t cpu, size_t tail_size)
{
    while (!fake_ring_put_sample(bench->rings[cpu], bench->written[cpu], tail_size))
        lane_drain(bench->lanes[cpu / CPUS_PER_LANE].lane);
    bench->written[cpu]++;
}

static void write_fork(struct bench *bench, size_t cpu)
{
    const uint64_t now = clock_now();
    const uint64_t body[] = {0x0000000200000002, 0x0000000200000002, now, 0x0000000200000002, now};
    while (!fake_ring_put(bench->rings[cpu], PERF_RECORD_FORK, body, sizeof body))
        lane_drain(bench->lanes[cpu / CPUS_PER_LANE].lane);
}

static void wait_for_segment(struct bench *bench, uint64_t number)
{
    for (size_t i = 0; i < bench->lane_count; usleep(100)) {
        pthread_mutex_lock(&bench->lock);
        while (i < bench->lane_count && bench->lanes[i].segment > number)
            i++;
        pthread_mutex_unlock(&bench->lock);
    }
}

static void set_stalled(struct bench *bench, bool is_stalled)
{
    pthread_mutex_lock(&bench->lock);
    bench->is_stalled = is_stalled;
    ARRAY_FOR_EACH(batch, &bench->held)
        batch_release(*batch);
    ARRAY_FREE(&bench->held);
    pthread_mutex_unlock(&bench->lock);
}

UNIT_TEST(a_record_wraps_at_every_offset)
{
    struct bench *bench = bench_start(1, 4096, 0);
    /* 8 * 131 bytes each, which is prime to the ring's 8 * 512. */
    for (int i = 0; i < 512; i++)
        write_sample(bench, 0, 8 * 131 - 40);
    bench_stop(bench);
    ck_assert_uint_eq(bench->samples, 512);
    ck_assert_uint_eq(bench->tail_bytes, 512 * (8 * 131 - 40));
    free(bench);
}

UNIT_TEST(records_of_any_size_drain_intact)
{
    for (int round = 0; round < 10; round++) {
        const size_t ring_size = (size_t)65536 << unit_random_below(3);
        struct bench *bench = bench_start(1, ring_size, unit_random() / 16 * 8);
        uint64_t bytes = 0;
        for (int i = 0; i < 200; i++) {
            const size_t any = unit_random_below(UINT64_C(1) << unit_random_below(17)) / 8 * 8;
            const size_t size = i % 20 == 0 ? LARGEST_TAIL : MIN(any, LARGEST_TAIL);
            write_sample(bench, 0, size);
            bytes += size;
            if (unit_random_below(10) == 0)
                lane_wake(bench->lanes[0].lane);
        }
        bench_stop(bench);
        ck_assert_uint_eq(bench->samples, 200);
        ck_assert_uint_eq(bench->tail_bytes, bytes);
        free(bench);
    }
}

UNIT_TEST(process_records_come_once_when_blocks_fill_within_a_drain)
{
    struct bench *bench = bench_start(2, 8 << 20, 0);
    for (int i = 0; i < 300000; i++) {
        write_sample(bench, i % 1000 == 0, 0);
        if (i % 50 == 0)
            write_fork(bench, unit_random_below(2));
    }
    bench_stop(bench);
    ck_assert_uint_gt(bench->batches, 4);
    ck_assert_uint_eq(bench->samples, 300000);
    ck_assert_uint_eq(bench->forks, 6000);
    free(bench);
}

UNIT_TEST(a_stalled_queue_is_bounded_and_its_loss_is_exact)
{
    struct bench *bench = bench_start(1, 1 << 20, 0);
    set_stalled(bench, true);
    for (int i = 0; i < BATCH_POOL_SIZE - 1; i++)
        wait_for_segment(bench, cuts_request(&bench->cuts));
    const uint64_t awaited = cuts_request(&bench->cuts);
    for (int i = 0; i < 200000; i++)
        write_sample(bench, 0, 0);
    for (int i = 0; i < 100000; i++)
        write_fork(bench, 0);
    lane_drain(bench->lanes[0].lane);
    set_stalled(bench, false);
    wait_for_segment(bench, awaited);
    write_sample(bench, 0, 0);
    bench_stop(bench);

    ck_assert_uint_gt(bench->lost_in_queue, 100000);
    ck_assert_uint_eq(bench->samples + bench->lost_in_queue, 200001);
    ck_assert_uint_eq(bench->next_number[0], 200001);
    ck_assert_uint_lt(bench->forks, 100000);
    ck_assert_uint_eq(bench->rescans, 1);
    free(bench);
}

UNIT_TEST(a_malformed_record_is_a_gap_and_draining_goes_on)
{
    struct bench *bench = bench_start(1, 4096, 0);
    const uint64_t stranger[] = {FAKE_EVENT_ID + 1, 0};
    write_sample(bench, 0, 0);
    fake_ring_put(bench->rings[0], PERF_RECORD_SAMPLE, stranger, sizeof stranger);
    write_sample(bench, 0, 0);
    fake_ring_put(bench->rings[0], PERF_RECORD_SAMPLE, stranger, 4);
    fake_ring_put(bench->rings[0], PERF_RECORD_SAMPLE, stranger, 4);
    lane_drain(bench->lanes[0].lane);
    write_sample(bench, 0, 0);
    bench_stop(bench);
    ck_assert_uint_eq(bench->samples, 3);
    ck_assert_uint_eq(bench->damaged, 1);
    free(bench);
}

UNIT_TEST(cuts_that_race_keep_lanes_in_step)
{
    struct bench *bench = bench_start(32, 4096, 0);
    for (int i = 1; i <= 20000; i++) {
        write_sample(bench, unit_random_below(32), 0);
        if (unit_random_below(20) == 0)
            cuts_request(&bench->cuts);
        if (i % 1000 == 0) {
            wait_for_segment(bench, cuts_request(&bench->cuts));
            pthread_mutex_lock(&bench->lock);
            UNIT_REQUIRE(bench->samples == (uint64_t)i);
            pthread_mutex_unlock(&bench->lock);
        }
    }
    cuts_request(&bench->cuts);
    bench_stop(bench);
    free(bench);
}

/* Work is counted, not timed: batches and runs are what the rest of the daemon pays for. */
UNIT_TEST(work_grows_no_faster_than_the_cpus)
{
    for (size_t cpus = 16; cpus <= MOST_CPUS; cpus *= 4) {
        struct bench *bench = bench_start(cpus, 16384, 0);
        for (int round = 0; round < 10; round++) {
            for (size_t i = 0; i < cpus * 100; i++)
                write_sample(bench, i % cpus, 0);
            wait_for_segment(bench, cuts_request(&bench->cuts));
        }
        bench_stop(bench);
        ck_assert_uint_eq(bench->samples, cpus * 1000);
        /* A lane may drain once more in a round, while the test is still writing. */
        ck_assert_uint_ge(bench->runs, cpus * 10);
        ck_assert_uint_le(bench->runs, cpus * 21);
        ck_assert_uint_le(bench->batches, cpus / CPUS_PER_LANE * 21);
        free(bench);
    }
}
