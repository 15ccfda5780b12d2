#include "lib/format/tracepoint.h"

#include <errno.h>
#include <stdio.h>

#include "lib/base/cleanup.h"
#include "lib/base/dictionary.h"
#include "lib/format/field_line.h"

#define BEFORE_NAME "name: "
#define BEFORE_FIELDS "\nformat:\n"
#define AFTER_FIELDS "\nprint fmt:"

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

static int add_field(struct event_description *event, struct field field, struct error *error)
{
    if (strcmp(field.name, "common_pid") == 0)
        field.role = event->flags & EVENT_HAS_PID ? ROLE_BY_THREAD : ROLE_THREAD_ID;
    else if (strncmp(field.name, "prev_", strlen("prev_")) == 0)
        field.role = ROLE_BY_THREAD;
    if (field.role == ROLE_THREAD_ID && !(event->flags & EVENT_HAS_TID))
        field.role = ROLE_BY_KEY;
    return event_add_field(event, &field, error);
}

/* `lines` is what follows the "format:" line. */
static int add_fields(struct event_description *event, char *lines,
                      const struct tracepoint_file *file, struct error *error)
{
    CLEANUP(dictionary_free) struct dictionary names = {0};
    for (char *line; (line = strsep(&lines, "\n"));) {
        struct field field;
        if (!*line)
            continue;
        if (field_line_parse(line, file->word_size, &field) < 0)
            return error_set(error, -EINVAL, "a field in its format cannot be parsed");
        if (!dictionary_intern(&names, field.name))
            return error_no_memory(error);
        if (strcmp(field.name, "common_type") == 0 || is_listed(file->dropped_fields, field.name))
            continue;
        const int result = add_field(event, field, error);
        if (result < 0)
            return result;
    }
    for (const char *const *name = file->dropped_fields; name && *name; name++)
        if (dictionary_find(&names, *name, strlen(*name)) == MAP_MISSING)
            return error_set(error, -EINVAL, "it has no field '%s' to drop", *name);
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

int tracepoint_describe(struct event_description *event, const struct tracepoint_file *file,
                        struct error *error)
{
    event->format = strndup((const char *)file->format.data, file->format.size);
    CLEANUP(free_pointer) char *text = event->format ? strdup(event->format) : NULL;
    if (!text)
        return error_no_memory(error);
    char *fields = strstr(text, BEFORE_FIELDS);
    char *end = fields ? strstr(fields + strlen(BEFORE_FIELDS), AFTER_FIELDS) : NULL;
    if (!end || strncmp(text, BEFORE_NAME, strlen(BEFORE_NAME)) != 0)
        return error_set(error, -EINVAL, "the format of a tracepoint in '%s' cannot be parsed",
                         file->system);
    *end = *strchr(text, '\n') = '\0';
    if (asprintf(&event->tracepoint, "%s:%s", file->system, text + strlen(BEFORE_NAME)) < 0) {
        event->tracepoint = NULL;
        return error_no_memory(error);
    }
    const int result = add_fields(event, fields + strlen(BEFORE_FIELDS), file, error);
    if (result < 0)
        return error_prefix(error, result, "%s", event->tracepoint);
    choose_key(event);
    return 0;
}
