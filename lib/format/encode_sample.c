/* This encodes one sample: it compares each slot with its prediction, and writes a token. */
#include "lib/format/encode_slot.h"

/* The sample that is being encoded. */
struct draft {
    const struct stored_sample *sample;
    struct model_event *event;

    struct thread_use thread;
    struct bytes payload; /* long enough for every number */
    uint64_t shape;
    bool failed;
};

static inline uint64_t load_number(const struct encoder *encoder, const struct draft *draft,
                                   const struct slot *slot)
{
    const uint8_t *at = draft->payload.data + slot->offset;
    return load_integer(at, 8, encoder->stream->big_endian) >> slot->shift & slot->mask;
}

static struct bytes locate_bytes(const struct encoder *encoder, const struct draft *draft,
                                 const struct field *field)
{
    size_t offset = field->offset;
    size_t size = field->place == FIELD_TAIL ? SIZE_MAX : field->size;
    if (field->place == FIELD_DATA_LOC || field->place == FIELD_REL_LOC) {
        const uint64_t location =
            load_integer(draft->payload.data + offset, 4, encoder->stream->big_endian);
        offset = (location & UINT16_MAX) + (field->place == FIELD_REL_LOC ? offset + size : 0);
        size = (size_t)(location >> 16);
    }
    const struct bytes whole = field->place > FIELD_ARRAY ? draft->sample->payload : draft->payload;
    if (offset >= whole.size)
        return (struct bytes){0};
    size = MIN(size, whole.size - offset);
    const uint8_t *data = whole.data + offset;
    return (struct bytes){data,
                          field->type == FIELD_TEXT ? strnlen((const char *)data, size) : size};
}

/* The short way for a thread's name: an array of fixed size, which is nearly always as guessed. */
static bool holds_name(const struct draft *draft, const struct field *field,
                       const struct bytes *name)
{
    const uint8_t *letters = draft->payload.data + field->offset;
    return field->place == FIELD_ARRAY && field->type == FIELD_TEXT && name->size < field->size &&
           name->size > 0 && letters[name->size] == '\0' &&
           memcmp(letters, name->data, name->size) == 0;
}

static uint32_t refer_to_bytes(struct encoder *encoder, const struct draft *draft,
                               const struct slot *slot, uint64_t likely, uint32_t *branch)
{
    const struct bytes *guess = dictionary_at(&encoder->model.texts, (uint32_t)likely);
    if (holds_name(draft, slot->field, guess))
        return (uint32_t)likely;
    const struct bytes bytes = locate_bytes(encoder, draft, slot->field);
    if (bytes.size == 0)
        return 0;
    if (guess->size == bytes.size && memcmp(guess->data, bytes.data, bytes.size) == 0)
        return (uint32_t)likely;

    const size_t known = encoder->model.texts.entries.count;
    const uint32_t number = model_text(&encoder->model, bytes);
    if (number == known) {
        *branch = BRANCH_SINGLE;
        buffer_put_sized(&encoder->columns[COLUMN_TEXTS], bytes.data, bytes.size);
        encoder->text_size += bytes.size;
    }
    return number;
}

static uint32_t refer_to_stack(struct encoder *encoder, const struct draft *draft,
                               const struct slot *slot, uint32_t *branch)
{
    const struct stored_sample *sample = draft->sample;
    const bool in_kernel =
        slot->kind == SLOT_IP ? sample->in_kernel : slot->kind == SLOT_KERNEL_STACK;
    struct stack stack = in_kernel ? sample->kernel_stack : sample->user_stack;
    if (slot->kind == SLOT_IP) {
        const bool is_leaf = draft->event->layout->event->flags & EVENT_HAS_STACK &&
                             stack.depth > 0 && stack.frames[0] == sample->ip;
        stack = (struct stack){&sample->ip, !is_leaf};
    } else {
        stack.depth = MIN(stack.depth, SAMPLE_MAX_FRAMES);
        encoder->frame_count += stack.depth;
    }
    const struct stack_sink sink = {encoder->columns, &encoder->block, &encoder->model.weight};
    return stack_encode(&encoder->stacks, &sink, draft->thread, in_kernel, stack, branch);
}

static uint64_t gather_other(struct encoder *encoder, struct draft *draft, const struct slot *slot,
                             uint64_t likely, uint32_t *branch)
{
    if (slot->kind == SLOT_ADDRESS)
        return draft->sample->address;
    if (slot->kind == SLOT_PERIOD)
        return draft->sample->period;
    if (slot->kind == SLOT_COUNT)
        return draft->sample->counts[slot->index];
    const uint32_t reference = slot->kind == SLOT_BYTES
                                   ? refer_to_bytes(encoder, draft, slot, likely, branch)
                                   : refer_to_stack(encoder, draft, slot, branch);
    draft->failed |= reference == MAP_MISSING;
    return reference == MAP_MISSING ? 0 : reference;
}

