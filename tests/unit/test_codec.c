/* Any stream of records decodes to what was encoded. */
#define UNIT_SUITE "codec"

#include <errno.h>

#include "lib/base/cursor.h"
#include "lib/format/decoder.h"
#include "lib/format/encoder.h"
#include "tests/unit/unit.h"

enum {
    PAYLOAD_SIZE = 512,
    MAX_DEPTH = 12,
    CPUS = 3,
};

struct record {
    enum entry_kind kind;
    struct stored_sample sample;
    uint8_t payload[PAYLOAD_SIZE];
    uint64_t frames[2][MAX_DEPTH];
    uint64_t counts[3];
};

struct written_run {
    struct run run;
    struct record *records;
    size_t count;
};

static bool one_in(uint64_t odds)
{
    return unit_random_below(odds) == 0;
}

/* Values of every size, which repeat and lie near one another often enough to use every mode. */
static uint64_t any_value(void)
{
    static uint64_t recent[8];
    uint64_t *value = &recent[unit_random_below(COUNT_OF(recent))];
    if (one_in(6))
        *value = unit_random() >> unit_random_below(64);
    else if (one_in(4))
        *value += unit_random_below(3) - 1;
    return one_in(4) ? unit_random_below(4) - 1 : *value;
}

static uint64_t any_address(void)
{
    return one_in(8) ? any_value() : unit_random_below(8) * 0x1000 + unit_random_below(3) * 0x123;
}

static void add_any_field(struct event_description *event, bool is_plain, uint32_t *offset)
{
    char name[] = "field";
    struct field field = {.name = name,
                          .type = (uint32_t)unit_random_below(FIELD_TEXT + 1),
                          .place = one_in(3) ? (uint32_t)unit_random_below(FIELD_TAIL + 1) : 0,
                          .role = (uint32_t)unit_random_below(ROLE_KEY),
                          .offset = *offset,
                          .element_size = 1U << unit_random_below(4)};
    if (is_plain)
        field = (struct field){name, one_in(2), .role = one_in(4) ? ROLE_KEY : ROLE_BY_KEY,
                               .offset = *offset, .element_size = field.element_size};
    const uint32_t sizes[] = {field.element_size,
                              field.element_size * (1 + (uint32_t)unit_random_below(20)), 4, 4, 0};
    field.size = sizes[field.place];
    if (field.place == FIELD_SCALAR && field.type != FIELD_TEXT && !is_plain && one_in(3))
        field.role = (uint32_t)unit_random_below(ROLE_THREAD_ID);
    *offset = (*offset + field.size) % 200;
    ck_assert_int_eq(event_add_field(event, &field, NULL), 0);
}

static struct stream *any_stream(void)
{
    static const uint64_t resolutions[] = {0, 0, 1, 1, 1000, 1000000000};
    struct stream *stream = stream_new();
    stream->big_endian = one_in(2);
    for (uint64_t events = 1 + unit_random_below(5); events > 0; events--) {
        struct event_description *event = stream_add_event(stream);
        event->flags = (uint32_t)unit_random_below(64) | (one_in(2) ? EVENT_IS_REFERENCE : 0);
        if (event->flags & EVENT_HAS_PID)
            event->flags |= EVENT_HAS_TID;
        const bool is_plain = one_in(3);
        if (is_plain)
            event->flags = EVENT_HAS_TID;
        event->type = one_in(2);
        event->period = any_value();
        event->time_resolution = resolutions[unit_random_below(COUNT_OF(resolutions))];
        event->counted = one_in(4) ? 3 : 0;
        uint32_t offset = 0;
        for (uint64_t fields = one_in(3) ? 0 : unit_random_below(12); fields > 0; fields--)
            add_any_field(event, is_plain, &offset);
    }
    return stream;
}

/* A payload is mostly the last one, so that rows repeat. */
static void fill_payload(struct record *record)
{
    static uint8_t payload[PAYLOAD_SIZE];
    for (uint64_t changes = unit_random_below(6); changes > 0; changes--) {
        const uint64_t value = one_in(3) ? 0x00100020 : any_value();
        memcpy(payload + unit_random_below(64) * (one_in(2) ? 1 : 4), &value, one_in(2) ? 8 : 1);
    }
    memcpy(record->payload, payload, sizeof payload);
    record->sample.payload =
        (struct bytes){record->payload, one_in(20) ? unit_random_below(64) : PAYLOAD_SIZE};
}

