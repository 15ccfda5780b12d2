/* One sample: its slots are gathered, compared with their predictions, and summed up in a token. */
#include "lib/format/encoder_state.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))

/* The sample in hand. */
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

static uint32_t refer_to_bytes(struct encoder *encoder, const struct draft *draft,
                               const struct slot *slot, uint64_t likely, uint32_t *branch)
{
    const struct bytes bytes = locate_bytes(encoder, draft, slot->field);
    const struct bytes *guess = dictionary_at(&encoder->model.texts, (uint32_t)likely);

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
        slot->source == SLOT_IP ? sample->in_kernel : slot->source == SLOT_KERNEL_STACK;
    struct stack stack = in_kernel ? sample->kernel_stack : sample->user_stack;
    if (slot->source == SLOT_IP) {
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
    if (slot->source == SLOT_ADDRESS)
        return draft->sample->address;
    if (slot->source == SLOT_PERIOD)
        return draft->sample->period;
    if (slot->source == SLOT_COUNT)
        return draft->sample->counts[slot->index];
    const uint32_t reference = slot->source == SLOT_BYTES
                                   ? refer_to_bytes(encoder, draft, slot, likely, branch)
                                   : refer_to_stack(encoder, draft, slot, branch);
    draft->failed |= reference == MAP_MISSING;
    return reference == MAP_MISSING ? 0 : reference;
}

static unsigned varint_size(uint64_t value)
{
    return (bit_length(value | 1) + 6) / 7;
}

/* The mode that needs no column, or MODE_COUNT. */
static ALWAYS_INLINE unsigned find_implied_number(const struct encoder *encoder, int32_t tid,
                                                  const struct cell *cell, uint64_t value)
{
    if (value - cell->value == cell->value - cell->earlier)
        return MODE_STRIDE;
    if (value == (uint32_t)tid)
        return MODE_THREAD;
    const struct model_event *previous = encoder->model.previous;
    const uint32_t count = previous ? previous->layout->slot_count : 0;
    for (uint32_t back = 0; back < MIN(count, MODE_COUNT - MODE_COPY); back++)
        if (previous->latest[count - 1 - back] == value)
            return MODE_COPY + back;
    return MODE_COUNT;
}

/* The shortest of the modes that spell a number out, with what to write. */
static unsigned choose_spelling(uint64_t value, uint64_t in_row, uint64_t latest, uint64_t *operand)
{
    const uint64_t delta = zigzag_encode(value - in_row);
    const uint64_t near = zigzag_encode(value - latest);
    const bool is_near = varint_size(near) < varint_size(delta);
    const uint64_t difference = is_near ? near : delta;
    const bool is_plain = varint_size(value) <= varint_size(difference);
    *operand = is_plain ? value : difference;
    return is_plain ? MODE_PLAIN : MODE_DELTA + is_near;
}

static ALWAYS_INLINE void put_mode(struct model_event *event, uint32_t index, unsigned mode)
{
    if (index >= SHAPE_SLOTS)
        buffer_put_byte(&event->columns[index], (uint8_t)mode);
}

/* For a value that is not new, and not its cell's. Returns its mode. */
static ALWAYS_INLINE unsigned put_change(struct encoder *encoder, struct model_event *event,
                                         uint32_t index, struct cell *cell, int32_t tid,
                                         bool is_reference)
{
    const uint64_t value = event->current[index];
    const uint64_t latest = event->latest[index];
    const struct cell before = *cell;
    uint64_t *cache = &event->caches[index * CACHE_SIZE];
    const bool is_cached = cache[cache_place(value)] == value;
    cell_change(cell, cache, value);

    unsigned mode = value == before.earlier ? MODE_EARLIER
                    : value == latest       ? MODE_LATEST
                    : is_reference          ? MODE_COUNT
                                            : find_implied_number(encoder, tid, &before, value);
    struct buffer *column = &event->columns[index];
    uint64_t operand;
    if (mode != MODE_COUNT) {
        put_mode(event, index, mode);
    } else if (is_cached) {
        put_mode(event, index, mode = MODE_CACHED);
        buffer_put_byte(column, cache_place(value));
    } else if (is_reference) {
        put_mode(event, index, mode = MODE_PLAIN);
        code_put_index(column, (uint32_t)value);
    } else {
        put_mode(event, index, mode = choose_spelling(value, before.value, latest, &operand));
        buffer_put_varint(column, operand);
    }
    return mode;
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

static uint64_t shape_of(uint32_t index, unsigned mode)
{
    return index < SHAPE_SLOTS ? (uint64_t)mode << (MODE_BITS * (index + 1)) : 0;
}

static inline void put_slots(struct encoder *encoder, struct draft *draft, uint32_t first,
                             uint32_t end, uint32_t row)
{
    const struct slot *slots = draft->event->layout->slots;
    uint64_t *current = draft->event->current;
    struct cell *cell = &encoder->model.cells.items[row];
    for (uint32_t i = first; i < end; i++, cell++) {
        uint32_t branch = 0;
        current[i] = slots[i].source == SLOT_NUMBER
                         ? load_number(encoder, draft, &slots[i])
                         : gather_other(encoder, draft, &slots[i], cell->value, &branch);
        if (branch)
            draft->shape |= shape_of(i, put_new(draft->event, i, cell, branch));
        else if (current[i] != cell->value)
            draft->shape |=
                shape_of(i, put_change(encoder, draft->event, i, cell, draft->thread.tid,
                                       slot_is_reference(&slots[i])));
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

static NEVER_INLINE uint32_t find_rare_code(struct encoder *encoder, struct recent_token *recent,
                                            bool key_is_new)
{
    recent->token = map_get(&encoder->token_by_shape, recent->shape, recent->context);
    if (recent->token != MAP_MISSING)
        return CODE_FIRST_TOKEN + recent->token;
    recent->token = define_token(encoder, recent->context, recent->shape, key_is_new);
    return recent->token == MAP_MISSING ? MAP_MISSING : CODE_NEW_TOKEN;
}

/* The code of the token, which is defined if need be. MAP_MISSING without memory. */
static ALWAYS_INLINE uint32_t find_code(struct encoder *encoder, uint32_t context, uint64_t shape,
                                        bool key_is_new)
{
    const uint64_t hash = (shape * 31 + context) * UINT64_C(0x9e3779b97f4a7c15);
    struct recent_token *recent = &encoder->recent_tokens[hash >> (64 - RECENT_TOKEN_BITS)];
    if (recent->shape == shape && recent->context == context)
        return CODE_FIRST_TOKEN + recent->token;
    *recent = (struct recent_token){.shape = shape, .context = context};
    return find_rare_code(encoder, recent, key_is_new);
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

    if (layout->payload_size > 0)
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
                                layout->key.source == SLOT_NUMBER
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

static inline uint64_t load_plain(const uint8_t *payload, const struct slot *slot)
{
    return load_integer(payload + slot->offset, 8, HOST_IS_BIG_ENDIAN) >> slot->shift & slot->mask;
}

/*
 * Floods are of plain events, such as system calls, from the thread that is already running. They
 * take a shorter way to the same bytes. Returns the token's code.
 */
static ALWAYS_INLINE uint32_t put_plain_slots(struct encoder *encoder, struct model_event *event,
                                              const uint8_t *payload, int32_t tid)
{
    struct model *model = &encoder->model;
    const struct layout *layout = event->layout;
    const uint64_t key = load_plain(payload, &event->key);
    const struct recent_context *recent = &event->recent_contexts[key % RECENT_CONTEXTS];
    if (recent->key != key && model_find_context(model, event, key) == MAP_MISSING)
        return MAP_MISSING;
    struct cell *row = &model->cells.items[recent->row];
    uint64_t *current = event->current;
    uint64_t shape = 0;
    const uint32_t count = layout->slot_count;
    /* Unrolled, each slot has branches of its own, whose patterns the processor learns. */
#pragma GCC unroll 15
    for (uint32_t i = 0; i < SHAPE_SLOTS; i++) {
        if (i == count)
            break;
        const uint64_t value = current[i] = load_plain(payload, &layout->slots[i]);
        if (__builtin_expect(value != row[i].value, 0))
            shape |= shape_of(i, put_change(encoder, event, i, &row[i], tid, false));
    }
    return find_code(encoder, recent->context, shape, false);
}

static ALWAYS_INLINE bool is_plain(const struct model_event *event, size_t payload_size)
{
    return event && event->layout->is_plain && payload_size >= event->layout->payload_size;
}

static ALWAYS_INLINE bool is_running(const struct encoder *encoder, int32_t tid)
{
    const struct model_thread *thread = &encoder->model.threads.items[encoder->cpu->thread];
    return thread->tid == tid && thread->used_in == encoder->block_number;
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
                         put_plain_slots(encoder, event, sample->payload.data, sample->tid))
            : encode_any_sample(encoder, sample);
    if (!is_stored)
        return encoder->failed = true;
    encoder->entry_count++;
    return encoder->block.summary.samples % CHECK_EVERY == 0 && encoder_is_full(encoder);
}

/* Adds samples for as long as they are plain and of the first one's thread. Returns how many. */
static size_t add_plain_samples(struct encoder *encoder, const struct bare_sample *samples,
                                size_t count)
{
    const int32_t tid = samples->tid;
    if (encoder->failed || !encoder->cpu || encoder->run.held || !is_running(encoder, tid))
        return 0;
    struct model_event *const *events = encoder->model.events;
    uint32_t *const counts = encoder->block.samples_by_event.items;
    /* Written after the loop: where a code goes depends on all the work on the one before. */
    uint32_t codes[ENCODER_MAX_BURST];
    uint32_t added = 0, values = 0;
    for (; added < count && samples[added].tid == tid; added++) {
        struct model_event *event = events[samples[added].event];
        if (!is_plain(event, samples[added].size))
            break;
        codes[added] = put_plain_slots(encoder, event, samples[added].payload, tid);
        if (codes[added] == MAP_MISSING) {
            encoder->failed = true;
            break;
        }
        counts[samples[added].event]++;
        values += event->layout->event->value_count;
        model_end_sample(&encoder->model, event);
    }
    code_put_indexes(&encoder->columns[COLUMN_CODES], codes, added);
    encoder->block.summary.samples += added;
    encoder->entry_count += added;
    encoder->value_count += values;
    encoder->run.follows_estimate |= added > 0;
    return added;
}

bool encoder_add_burst(struct encoder *encoder, const struct bare_sample *samples, size_t count)
{
    for (size_t done = 0; done < count; done++) {
        done += add_plain_samples(encoder, samples + done, count - done);
        if (done == count)
            break;
        const struct bare_sample *other = &samples[done];
        encoder_add_sample(
            encoder,
            &(struct stored_sample){.event = other->event,
                                    .pid = NO_PID,
                                    .tid = other->tid,
                                    .period = encoder->stream->events.items[other->event].period,
                                    .payload = {other->payload, other->size}});
    }
    return encoder->failed || encoder_is_full(encoder);
}
