#include "lib/format/tracepoint.h"

#include <errno.h>
#include <event-parse.h>
#include <stdio.h>

#include "lib/base/cleanup.h"

DEFINE_CLEANUP(struct tep_handle *, tep_free)

/* Fields that say what kind of thing a sample is about, the most telling first. */
static const struct {
    const char *name;
    enum field_role role;
} keys[] = {
    {"next_pid", ROLE_NEXT_THREAD},
    {"id", ROLE_KEY},
    {"pid", ROLE_OTHER_THREAD},
    {"call_site", ROLE_KEY},
    {"function", ROLE_KEY},
    {"vec", ROLE_KEY},
    {"vector", ROLE_KEY},
    {"irq", ROLE_KEY},
    {"fd", ROLE_KEY},
    {"sig", ROLE_KEY},
    {"dev", ROLE_KEY},
    {"location", ROLE_KEY},
    {"state", ROLE_KEY},
};

static bool is_listed(const char *const *names, const char *name)
{
    for (; names && *names; names++)
        if (strcmp(*names, name) == 0)
            return true;
    return false;
}

static bool is_integer_size(unsigned size)
{
    return size == 1 || size == 2 || size == 4 || size == 8;
}

static enum field_place place_of(const struct tep_format_field *parsed)
{
    if (parsed->flags & TEP_FIELD_IS_DYNAMIC)
        return parsed->flags & TEP_FIELD_IS_RELATIVE ? FIELD_REL_LOC : FIELD_DATA_LOC;
    if (parsed->size == 0)
        return FIELD_TAIL;
    const bool is_array = parsed->flags & TEP_FIELD_IS_ARRAY;
    return is_array || !is_integer_size((unsigned)parsed->size) ? FIELD_ARRAY : FIELD_SCALAR;
}

static struct field convert(const struct tep_format_field *parsed)
{
    struct field field = {.name = parsed->name,
                          .place = place_of(parsed),
                          .offset = (uint32_t)parsed->offset,
                          .size = (uint32_t)parsed->size,
                          .element_size = 1};
    const bool fits = is_integer_size(parsed->elementsize) &&
                      (field.place != FIELD_ARRAY || field.size % parsed->elementsize == 0);
    if (field.place == FIELD_SCALAR)
        field.element_size = field.size;
    else if (fits)
        field.element_size = parsed->elementsize;

    /* libtraceevent calls arrays of u8 strings too, but an address may hold a zero. */
    const bool is_char = strstr(parsed->type, "char") && !strstr(parsed->type, "unsigned");
    if (parsed->flags & TEP_FIELD_IS_POINTER)
        field.type = FIELD_POINTER;
    else if (is_char && field.place != FIELD_SCALAR)
        field.type = FIELD_TEXT;
    else
        field.type = parsed->flags & TEP_FIELD_IS_SIGNED ? FIELD_SIGNED : FIELD_UNSIGNED;
    return field;
}

static int add_fields(struct event_description *event, const struct tep_format_field *parsed,
                      const struct tracepoint_source *source, struct error *error)
{
    for (; parsed; parsed = parsed->next) {
        if (strcmp(parsed->name, "common_type") == 0 ||
            is_listed(source->dropped_fields, parsed->name))
            continue;
        struct field field = convert(parsed);
        if (strcmp(field.name, "common_pid") == 0)
            field.role = event->flags & EVENT_HAS_PID ? ROLE_BY_THREAD : ROLE_THREAD_ID;
        else if (strncmp(field.name, "prev_", strlen("prev_")) == 0)
            field.role = ROLE_BY_THREAD;
        if (field.role == ROLE_THREAD_ID && !(event->flags & EVENT_HAS_TID))
            field.role = ROLE_BY_KEY;
        const int result = event_add_field(event, &field, error);
        if (result < 0)
            return result;
    }
    return 0;
}

static void choose_key(struct event_description *event)
{
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        ARRAY_FOR_EACH(field, &event->fields) {
            if (field->place == FIELD_SCALAR && strcmp(field->name, keys[i].name) == 0) {
                field->role = keys[i].role;
                return;
            }
        }
    }
}

int tracepoint_describe(struct event_description *event, const struct tracepoint_source *source,
                        struct error *error)
{
    CLEANUP(tep_free_pointer) struct tep_handle *parser = tep_alloc();
    event->format = strndup((const char *)source->format.data, source->format.size);
    if (!parser || !event->format)
        return error_no_memory(error);
    tep_set_long_size(parser, (int)source->word_size);

    /* Only the fields matter, and the print format may be newer than the library. */
    const char *print_format = strstr(event->format, "\nprint fmt:");
    const int length =
        (int)(print_format ? (size_t)(print_format - event->format) : strlen(event->format));
    struct buffer layout = {0};
    buffer_printf(&layout, "%.*s\nprint fmt: \"\"\n", length, event->format);
    struct tep_event *parsed = NULL;
    const bool is_parsed = !layout.failed && tep_parse_format(parser, &parsed, (char *)layout.data,
                                                              layout.size, source->system) == 0;
    buffer_free(&layout);
    if (!is_parsed)
        return error_set(error, -EINVAL, "the format of a tracepoint in '%s' cannot be parsed",
                         source->system);
    if (asprintf(&event->tracepoint, "%s:%s", source->system, parsed->name) < 0) {
        event->tracepoint = NULL;
        return error_no_memory(error);
    }

    for (const char *const *name = source->dropped_fields; name && *name; name++)
        if (!tep_find_any_field(parsed, *name))
            return error_set(error, -EINVAL, "%s has no field '%s' to drop", event->tracepoint,
                             *name);
    int result = add_fields(event, parsed->format.common_fields, source, error);
    if (result == 0)
        result = add_fields(event, parsed->format.fields, source, error);
    if (result < 0)
        return error_prefix(error, result, "%s", event->tracepoint);
    choose_key(event);
    return 0;
}