static void fill_record(const struct stream *stream, struct record *record, uint64_t *time)
{
    struct stored_sample *sample = &record->sample;
    *time = one_in(200) ? any_value() : *time + unit_random_below(100000) - 1000;
    record->kind = one_in(6) ? (enum entry_kind)unit_random_below(3) : ENTRY_SAMPLE;
    *sample = (struct stored_sample){
        .event = (uint32_t)unit_random_below(stream->events.count),
        .pid = (int32_t)(one_in(50) ? any_value() : unit_random_below(3)),
        .tid = (int32_t)(one_in(10) ? any_value() : unit_random_below(3)),
        .in_kernel = one_in(2),
        .time = *time,
        .period = any_value(),
        .address = any_value(),
        .kernel_stack = {record->frames[0], (uint32_t)unit_random_below(MAX_DEPTH)},
        .user_stack = {record->frames[1], (uint32_t)unit_random_below(4)},
        .counts = record->counts};
    for (size_t i = 0; i < MAX_DEPTH; i++) {
        record->frames[0][i] = any_address();
        record->frames[1][i] = any_address();
        record->counts[i % 3] = any_value();
    }
    sample->ip = one_in(3) ? any_address() : record->frames[!sample->in_kernel][0];
    fill_payload(record);
}

static void give_any_hint(struct encoder *encoder)
{
    const int32_t pid = (int32_t)unit_random_below(3) + (one_in(10) ? 1024 : 0);
    if (one_in(8))
        encoder_hint_exec(encoder, pid);
    else if (one_in(8))
        encoder_hint_fork(encoder, pid, (int32_t)unit_random_below(3));
    else
        encoder_hint_mapping(encoder, pid, one_in(9) ? any_value() : unit_random_below(8) * 0x1000,
                             one_in(9) ? any_value() : 0x2000, unit_random_below(4) * 0x1000,
                             unit_random_below(3));
}

static bool is_bare(const struct event_description *event)
{
    return event->flags == EVENT_HAS_TID && !event->time_resolution && !event->counted;
}

static struct bare_sample as_bare(const struct stored_sample *sample)
{
    return (struct bare_sample){sample->payload.data, (uint32_t)sample->payload.size, sample->event,
                                sample->tid};
}

static void write_run(const struct stream *stream, struct encoder *encoder, struct written_run *run)
{
    static uint64_t time;
    run->run = (struct run){.cpu = (int32_t)unit_random_below(CPUS) - 1,
                            .sequence = any_value(),
                            .from = one_in(9) ? any_value() : time};
    run->count = unit_random_below(60);
    run->records = calloc(run->count + 1, sizeof *run->records);
    encoder_begin_run(encoder, run->run.cpu, run->run.sequence, run->run.from);
    for (struct record *record = run->records; record < run->records + run->count; record++) {
        fill_record(stream, record, &time);
        if (one_in(10))
            give_any_hint(encoder);
        if (record->kind == ENTRY_ANCHOR)
            encoder_add_anchor(encoder, record->sample.time);
        else if (record->kind == ENTRY_LOSS)
            encoder_add_loss(encoder);
        else
            UNIT_REQUIRE(!encoder_add_sample(encoder, &record->sample));
        run->run.entry_count += record->kind == ENTRY_SAMPLE;
    }
    encoder_end_run(encoder, run->run.until = time);
}

static uint64_t read_number(const struct stream *stream, struct bytes payload, size_t at,
                            size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++) {
        const uint64_t byte = at + i < payload.size ? payload.data[at + i] : 0;
        number |= byte << 8 * (stream->big_endian ? size - 1 - i : i);
    }
    return number;
}

