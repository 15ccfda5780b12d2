/* A trimmed segment reads as its window of the whole one does, and holds nothing else. */
#define UNIT_SUITE "trim"

#include <fcntl.h>

#include "lib/base/cleanup.h"
#include "lib/trim/trim.h"
#include "tests/unit/tape.h"
#include "tests/unit/unit.h"

#define PLAYBACK CLEANUP(playback_release) struct playback
#define START (10 * SECOND)
#define DRAINS 4

/* A second of random entries. Timed ones are rare, and sometimes overtake one another. */
static void add_run(struct tape *tape, int32_t cpu, uint64_t from)
{
    tape_begin_run(tape, cpu, from - DRAIN_ALLOWANCE);
    for (uint64_t time = from; (time += unit_random_below(20 * MILLISECOND)) < from + SECOND;) {
        const uint64_t kind = unit_random_below(40);
        const uint64_t stamp = time - unit_random_below(ANCHOR_ALLOWANCE);
        if (kind == 0)
            encoder_add_anchor(tape_lane(tape), stamp);
        else if (kind == 1)
            encoder_add_loss(tape_lane(tape));
        else
            tape_sample(tape,
                        kind < 4    ? TAPE_TIMED
                        : kind == 4 ? TAPE_ROUNDED
                        : kind == 5 ? TAPE_BATCHED
                                    : TAPE_UNTIMED,
                        5 + cpu, stamp, 0x1000 + kind);
    }
    tape_end_run(tape, from + SECOND);
}

static const char *make_whole(void)
{
    struct tape *tape = tape_new("host");
    tape_begin_segment(tape, START);
    for (uint64_t drain = 0; drain < DRAINS; drain++) {
        const uint64_t from = START + drain * SECOND;
        for (int32_t cpu = 0; cpu < TAPE_CPUS; cpu++)
            add_run(tape, cpu, from);
        tape_note(tape, (struct note){NOTE_GAP, .gap = {GAP_RING_FULL, from, from + SECOND / 2, 0,
                                                        NO_EVENT, 1, GAP_EXACT}});
        tape_flush(tape);
    }
    tape_end_segment(tape, START + DRAINS * SECOND);
    return tape_save(tape, "whole.ptape");
}

/* As a fetch would write it. */
static const char *make_trimmed(const char *whole, struct bounds window, const char *name,
                                uint64_t *samples)
{
    CLEANUP(close_descriptor) int file = open(whole, O_RDONLY | O_CLOEXEC);
    CLEANUP(recording_index_release) struct recording_index index = {0};
    CLEANUP(buffer_free) struct buffer out = {0};
    UNIT_REQUIRE(recording_scan(file, SCAN_HEADERS, &index, NULL) == 0);
    recording_append_header(&out);
    recording_append_window(&out, window.min, window.max);
    ck_assert_int_eq(trim_segment(file, &index.segments.items[0], window, &out, samples), 0);
    recording_append_end(&out);
    return tape_write_bytes(name, out.data, out.size);
}

static void play_window(struct playback *playback, const char *whole, struct bounds window)
{
    struct selection *selection = &playback->invocation.selection;
    selection->since = (struct time_option){true, .wall = TAPE_WALL_OFFSET + (int64_t)window.min};
    selection->until = (struct time_option){true, .wall = TAPE_WALL_OFFSET + (int64_t)window.max};
    ck_assert_int_eq(tape_play(playback, whole, NULL), 0);
}

static void assert_same(const struct playback *got, const struct playback *wanted)
{
    ck_assert_uint_eq(got->samples.count, wanted->samples.count);
    ck_assert_uint_eq(got->gaps.count, wanted->gaps.count);
    size_t same = 0;
    ARRAY_FOR_EACH(one, &got->samples)
        ARRAY_FOR_EACH(other, &wanted->samples)
            same += one->sample.cpu == other->sample.cpu &&
                    one->sample.sequence == other->sample.sequence &&
                    one->sample.time == other->sample.time &&
                    one->sample.time_min == other->sample.time_min &&
                    one->sample.time_max == other->sample.time_max &&
                    one->sample.ip == other->sample.ip &&
                    one->sample.address == other->sample.address;
    ck_assert_uint_eq(same, wanted->samples.count);
}

static uint64_t random_time(uint64_t from, uint64_t until)
{
    return from + unit_random_below(until - from);
}

UNIT_TEST(any_two_windows_read_as_in_the_whole_segment)
{
    for (int round = 0; round < 30; round++) {
        const char *whole = make_whole();
        const uint64_t middle = random_time(START, START + DRAINS * SECOND);
        const struct bounds first = {random_time(START - SECOND, middle),
                                     random_time(middle, middle + SECOND)};
        const struct bounds second = {middle, random_time(first.max, first.max + SECOND)};
        uint64_t held, ignored;
        const char *one = make_trimmed(whole, first, "one.ptape", &held);
        const char *other = make_trimmed(whole, second, "other.ptape", &ignored);

        PLAYBACK got = {0};
        PLAYBACK wanted = {0};
        play_window(&wanted, whole, first);
        ck_assert_int_eq(tape_play(&got, one, NULL), 0);
        assert_same(&got, &wanted);
        ck_assert_uint_eq(held, wanted.samples.count);

        play_window(&wanted, whole, (struct bounds){first.min, second.max});
        ck_assert_int_eq(tape_play(&got, other, one, one, NULL), 0);
        assert_same(&got, &wanted);
    }
}
