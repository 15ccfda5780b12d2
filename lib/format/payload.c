#include "lib/format/payload.h"

/* Extends the payload with zeros as needed. NULL if the bytes do not fit. */
static uint8_t *reach(struct buffer *payload, size_t offset, size_t size)
{
    const size_t end = offset + size;
    if (size == 0 || end > PAYLOAD_MAX_REBUILT)
        return NULL;
    if (end > payload->size) {
        if (!buffer_reserve(payload, end - payload->size))
            return NULL;
        memset(payload->data + payload->size, 0, end - payload->size);
        payload->size = end;
    }
    return payload->data + offset;
}

static void store_number(struct buffer *payload, size_t offset, uint64_t number, size_t size,
                         bool big_endian)
{
    uint8_t *bytes = reach(payload, offset, size);
    for (size_t i = 0; bytes && i < size; i++)
        bytes[big_endian ? size - 1 - i : i] = (uint8_t)(number >> 8 * i);
}

static void store_field(struct buffer *payload, size_t offset, const struct payload_fields *fields,
                        const struct field *field, bool big_endian)
{
    if (field->type == FIELD_TEXT) {
        const char *text = field_text(field, fields->values);
        const size_t length = strlen(text) + 1;
        const size_t size = field->place <= FIELD_ARRAY ? MIN(length, field->size) : length;
        uint8_t *bytes = reach(payload, offset, size);
        if (bytes)
            memcpy(bytes, text, size);
        return;
    }
    for (size_t i = 0, length = field_length(field, fields->values); i < length; i++)
        store_number(payload, offset + i * field->element_size,
                     field_element(field, fields->values, i, fields->big_endian),
                     field->element_size, big_endian);
}

void payload_rebuild(struct buffer *payload, struct payload_fields fields, bool big_endian)
{
    size_t fixed_size = 0;
    ARRAY_FOR_EACH(field, &fields.event->fields)
        fixed_size = MAX(fixed_size, field->offset + field->size);
    buffer_clear(payload);
    reach(payload, 0, MIN(fixed_size, PAYLOAD_MAX_REBUILT));
    ARRAY_FOR_EACH(field, &fields.event->fields) {
        if (field->place != FIELD_DATA_LOC && field->place != FIELD_REL_LOC) {
            store_field(payload, field->offset, &fields, field, big_endian);
            continue;
        }
        const size_t offset = payload->size;
        store_field(payload, offset, &fields, field, big_endian);
        const size_t base = field->place == FIELD_REL_LOC ? field->offset + field->size : 0;
        store_number(payload, field->offset,
                     (payload->size - offset) << 16 | ((offset - base) & UINT16_MAX), field->size,
                     big_endian);
    }
}