static void check_field(const struct stream *stream, const struct field *field,
                        struct bytes payload, const union field_value *values)
{
    if (!field_is_bytes(field)) {
        for (size_t size = field->element_size, i = 0; i < field->size / size; i++) {
            const uint64_t number = read_number(stream, payload, field->offset + i * size, size);
            UNIT_REQUIRE(values[field->first_value + i].number ==
                         (field->type == FIELD_SIGNED ? sign_extend(number, size) : number));
        }
        return;
    }
    size_t at = field->offset;
    size_t size = field->size;
    if (field->place > FIELD_ARRAY) {
        const uint64_t location = read_number(stream, payload, at, 4);
        if (field->place != FIELD_TAIL)
            at = (location & 0xffff) + (field->place == FIELD_REL_LOC ? at + 4 : 0);
        size = at < payload.size ? payload.size - at : 0;
        size = field->place == FIELD_TAIL ? size : MIN(size, location >> 16);
    }
    const struct bytes *found = values[field->first_value].bytes;
    size_t length = 0;
    for (; length < size; length++) {
        const uint64_t byte = read_number(stream, payload, at + length, 1);
        if (byte == 0 && field->type == FIELD_TEXT)
            break;
        UNIT_REQUIRE(length < found->size && found->data[length] == byte);
    }
    UNIT_REQUIRE(found->size == length && found->data[length] == '\0');
}

static void check_use(const struct sample_block *block, const struct stored_sample *sample,
                      bool in_kernel, uint64_t address)
{
    const int32_t owner = sample->pid != NO_PID ? sample->pid : sample->tid;
    ARRAY_FOR_EACH(use, &block->addresses)
        if (use->address == address && use->in_kernel == in_kernel &&
            (in_kernel || owner == (use->thread.pid != NO_PID ? use->thread.pid : use->thread.tid)))
            return;
    ck_abort_msg("an address is not listed as used");
}

static void check_thread_use(const struct sample_block *block, const struct stored_sample *sample)
{
    ARRAY_FOR_EACH(use, &block->threads)
        if (use->tid == sample->tid && (sample->pid == NO_PID || use->pid == sample->pid))
            return;
    ck_abort_msg("a thread is not listed as used");
}

static void check_sample(const struct stream *stream, const struct sample_block *block,
                         const struct stored_sample *given, const struct stored_sample *got)
{
    const struct event_description *event = &stream->events.items[given->event];
    const uint32_t flags = event->flags;
    UNIT_REQUIRE(got->event == given->event);
    UNIT_REQUIRE(got->pid == (flags & EVENT_HAS_PID ? given->pid : NO_PID));
    UNIT_REQUIRE(got->tid == (flags & EVENT_HAS_TID ? given->tid : NO_PID));
    UNIT_REQUIRE(got->period == (flags & EVENT_HAS_PERIOD ? given->period : event->period));
    UNIT_REQUIRE(got->address == (flags & EVENT_HAS_ADDRESS ? given->address : 0));
    if (flags & EVENT_HAS_TID)
        check_thread_use(block, got);
    if (event->time_resolution) {
        UNIT_REQUIRE(got->time == given->time - given->time % event->time_resolution);
        UNIT_REQUIRE(got->time >= block->summary.time_min && got->time <= block->summary.time_max);
    }
    if (flags & (EVENT_HAS_IP | EVENT_HAS_STACK)) {
        UNIT_REQUIRE(got->ip == given->ip && got->in_kernel == given->in_kernel);
        check_use(block, got, got->in_kernel, got->ip);
    }
    for (int in_kernel = 0; in_kernel < 2 && flags & EVENT_HAS_STACK; in_kernel++) {
        const struct stack *before = in_kernel ? &given->kernel_stack : &given->user_stack;
        const struct stack *after = in_kernel ? &got->kernel_stack : &got->user_stack;
        UNIT_REQUIRE(before->depth == after->depth);
        for (uint32_t i = 0; i < before->depth; i++) {
            UNIT_REQUIRE(before->frames[i] == after->frames[i]);
            check_use(block, got, in_kernel, after->frames[i]);
        }
    }
    for (uint32_t i = 0; i < event->counted; i++)
        UNIT_REQUIRE(got->counts[i] == given->counts[i]);
    ARRAY_FOR_EACH(field, &event->fields)
        check_field(stream, field, given->payload, got->values);
}

/* What lies between a sample and the next sample in one direction. */
struct neighbourhood {
    bool has_loss;
    bool has_anchor;
    uint64_t anchor;
};

#define NEIGHBOURHOOD(items, count, at, step)                                                      \
    __extension__({                                                                                \
        struct neighbourhood found = {0};                                                          \
        for (size_t n = (at) + (step);                                                             \
             n < (count) && (items)[n].kind != ENTRY_SAMPLE && !found.has_anchor; n += (step)) {   \
            found.has_loss |= (items)[n].kind == ENTRY_LOSS;                                       \
            found.has_anchor = (items)[n].kind == ENTRY_ANCHOR;                                    \
            found.anchor = found.has_anchor ? (items)[n].sample.time : 0;                          \
        }                                                                                          \
        found;                                                                                     \
    })

