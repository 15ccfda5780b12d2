#include "lib/format/model.h"

enum {
    FIRST_ERROR_BITS = 12 * 16
};

bool model_start(struct model *model, const struct stream *stream)
{
    model->stream = stream;
    model->anchor_pace.error_bits = FIRST_ERROR_BITS;
    model->events = calloc(stream->events.count + 1, sizeof *model->events);
    /* Rows and CPUs start as zeros, so thread 0 and text 0 must exist. */
    return model->events && model_text(model, (struct bytes){0}) != MAP_MISSING &&
           model_thread(model, 0) != MAP_MISSING;
}

void model_release(struct model *model)
{
    for (size_t i = 0; model->events && i < model->stream->events.count; i++) {
        if (model->events[i])
            free(model->events[i]->layout);
        free(model->events[i]);
    }
    free(model->events);
    ARRAY_FREE(&model->cells);
    ARRAY_FREE(&model->contexts);
    ARRAY_FREE(&model->tokens);
    ARRAY_FREE(&model->threads);
    ARRAY_FREE(&model->cpus);
    map_free(&model->context_by_key);
    map_free(&model->row_by_thread);
    map_free(&model->thread_by_tid);
    map_free(&model->cpu_by_number);
    dictionary_free(&model->texts);
    *model = (struct model){0};
}

struct model_event *model_add_event(struct model *model, uint32_t index)
{
    const struct event_description *description = &model->stream->events.items[index];
    struct layout *layout = layout_new(description, model->stream->big_endian);
    const size_t slots = layout ? layout->slot_count : 0;
    const size_t size = slots * (2 + CACHE_SIZE) * sizeof(uint64_t);
    struct model_event *event = layout ? calloc(1, sizeof *event + size) : NULL;
    if (event) {
        *event = (struct model_event){.layout = layout,
                                      .index = index,
                                      .key = layout->key,
                                      .follows_period = description->flags & EVENT_IS_REFERENCE &&
                                                        event_is_clock(description),
                                      .pace.error_bits = FIRST_ERROR_BITS,
                                      .thread = MAP_MISSING,
                                      .latest = event->storage,
                                      .current = event->storage + slots,
                                      .caches = event->storage + 2 * slots};
        event->context = model_find_context(model, event, 0);
    }
    if (!event || event->context == MAP_MISSING) {
        free(layout);
        free(event);
        return NULL;
    }
    model->weight += sizeof *event + size;
    model->event_weight += sizeof *event + size;
    return model->events[index] = event;
}

/* A new row expects what the event's last sample held. */
static uint32_t add_row(struct model *model, const struct model_event *event, uint32_t first,
                        uint32_t end)
{
    if (!ARRAY_RESERVE(&model->cells, end - first + 1))
        return MAP_MISSING;
    const uint32_t row = (uint32_t)model->cells.count;
    for (uint32_t i = first; i < end; i++)
        model->cells.items[model->cells.count++] =
            (struct cell){event->latest[i], event->latest[i]};
    model->weight += ITEM_WEIGHT + (end - first) * 2 * sizeof(uint64_t);
    return row;
}

static uint32_t add_context(struct model *model, const struct model_event *event, uint64_t key)
{
    const uint32_t index = (uint32_t)model->contexts.count;
    const struct context context = {
        .key = key,
        .event = event->index,
        .row = add_row(model, event, event->layout->thread_slots, event->layout->slot_count)};
    const bool is_added = context.row != MAP_MISSING && ARRAY_PUSH(&model->contexts, context) &&
                          map_put(&model->context_by_key, key, event->index, index);
    return is_added ? index : MAP_MISSING;
}

uint32_t model_find_context(struct model *model, struct model_event *event, uint64_t key)
{
    uint32_t index = map_get(&model->context_by_key, key, event->index);
    if (index == MAP_MISSING)
        index = add_context(model, event, key);
    if (index != MAP_MISSING)
        event->recent_contexts[key % RECENT_CONTEXTS] =
            (struct recent_context){key, index, model->contexts.items[index].row};
    return index;
}

uint32_t model_thread(struct model *model, int32_t tid)
{
    uint32_t index = map_get(&model->thread_by_tid, (uint32_t)tid, 0);
    if (index != MAP_MISSING)
        return index;
    index = (uint32_t)model->threads.count;
    model->newest_tid = tid;
    model->weight += ITEM_WEIGHT;
    const bool is_added =
        ARRAY_PUSH(&model->threads, (struct model_thread){.tid = tid, .pid = tid}) &&
        map_put(&model->thread_by_tid, (uint32_t)tid, 0, index);
    return is_added ? index : MAP_MISSING;
}

uint32_t model_thread_row(struct model *model, struct model_event *event, uint32_t thread)
{
    if (event->thread == thread)
        return event->thread_row;
    uint32_t row = map_get(&model->row_by_thread, thread, event->index);
    if (row == MAP_MISSING) {
        row = add_row(model, event, 0, event->layout->thread_slots);
        if (row == MAP_MISSING || !map_put(&model->row_by_thread, thread, event->index, row))
            return MAP_MISSING;
    }
    event->thread = thread;
    return event->thread_row = row;
}

struct model_cpu *model_cpu(struct model *model, int32_t cpu)
{
    uint32_t index = map_get(&model->cpu_by_number, (uint32_t)cpu, 0);
    if (index == MAP_MISSING) {
        index = (uint32_t)model->cpus.count;
        model->weight += ITEM_WEIGHT;
        if (!ARRAY_PUSH(&model->cpus, (struct model_cpu){.until = model->run_time}) ||
            !map_put(&model->cpu_by_number, (uint32_t)cpu, 0, index))
            return NULL;
    }
    return &model->cpus.items[index];
}

uint32_t model_text(struct model *model, struct bytes text)
{
    const size_t known = model->texts.entries.count;
    const uint32_t number = dictionary_add(&model->texts, text.data, text.size);
    if (number == known)
        model->weight += ITEM_WEIGHT + text.size;
    return number;
}

uint32_t model_add_token(struct model *model, uint32_t context, uint64_t shape)
{
    const struct model_event *event = model->events[model->contexts.items[context].event];
    model->weight += ITEM_WEIGHT;
    return ARRAY_PUSH(&model->tokens, (struct token){shape, context, event->pace})
               ? (uint32_t)model->tokens.count - 1
               : MAP_MISSING;
}
