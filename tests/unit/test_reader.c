/* The pipeline under damage, copies, clock steps and files that claim too much. */
#define UNIT_SUITE "reader"

#include "client/report/profile.h"
#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/base/quantity.h"
#include "tests/unit/tape.h"
#include "tests/unit/unit.h"

#define PLAYBACK CLEANUP(playback_release) struct playback
#define BUFFER CLEANUP(buffer_free) struct buffer

enum {
    SEGMENTS = 3,
    PER_SEGMENT = 16,
    ALL = SEGMENTS * PER_SEGMENT,
    CODE = 0x1000
};

/* One second, in two pairs of blocks. Its function's name follows the samples. */
static void add_segment(struct tape *tape, uint64_t start)
{
    tape_begin_segment(tape, start);
    tape_note(tape, (struct note){NOTE_THREAD, .thread = {5, 5, 0, TIME_NEVER, .comm = "worker"}});
    tape_note(tape, (struct note){NOTE_MODULE, .module = {.id = 1, .path = "/bin/worker"}});
    tape_note(tape, (struct note){NOTE_MAPPING, .mapping = {5, 0, TIME_NEVER, CODE, CODE, 0, 1}});
    for (int32_t run = 0; run < 4; run++) {
        const uint64_t from = start + (uint64_t)(run / 2) * SECOND / 2;
        tape_begin_run(tape, run % 2, from);
        for (uint64_t i = 1; i <= 4; i++)
            tape_sample(tape, i == 2 ? TAPE_TIMED : TAPE_UNTIMED, 5, from + i * SECOND / 10,
                        CODE + i);
        tape_end_run(tape, from + SECOND / 2);
        if (run % 2)
            tape_flush(tape);
    }
    tape_note(tape, (struct note){NOTE_SYMBOL, .symbol = {1, 0, 16, 0, "work"}});
    tape_end_segment(tape, start + SECOND);
}

static const char *make_recording(const char *host, const char *name)
{
    struct tape *tape = tape_new(host);
    for (uint64_t i = 1; i <= SEGMENTS; i++)
        add_segment(tape, i * SECOND);
    return tape_save(tape, name);
}

static void play_whole(struct playback *whole, struct buffer *bytes)
{
    const char *path = make_recording("host", "whole.ptape");
    ck_assert_int_eq(tape_play(whole, path, NULL), 0);
    ck_assert(whole->samples.count == ALL && !whole->invocation.is_incomplete);
    ck_assert_str_eq(whole->samples.items[0].symbol, "work");
    ck_assert_int_eq(io_read_file(path, MIB, bytes), 0);
}

/* A function may lose its name; nothing else may differ. */
static void require_subset(const struct playback *part, const struct playback *whole)
{
    size_t at = 0;
    ARRAY_FOR_EACH(seen, &part->samples) {
        const struct seen *truth = whole->samples.items;
        while (at < whole->samples.count && (truth[at].sample.cpu != seen->sample.cpu ||
                                             truth[at].sample.sequence != seen->sample.sequence))
            at++;
        UNIT_REQUIRE(at < whole->samples.count);
        truth += at++;
        UNIT_REQUIRE(seen->sample.time == truth->sample.time &&
                     seen->sample.ip == truth->sample.ip);
        UNIT_REQUIRE(seen->sample.time_min == truth->sample.time_min);
        UNIT_REQUIRE(seen->sample.time_max == truth->sample.time_max);
        UNIT_REQUIRE(!strcmp(seen->comm, truth->comm) && !strcmp(seen->dso, truth->dso));
        UNIT_REQUIRE(!*seen->symbol || !strcmp(seen->symbol, truth->symbol));
    }
}

/* Each damaged file gets a warning, and there are thousands. */
static int hide_warnings(void)
{
    const int saved = dup(STDERR_FILENO);
    ck_assert_ptr_nonnull(freopen("/dev/null", "w", stderr));
    return saved;
}

static void show_warnings(int *saved)
{
    fflush(stderr);
    dup2(*saved, STDERR_FILENO);
    close_descriptor(saved);
}

#define QUIETLY __attribute__((unused)) CLEANUP(show_warnings) int saved_stderr = hide_warnings()

UNIT_TEST(a_file_cut_at_any_offset_gives_right_samples_and_says_so)
{
    QUIETLY;
    PLAYBACK whole = {0};
    PLAYBACK part = {0};
    BUFFER bytes = {0};
    play_whole(&whole, &bytes);
    const char *path = tape_write_bytes("cut.ptape", "", 0);
    size_t last_count = 0;
    for (size_t size = 0; size < bytes.size; size++) {
        UNIT_REQUIRE(tape_play(&part, tape_write_bytes(path, bytes.data, size), NULL) == 0);
        UNIT_REQUIRE(part.invocation.is_incomplete);
        UNIT_REQUIRE(part.samples.count >= last_count);
        UNIT_REQUIRE(part.samples.count == 0 || part.gaps.count == 1);
        require_subset(&part, &whole);
        last_count = part.samples.count;
    }
    ck_assert_uint_eq(last_count, ALL);
}

