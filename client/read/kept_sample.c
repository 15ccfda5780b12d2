#include "client/read/kept_sample.h"

#include <errno.h>

#include "client/read/segment_notes.h"

/* Nothing writes to it, since looking anything up there finds nothing. */
static struct segment_state no_notes;

/* Hands out the parts of one allocation. Without one, it only adds up their sizes. */
struct arena {
    uint8_t *data;
    size_t size;
};

static void *place(struct arena *arena, const void *source, size_t size)
{
    void *copy = arena->data ? arena->data + arena->size : NULL;
    arena->size += roundup(size, sizeof(uint64_t));
    if (copy && size > 0)
        source ? memcpy(copy, source, size) : memset(copy, 0, size);
    return copy;
}

static const union field_value *copy_values(struct arena *arena, const struct sample *sample)
{
    static const struct bytes empty = {(const uint8_t *)"", 0};
    const struct event_description *event = sample->description;
    union field_value *values = place(arena, sample->values, event->value_count * sizeof *values);
    ARRAY_FOR_EACH(field, &event->fields) {
        if (!field_is_bytes(field))
            continue;
        const struct bytes *old =
            sample->values ? sample->values[field->first_value].bytes : &empty;
        const struct bytes bytes = {place(arena, old->data, old->size + 1), old->size};
        const struct bytes *copy = place(arena, &bytes, sizeof bytes);
        if (values)
            values[field->first_value].bytes = copy;
    }
    return values;
}

static const char *copy_text(struct arena *arena, const char *text)
{
    return text ? place(arena, text, strlen(text) + 1) : NULL;
}

static const struct module_note *copy_module(struct arena *arena, struct module_note module)
{
    module.path = copy_text(arena, module.path);
    module.build_id.data = place(arena, module.build_id.data, module.build_id.size);
    return place(arena, &module, sizeof module);
}

static struct call_stack *copy_stack(struct arena *arena, const struct call_stack *old)
{
    struct call_stack *stack = place(arena, old, sizeof *old + old->depth * sizeof *old->frames);
    struct frame last = {0};
    for (uint32_t i = 0; i < old->depth; i++) {
        struct frame frame = old->frames[i];
        const bool is_same_file = i > 0 && frame.mapping == old->frames[i - 1].mapping &&
                                  frame.module == old->frames[i - 1].module;
        if (frame.mapping)
            frame.mapping =
                is_same_file ? last.mapping : place(arena, frame.mapping, sizeof *frame.mapping);
        if (frame.module)
            frame.module = is_same_file ? last.module : copy_module(arena, *frame.module);
        frame.raw_name = copy_text(arena, frame.raw_name);
        last = frame;
        if (stack)
            stack->frames[i] = frame;
    }
    return stack;
}

static void copy_sample(struct arena *arena, const struct sample *old)
{
    struct sample *place_of_copy = place(arena, NULL, sizeof *old);
    struct sample sample = *old;
    struct segment segment = *old->segment;
    segment.state = &no_notes;
    sample.segment = place(arena, &segment, sizeof segment);
    sample.counts = place(arena, old->counts, old->description->counted * sizeof *old->counts);
    sample.values = copy_values(arena, old);
    sample.stack = old->stack ? copy_stack(arena, old->stack) : NULL;
    if (place_of_copy)
        *place_of_copy = sample;
}

int kept_sample_set(struct kept_sample *kept, const struct sample *sample)
{
    struct arena needed = {0};
    copy_sample(&needed, sample);
    if (needed.size > kept->capacity) {
        struct sample *larger = malloc(needed.size);
        if (!larger)
            return -ENOMEM;
        free(kept->sample);
        *kept = (struct kept_sample){larger, needed.size};
    }
    copy_sample(&(struct arena){(uint8_t *)kept->sample, 0}, sample);
    return 0;
}

void kept_sample_release(struct kept_sample *kept)
{
    free(kept->sample);
    *kept = (struct kept_sample){0};
}
