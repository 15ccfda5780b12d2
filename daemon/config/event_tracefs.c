/* Tracepoints, as tracefs lists and describes them. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "daemon/config/event_kinds.h"
#include "daemon/directory.h"
#include "lib/base/cleanup.h"
#include "lib/base/io.h"

enum {
    MAX_FORMAT_SIZE = 1 << 20
};

static int explain(int code, const char *tracefs, const char *path, struct error *error)
{
    if (code == -EACCES || code == -EPERM)
        return error_set(error, code,
                         "no permission to read %s: tracepoints need root, or "
                         "CAP_DAC_READ_SEARCH, or a tracefs mounted with gid= and mode=",
                         tracefs);
    return error_set_errno(error, code, "cannot read %s", path);
}

static int match_in_system(const char *tracefs, const char *system, const char *pattern,
                           text_list *matches, struct error *error)
{
    char path[PATH_MAX];
    CLEANUP(text_list_release) text_list names = {0};
    snprintf(path, sizeof path, "%s/events/%s", tracefs, system);
    const int result = directory_list(path, pattern, &names);
    if (result < 0)
        return result == -ENOTDIR ? 0 : explain(result, tracefs, path, error);
    ARRAY_FOR_EACH(name, &names) {
        /* Control files and some of ftrace's own events have no id. */
        snprintf(path, sizeof path, "%s/events/%s/%s/id", tracefs, system, *name);
        if (access(path, F_OK) < 0 && (errno == ENOENT || errno == ENOTDIR))
            continue;
        if (!text_list_add(matches, "%s:%s", system, *name))
            return error_no_memory(error);
    }
    return 0;
}

int tracefs_match(const char *tracefs, const char *system, const char *name, text_list *matches,
                  struct error *error)
{
    char path[PATH_MAX];
    CLEANUP(text_list_release) text_list systems = {0};
    snprintf(path, sizeof path, "%s/events", tracefs);
    int result = directory_list(path, system, &systems);
    if (result == -ENOENT)
        return error_set(error, result,
                         "tracepoints need tracefs, which is not mounted: run "
                         "'mount -t tracefs tracefs %s'",
                         tracefs);
    if (result < 0)
        return explain(result, tracefs, path, error);
    for (size_t i = 0; result == 0 && i < systems.count; i++)
        result = match_in_system(tracefs, systems.items[i], name, matches, error);
    return result;
}

int tracefs_resolve(const char *tracefs, const char *tracepoint, struct event_spec *event,
                    struct error *error)
{
    const size_t colon = strcspn(tracepoint, ":");
    event->tracepoint_system = strndup(tracepoint, colon);
    event->tracepoint_name = strdup(tracepoint + colon + 1);
    if (!event->tracepoint_system || !event->tracepoint_name)
        return error_no_memory(error);

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/events/%s/%s/format", tracefs, event->tracepoint_system,
             event->tracepoint_name);
    const int result = io_read_file(path, MAX_FORMAT_SIZE, &event->format);
    if (result < 0)
        return explain(result, tracefs, path, error);
    const char *id = strstr((const char *)event->format.data, "\nID: ");
    if (!id)
        return error_set(error, -EINVAL, "%s gives no id", path);
    event->attr.type = PERF_TYPE_TRACEPOINT;
    event->attr.config = strtoull(id + strlen("\nID: "), NULL, 10);
    return 0;
}

bool tracefs_has_field(const struct event_spec *event, const char *field)
{
    const size_t length = strlen(field);
    const char *line = (const char *)event->format.data;
    while (line && (line = strstr(line, "\tfield:"))) {
        const char *end = strchrnul(++line, ';');
        if (end[-1] == ']')
            end = memrchr(line, '[', (size_t)(end - line));
        if (end && (size_t)(end - line) > length && strchr(" *", *(end - length - 1)) &&
            memcmp(end - length, field, length) == 0)
            return true;
    }
    return false;
}
