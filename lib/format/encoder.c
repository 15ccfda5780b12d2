#include <errno.h>

#include "lib/format/encoder_state.h"

/* A block counts as full early, so that the samples and anchors until the next check still fit. */
enum {

    FULL_ENTRIES = BLOCK_MAX_ENTRIES - (CHECK_EVERY + ENCODER_MAX_BURST) * 8,
    FULL_FRAMES = BLOCK_MAX_FRAMES - CHECK_EVERY * 2 * SAMPLE_MAX_FRAMES,
    FULL_VALUES = BLOCK_MAX_VALUES - (CHECK_EVERY + ENCODER_MAX_BURST) * LAYOUT_MAX_SLOTS,
    FULL_TEXT_SIZE = 1 << 20,
    FULL_WEIGHT = MODEL_MAX_WEIGHT / 2,
    HEAVY_WEIGHT = MODEL_MAX_WEIGHT / 4,
    AMPLE_WEIGHT = 6 << 20,
};

void sample_block_release(struct sample_block *block)
{
    buffer_free(&block->payload);
    ARRAY_FREE(&block->threads);
    ARRAY_FREE(&block->addresses);
    ARRAY_FREE(&block->samples_by_event);
}

static void begin_block(struct encoder *encoder)
{
    struct sample_block *block = &encoder->block;
    block->summary = (struct block_summary){
        .type = BLOCK_SAMPLES, .lane = encoder->lane, .time_min = UINT64_MAX};
    block->threads.count = block->addresses.count = 0;
    memset(block->samples_by_event.items, 0, block->samples_by_event.count * sizeof(uint32_t));
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        buffer_clear(&encoder->columns[i]);
    encoder->time_bits = (struct bit_queue){0};
    encoder->run_count = encoder->entry_count = encoder->frame_count = encoder->value_count = 0;
    encoder->text_size = 0;
    encoder->block_number++;
    stack_encoder_begin_block(&encoder->stacks);
}

static void release_segment(struct encoder *encoder)
{
    for (size_t i = 0; encoder->model.events && i < encoder->stream->events.count; i++) {
        const struct model_event *event = encoder->model.events[i];
        if (!event || !event->columns)
            continue;
        for (size_t slot = 0; slot < event->layout->slot_count; slot++)
            buffer_free(&event->columns[slot]);
        free(event->columns);
    }
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        buffer_free(&encoder->columns[i]);
    model_release(&encoder->model);
    map_free(&encoder->token_by_shape);
    encoder->cpu = NULL;
}

void encoder_reset(struct encoder *encoder)
{
    release_segment(encoder);
    stack_encoder_reset(&encoder->stacks);
    memset(encoder->recent_tokens, 0xff, sizeof encoder->recent_tokens);
    encoder->failed = !model_start(&encoder->model, encoder->stream);
    begin_block(encoder);
}

struct encoder *encoder_new(const struct stream *stream, uint16_t lane)
{
    struct encoder *encoder = calloc(1, sizeof *encoder);
    if (!encoder)
        return NULL;
    encoder->stream = stream;
    encoder->lane = lane;
    if (!ARRAY_RESERVE(&encoder->block.samples_by_event, stream->events.count + 1)) {
        encoder_free(encoder);
        return NULL;
    }
    encoder->block.samples_by_event.count = stream->events.count;
    encoder_reset(encoder);
    return encoder;
}

void encoder_free(struct encoder *encoder)
{
    if (!encoder)
        return;
    release_segment(encoder);
    stack_encoder_release(&encoder->stacks);
    sample_block_release(&encoder->block);
    buffer_free(&encoder->padded_payload);

    free(encoder);
}

const struct stream *encoder_stream(const struct encoder *encoder)
{
    return encoder->stream;
}

void encoder_begin_run(struct encoder *encoder, int32_t cpu, uint64_t sequence, uint64_t from)
{
    memset(&encoder->run, 0, sizeof encoder->run);
    encoder->run.cpu = cpu;
    encoder->run.sequence = sequence;
    encoder->run.from = from;
    encoder->run.first_entry = encoder->entry_count;
    encoder->run.first_sample = encoder->block.summary.samples;
    encoder->cpu = NULL;
}

void encoder_end_run(struct encoder *encoder, uint64_t until)
{
    const uint32_t samples = encoder->block.summary.samples - encoder->run.first_sample;
    if (samples == 0)
        return;
    encoder_cover(encoder, encoder->run.from);
    encoder_cover(encoder, until);
    if (encoder->failed)
        return;
    struct model_cpu *cpu = encoder->cpu;
    struct buffer *column = &encoder->columns[COLUMN_RUNS];
    buffer_put_difference(column, (uint64_t)encoder->run.cpu, 0);
    buffer_put_varint(column, encoder->entry_count - encoder->run.first_entry);
    buffer_put_difference(column, encoder->run.sequence, cpu->sequence);
    buffer_put_difference(column, encoder->run.from, cpu->until);
    buffer_put_difference(column, until, MAX(encoder->run.from, encoder->model.run_time));
    cpu->sequence = encoder->run.sequence + samples;
    cpu->until = encoder->model.run_time = until;
    encoder->run_count++;
}

static void put_anchor(struct encoder *encoder, uint64_t time)
{
    code_put_index(&encoder->columns[COLUMN_CODES], CODE_ANCHOR);
    encode_time(encoder, &encoder->model.anchor_pace, time, encoder->cpu->time);
    encoder->cpu->time = time;
    encoder->entry_count++;
}

