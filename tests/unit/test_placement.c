/* Samples get honest bounds, sensible estimates and the right process. */
#define UNIT_SUITE "placement"

#include "lib/base/cleanup.h"
#include "tests/unit/tape.h"
#include "tests/unit/unit.h"

#define AT(milliseconds) (SECOND + (milliseconds)*MILLISECOND)
#define PLAYBACK CLEANUP(playback_release) struct playback

enum {
    OLD_CODE = 0x10000,
    NEW_CODE = 0x20000,
    SHARED_CODE = 0x30000,
    CHILD = 77
};

static struct tape *begin(void)
{
    struct tape *tape = tape_new("host");
    tape_begin_segment(tape, AT(0));
    tape_begin_run(tape, 0, AT(0));
    return tape;
}

static const struct seen *finish(struct tape *tape, struct playback *playback, size_t count)
{
    tape_end_run(tape, AT(1000));
    tape_end_segment(tape, AT(1000));
    ck_assert_int_eq(tape_play(playback, tape_save(tape, "a.ptape"), NULL), 0);
    ck_assert_uint_eq(playback->samples.count, count);
    return playback->samples.items;
}

static void add_untimed(struct tape *tape, int count, uint64_t ip)
{
    while (count-- > 0)
        tape_sample(tape, TAPE_UNTIMED, CHILD, 0, ip);
}

UNIT_TEST(estimates_are_even_between_anchors)
{
    PLAYBACK playback = {0};
    struct tape *tape = begin();
    tape_sample(tape, TAPE_TIMED, 1, AT(10), 0);
    add_untimed(tape, 3, 0);
    encoder_add_anchor(tape_lane(tape), AT(14) + 1);
    const struct seen *seen = finish(tape, &playback, 4);
    ck_assert(seen[0].sample.is_exact && seen[0].sample.time_max == AT(10));
    for (size_t i = 1; i < 4; i++) {
        ck_assert_uint_eq(seen[i].sample.time, AT(10 + i));
        ck_assert_uint_eq(seen[i].sample.time_min, AT(10) - ANCHOR_ALLOWANCE);
        ck_assert_uint_eq(seen[i].sample.time_max, AT(14) + 1 + ANCHOR_ALLOWANCE);
        ck_assert(!seen[i].sample.is_exact);
    }
}

UNIT_TEST(estimates_stay_on_their_side_of_a_loss)
{
    PLAYBACK playback = {0};
    struct tape *tape = begin();
    tape_sample(tape, TAPE_TIMED, 1, AT(10), 0);
    add_untimed(tape, 5, 0);
    encoder_add_loss(tape_lane(tape));
    add_untimed(tape, 5, 0);
    tape_sample(tape, TAPE_TIMED, 1, AT(900), 0);
    const struct seen *seen = finish(tape, &playback, 12);
    ck_assert_uint_lt(seen[5].sample.time, AT(11));
    ck_assert_uint_gt(seen[6].sample.time, AT(899));
    ck_assert(seen[6].sample.follows_loss && !seen[7].sample.follows_loss);
    ck_assert_uint_ge(seen[5].sample.time_max, AT(900));
    ck_assert_uint_le(seen[6].sample.time_min, AT(10));
}

UNIT_TEST(a_batched_sample_may_be_older_than_its_anchors)
{
    PLAYBACK playback = {0};
    struct tape *tape = begin();
    tape_sample(tape, TAPE_TIMED, 1, AT(10), 0);
    tape_sample(tape, TAPE_BATCHED, 1, 0, 0);
    tape_sample(tape, TAPE_TIMED, 1, AT(11), 0);
    const struct seen *seen = finish(tape, &playback, 3);
    ck_assert_uint_eq(seen[1].sample.time_min, AT(0));
    ck_assert_uint_eq(seen[1].sample.time_max, AT(11) + ANCHOR_ALLOWANCE);
}

static void add_mapping(struct tape *tape, uint32_t module, uint64_t start, uint64_t from,
                        uint64_t until)
{
    tape_note(tape, (struct note){NOTE_MAPPING,
                                  .mapping = {CHILD, from, until, start, 0x1000, 0, module}});
}

/* All of its life passed on other CPUs: a fork at 900, an exec at 910 and an exit at 920. */
static void add_child(struct tape *tape)
{
    tape_note(tape, (struct note){NOTE_THREAD, .thread = {CHILD, CHILD, AT(900), AT(910), LIFE_FORK,
                                                          LIFE_EXEC, "sh"}});
    tape_note(tape, (struct note){NOTE_THREAD, .thread = {CHILD, CHILD, AT(910), AT(920), LIFE_EXEC,
                                                          LIFE_EXIT, "ls"}});
    tape_note(tape, (struct note){NOTE_MODULE, .module = {.id = 1, .path = "/bin/sh"}});
    tape_note(tape, (struct note){NOTE_MODULE, .module = {.id = 2, .path = "/bin/ls"}});
    add_mapping(tape, 1, OLD_CODE, AT(900), AT(910));
    add_mapping(tape, 1, SHARED_CODE, AT(900), AT(910));
    add_mapping(tape, 2, NEW_CODE, AT(911), AT(920));
    add_mapping(tape, 2, SHARED_CODE, AT(911), AT(920));
}

