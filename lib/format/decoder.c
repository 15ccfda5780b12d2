#include "lib/format/decoder.h"

#include <errno.h>

#include "lib/format/stack_tree.h"

enum {
    NODE_BITS = 21 /* a model within its weight has fewer nodes */
};

struct decoder {
    struct model model;
    struct stack_decoder stacks;

    /* The block being read. */
    struct cursor columns[COLUMN_COUNT];
    ARRAY(struct cursor) slot_columns;
    uint32_t *first_slot_column; /* for each event; MAP_MISSING if the block has none */
    struct bit_queue time_bits;
    struct model_cpu *cpu;
    uint64_t *frames; /* what is left of the block's room */
    size_t frames_left;
    union field_value *values;
    size_t values_left;
};

/* The sample that is being decoded. */
struct draft {
    struct entry *entry;
    struct model_event *event;
    struct cursor *columns;
    uint64_t shape;
};

void decoded_block_release(struct decoded_block *block)
{
    ARRAY_FREE(&block->runs);
    ARRAY_FREE(&block->entries);
    free(block->frames);
    free(block->values);
    *block = (struct decoded_block){0};
}

struct decoder *decoder_new(const struct stream *stream)
{
    struct decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return NULL;
    decoder->first_slot_column = calloc(stream->events.count + 1, sizeof(uint32_t));
    if (decoder->first_slot_column && model_start(&decoder->model, stream))
        return decoder;
    decoder_free(decoder);
    return NULL;
}

void decoder_free(struct decoder *decoder)
{
    if (!decoder)
        return;
    model_release(&decoder->model);
    stack_decoder_release(&decoder->stacks);
    ARRAY_FREE(&decoder->slot_columns);
    free(decoder->first_slot_column);
    free(decoder);
}

size_t decoder_weight(const struct decoder *decoder)
{
    return decoder->model.weight;
}

static int read_definition(struct decoder *decoder, const struct slot *slot, uint64_t branch,
                           uint64_t *value)
{
    if (slot->kind != SLOT_BYTES)
        return stack_decode_branch(&decoder->stacks, decoder->columns, &decoder->model.weight,
                                   branch, value);
    const struct cursor text = cursor_sized(&decoder->columns[COLUMN_TEXTS]);
    *value = model_text(&decoder->model, (struct bytes){text.next, text.left});
    return *value == MAP_MISSING ? -ENOMEM : 0;
}

static int read_change(struct decoder *decoder, const struct draft *draft, uint32_t index,
                       unsigned mode, struct cell *cell)
{
    struct model_event *event = draft->event;
    const struct slot *slot = &event->layout->slots[index];
    const struct model_event *previous = decoder->model.previous;
    struct cursor *column = &draft->columns[index];
    uint64_t *cache = &event->caches[index * CACHE_SIZE];
    uint64_t value = 0;
    int result = 0;
    switch (mode) {
    case MODE_EARLIER:
        value = cell->earlier;
        break;
    case MODE_LATEST:
        value = event->latest[index];
        break;
    case MODE_STRIDE:
        value = 2 * cell->value - cell->earlier;
        if (slot_is_reference(slot))
            result = read_definition(decoder, slot, cursor_varint(column), &value);
        break;
    case MODE_THREAD:
        value = (uint32_t)draft->entry->sample.tid;
        break;
    case MODE_CACHED:
        value = cache[cursor_u8(column)];
        break;
    case MODE_DELTA:
        value = cursor_difference(column, cell->value);
        break;
    case MODE_NEAR:
        value = cursor_difference(column, event->latest[index]);
        break;
    case MODE_PLAIN:
        value = slot_is_reference(slot) ? code_get_index(column) : cursor_varint(column);
        break;
    default:
        if (slot_is_reference(slot))
            result = read_definition(decoder, slot, BRANCH_SINGLE + mode - MODE_COPY, &value);
        else if (previous && mode - MODE_COPY < previous->layout->slot_count)
            value = previous->latest[previous->layout->slot_count - 1 - (mode - MODE_COPY)];
        else
            result = -EBADMSG;
    }
    cell_change(cell, cache, value);
    return result;
}