static void put_loss(struct encoder *encoder)
{
    code_put_index(&encoder->columns[COLUMN_CODES], CODE_LOSS);
    encoder->entry_count++;
}

void encoder_add_anchor(struct encoder *encoder, uint64_t time)
{
    if (encoder->failed)
        return;
    if (encoder->run.follows_estimate)
        put_anchor(encoder, time);
    encoder->run.held =
        encoder->run.follows_estimate ? 0 : (encoder->run.held & HOLDS_LOSS) | HOLDS_ANCHOR;
    encoder->run.anchor = time;
    encoder->run.follows_estimate = false;
}

void encoder_add_loss(struct encoder *encoder)
{
    if (encoder->failed)
        return;
    if (encoder->run.follows_estimate && !(encoder->run.held & LOSS_IS_LAST))
        put_loss(encoder);
    encoder->run.held |= encoder->run.follows_estimate ? LOSS_IS_LAST : LOSS_IS_LAST | HOLDS_LOSS;
}

static void put_held(struct encoder *encoder)
{
    const unsigned loss = encoder->run.held & (HOLDS_LOSS | LOSS_IS_LAST);
    if (loss == HOLDS_LOSS)
        put_loss(encoder);
    if (encoder->run.held & HOLDS_ANCHOR)
        put_anchor(encoder, encoder->run.anchor);
    if (loss == (HOLDS_LOSS | LOSS_IS_LAST))
        put_loss(encoder);
}

bool encoder_prepare_sample(struct encoder *encoder)
{
    if (!encoder->cpu) {
        if (!(encoder->cpu = model_cpu(&encoder->model, encoder->run.cpu)))
            return false;
        encoder->cpu->time = MAX(encoder->cpu->time, encoder->run.from);
    }
    if (encoder->run.follows_estimate)
        put_held(encoder);
    encoder->run.held = 0;
    return true;
}

bool encoder_is_full(const struct encoder *encoder)
{
    return encoder->entry_count >= FULL_ENTRIES || encoder->frame_count >= FULL_FRAMES ||
           encoder->value_count >= FULL_VALUES || encoder->text_size >= FULL_TEXT_SIZE ||
           encoder->model.weight >= FULL_WEIGHT;
}

void encoder_hint_mapping(struct encoder *encoder, int32_t pid, uint64_t start, uint64_t size,
                          uint64_t offset, uint64_t file)
{
    hints_add_mapping(&encoder->stacks.hints, pid, start, size, offset, file);
}

void encoder_hint_fork(struct encoder *encoder, int32_t pid, int32_t parent)
{
    hints_add_fork(&encoder->stacks.hints, pid, parent);
}

void encoder_hint_exec(struct encoder *encoder, int32_t pid)
{
    hints_add_exec(&encoder->stacks.hints, pid);
}

uint32_t encoder_pending(const struct encoder *encoder)
{
    return encoder->block.summary.samples;
}

static void move_column(struct buffer *out, struct buffer *column)
{
    buffer_put_sized(out, column->data, column->size);
    out->failed |= column->failed;
    buffer_clear(column);
}

static void put_payload(struct encoder *encoder, struct buffer *out)
{
    code_flush_bits(&encoder->columns[COLUMN_TIMES], &encoder->time_bits);
    buffer_put_varint(out, encoder->run_count);
    buffer_put_varint(out, encoder->entry_count);
    buffer_put_varint(out, encoder->frame_count);
    buffer_put_varint(out, encoder->value_count);
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        move_column(out, &encoder->columns[i]);
    for (size_t i = 0; i < encoder->stream->events.count; i++) {
        if (encoder->block.samples_by_event.items[i] == 0)
            continue;
        buffer_put_varint(out, i);
        for (size_t slot = 0; slot < encoder->model.events[i]->layout->slot_count; slot++)
            move_column(out, &encoder->model.events[i]->columns[slot]);
    }
}

#define SWAP(left, right)                                                                          \
    do {                                                                                           \
        const __typeof__(left) held = (left);                                                      \
        (left) = (right);                                                                          \
        (right) = held;                                                                            \
    } while (0)

int encoder_finish_block(struct encoder *encoder, struct sample_block *block)
{
    const size_t events = encoder->stream->events.count;
    block->summary = encoder->block.summary;
    block->samples_by_event.count = 0;
    buffer_clear(&block->payload);
    if (!encoder->failed)
        put_payload(encoder, &block->payload);
    encoder->failed |=
        block->payload.failed || !ARRAY_RESERVE(&block->samples_by_event, events + 1);
    if (!encoder->failed) {
        block->samples_by_event.count = events;
        SWAP(block->samples_by_event, encoder->block.samples_by_event);
        SWAP(block->threads, encoder->block.threads);
        SWAP(block->addresses, encoder->block.addresses);
    }
    begin_block(encoder);
    return encoder->failed ? -ENOMEM : 0;
}

bool encoder_wants_new_segment(const struct encoder *encoder)
{
    return encoder->model.weight - encoder->model.event_weight >= AMPLE_WEIGHT ||
           encoder_needs_new_segment(encoder);
}

bool encoder_needs_new_segment(const struct encoder *encoder)
{
    return encoder->model.weight >= HEAVY_WEIGHT;
}
