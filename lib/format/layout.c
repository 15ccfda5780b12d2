#include "lib/format/layout.h"

#include "lib/base/cursor.h"

static struct slot *add_slot(struct layout *layout, enum slot_kind kind)
{
    struct slot *slot = &layout->slots[layout->slot_count++];
    *slot = (struct slot){.kind = (uint8_t)kind};
    return slot;
}

static void add_field(struct layout *layout, const struct field *field, bool big_endian)
{
    layout->payload_size = MAX(layout->payload_size, field->offset + field->size);
    const bool is_bytes = field_is_bytes(field);
    const uint32_t size = field->element_size;
    for (uint32_t i = 0; i < (is_bytes ? 1 : field->size / size); i++) {
        struct slot *slot = add_slot(layout, is_bytes ? SLOT_BYTES : SLOT_NUMBER);
        slot->field = field;
        slot->index = (uint16_t)(field->first_value + i);

        const uint32_t end = field->offset + (i + 1) * size;
        slot->offset = MAX(end, 8) - 8;
        const uint32_t after = slot->offset + 8 - end;
        slot->shift = (uint8_t)(8 * (big_endian ? after : 8 - size - after));
        slot->mask = UINT64_MAX >> (64 - 8 * size);
    }
}

static const struct field *find_role(const struct event_description *event, enum field_role first,
                                     enum field_role last)
{
    ARRAY_FOR_EACH(field, &event->fields)
        if (field->role >= first && field->role <= last)
            return field;
    return NULL;
}

static void add_key(struct layout *layout, const struct field *key, bool big_endian)
{
    const uint32_t flags = layout->event->flags;
    if (key)
        add_field(layout, key, big_endian);
    else if ((flags & (EVENT_HAS_IP | EVENT_HAS_STACK)) == EVENT_HAS_IP)
        add_slot(layout, SLOT_IP);
    else
        return;
    /* A key that is a thread has too many values: a token for each would seldom repeat. */
    layout->key_kind = key && key->role != ROLE_KEY ? KEY_IN_SLOT : KEY_IN_TOKEN;
    layout->switches_thread = key && key->role == ROLE_NEXT_THREAD;
    if (layout->key_kind == KEY_IN_TOKEN)
        layout->key = layout->slots[--layout->slot_count];
}

static bool is_plain(const struct layout *layout)
{
    const uint32_t parts = EVENT_HAS_TID | EVENT_HAS_PID | EVENT_HAS_IP | EVENT_HAS_STACK;
    for (uint32_t i = 0; i < layout->slot_count; i++)
        if (layout->slots[i].kind != SLOT_NUMBER)
            return false;
    return (layout->event->flags & parts) == EVENT_HAS_TID && layout->thread_slots == 0 &&
           layout->slot_count <= SHAPE_SLOTS && layout->payload_size > 0;
}

struct layout *layout_new(const struct event_description *event, bool big_endian)
{
    const size_t most = 5 + event->counted + event->value_count;
    struct layout *layout = calloc(1, sizeof *layout + most * sizeof *layout->slots);
    if (!layout)
        return NULL;
    layout->event = event;
    layout->payload_size = event->fields.count ? 8 : 0;
    if (event->flags & EVENT_HAS_TID)
        layout->thread_id = find_role(event, ROLE_THREAD_ID, ROLE_THREAD_ID);
    const struct field *key = find_role(event, ROLE_KEY, ROLE_NEXT_THREAD);

    if (event->flags & EVENT_HAS_STACK) {
        add_slot(layout, SLOT_KERNEL_STACK);
        add_slot(layout, SLOT_USER_STACK);
    }
    ARRAY_FOR_EACH(field, &event->fields)
        if (field->role == ROLE_BY_THREAD)
            add_field(layout, field, big_endian);
    add_key(layout, key, big_endian);
    layout->thread_slots = layout->slot_count;

    if (event->flags & EVENT_HAS_STACK || (event->flags & EVENT_HAS_IP && key))
        add_slot(layout, SLOT_IP);
    if (event->flags & EVENT_HAS_ADDRESS)
        add_slot(layout, SLOT_ADDRESS);
    if (event->flags & EVENT_HAS_PERIOD)
        add_slot(layout, SLOT_PERIOD);
    for (uint32_t i = 0; i < event->counted; i++)
        add_slot(layout, SLOT_COUNT)->index = (uint16_t)i;
    ARRAY_FOR_EACH(field, &event->fields)
        if (field->role != ROLE_BY_THREAD && field != key && field != layout->thread_id)
            add_field(layout, field, big_endian);
    layout->is_plain = big_endian == HOST_IS_BIG_ENDIAN && is_plain(layout);
    return layout;
}
