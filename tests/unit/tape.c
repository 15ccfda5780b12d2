#include "tests/unit/tape.h"

#include <fcntl.h>
#include <stdarg.h>

#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "tests/unit/scratch.h"
#include "tests/unit/unit.h"

static void add_event(struct stream *stream, const char *name, uint64_t resolution, uint32_t flags)
{
    struct event_description *event = stream_add_event(stream);
    event->name = strdup(name);
    event->flags = EVENT_HAS_TID | EVENT_HAS_PID | EVENT_HAS_IP | EVENT_HAS_ADDRESS | flags;
    event->period = 1;
    event->time_resolution = resolution;
}

struct tape *tape_new(const char *host)
{
    struct tape *tape = calloc(1, sizeof *tape);
    struct stream *stream = tape->stream = stream_new();
    stream->recorder = strdup("test");
    stream->host_name = strdup(host);
    stream->boot_id = strdup("boot");
    stream->word_size = 8;
    add_event(stream, "timed", 1, EVENT_IS_REFERENCE);
    add_event(stream, "untimed", 0, 0);
    add_event(stream, "rounded", TAPE_RESOLUTION, 0);
    add_event(stream, "batched", 0, EVENT_IS_BATCHED);
    for (uint16_t lane = 0; lane < 2; lane++)
        tape->lanes[lane] = encoder_new(stream, lane);
    tape->wall_offset = TAPE_WALL_OFFSET;
    UNIT_REQUIRE(recording_append_header(&tape->file) == 0);
    return tape;
}

void tape_begin_segment(struct tape *tape, uint64_t time)
{
    const struct segment_start start = {0, tape->segments++, time, tape->wall_offset};
    UNIT_REQUIRE(segment_begin(&tape->segment, &tape->file, tape->stream, &start) == 0);
    for (size_t lane = 0; lane < 2; lane++)
        encoder_reset(tape->lanes[lane]);
}

void tape_flush(struct tape *tape)
{
    CLEANUP(sample_block_release) struct sample_block block = {0};
    if (tape->notes.count > 0) {
        UNIT_REQUIRE(note_writer_finish(&tape->notes, &block.summary, &block.payload) == 0);
        segment_append(&tape->segment, &tape->file, &block.summary, buffer_bytes(&block.payload));
    }
    for (size_t lane = 0; lane < 2; lane++) {
        if (encoder_pending(tape->lanes[lane]) == 0)
            continue;
        UNIT_REQUIRE(encoder_finish_block(tape->lanes[lane], &block) == 0);
        segment_append(&tape->segment, &tape->file, &block.summary, buffer_bytes(&block.payload));
    }
}

void tape_end_segment(struct tape *tape, uint64_t time)
{
    tape_flush(tape);
    UNIT_REQUIRE(segment_end(&tape->segment, &tape->file, time) == 0);
}

void tape_note(struct tape *tape, struct note note)
{
    note_writer_add(&tape->notes, &note);
}

struct encoder *tape_lane(const struct tape *tape)
{
    return tape->lanes[tape->cpu % 2];
}

void tape_begin_run(struct tape *tape, int32_t cpu, uint64_t from)
{
    tape->cpu = cpu;
    encoder_begin_run(tape_lane(tape), cpu, tape->sequences[cpu], from);
}

void tape_end_run(struct tape *tape, uint64_t until)
{
    encoder_end_run(tape_lane(tape), until);
}

void tape_sample(struct tape *tape, enum tape_event event, int32_t tid, uint64_t time, uint64_t ip)
{
    const struct stored_sample sample = {
        .event = event, .pid = tid, .tid = tid, .time = time, .ip = ip, .address = time};
    encoder_add_sample(tape_lane(tape), &sample);
    tape->sequences[tape->cpu]++;
}

const char *tape_write_bytes(const char *name, const void *data, size_t size)
{
    const char *path = name[0] == '/' ? name : scratch_path(name);
    CLEANUP(close_descriptor) int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    UNIT_REQUIRE(io_write_all(file, data, size) == 0 && ftruncate(file, (off_t)size) == 0);
    return path;
}

const char *tape_save(struct tape *tape, const char *name)
{
    UNIT_REQUIRE(recording_append_end(&tape->file) == 0);
    const char *path = tape_write_bytes(name, tape->file.data, tape->file.size);
    for (size_t lane = 0; lane < 2; lane++)
        encoder_free(tape->lanes[lane]);
    note_writer_release(&tape->notes);
    stream_free(tape->stream);
    buffer_free(&tape->file);
    free(tape);
    return path;
}

static int keep_sample(void *context, const struct sample *sample, struct error *error)
{
    const struct function *function = sample->stack->frames[0].function;
    struct seen seen = {.sample = *sample};
    snprintf(seen.host, sizeof seen.host, "%s", sample->origin->host_name);
    snprintf(seen.comm, sizeof seen.comm, "%s", sample->comm ? sample->comm : "");
    snprintf(seen.symbol, sizeof seen.symbol, "%s", function->name ? function->name : "");
    snprintf(seen.dso, sizeof seen.dso, "%s", function->dso ? function->dso : "");
    return ARRAY_PUSH(&((struct playback *)context)->samples, seen) ? 0 : error_no_memory(error);
}

int tape_play(struct playback *playback, const char *path, ...)
{
    struct invocation *invocation = &playback->invocation;
    invocation->arguments.count = playback->samples.count = playback->gaps.count = 0;
    invocation->is_incomplete = false;
    va_list paths;
    va_start(paths, path);
    for (; path; path = va_arg(paths, const char *))
        UNIT_REQUIRE(ARRAY_PUSH(&invocation->arguments, path));
    va_end(paths);

    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    const struct consumer consumer = {READ_ORDERED | READ_STACKS, playback, .sample = keep_sample};
    int result = reader_open(invocation, &reader, &playback->error);
    if (result < 0 || (result = reader_read(reader, &consumer, &playback->error)) < 0)
        return result;
    ARRAY_FOR_EACH(gap, &reader_coverage(reader)->gaps)
        UNIT_REQUIRE(ARRAY_PUSH(&playback->gaps, gap->note));
    return 0;
}

void playback_release(struct playback *playback)
{
    ARRAY_FREE(&playback->invocation.arguments);
    ARRAY_FREE(&playback->samples);
    ARRAY_FREE(&playback->gaps);
}
