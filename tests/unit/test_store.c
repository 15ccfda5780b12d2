#define UNIT_SUITE "store"

#include <errno.h>
#include <event2/event.h>
#include <event2/thread.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/directory.h"
#include "daemon/store/request.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/base/quantity.h"
#include "lib/format/note.h"
#include "lib/format/recording.h"
#include "tests/unit/scratch.h"
#include "tests/unit/unit.h"

#define SEGMENT_BYTES 3000
#define EVERYTHING ((struct request_range){WALL_TIME_FIRST, WALL_TIME_LAST, NULL, 0})

static struct event_base *base;
static struct store_set *stores;
static struct request_worker *worker;
static struct store *store;
static struct writer_input *output;
static struct stream *stream;
static uint64_t segment_number;
static struct config config = {.group.id = NO_GROUP, .pin_size = GIB};
static struct store_config settings = {.flight_size = 16 * KIB,
                                       .sync_every = CONFIG_UNLIMITED,
                                       .rotate_size = KIB,
                                       .rotate_every = CONFIG_UNLIMITED,
                                       .keep_size = CONFIG_UNLIMITED,
                                       .keep_for = CONFIG_UNLIMITED,
                                       .is_always_on = true};

static void ignore_cut(void *context)
{
    (void)context;
}

static void start(void)
{
    struct error error;
    config.directory = (char *)scratch_path("data");
    evthread_use_pthreads();
    base = event_base_new();
    ck_assert_msg(store_set_new(&config, &stores, &error) == 0 &&
                      request_worker_new(stores, base, &worker, &error) == 0 &&
                      store_set_open(stores, "r", &settings, &store, &error) == 0 &&
                      stream_new_local("r", &stream, &error) == 0,
                  "%s", error.message);
}

static void stop(void)
{
    ck_assert_int_eq(store_set_finish(stores), 0);
    request_worker_free(worker);
    store_set_free(stores);
    stream_free(stream);
    event_base_free(base);
}

/* One sample that does not compress. The store never looks into it. */
static struct segment_part make_segment(struct buffer *out, uint64_t from, uint64_t until,
                                        int64_t wall_offset)
{
    uint8_t noise[SEGMENT_BYTES];
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)unit_random();
    struct segment_writer writer;
    const struct segment_start begun = {0, segment_number++, from, wall_offset};
    const struct block_summary summary = {BLOCK_SAMPLES, 0, 1, from, until};
    UNIT_REQUIRE(segment_begin(&writer, out, stream, &begun) == 0 &&
                 segment_append(&writer, out, &summary, (struct bytes){noise, sizeof noise}) == 0 &&
                 segment_end(&writer, out, until) == 0);
    return segment_take_part(&writer);
}

/* A stream of segments that last a millisecond each, and have just ended. */
static void record_stepped(size_t count, int64_t clock_step)
{
    output = writer_input_open(store, ignore_cut, NULL);
    for (size_t i = 0; i < count; i++) {
        struct buffer blocks = {0};
        const uint64_t from = clock_now();
        usleep(1000);
        const struct segment_part part =
            make_segment(&blocks, from, clock_now(), clock_wall_offset(0) + clock_step);
        writer_input_put(output, &blocks, part);
    }
    writer_input_close(output);
}

static void record(size_t count)
{
    record_stepped(count, 0);
}

static struct outcome answer;
static bool is_answered;
static text_list listed;

static void take_answer(void *context, struct outcome *outcome)
{
    (void)context;
    answer = *outcome;
    outcome->extract = NULL;
    text_list_release(&listed);
    for (size_t i = 0; i < outcome->recording_count; i++)
        text_list_add(&listed, "%s", outcome->recordings[i].path);
    is_answered = true;
}

static int await(bool is_asked)
{
    ck_assert(is_asked);
    for (is_answered = false; !is_answered;)
        event_base_loop(base, EVLOOP_ONCE | EVLOOP_NO_EXIT_ON_EMPTY);
    return answer.code;
}

static struct extract *fetch(struct request_range range)
{
    ck_assert_msg(await(request_fetch(worker, &range, take_answer, NULL)) == 0, "%s",
                  answer.error.message);
    return answer.extract;
}

static struct findings {
    uint64_t samples;
    char gaps[256]; /* their causes, each followed by a space */
    uint64_t gap_length;
} found;

static int find_gap(void *context, const struct note *note)
{
    (void)context;
    if (note->type == NOTE_GAP) {
        const size_t used = strlen(found.gaps);
        snprintf(found.gaps + used, sizeof found.gaps - used, "%s ", note->gap.cause);
        found.gap_length = note->gap.until - note->gap.from;
    }
    return 0;
}