static int deliver_stack(struct decoder *decoder, struct entry *entry, const struct slot *slot,
                         uint64_t node)
{
    struct stored_sample *sample = &entry->sample;
    const int32_t owner = stack_owner((struct thread_use){sample->pid, sample->tid});
    entry->stack_key |= node << (NODE_BITS * (slot->kind - SLOT_IP));
    if (slot->kind == SLOT_IP) {
        const struct stack *stack = sample->in_kernel ? &sample->kernel_stack : &sample->user_stack;
        uint32_t depth;
        if (node != EMPTY_STACK)
            return stack_decode(&decoder->stacks, node, owner, &sample->ip, 1, &depth);
        if (stack->depth == 0)
            return -EBADMSG;
        sample->ip = stack->frames[0];
        return 0;
    }
    struct stack *stack =
        slot->kind == SLOT_KERNEL_STACK ? &sample->kernel_stack : &sample->user_stack;
    const int result = stack_decode(&decoder->stacks, node, owner, decoder->frames,
                                    decoder->frames_left, &stack->depth);
    if (result == 0) {
        stack->frames = decoder->frames;
        decoder->frames += stack->depth;
        decoder->frames_left -= stack->depth;
    }
    return result;
}

/* A sample's counts lie before its values. */
static int deliver(struct decoder *decoder, const struct draft *draft, const struct slot *slot,
                   uint64_t value)
{
    union field_value *values = decoder->values + draft->event->layout->event->counted;
    switch ((enum slot_kind)slot->kind) {
    case SLOT_NUMBER:
        values[slot->index].number = slot->field->type == FIELD_SIGNED
                                         ? sign_extend(value, slot->field->element_size)
                                         : value & slot->mask;
        return 0;
    case SLOT_BYTES:
        if (value >= decoder->model.texts.entries.count)
            return -EBADMSG;
        values[slot->index].bytes = dictionary_at(&decoder->model.texts, (uint32_t)value);
        return 0;
    case SLOT_ADDRESS:
        draft->entry->sample.address = value;
        return 0;
    case SLOT_PERIOD:
        draft->entry->sample.period = value;
        return 0;
    case SLOT_COUNT:
        decoder->values[slot->index].number = value;
        return 0;
    default:
        return deliver_stack(decoder, draft->entry, slot, value);
    }
}

static int read_slots(struct decoder *decoder, const struct draft *draft, uint32_t first,
                      uint32_t end, uint32_t row)
{
    struct cell *cell = &decoder->model.cells.items[row];
    for (uint32_t i = first; i < end; i++, cell++) {
        const unsigned mode = i < SHAPE_SLOTS
                                  ? (unsigned)(draft->shape >> (MODE_BITS * (i + 1))) % MODE_COUNT
                                  : cursor_u8(&draft->columns[i]);
        int result = mode == MODE_SAME ? 0 : read_change(decoder, draft, i, mode, cell);
        if (result == 0)
            result = deliver(decoder, draft, &draft->event->layout->slots[i], cell->value);
        if (result < 0)
            return result;
        draft->event->current[i] = cell->value;
    }
    return 0;
}

static int read_thread(struct decoder *decoder, const struct draft *draft)
{
    struct model *model = &decoder->model;
    struct cursor *column = &decoder->columns[COLUMN_THREADS];
    if (draft->shape & SHAPE_OTHER_THREAD) {
        const uint64_t code = code_get_index(column);
        if (code > model->threads.count)
            return -EBADMSG;
        decoder->cpu->thread =
            code ? (uint32_t)code - 1
                 : model_thread(model,
                                (int32_t)cursor_difference(column, (uint64_t)model->newest_tid));
        if (decoder->cpu->thread == MAP_MISSING)
            return -ENOMEM;
    }
    struct model_thread *thread = &model->threads.items[decoder->cpu->thread];
    if (draft->shape & SHAPE_OTHER_PID)
        thread->pid = (int32_t)cursor_difference(column, (uint64_t)thread->tid);
    draft->entry->sample.tid = thread->tid;
    if (draft->event->layout->event->flags & EVENT_HAS_PID)
        draft->entry->sample.pid = thread->pid;
    return 0;
}

static uint64_t read_time(struct decoder *decoder, struct pace *pace, uint64_t base)
{
    const uint64_t error =
        code_get_scaled(&decoder->columns[COLUMN_TIMES], &decoder->time_bits, pace_order(pace));
    const uint64_t time = base + pace->distance + zigzag_decode(error);
    pace_learn(pace, error);
    return time;
}

static void read_sample_time(struct decoder *decoder, const struct draft *draft,
                             struct token *token)
{
    struct stored_sample *sample = &draft->entry->sample;
    const uint64_t resolution = draft->event->layout->event->time_resolution;
    const uint64_t base = model_time_base(draft->event, decoder->cpu, sample->period);
    struct pace *pace = model_pace(draft->event, token);
    sample->time = read_time(decoder, pace, resolution > 1 ? base / resolution : base) * resolution;
    draft->event->pace = *pace;
    decoder->cpu->time = sample->time;
    if (draft->event->follows_period)
        decoder->cpu->reference_time = sample->time;
}

