#include "client/read/fields.h"

static void put_element(struct json_writer *json, const char *key, const struct sample *sample,
                        const struct field *field, size_t index)
{
    const uint64_t value =
        field_element(field, sample->values, index, sample->origin->stream->big_endian);
    if (field->type == FIELD_POINTER)
        json_put_address(json, key, value);
    else if (field->type == FIELD_SIGNED)
        json_put_signed(json, key, (int64_t)value);
    else
        json_put_unsigned(json, key, value);
}

void fields_put_json(struct json_writer *json, const struct sample *sample)
{
    json_begin_object(json, "fields");
    ARRAY_FOR_EACH(field, &sample->description->fields) {
        if (field->type == FIELD_TEXT) {
            json_put_text(json, field->name, field_text(field, sample->values));
        } else if (field->place == FIELD_SCALAR) {
            put_element(json, field->name, sample, field, 0);
        } else {
            json_begin_array(json, field->name);
            for (size_t i = 0; i < field_length(field, sample->values); i++)
                put_element(json, NULL, sample, field, i);
            json_end_array(json);
        }
    }
    json_end_object(json);
}
