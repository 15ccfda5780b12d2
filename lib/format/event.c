#include "lib/format/event.h"

#include <errno.h>

#include "lib/base/cursor.h"

/* From the kernel's ABI, which a reader's host need not have headers for. */
enum {
    TYPE_SOFTWARE = 1,
    SOFTWARE_CPU_CLOCK = 0,
    SOFTWARE_TASK_CLOCK = 1,
    PAYLOAD_MAX_SIZE = 65536,
};

void event_release(struct event_description *event)
{
    ARRAY_FOR_EACH(field, &event->fields)
        free(field->name);
    ARRAY_FREE(&event->fields);
    free(event->name);
    free(event->spelling);
    free(event->tracepoint);
    free(event->format);
    free(event->scale);
    free(event->unit);
    *event = (struct event_description){0};
}

static bool is_well_formed(const struct field *field)
{
    const uint32_t element = field->element_size;
    if (field->type > FIELD_TEXT || field->place > FIELD_TAIL || field->role > ROLE_THREAD_ID ||
        (element != 1 && element != 2 && element != 4 && element != 8) ||
        field->offset > PAYLOAD_MAX_SIZE || field->size > PAYLOAD_MAX_SIZE - field->offset)
        return false;
    if (field->role >= ROLE_KEY && (field->place != FIELD_SCALAR || field->type == FIELD_TEXT))
        return false;
    switch ((enum field_place)field->place) {
    case FIELD_SCALAR:
        return field->size == element;
    case FIELD_ARRAY:
        return field->size > 0 && field->size % element == 0;
    case FIELD_DATA_LOC:
    case FIELD_REL_LOC:
        return field->size == sizeof(uint32_t);
    case FIELD_TAIL:
        return field->size == 0;
    }
    return false;
}

int event_add_field(struct event_description *event, const struct field *field, struct error *error)
{
    if (!field->name || !is_well_formed(field))
        return error_set(error, -EINVAL, "field '%s' has an impossible layout",
                         field->name ? field->name : "");
    const uint32_t values = field_is_bytes(field) ? 1 : field->size / field->element_size;
    if (event->value_count + values > EVENT_MAX_VALUES)
        return error_set(error, -E2BIG, "its fields hold more than %d values", EVENT_MAX_VALUES);

    struct field added = *field;
    added.first_value = event->value_count;
    added.name = strdup(field->name);
    if (!added.name || !ARRAY_PUSH(&event->fields, added)) {
        free(added.name);
        return error_no_memory(error);
    }
    event->value_count += values;
    return 0;
}

const struct field *event_find_field(const struct event_description *event, const char *name)
{
    ARRAY_FOR_EACH(field, &event->fields)
        if (strcmp(field->name, name) == 0)
            return field;
    return NULL;
}

bool event_is_clock(const struct event_description *event)
{
    return event->type == TYPE_SOFTWARE &&
           (event->config == SOFTWARE_CPU_CLOCK || event->config == SOFTWARE_TASK_CLOCK);
}

size_t field_length(const struct field *field, const union field_value *values)
{
    const size_t size =
        field_is_bytes(field) ? values[field->first_value].bytes->size : field->size;
    return size / field->element_size;
}

uint64_t field_element(const struct field *field, const union field_value *values, size_t index,
                       bool big_endian)
{
    if (!field_is_bytes(field))
        return values[field->first_value + index].number;
    const uint8_t *data = values[field->first_value].bytes->data + index * field->element_size;
    const uint64_t number = load_integer(data, field->element_size, big_endian);
    return field->type == FIELD_SIGNED ? sign_extend(number, field->element_size) : number;
}