static unsigned put_new(struct model_event *event, uint32_t index, struct cell *cell,
                        uint32_t branch)
{
    const unsigned mode =
        branch <= BRANCH_LAST_MODE ? MODE_COPY + branch - BRANCH_SINGLE : MODE_NEW;
    put_mode(event, index, mode);
    if (mode == MODE_NEW)
        buffer_put_varint(&event->columns[index], branch);
    cell_change(cell, &event->caches[index * CACHE_SIZE], event->current[index]);
    return mode;
}

static inline void put_slots(struct encoder *encoder, struct draft *draft, uint32_t first,
                             uint32_t end, uint32_t row)
{
    const struct slot *slots = draft->event->layout->slots;
    uint64_t *current = draft->event->current;
    struct cell *cell = &encoder->model.cells.items[row];
    for (uint32_t i = first; i < end; i++, cell++) {
        uint32_t branch = 0;
        current[i] = slots[i].kind == SLOT_NUMBER
                         ? load_number(encoder, draft, &slots[i])
                         : gather_other(encoder, draft, &slots[i], cell->value, &branch);
        if (branch)
            draft->shape |= shape_of(i, put_new(draft->event, i, cell, branch));
        else if (current[i] != cell->value)
            draft->shape |=
                shape_of(i, put_change(encoder, draft->event, i, cell, current[i],
                                       draft->thread.tid, slot_is_reference(&slots[i])));
        else
            put_mode(draft->event, i, MODE_SAME);
    }
}

static bool list_thread(struct encoder *encoder, struct model_thread *thread, int32_t pid)
{
    if (thread->used_in == encoder->block_number) {
        struct thread_use *use = &encoder->block.threads.items[thread->use];
        if (use->pid == NO_PID)
            use->pid = pid;
        if (pid == NO_PID || use->pid == pid)
            return true;
    }
    thread->used_in = encoder->block_number;
    thread->use = (uint32_t)encoder->block.threads.count;
    return ARRAY_PUSH(&encoder->block.threads, (struct thread_use){pid, thread->tid});
}

static bool put_thread(struct encoder *encoder, struct draft *draft, uint32_t flags)
{
    struct model *model = &encoder->model;
    struct buffer *column = &encoder->columns[COLUMN_THREADS];
    const int32_t tid = draft->thread.tid = draft->sample->tid;
    if (model->threads.items[encoder->cpu->thread].tid != tid) {
        const size_t known = model->threads.count;
        const int32_t newest = model->newest_tid;
        const uint32_t index = model_thread(model, tid);
        if (index == MAP_MISSING)
            return false;
        code_put_index(column, index == known ? 0 : index + 1);
        if (index == known)
            buffer_put_difference(column, (uint64_t)tid, (uint64_t)newest);
        encoder->cpu->thread = index;
        draft->shape |= SHAPE_OTHER_THREAD;
    }
    struct model_thread *thread = &model->threads.items[encoder->cpu->thread];
    if (flags & EVENT_HAS_PID) {
        draft->thread.pid = draft->sample->pid;
        if (thread->pid != draft->thread.pid) {
            thread->pid = draft->thread.pid;
            buffer_put_difference(column, (uint64_t)thread->pid, (uint64_t)tid);
            draft->shape |= SHAPE_OTHER_PID;
        }
    }
    return list_thread(encoder, thread, draft->thread.pid);
}

static uint32_t define_token(struct encoder *encoder, uint32_t index, uint64_t shape,
                             bool key_is_new)
{
    const struct context *context = &encoder->model.contexts.items[index];
    struct buffer *column = &encoder->columns[COLUMN_TOKENS];
    buffer_put_varint(column, context->event);
    buffer_put_varint(column, shape);
    if (encoder->model.events[context->event]->layout->key_kind == KEY_IN_TOKEN)
        buffer_put_varint(column, key_is_new ? 0 : context->key);
    const uint32_t token = model_add_token(&encoder->model, index, shape);
    return token != MAP_MISSING && map_put(&encoder->token_by_shape, shape, index, token)
               ? token
               : MAP_MISSING;
}

uint32_t encode_rare_token(struct encoder *encoder, struct recent_token *recent, bool key_is_new)
{
    recent->token = map_get(&encoder->token_by_shape, recent->shape, recent->context);
    if (recent->token != MAP_MISSING)
        return CODE_FIRST_TOKEN + recent->token;
    recent->token = define_token(encoder, recent->context, recent->shape, key_is_new);
    return recent->token == MAP_MISSING ? MAP_MISSING : CODE_NEW_TOKEN;
}

void encode_time(struct encoder *encoder, struct pace *pace, uint64_t time, uint64_t base)
{
    const uint64_t error = zigzag_encode(time - base - pace->distance);
    code_put_scaled(&encoder->columns[COLUMN_TIMES], &encoder->time_bits, error, pace_order(pace));
    pace_learn(pace, error);
}