UNIT_TEST(a_file_being_written_is_not_damaged)
{
    PLAYBACK whole = {0};
    PLAYBACK part = {0};
    BUFFER bytes = {0};
    play_whole(&whole, &bytes);
    tape_play(&part, tape_write_bytes("a.ptape.open", bytes.data, bytes.size / 2), NULL);
    ck_assert(part.samples.count >= PER_SEGMENT && !part.invocation.is_incomplete);
}

UNIT_TEST(a_flipped_bit_costs_at_most_the_rest_of_a_segment)
{
    QUIETLY;
    PLAYBACK whole = {0};
    PLAYBACK part = {0};
    BUFFER bytes = {0};
    play_whole(&whole, &bytes);
    const char *path = tape_write_bytes("flipped.ptape", "", 0);
    for (size_t at = 0; at < bytes.size; at++) {
        const uint8_t bit = (uint8_t)(1 << unit_random_below(8));
        bytes.data[at] ^= bit;
        UNIT_REQUIRE(tape_play(&part, tape_write_bytes(path, bytes.data, bytes.size), NULL) == 0);
        bytes.data[at] ^= bit;
        UNIT_REQUIRE(part.invocation.is_incomplete && part.gaps.count == 1);
        UNIT_REQUIRE(part.samples.count >= ALL - PER_SEGMENT);
        require_subset(&part, &whole);
    }
}

UNIT_TEST(a_whole_copy_makes_up_for_a_damaged_one)
{
    QUIETLY;
    PLAYBACK whole = {0};
    PLAYBACK both = {0};
    BUFFER bytes = {0};
    play_whole(&whole, &bytes);
    const char *good = whole.invocation.arguments.items[0];
    const char *cut = tape_write_bytes("cut.ptape", bytes.data, bytes.size * 5 / 6);
    ck_assert_int_eq(tape_play(&both, cut, good, cut, NULL), 0);
    ck_assert(both.samples.count == ALL && both.gaps.count == 0);
    require_subset(&both, &whole);
}

static const char *save_window(const struct buffer *whole, const char *name, uint64_t from,
                               uint64_t until)
{
    BUFFER file = {0};
    recording_append_header(&file);
    recording_append_window(&file, from, until);
    buffer_put(&file, whole->data + RECORDING_HEADER_SIZE, whole->size - RECORDING_HEADER_SIZE);
    return tape_write_bytes(name, file.data, file.size);
}

UNIT_TEST(fetched_windows_add_up_and_count_each_sample_once)
{
    PLAYBACK whole = {0};
    PLAYBACK joined = {0};
    BUFFER bytes = {0};
    play_whole(&whole, &bytes);
    const uint64_t tenth = SECOND / 10;
    tape_play(&joined, save_window(&bytes, "c.ptape", 28 * tenth, 35 * tenth),
              save_window(&bytes, "a.ptape", 11 * tenth, 18 * tenth),
              save_window(&bytes, "b.ptape", 15 * tenth, 23 * tenth), NULL);
    size_t expected = 0;
    ARRAY_FOR_EACH(seen, &whole.samples)
        expected += (seen->sample.time >= 11 * tenth && seen->sample.time <= 23 * tenth) ||
                    (seen->sample.time >= 28 * tenth && seen->sample.time <= 35 * tenth);
    ck_assert_uint_eq(joined.samples.count, expected);
    ck_assert_uint_lt(expected, ALL);
    require_subset(&joined, &whole);
}

UNIT_TEST(hosts_are_aligned_by_wall_time)
{
    PLAYBACK playback = {0};
    struct tape *other = tape_new("other");
    other->wall_offset -= (int64_t)HOUR - 1;
    add_segment(other, HOUR + 2 * SECOND);
    tape_play(&playback, tape_save(other, "b.ptape"), make_recording("host", "a.ptape"), NULL);
    ck_assert_uint_eq(playback.samples.count, ALL + PER_SEGMENT);
    const struct seen *seen = playback.samples.items;
    for (size_t i = 1; i < playback.samples.count; i++)
        ck_assert_int_ge(seen[i].sample.wall, seen[i - 1].sample.wall);
    ck_assert_str_eq(seen[PER_SEGMENT + 2].host, "other");
}