static int read_rows(struct decoder *decoder, const struct draft *draft, uint32_t context)
{
    struct model *model = &decoder->model;
    struct model_event *event = draft->event;
    const struct layout *layout = event->layout;
    int result = 0;
    if (layout->key_kind == KEY_IN_TOKEN)
        result = deliver(decoder, draft, &layout->key, model->contexts.items[context].key);
    if (result == 0 && layout->thread_slots > 0) {
        const uint32_t row = model_thread_row(model, event, decoder->cpu->thread);
        result =
            row == MAP_MISSING ? -ENOMEM : read_slots(decoder, draft, 0, layout->thread_slots, row);
    }
    if (result < 0)
        return result;
    if (layout->key_kind == KEY_IN_SLOT)
        context = model_context(model, event, event->current[layout->thread_slots - 1]);
    if (context == MAP_MISSING)
        return -ENOMEM;
    if (layout->switches_thread)
        decoder->cpu->thread = model_thread(model, (int32_t)model->contexts.items[context].key);
    if (decoder->cpu->thread == MAP_MISSING)
        return -ENOMEM;
    return read_slots(decoder, draft, layout->thread_slots, layout->slot_count,
                      model->contexts.items[context].row);
}

static int read_sample(struct decoder *decoder, struct token *token, struct entry *entry)
{
    const uint32_t index = decoder->model.contexts.items[token->context].event;
    struct model_event *event = decoder->model.events[index];
    const struct event_description *description = event->layout->event;
    const size_t values = description->counted + description->value_count;
    if (decoder->first_slot_column[index] == MAP_MISSING || values > decoder->values_left)
        return -EBADMSG;
    const struct draft draft = {entry, event,
                                decoder->slot_columns.items + decoder->first_slot_column[index],
                                token->shape};
    *entry = (struct entry){.kind = ENTRY_SAMPLE,
                            .sample = {.event = index,
                                       .pid = NO_PID,
                                       .tid = NO_PID,
                                       .in_kernel = token->shape & SHAPE_IN_KERNEL,
                                       .period = description->period,
                                       .counts = &decoder->values->number,
                                       .values = decoder->values + description->counted}};

    int result = description->flags & EVENT_HAS_TID ? read_thread(decoder, &draft) : 0;
    if (result == 0)
        result = read_rows(decoder, &draft, token->context);
    if (result < 0)
        return result;
    if (event->layout->thread_id)
        decoder->values[description->counted + event->layout->thread_id->first_value].number =
            (uint64_t)entry->sample.tid;
    if (description->time_resolution)
        read_sample_time(decoder, &draft, token);
    decoder->values += values;
    decoder->values_left -= values;
    model_end_sample(&decoder->model, event);
    return decoder->model.weight > MODEL_MAX_WEIGHT ? -EBADMSG : 0;
}

static int define_token(struct decoder *decoder)
{
    struct model *model = &decoder->model;
    struct cursor *column = &decoder->columns[COLUMN_TOKENS];
    const uint64_t index = cursor_varint(column);
    const uint64_t shape = cursor_varint(column);
    if (index >= model->stream->events.count || !model->events[index])
        return -EBADMSG;
    struct model_event *event = model->events[index];
    uint64_t key = 0;
    if (event->layout->key_kind == KEY_IN_TOKEN) {
        key = cursor_varint(column);
        if (key == 0 && slot_is_reference(&event->layout->key)) {
            const int result = read_definition(decoder, &event->layout->key, BRANCH_SINGLE, &key);
            if (result < 0)
                return result;
        }
    }
    const uint32_t context = model_context(model, event, key);
    return context != MAP_MISSING && model_add_token(model, context, shape) != MAP_MISSING
               ? 0
               : -ENOMEM;
}

static int read_entry(struct decoder *decoder, struct entry *entry)
{
    struct model *model = &decoder->model;
    uint64_t code;
    while ((code = code_get_index(&decoder->columns[COLUMN_CODES])) == CODE_BINDING) {
        const int result = stack_decode_binding(&decoder->stacks, decoder->columns, &model->weight);
        if (result < 0)
            return result;
    }
    if (code == CODE_LOSS) {
        *entry = (struct entry){.kind = ENTRY_LOSS};
        return 0;
    }
    if (code == CODE_ANCHOR) {
        decoder->cpu->time = read_time(decoder, &model->anchor_pace, decoder->cpu->time);
        *entry = (struct entry){.kind = ENTRY_ANCHOR, .sample.time = decoder->cpu->time};
        return 0;
    }
    if (code == CODE_NEW_TOKEN) {
        code = CODE_FIRST_TOKEN + model->tokens.count;
        const int result = define_token(decoder);
        if (result < 0)
            return result;
    }
    if (code - CODE_FIRST_TOKEN >= model->tokens.count)
        return -EBADMSG;
    return read_sample(decoder, &model->tokens.items[code - CODE_FIRST_TOKEN], entry);
}