/* Frees the extract, which must be a whole recording, and returns how many samples it held. */
static uint64_t examine(struct extract *extract)
{
    CLEANUP(close_descriptor) int file = open(scratch_write("fetched", ""), O_RDWR | O_CLOEXEC);
    uint8_t data[1000];
    for (ssize_t size; (size = extract_read(extract, data, sizeof data, NULL));)
        UNIT_REQUIRE(size > 0 && io_write_all(file, data, (size_t)size) == 0);
    CLEANUP(recording_index_release) struct recording_index index = {0};
    ck_assert_int_eq(recording_scan(file, SCAN_PAYLOADS, &index, NULL), 0);
    ck_assert(index.is_finished && index.damages.count == 0);
    ck_assert_uint_eq(index.size, extract->summary.bytes);
    extract_free(extract);

    found = (struct findings){0};
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct block_header header;
    for (uint64_t at = RECORDING_HEADER_SIZE; block_read_header(file, at, &header) == 0;
         at = block_end(at, &header)) {
        found.samples += header.summary.type == BLOCK_SAMPLES;
        if (header.summary.type == BLOCK_NOTES &&
            block_read_payload(file, at, &header, &payload) == 0)
            note_block_visit(buffer_bytes(&payload), find_gap, NULL);
    }
    return found.samples;
}

static struct request_range last(uint64_t duration)
{
    struct request_range range = EVERYTHING;
    range.since.wall = (int64_t)(clock_read(CLOCK_REALTIME) - duration);
    return range;
}

static size_t count_files(const char *folder)
{
    CLEANUP(text_list_release) text_list names = {0};
    directory_list(scratch_path(folder), "*", &names);
    return names.count;
}

static void wait_for_files(size_t count)
{
    while (count_files("data/r") != count)
        usleep(1000);
}

static int pin(const char *id, bool is_automatic)
{
    const struct pin_label label = {"../a\nname", id, "note", is_automatic};
    await(request_pin(worker, &EVERYTHING, &label, take_answer, NULL));
    extract_free(answer.extract);
    return answer.code;
}

UNIT_TEST(an_extract_outlives_the_files_that_retention_deletes)
{
    start();
    record(10);
    struct extract *extract = fetch(EVERYTHING);
    settings.keep_size = 8 * KIB;
    store_configure(store, &settings);
    wait_for_files(2);
    ck_assert_uint_eq(examine(extract), 10);
    ck_assert_uint_eq(examine(fetch(last(HOUR))), 2);
    ck_assert_str_eq(found.gaps, "expired ");
    stop();
}

UNIT_TEST(flight_mode_keeps_the_newest_in_memory_and_writes_nothing)
{
    settings.mode = MODE_FLIGHT;
    start();
    record(20);
    examine(fetch(EVERYTHING)); /* keeps what was held when it was asked for, which may be more */
    ck_assert_uint_eq(examine(fetch(last(HOUR))), 4);
    ck_assert_str_eq(found.gaps, "expired ");
    ck_assert_uint_eq(count_files("data"), 0);
    stop();
}

UNIT_TEST(a_pending_pin_keeps_what_flight_mode_lets_go)
{
    settings.mode = MODE_FLIGHT;
    start();
    record(3);
    examine(fetch(EVERYTHING));
    struct request_range range = EVERYTHING;
    range.until.wall = (int64_t)(clock_read(CLOCK_REALTIME) + HOUR);
    request_pin(worker, &range, &(struct pin_label){"n", "i", "", false}, take_answer, NULL);
    await(request_list(worker, &EVERYTHING, take_answer, NULL));
    store_close(store);
    ck_assert_int_eq(store_set_finish(stores), 0);
    request_worker_finish(worker);
    ck_assert_uint_eq(examine(answer.extract), 3);
    stop();
}

UNIT_TEST(a_full_quota_evicts_only_automatic_pins_also_after_a_restart)
{
    config.pin_size = 14 * KIB;
    start();
    record(1);
    ck_assert(pin("incident", false) == 0 && pin("a", true) == 0 && pin("b", true) == 0);
    stop();
    start();
    ck_assert(pin("c", true) == 0 && pin("second", false) == 0 && pin("third", false) == 0);
    ck_assert_int_eq(pin("d", true), -EDQUOT);
    ck_assert_uint_eq(count_files("data/pinned"), 3);
    ck_assert_int_eq(await(request_unpin(worker, "c", take_answer, NULL)), -ENOENT);
    ck_assert_int_eq(await(request_fetch_pin(worker, "incident", take_answer, NULL)), 0);
    ck_assert_ptr_nonnull(strstr(listed.items[0], "Z-___a_name-incident.ptape"));
    ck_assert_uint_eq(examine(answer.extract), 1);
    ck_assert_int_eq(await(request_unpin(worker, "second", take_answer, NULL)), 0);
    ck_assert_uint_eq(count_files("data/pinned"), 2);
    stop();
}