static void assert_in(const struct seen *seen, const char *comm, uint64_t from, uint64_t until)
{
    ck_assert_str_eq(seen->comm, comm);
    ck_assert_str_eq(seen->dso + strlen("/bin/"), comm);
    ck_assert(seen->sample.time >= from && seen->sample.time < until);
    ck_assert(!seen->sample.is_ambiguous);
}

UNIT_TEST(estimates_are_clamped_by_fork_exec_and_exit)
{
    PLAYBACK playback = {0};
    struct tape *tape = begin();
    add_child(tape);
    add_untimed(tape, 1, SHARED_CODE); /* only its neighbour tells */
    add_untimed(tape, 2, OLD_CODE);
    add_untimed(tape, 2, NEW_CODE);
    add_untimed(tape, 1, SHARED_CODE);
    const struct seen *seen = finish(tape, &playback, 6);
    for (size_t i = 0; i < 3; i++) {
        assert_in(&seen[i], "sh", AT(900), AT(910));
        assert_in(&seen[3 + i], "ls", AT(911), AT(920));
    }
}

UNIT_TEST(a_change_inside_the_bounds_makes_a_sample_ambiguous)
{
    PLAYBACK playback = {0};
    struct tape *tape = begin();
    add_child(tape);
    add_untimed(tape, 1, SHARED_CODE);
    ck_assert(finish(tape, &playback, 1)->sample.is_ambiguous);
}

UNIT_TEST(a_change_in_the_same_ring_does_not)
{
    PLAYBACK playback = {0};
    struct tape *tape = begin();
    add_child(tape);
    add_untimed(tape, 1, SHARED_CODE);
    encoder_add_anchor(tape_lane(tape), AT(910));
    add_untimed(tape, 1, SHARED_CODE);
    const struct seen *seen = finish(tape, &playback, 2);
    assert_in(&seen[0], "sh", AT(900), AT(910));
    assert_in(&seen[1], "ls", AT(911), AT(920));
}

static size_t add_random_run(struct tape *tape, int32_t cpu, uint64_t from, uint64_t until)
{
    size_t count = 0;
    const uint64_t spacing = UINT64_C(1) << (12 + unit_random_below(10));
    tape_begin_run(tape, cpu, from - DRAIN_ALLOWANCE);
    for (uint64_t time = from; (time += 1 + unit_random_below(spacing)) < until && count < 200;) {
        const uint64_t kind = unit_random_below(40);
        if (kind == 0)
            encoder_add_loss(tape_lane(tape));
        else if (kind == 1)
            encoder_add_anchor(tape_lane(tape), time);
        else
            tape_sample(tape,
                        kind < 5    ? TAPE_TIMED
                        : kind < 12 ? TAPE_ROUNDED
                                    : TAPE_UNTIMED,
                        1, time, 0);
        count += kind > 1;
    }
    tape_end_run(tape, until);
    return count;
}

UNIT_TEST(bounds_hold_the_truth_and_the_merge_keeps_order)
{
    PLAYBACK playback = {0};
    struct tape *tape = tape_new("host");
    size_t count = 0;
    for (uint64_t drain = 0; drain < 200; drain++) {
        if (drain % 20 == 0)
            tape_begin_segment(tape, AT(2 * drain));
        for (int32_t cpu = 0; cpu < TAPE_CPUS; cpu++)
            count += add_random_run(tape, cpu, AT(2 * drain), AT(2 * drain + 2));
        if (drain % 20 == 19)
            tape_end_segment(tape, AT(2 * drain + 2));
        else if (unit_random_below(3) == 0)
            tape_flush(tape);
    }
    ck_assert_int_eq(tape_play(&playback, tape_save(tape, "a.ptape"), NULL), 0);
    ck_assert_uint_eq(playback.samples.count, count);
    uint64_t sequences[TAPE_CPUS] = {0}, last_time = 0;
    ARRAY_FOR_EACH(seen, &playback.samples) {
        const struct sample *sample = &seen->sample;
        UNIT_REQUIRE(sample->time_min <= sample->address && sample->address <= sample->time_max);
        UNIT_REQUIRE(sample->time_min <= sample->time && sample->time <= sample->time_max);
        UNIT_REQUIRE(sample->time_max - sample->time_min <= 2 * MILLISECOND + DRAIN_ALLOWANCE);
        UNIT_REQUIRE(sample->sequence == sequences[sample->cpu]++);
        UNIT_REQUIRE(sample->time >= last_time);
        last_time = sample->time;
    }
}