static int read_run(struct decoder *decoder, struct decoded_block *block, size_t entry_count)
{
    struct cursor *column = &decoder->columns[COLUMN_RUNS];
    struct run run = {.cpu = (int32_t)cursor_difference(column, 0),
                      .entries = block->entries.items + block->entries.count};
    const uint64_t entries = cursor_varint(column);
    if (entries == 0 || entries > entry_count - block->entries.count)
        return -EBADMSG;
    struct model_cpu *cpu = decoder->cpu = model_cpu(&decoder->model, run.cpu);
    if (!cpu)
        return -ENOMEM;
    run.entry_count = (size_t)entries;
    cpu->sequence = run.sequence = cursor_difference(column, cpu->sequence);
    run.from = cursor_difference(column, cpu->until);
    run.until = cursor_difference(column, MAX(run.from, decoder->model.run_time));
    cpu->until = decoder->model.run_time = run.until;
    cpu->time = MAX(cpu->time, run.from);

    for (size_t i = 0; i < run.entry_count; i++) {
        struct entry *entry = &block->entries.items[block->entries.count++];
        const int result = read_entry(decoder, entry);
        if (result < 0)
            return result;
        cpu->sequence += entry->kind == ENTRY_SAMPLE;
    }
    return ARRAY_PUSH(&block->runs, run) ? 0 : -ENOMEM;
}

static int find_columns(struct decoder *decoder, struct cursor *in)
{
    const size_t events = decoder->model.stream->events.count;
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        decoder->columns[i] = cursor_sized(in);
    memset(decoder->first_slot_column, 0xff, events * sizeof *decoder->first_slot_column);
    decoder->slot_columns.count = 0;
    while (in->left > 0) {
        const uint64_t index = cursor_varint(in);
        if (index >= events || decoder->first_slot_column[index] != MAP_MISSING ||
            decoder->model.weight > MODEL_MAX_WEIGHT)
            return -EBADMSG;
        const struct model_event *event = model_event(&decoder->model, (uint32_t)index);
        if (!event || !ARRAY_RESERVE(&decoder->slot_columns, event->layout->slot_count + 1))
            return -ENOMEM;
        decoder->first_slot_column[index] = (uint32_t)decoder->slot_columns.count;
        for (size_t slot = 0; slot < event->layout->slot_count; slot++)
            decoder->slot_columns.items[decoder->slot_columns.count++] = cursor_sized(in);
    }
    return in->failed ? -EBADMSG : 0;
}

static bool is_used_up(const struct cursor *columns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (columns[i].failed || columns[i].left > 0)
            return false;
    return true;
}

int decoder_read_block(struct decoder *decoder, struct bytes payload, struct decoded_block *block)
{
    struct cursor in = cursor_over(payload.data, payload.size);
    const uint64_t runs = cursor_varint(&in);
    const uint64_t entries = cursor_varint(&in);
    const uint64_t frames = cursor_varint(&in);
    const uint64_t values = cursor_varint(&in);
    block->runs.count = block->entries.count = 0;
    if (entries > BLOCK_MAX_ENTRIES || frames > BLOCK_MAX_FRAMES || values > BLOCK_MAX_VALUES)
        return -EBADMSG;
    int result = find_columns(decoder, &in);
    if (result < 0)
        return result;

    decoder->frames_left = (size_t)frames;
    decoder->values_left = (size_t)values;
    if (!ARRAY_RESERVE(&block->entries, (size_t)entries + 1) ||
        (frames >= block->frame_capacity &&
         !array_grow(&block->frames, &block->frame_capacity, 0, decoder->frames_left + 1,
                     sizeof *block->frames)) ||
        (values >= block->value_capacity &&
         !array_grow(&block->values, &block->value_capacity, 0, decoder->values_left + 1,
                     sizeof *block->values)))
        return -ENOMEM;
    decoder->frames = block->frames;
    decoder->values = block->values;
    decoder->time_bits = (struct bit_queue){0};

    for (uint64_t i = 0; i < runs && result == 0; i++)
        result = read_run(decoder, block, (size_t)entries);
    if (result == 0 &&
        (block->entries.count != entries || !is_used_up(decoder->columns, COLUMN_COUNT) ||
         !is_used_up(decoder->slot_columns.items, decoder->slot_columns.count)))
        result = -EBADMSG;
    if (result < 0)
        block->runs.count = 0;
    return result;
}