static NEVER_INLINE void put_time(struct encoder *encoder, struct model_event *event,
                                  const struct stored_sample *sample, struct token *token)
{
    const struct event_description *description = event->layout->event;
    const uint64_t resolution = description->time_resolution;
    const uint64_t period =
        description->flags & EVENT_HAS_PERIOD ? sample->period : description->period;
    uint64_t base = model_time_base(event, encoder->cpu, period);
    uint64_t units = sample->time;
    if (resolution > 1) {
        base /= resolution;
        units /= resolution;
    }
    struct pace *pace = model_pace(event, token);
    encode_time(encoder, pace, units, base);
    event->pace = *pace;
    encoder->cpu->time = units * resolution;
    if (event->follows_period)
        encoder->cpu->reference_time = encoder->cpu->time;
    encoder_cover(encoder, encoder->cpu->time);
}

static bool begin_draft(struct encoder *encoder, struct draft *draft)
{
    const struct stored_sample *sample = draft->sample;
    draft->event = model_event(&encoder->model, sample->event);
    if (!draft->event)
        return false;
    const struct layout *layout = draft->event->layout;
    struct buffer **columns = &draft->event->columns;
    if (!*columns && !(*columns = calloc(layout->slot_count + 1, sizeof **columns)))
        return false;

    draft->payload = sample->payload;
    if (draft->payload.size < layout->payload_size) {
        struct buffer *padded = &encoder->padded_payload;
        buffer_clear(padded);
        if (!buffer_reserve(padded, layout->payload_size))
            return false;
        memset(padded->data, 0, layout->payload_size);
        buffer_put(padded, sample->payload.data, sample->payload.size);
        draft->payload = (struct bytes){padded->data, layout->payload_size};
    }
    const uint32_t flags = layout->event->flags;
    if (flags & (EVENT_HAS_IP | EVENT_HAS_STACK) && sample->in_kernel)
        draft->shape = SHAPE_IN_KERNEL;
    return !(flags & EVENT_HAS_TID) || put_thread(encoder, draft, flags);
}

static ALWAYS_INLINE bool end_sample(struct encoder *encoder, struct model_event *event,
                                     const struct stored_sample *sample, uint32_t code)
{
    const struct event_description *description = event->layout->event;
    if (code == MAP_MISSING)
        return false;
    code_put_index(&encoder->columns[COLUMN_CODES], code);
    if (description->time_resolution) {
        const size_t token =
            code == CODE_NEW_TOKEN ? encoder->model.tokens.count - 1 : code - CODE_FIRST_TOKEN;
        put_time(encoder, event, sample, &encoder->model.tokens.items[token]);
    }
    encoder->value_count += description->value_count + description->counted;
    model_end_sample(&encoder->model, event);
    return true;
}

static NEVER_INLINE bool encode_any_sample(struct encoder *encoder,
                                           const struct stored_sample *sample)
{
    struct model *model = &encoder->model;
    struct draft draft = {.sample = sample, .thread = {NO_PID, NO_PID}};
    if (!begin_draft(encoder, &draft))
        return false;
    struct model_event *event = draft.event;
    const struct layout *layout = event->layout;

    uint32_t key_branch = 0;
    uint32_t context = event->context;
    if (layout->key_kind == KEY_IN_TOKEN)
        context = model_context(model, event,
                                layout->key.kind == SLOT_NUMBER
                                    ? load_number(encoder, &draft, &layout->key)
                                    : gather_other(encoder, &draft, &layout->key, 0, &key_branch));
    const uint32_t token_context = context;

    if (layout->thread_slots > 0) {
        const uint32_t row = model_thread_row(model, event, encoder->cpu->thread);
        if (row == MAP_MISSING)
            return false;
        put_slots(encoder, &draft, 0, layout->thread_slots, row);
    }
    if (layout->key_kind == KEY_IN_SLOT)
        context = model_context(model, event, event->current[layout->thread_slots - 1]);
    if (context == MAP_MISSING)
        return false;
    put_slots(encoder, &draft, layout->thread_slots, layout->slot_count,
              model->contexts.items[context].row);

    const uint32_t code = find_code(encoder, token_context, draft.shape, key_branch != 0);
    if (layout->switches_thread)
        encoder->cpu->thread = model_thread(model, (int32_t)model->contexts.items[context].key);
    return !draft.failed && encoder->cpu->thread != MAP_MISSING &&
           end_sample(encoder, event, sample, code);
}

bool encoder_add_sample(struct encoder *encoder, const struct stored_sample *sample)
{
    const uint32_t index = sample->event;
    encoder->block.summary.samples++;
    encoder->block.samples_by_event.items[index]++;
    encoder->run.follows_estimate = encoder->stream->events.items[index].time_resolution != 1;
    if (encoder->failed ||
        ((!encoder->cpu || encoder->run.held) && !encoder_prepare_sample(encoder)))
        return encoder->failed = true;
    struct model_event *event = encoder->model.events[index];
    const bool is_stored =
        is_plain(event, sample->payload.size) && is_running(encoder, sample->tid)
            ? end_sample(encoder, event, sample,
                         put_plain_sample(encoder, event, sample->payload.data, sample->tid))
            : encode_any_sample(encoder, sample);
    if (!is_stored)
        return encoder->failed = true;
    encoder->entry_count++;
    return encoder->block.summary.samples % CHECK_EVERY == 0 && encoder_is_full(encoder);
}
