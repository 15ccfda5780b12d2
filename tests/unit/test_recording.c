/* Framing: what a scan finds in a file that is whole, cut or damaged. */
#define UNIT_SUITE "recording"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/format/note.h"
#include "lib/format/recording.h"
#include "tests/unit/unit.h"

enum {
    SEGMENTS = 3,
    SAMPLE_BLOCKS = 3,
    SAMPLES_IN_BLOCK = 10,
    UNKNOWN_BLOCK_TYPE = 200,
};

struct file {
    struct buffer bytes;
    size_t block_ends[SEGMENTS][SAMPLE_BLOCKS];
};

static struct file make_file(uint8_t block_type)
{
    static const char payload[] = "again and again and again and again and again and again";
    struct file file = {0};
    struct stream *stream = stream_new();
    ck_assert_int_eq(recording_append_header(&file.bytes), 0);
    for (uint64_t number = 0; number < SEGMENTS; number++) {
        struct segment_writer writer;
        const struct segment_start start = {.number = number, .time = number * SECOND};
        const struct block_summary summary = {block_type, 0, SAMPLES_IN_BLOCK, start.time,
                                              start.time};
        ck_assert_int_eq(segment_begin(&writer, &file.bytes, stream, &start), 0);
        for (size_t i = 0; i < SAMPLE_BLOCKS; i++) {
            const struct bytes bytes = {(const uint8_t *)payload, i ? sizeof payload : 5};
            ck_assert_int_eq(segment_append(&writer, &file.bytes, &summary, bytes), 0);
            file.block_ends[number][i] = file.bytes.size;
        }
        ck_assert_int_eq(segment_end(&writer, &file.bytes, start.time + SECOND), 0);
    }
    ck_assert_int_eq(recording_append_end(&file.bytes), 0);
    stream_free(stream);
    return file;
}

struct findings {
    int result;
    uint64_t samples;
    size_t damages;
    bool is_finished;
};

static struct findings scan(const uint8_t *data, size_t size)
{
    const int descriptor = memfd_create("recording", 0);
    UNIT_REQUIRE(io_write_all(descriptor, data, size) == 0);
    struct recording_index index = {0};
    struct findings found = {.result = recording_scan(descriptor, SCAN_PAYLOADS, &index, NULL)};
    ARRAY_FOR_EACH(segment, &index.segments)
        found.samples += segment->samples;
    found.damages = index.damages.count;
    found.is_finished = index.is_finished;
    recording_index_release(&index);
    close(descriptor);
    return found;
}

UNIT_TEST(a_file_cut_anywhere_reads_up_to_its_last_whole_block)
{
    struct file file = make_file(BLOCK_SAMPLES);
    for (size_t size = 0; size <= file.bytes.size; size++) {
        uint64_t whole = 0;
        for (size_t i = 0; i < SEGMENTS * SAMPLE_BLOCKS; i++)
            whole += file.block_ends[i / SAMPLE_BLOCKS][i % SAMPLE_BLOCKS] <= size;
        const struct findings found = scan(file.bytes.data, size);
        UNIT_REQUIRE(found.result == 0 && found.samples == whole * SAMPLES_IN_BLOCK);
        UNIT_REQUIRE(found.is_finished == (size == file.bytes.size));
    }
    buffer_free(&file.bytes);
}

UNIT_TEST(a_flipped_bit_is_found_and_costs_at_most_one_segment)
{
    struct file file = make_file(BLOCK_SAMPLES);
    for (size_t at = 0; at < file.bytes.size; at++) {
        const uint8_t bit = (uint8_t)(1U << unit_random_below(8));
        file.bytes.data[at] ^= bit;
        const struct findings found = scan(file.bytes.data, file.bytes.size);
        UNIT_REQUIRE(found.result == 0 && found.damages == 1);
        UNIT_REQUIRE(found.samples >= (SEGMENTS - 1) * SAMPLE_BLOCKS * SAMPLES_IN_BLOCK);
        file.bytes.data[at] ^= bit;
    }
    buffer_free(&file.bytes);
}

static struct findings scan_with_header_byte(struct file *file, size_t at, uint8_t value)
{
    const uint8_t before = file->bytes.data[at];
    file->bytes.data[at] = value;
    struct buffer checksum = {.data = file->bytes.data + 20, .capacity = 4};
    buffer_put_fixed(&checksum, XXH32(file->bytes.data, 20, 0), 4);
    const struct findings found = scan(file->bytes.data, file->bytes.size);
    file->bytes.data[at] = before;
    return found;
}

UNIT_TEST(a_newer_file_is_read_unless_it_says_that_it_cannot_be)
{
    struct file file = make_file(UNKNOWN_BLOCK_TYPE);
    const struct findings compatible = scan_with_header_byte(&file, 12, 1);
    ck_assert(compatible.result == 0 && compatible.damages == 0 && compatible.is_finished);
    ck_assert_int_eq(scan_with_header_byte(&file, 16, 1).result, -EPROTONOSUPPORT);
    ck_assert_int_eq(scan_with_header_byte(&file, 8, RECORDING_VERSION + 1).result,
                     -EPROTONOSUPPORT);
    buffer_free(&file.bytes);
}

static int check_mapping(void *context, const struct note *note)
{
    const struct mapping_note **next = context;
    const struct mapping_note *given = (*next)++, *got = &note->mapping;
    UNIT_REQUIRE(note->type == NOTE_MAPPING && got->pid == given->pid && got->from == given->from);
    UNIT_REQUIRE(got->until == given->until && got->start == given->start);
    UNIT_REQUIRE(got->size == given->size && got->offset == given->offset);
    UNIT_REQUIRE(got->module == given->module);
    return 0;
}

static uint64_t any_number(void)
{
    const uint64_t number = unit_random() >> unit_random_below(64);
    const uint64_t choices[] = {0,      UINT64_MAX, UINT64_C(1) << 63, 1,
                                number, 0 - number, number << 12};
    return choices[unit_random_below(COUNT_OF(choices))];
}

UNIT_TEST(notes_keep_any_number)
{
    static struct mapping_note mappings[5000];
    struct note_writer writer = {0};
    for (size_t i = 0; i < COUNT_OF(mappings); i++) {
        mappings[i] = (struct mapping_note){(int32_t)any_number(), any_number(), any_number(),
                                            any_number(),          any_number(), any_number(),
                                            (uint32_t)any_number()};
        note_writer_add(&writer, &(struct note){.type = NOTE_MAPPING, .mapping = mappings[i]});
    }
    struct block_summary summary;
    struct buffer payload = {0};
    ck_assert_int_eq(note_writer_finish(&writer, &summary, &payload), 0);
    const struct mapping_note *next = mappings;
    ck_assert_int_eq(note_block_visit(buffer_bytes(&payload), check_mapping, &next), 0);
    ck_assert_ptr_eq(next, mappings + COUNT_OF(mappings));
    buffer_free(&payload);
}