UNIT_TEST(a_step_of_the_wall_clock_keeps_order_and_windows)
{
    PLAYBACK playback = {0};
    struct tape *tape = tape_new("host");
    add_segment(tape, SECOND);
    tape->wall_offset -= (int64_t)HOUR;
    add_segment(tape, 2 * SECOND);
    const char *path = tape_save(tape, "a.ptape");
    tape_play(&playback, path, NULL);
    ck_assert_uint_eq(playback.samples.count, 2 * (size_t)PER_SEGMENT);
    for (size_t i = 1; i < playback.samples.count; i++)
        ck_assert_uint_ge(playback.samples.items[i].sample.time,
                          playback.samples.items[i - 1].sample.time);

    playback.invocation.selection.until = (struct time_option){true, .wall = TAPE_WALL_OFFSET};
    tape_play(&playback, path, NULL);
    ck_assert_uint_eq(playback.samples.count, PER_SEGMENT);
    ck_assert_uint_gt(playback.samples.items[0].sample.time, 2 * SECOND);
}

UNIT_TEST(a_malformed_block_with_a_good_checksum_is_damage)
{
    QUIETLY;
    for (int type = BLOCK_SAMPLES; type <= BLOCK_NOTES; type++) {
        PLAYBACK playback = {0};
        struct tape *tape = tape_new("host");
        tape_begin_segment(tape, SECOND);
        segment_append(&tape->segment, &tape->file, &(struct block_summary){.type = (uint8_t)type},
                       (struct bytes){(const uint8_t *)"\xff\xff\xff", 3});
        tape_end_segment(tape, 2 * SECOND);
        add_segment(tape, 2 * SECOND);
        ck_assert_int_eq(tape_play(&playback, tape_save(tape, "a.ptape"), NULL), 0);
        ck_assert(playback.invocation.is_incomplete && playback.gaps.count == 1);
        ck_assert_uint_eq(playback.samples.count, PER_SEGMENT);
    }
}

static void assert_refused(struct tape *tape)
{
    PLAYBACK playback = {.invocation.max_memory = 8 * MIB};
    ck_assert_uint_lt(tape->file.size, 64 * KIB);
    ck_assert_int_eq(tape_play(&playback, tape_save(tape, "a.ptape"), NULL), -E2BIG);
    ck_assert_ptr_nonnull(strstr(playback.error.message, "--max-memory"));
}

UNIT_TEST(notes_cannot_outgrow_the_budget)
{
    struct tape *tape = tape_new("host");
    tape_begin_segment(tape, SECOND);
    for (uint64_t i = 1; i <= 200000; i++) {
        tape_note(tape, (struct note){NOTE_MAPPING, .mapping = {5, 0, 1, CODE, CODE, 0, 1}});
        if (i % 50000 == 0)
            tape_flush(tape);
    }
    tape_end_segment(tape, 2 * SECOND);
    assert_refused(tape);
}

UNIT_TEST(nor_can_blocks_that_all_claim_one_moment)
{
    struct tape *tape = tape_new("host");
    tape_begin_segment(tape, SECOND);
    for (int block = 0; block < 50; block++) {
        tape_begin_run(tape, 0, SECOND);
        for (int i = 0; i < 4000; i++)
            tape_sample(tape, TAPE_UNTIMED, 5, 0, CODE);
        tape_end_run(tape, 2 * SECOND);
        tape_flush(tape);
    }
    tape_end_segment(tape, 2 * SECOND);
    assert_refused(tape);
}

UNIT_TEST(memory_does_not_grow_with_the_samples)
{
    PLAYBACK playback = {.invocation.max_memory = 2 * MIB};
    struct tape *tape = tape_new("host");
    tape_begin_segment(tape, SECOND);
    for (uint64_t block = 1; block <= 50; block++) {
        tape_begin_run(tape, 0, block * SECOND);
        for (int i = 0; i < 1000; i++)
            tape_sample(tape, TAPE_UNTIMED, 5, 0, CODE);
        tape_end_run(tape, (block + 1) * SECOND);
        tape_flush(tape);
    }
    tape_end_segment(tape, 51 * SECOND);
    ck_assert_int_eq(tape_play(&playback, tape_save(tape, "a.ptape"), NULL), 0);
    ck_assert_uint_eq(playback.samples.count, 50000);
}