UNIT_TEST(files_sort_and_windows_hold_across_a_step_of_the_clock)
{
    settings.rotate_size = GIB;
    settings.is_always_on = false;
    start();
    record_stepped(2, (int64_t)HOUR);
    record_stepped(3, -(int64_t)HOUR);
    ck_assert_uint_eq(examine(fetch(last(MINUTE))), 5);
    struct request_range as_the_clock_showed = last(MINUTE);
    as_the_clock_showed.since.is_relative = false;
    ck_assert_uint_eq(examine(fetch(as_the_clock_showed)), 2);
    ck_assert_int_eq(await(request_list(worker, &EVERYTHING, take_answer, NULL)), 0);
    ck_assert_uint_eq(listed.count, 2);
    ck_assert_str_lt(listed.items[0], listed.items[1]);
    stop();
}

/* A file that another boot left, which ended that long ago by the wall clock. */
static void leave_old_file(const char *name, uint64_t age)
{
    struct buffer contents = {0};
    stream->boot_id[0] = (char)('s' + segment_number); /* each from a boot of its own */
    recording_append_header(&contents);
    make_segment(&contents, SECOND, 2 * SECOND,
                 (int64_t)(clock_read(CLOCK_REALTIME) - age - 2 * SECOND));
    buffer_put(&contents, "torn", 4);
    CLEANUP(close_descriptor) int file = open(scratch_write(name, ""), O_WRONLY | O_CLOEXEC);
    ck_assert_int_eq(io_write_all(file, contents.data, contents.size), 0);
    buffer_free(&contents);
}

UNIT_TEST(files_of_another_boot_are_adopted_and_age_and_strangers_stay)
{
    const uint64_t age = clock_now() + HOUR;
    start();
    leave_old_file("data/r/0000000001-20200101T000000Z.ptape.open", age + 2 * DAY);
    leave_old_file("data/r/0000000002-20200101T000000Z.ptape.open", age);
    leave_old_file("data/r/my-copy.ptape", age + 2 * DAY);
    scratch_write("data/r/0000000000-20200101T000000Z.ptape", "a stranger under a name like ours");
    scratch_write("data/r/0000000004-20200101T000000Z.ptape.open", "");
    stop();

    settings.keep_for = age + DAY;
    start();
    wait_for_files(3);
    ck_assert_int_eq(access(scratch_path("data/r/0000000002-20200101T000000Z.ptape"), F_OK), 0);
    record(1);
    ck_assert_uint_eq(examine(fetch(EVERYTHING)), 2);
    ck_assert_str_eq(found.gaps, "daemon-down ");
    ck_assert(found.gap_length >= age && found.gap_length < age + MINUTE);
    stop();
}

UNIT_TEST(an_emptied_file_of_an_earlier_boot_is_a_gap_up_to_the_next_file)
{
    const uint64_t age = clock_now() + HOUR;
    const time_t began = (time_t)((clock_read(CLOCK_REALTIME) - age - HOUR) / SECOND);
    char name[64];
    struct tm utc;
    strftime(name, sizeof name, "data/r/0000000001-%Y%m%dT%H%M%SZ.ptape", gmtime_r(&began, &utc));
    start();
    scratch_write(name, "");
    leave_old_file("data/r/0000000002-20200101T000000Z.ptape.open", age);
    stop();

    start();
    ck_assert_uint_eq(examine(fetch(last(age + 2 * HOUR))), 1);
    ck_assert_str_eq(found.gaps, "damaged ");
    ck_assert(found.gap_length > HOUR - MINUTE && found.gap_length < HOUR + MINUTE);
    ck_assert_uint_eq(examine(fetch(last(age + MINUTE / 2))), 1);
    stop();
}

UNIT_TEST(an_empty_window_says_what_is_held)
{
    start();
    ck_assert_int_eq(await(request_fetch(worker, &EVERYTHING, take_answer, NULL)), -ENODATA);
    record(1);
    examine(fetch(EVERYTHING));
    struct request_range range = EVERYTHING;
    range.until.wall = (int64_t)(clock_read(CLOCK_REALTIME) - HOUR);
    ck_assert_int_eq(await(request_fetch(worker, &range, take_answer, NULL)), -ENODATA);
    ck_assert_ptr_nonnull(strstr(answer.error.message, "there is from 2"));
    stop();
}