static void check_run(const struct stream *stream, const struct sample_block *block,
                      const struct written_run *written, const struct run *run)
{
    UNIT_REQUIRE(run->cpu == written->run.cpu && run->sequence == written->run.sequence);
    UNIT_REQUIRE(run->from == written->run.from && run->until == written->run.until);
    size_t at = 0;
    for (size_t i = 0; i < written->count; i++) {
        const struct stored_sample *given = &written->records[i].sample;
        if (written->records[i].kind != ENTRY_SAMPLE)
            continue;
        while (at < run->entry_count && run->entries[at].kind != ENTRY_SAMPLE)
            at++;
        UNIT_REQUIRE(at < run->entry_count);
        check_sample(stream, block, given, &run->entries[at].sample);
        for (int step = -1; step < 2 && stream->events.items[given->event].time_resolution != 1;
             step += 2) {
            const struct neighbourhood before =
                NEIGHBOURHOOD(written->records, written->count, i, step);
            const struct neighbourhood after =
                NEIGHBOURHOOD(run->entries, run->entry_count, at, step);
            UNIT_REQUIRE(before.has_loss == after.has_loss && before.anchor == after.anchor);
        }
        at++;
    }
}

static void check_block(const struct stream *stream, struct encoder *encoder,
                        struct decoder *decoder)
{
    struct written_run runs[4];
    struct sample_block block = {0};
    struct decoded_block decoded = {0};
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        write_run(stream, encoder, &runs[i]);
    UNIT_REQUIRE(encoder_finish_block(encoder, &block) == 0);
    UNIT_REQUIRE(decoder_read_block(decoder, buffer_bytes(&block.payload), &decoded) == 0);

    size_t found = 0;
    size_t samples = 0;
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        if (runs[i].run.entry_count > 0) {
            UNIT_REQUIRE(found < decoded.runs.count);
            check_run(stream, &block, &runs[i], &decoded.runs.items[found++]);
        }
        samples += runs[i].run.entry_count;
        free(runs[i].records);
    }
    UNIT_REQUIRE(found == decoded.runs.count && samples == block.summary.samples);
    sample_block_release(&block);
    decoded_block_release(&decoded);
}

UNIT_TEST(any_stream_decodes_to_what_was_encoded)
{
    for (int round = 0; round < 100; round++) {
        struct stream *stream = any_stream();
        struct encoder *encoder = encoder_new(stream, 0);
        for (int segment = 0; segment < 2; segment++) {
            struct decoder *decoder = decoder_new(stream);
            for (int block = 0; block < 4; block++)
                check_block(stream, encoder, decoder);
            decoder_free(decoder);
            encoder_reset(encoder);
        }
        encoder_free(encoder);
        stream_free(stream);
    }
}

/* Gives the same samples to one encoder one by one, and to the other in bursts where it can. */
static void write_both_ways(const struct stream *stream, struct encoder *single,
                            struct encoder *bursting)
{
    static struct record records[ENCODER_MAX_BURST];
    struct bare_sample burst[ENCODER_MAX_BURST];
    size_t count = 0;
    uint64_t time = 0;
    for (struct record *record = records; record < records + ENCODER_MAX_BURST; record++) {
        fill_record(stream, record, &time);
        if (!one_in(8))
            record->sample.tid = 1;
        encoder_add_sample(single, &record->sample);
        if (is_bare(&stream->events.items[record->sample.event])) {
            burst[count++] = as_bare(&record->sample);
            continue;
        }
        encoder_add_burst(bursting, burst, count);
        encoder_add_sample(bursting, &record->sample);
        count = 0;
    }
    encoder_add_burst(bursting, burst, count);
}