UNIT_TEST(samples_whose_notes_were_cut_off_are_ambiguous)
{
    QUIETLY;
    PLAYBACK playback = {0};
    struct tape *tape = tape_new("host");
    tape_begin_segment(tape, SECOND);
    tape_note(tape, (struct note){NOTE_THREAD, .thread = {5, 5, 0, TIME_NEVER, .comm = "sh"}});
    tape_begin_run(tape, 0, SECOND);
    tape_sample(tape, TAPE_TIMED, 5, 2 * SECOND, CODE);
    tape_end_run(tape, 2 * SECOND);
    tape_flush(tape);
    tape_play(&playback, tape_write_bytes("cut.ptape", tape->file.data, tape->file.size), NULL);
    ck_assert(playback.samples.items[0].sample.is_ambiguous);
    tape_end_segment(tape, 2 * SECOND);
    tape_play(&playback, tape_save(tape, "whole.ptape"), NULL);
    ck_assert(!playback.samples.items[0].sample.is_ambiguous);
}

static int add_weight(void *context, const struct observation *observation, struct error *error)
{
    (void)error;
    *(uint64_t *)context += observation->weight;
    return 0;
}

UNIT_TEST(a_profile_leaves_idle_out_unless_asked)
{
    struct tape *tape = tape_new("host");
    tape_begin_segment(tape, SECOND);
    tape_begin_run(tape, 0, SECOND);
    for (int32_t i = 0; i < 3; i++)
        tape_sample(tape, TAPE_TIMED, i / 2, SECOND + (uint64_t)i, CODE);
    tape_end_run(tape, 2 * SECOND);
    tape_end_segment(tape, 2 * SECOND);
    struct invocation invocation = {
        .arguments = {(const char *[]){tape_save(tape, "a.ptape")}, 1, 1}};
    for (int idle = 0; idle < 2; idle++) {
        uint64_t weight = 0;
        struct error error;
        CLEANUP(profile_release)
        struct profile profile = {.options.idle = idle, .observe = add_weight, .context = &weight};
        ck_assert_int_eq(profile_open(&profile, &invocation, &error), 0);
        ck_assert_int_eq(profile_read(&profile, &error), 0);
        ck_assert_uint_eq(weight, idle ? 3 : 1);
        ck_assert_uint_eq(profile.totals[TAPE_TIMED].idle, idle ? 0 : 2);
    }
}

/* A stream of the hits from `first` to `last`, one each millisecond, that outlasts them by 2. */
static const char *make_hits(const char *name, uint64_t first, uint64_t last, bool is_later)
{
    struct tape *tape = tape_new("host");
    const struct field fields[] = {
        {.name = (char *)"common_flags", .size = 1, .element_size = 1},
        {.name = (char *)"number", .offset = 1, .size = 1, .element_size = 1}};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        ck_assert_int_eq(event_add_field(tape->stream->events.items, &fields[i], NULL), 0);
    ck_assert_int_eq(stream_set_attribute(tape->stream, "started", is_later ? "2" : "1"), 0);
    encoder_free(tape->lanes[0]);
    tape->lanes[0] = encoder_new(tape->stream, 0);

    const uint64_t from = SECOND + first * MILLISECOND - 1000;
    const uint64_t until = SECOND + (last + 2) * MILLISECOND + 1000;
    tape_begin_segment(tape, from);
    if (is_later)
        tape_note(tape, (struct note){NOTE_GAP, .gap = {GAP_OVERLAP, from, from + MILLISECOND,
                                                        NO_CPU, NO_EVENT, 0, GAP_EXACT}});
    tape_begin_run(tape, 0, from);
    for (uint64_t i = first; i <= last; i++) {
        const uint8_t payload[] = {is_later && i == 4 ? 4 : 0, (uint8_t)i};
        const struct stored_sample sample = {.event = TAPE_TIMED,
                                             .pid = 5,
                                             .tid = 5,
                                             .time = SECOND + i * MILLISECOND + is_later,
                                             .ip = i,
                                             .payload = {payload, sizeof payload}};
        encoder_add_sample(tape_lane(tape), &sample);
    }
    tape_end_run(tape, until);
    tape_end_segment(tape, until);
    return tape_save(tape, name);
}

UNIT_TEST(a_reload_counts_each_hit_once_though_a_copy_has_other_flags)
{
    for (uint64_t first = 3; first <= 4; first++) {
        PLAYBACK playback = {0};
        CLEANUP(free_pointer) char *earlier = strdup(make_hits("earlier.ptape", 1, 4, false));
        ck_assert_int_eq(
            tape_play(&playback, earlier, make_hits("later.ptape", first, 8, true), NULL), 0);
        ck_assert_uint_eq(playback.samples.count, 8);
        for (size_t i = 0; i < playback.samples.count; i++)
            ck_assert_uint_eq((playback.samples.items[i].sample.time - SECOND) / MILLISECOND,
                              i + 1);
    }
}
