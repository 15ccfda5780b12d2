#include <linux/perf_event.h>

#include "daemon/calls/aux_ring.h"
#include "daemon/calls/switch_log.h"
#include "tests/unit/unit.h"

#define UNIT_SUITE "aux_ring"
#define MAX_RING ((size_t)4 * AUX_WITNESS_SIZE)

/* Amounts around whole laps are the hard ones, since the head alone cannot tell them apart. */
static size_t random_amount(size_t size)
{
    const size_t laps = unit_random_below(3);
    return unit_random_below(2) ? unit_random_below(size / 2)
                                : (laps + 1) * size - 16 + 8 * unit_random_below(5);
}

static void check_snapshots(size_t size)
{
    static uint8_t data[MAX_RING];
    static uint8_t written[4 * MAX_RING];
    memset(data, 0, sizeof data);
    struct aux_ring ring = {.data = data, .size = size};
    uint64_t head = 0;
    uint64_t end = 0;
    for (int round = 0; round < 100; round++) {
        const size_t amount = random_amount(size);
        for (size_t i = 0; i < amount; i++)
            data[head++ % size] = written[i] = (uint8_t)unit_random();

        const struct aux_snapshot snapshot = aux_ring_snapshot(&ring, head % size);
        const size_t kept = MIN(amount, size);
        const struct bytes *const parts = snapshot.parts;
        UNIT_REQUIRE(snapshot.is_lapped == (amount >= size));
        UNIT_REQUIRE(parts[0].size + parts[1].size == kept);
        UNIT_REQUIRE(memcmp(parts[0].data, written + amount - kept, parts[0].size) == 0);
        UNIT_REQUIRE(memcmp(parts[1].data, written + amount - parts[1].size, parts[1].size) == 0);
        UNIT_REQUIRE(snapshot.is_lapped ? snapshot.position > end : snapshot.position == end);
        end = snapshot.position + kept;
    }
}

UNIT_TEST(a_snapshot_holds_the_newest_bytes_once)
{
    check_snapshots(AUX_WITNESS_SIZE);
    check_snapshots(MAX_RING);
}

struct backward_ring {
    uint8_t data[256];
    uint64_t head;
};

static void write_record(struct backward_ring *ring, uint64_t aux_flags, uint32_t tid,
                         uint64_t time)
{
    const struct {
        struct perf_event_header header;
        uint64_t offset, size, flags;
        uint32_t pid, tid;
        uint64_t time;
    } record = {{PERF_RECORD_AUX, 0, sizeof record}, 0, 0, aux_flags, 1, tid, time};
    ring->head -= sizeof record;
    for (size_t i = 0; i < sizeof record; i += 8)
        memcpy(ring->data + (ring->head + i) % sizeof ring->data, (const uint8_t *)&record + i, 8);
}

static void check_runs(const struct backward_ring *ring, uint64_t since, const char *expected,
                       uint64_t truncated_at)
{
    struct switch_log log = {0};
    struct buffer text = {0};
    ck_assert(
        switch_log_read(&log, (struct bytes){ring->data, sizeof ring->data}, ring->head, since));
    buffer_printf(&text, "%s", "");
    ARRAY_FOR_EACH(run, &log.runs)
        buffer_printf(&text, "%d<%d ", run->tid, (int)run->until);
    ck_assert_str_eq((const char *)text.data, expected);
    ck_assert_uint_eq(log.truncated_at, truncated_at);
    buffer_free(&text);
    ARRAY_FREE(&log.runs);
}

UNIT_TEST(runs_reach_back_as_far_as_the_ring)
{
    struct backward_ring ring = {0};
    check_runs(&ring, 0, "", 0);
    write_record(&ring, 0, 7, 10);
    write_record(&ring, 0, 7, 20);
    write_record(&ring, PERF_AUX_FLAG_OVERWRITE, 8, 30);
    write_record(&ring, 0, 8, 40);
    check_runs(&ring, 0, "7<20 8<40 ", 0);
    write_record(&ring, PERF_AUX_FLAG_TRUNCATED, 7, 50);
    write_record(&ring, 0, 9, 60);
    write_record(&ring, 0, 9, 70);
    check_runs(&ring, 0, "-1<30 8<40 7<50 9<70 ", 50);
    check_runs(&ring, 50, "9<70 ", 0);
}