UNIT_TEST(bursts_give_the_same_block_as_single_samples)
{
    for (int round = 0; round < 300; round++) {
        struct stream *stream = any_stream();
        struct encoder *encoders[] = {encoder_new(stream, 0), encoder_new(stream, 0)};
        struct sample_block blocks[2] = {0};
        for (size_t i = 0; i < 2; i++)
            encoder_begin_run(encoders[i], 0, 0, 0);
        for (int burst = 0; burst < 8; burst++) {
            write_both_ways(stream, encoders[0], encoders[1]);
            for (size_t i = 0; i < 2 && burst % 3 == 0; i++)
                encoder_add_anchor(encoders[i], burst);
        }
        for (size_t i = 0; i < 2; i++) {
            encoder_end_run(encoders[i], 1);
            UNIT_REQUIRE(encoder_finish_block(encoders[i], &blocks[i]) == 0);
            encoder_free(encoders[i]);
        }
        ck_assert_uint_eq(blocks[0].payload.size, blocks[1].payload.size);
        ck_assert_mem_eq(blocks[0].payload.data, blocks[1].payload.data, blocks[0].payload.size);
        ck_assert_mem_eq(blocks[0].samples_by_event.items, blocks[1].samples_by_event.items,
                         stream->events.count * sizeof(uint32_t));
        sample_block_release(&blocks[0]);
        sample_block_release(&blocks[1]);
        stream_free(stream);
    }
}

/* Stacks that never repeat are the worst case for every limit at once. */
UNIT_TEST(a_writer_that_heeds_the_limits_is_never_refused)
{
    static uint64_t frames[SAMPLE_MAX_FRAMES + 5];
    struct stream *stream = stream_new();
    stream_add_event(stream)->flags = EVENT_HAS_IP | EVENT_HAS_STACK;
    struct encoder *encoder = encoder_new(stream, 0);
    struct decoder *decoder = decoder_new(stream);
    struct sample_block block = {0};
    struct decoded_block decoded = {0};
    const struct stored_sample sample = {.kernel_stack = {frames, COUNT_OF(frames)},
                                         .user_stack = {frames, COUNT_OF(frames)}};
    while (!encoder_needs_new_segment(encoder)) {
        encoder_begin_run(encoder, 0, 0, 0);
        do {
            for (size_t i = 0; i < COUNT_OF(frames); i++)
                frames[i] = unit_random();
        } while (!encoder_add_sample(encoder, &sample));
        encoder_end_run(encoder, 1);
        ck_assert_int_eq(encoder_finish_block(encoder, &block), 0);
        ck_assert_uint_le(block.payload.size, BLOCK_MAX_SIZE);
        ck_assert_int_eq(decoder_read_block(decoder, buffer_bytes(&block.payload), &decoded), 0);
        const struct stack *last =
            &decoded.entries.items[decoded.entries.count - 1].sample.user_stack;
        ck_assert_uint_eq(last->depth, SAMPLE_MAX_FRAMES);
        ck_assert_mem_eq(last->frames, frames, SAMPLE_MAX_FRAMES * sizeof *frames);
    }
    ck_assert(encoder_wants_new_segment(encoder));
    sample_block_release(&block);
    decoded_block_release(&decoded);
    decoder_free(decoder);
    encoder_free(encoder);
    stream_free(stream);
}

UNIT_TEST(a_block_cut_short_is_refused_and_a_changed_one_does_no_harm)
{
    struct stream *stream = any_stream();
    struct encoder *encoder = encoder_new(stream, 0);
    struct sample_block block = {0};
    struct decoded_block decoded = {0};
    while (encoder_pending(encoder) < 20) {
        struct written_run run;
        write_run(stream, encoder, &run);
        free(run.records);
    }
    ck_assert_int_eq(encoder_finish_block(encoder, &block), 0);
    for (size_t at = 0; at < block.payload.size; at++) {
        struct decoder *decoder = decoder_new(stream);
        UNIT_REQUIRE(decoder_read_block(decoder, (struct bytes){block.payload.data, at},
                                        &decoded) == -EBADMSG);
        decoder_free(decoder);

        const uint8_t bit = (uint8_t)(1U << unit_random_below(8));
        block.payload.data[at] ^= bit;
        decoder = decoder_new(stream);
        const int result = decoder_read_block(decoder, buffer_bytes(&block.payload), &decoded);
        UNIT_REQUIRE(result == 0 || result == -EBADMSG);
        decoder_free(decoder);
        block.payload.data[at] ^= bit;
    }
    sample_block_release(&block);
    decoded_block_release(&decoded);
    encoder_free(encoder);
    stream_free(stream);
}
