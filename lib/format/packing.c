#include "lib/format/packing.h"

#include <errno.h>

#include "lib/base/cleanup.h"

#define PREFIX "packed."
#define PACKED "yes"
#define NOT_PACKED "no, because "

int stream_set_packing(struct stream *stream, const char *event, const char *reason)
{
    CLEANUP(buffer_free) struct buffer key = {0};
    CLEANUP(buffer_free) struct buffer value = {0};
    buffer_printf(&key, PREFIX "%s", event);
    buffer_printf(&value, "%s%s", reason ? NOT_PACKED : PACKED, reason ? reason : "");
    if (key.failed || value.failed)
        return -ENOMEM;
    return stream_set_attribute(stream, (const char *)key.data, (const char *)value.data);
}

struct event_packing stream_packing(const struct stream *stream, const char *event)
{
    ARRAY_FOR_EACH(attribute, &stream->attributes) {
        if (strncmp(attribute->key, PREFIX, strlen(PREFIX)) != 0 ||
            strcmp(attribute->key + strlen(PREFIX), event) != 0)
            continue;
        const bool has_reason = strncmp(attribute->value, NOT_PACKED, strlen(NOT_PACKED)) == 0;
        return (struct event_packing){strcmp(attribute->value, PACKED) == 0,
                                      has_reason ? attribute->value + strlen(NOT_PACKED) : NULL};
    }
    return (struct event_packing){0};
}
