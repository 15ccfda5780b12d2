#include "lib/format/stream.h"

#include <errno.h>
#include <sys/random.h>
#include <sys/utsname.h>

#include "lib/base/cleanup.h"
#include "lib/base/cursor.h"
#include "lib/base/io.h"
#include "lib/format/member.h"

DEFINE_CLEANUP(struct stream *, stream_free)

enum {
    MAX_ATTRIBUTES = 4096,
    MAX_VALUES = 1 << 17, /* of all events together */
};

/*
 * Readers from before segments had features take this for a count of attributes that is impossible,
 * so they refuse the segment too.
 */
#define INCOMPATIBLE_GUARD UINT32_MAX

/* The order of each table is the format. New members go at the end. */
static const struct member stream_members[] = {
    MEMBER(struct stream, id),
    MEMBER(struct stream, recorder),
    MEMBER(struct stream, host_name),
    MEMBER(struct stream, arch),
    MEMBER(struct stream, kernel),
    MEMBER(struct stream, boot_id),
    MEMBER(struct stream, cpu_count),
    MEMBER(struct stream, word_size),
    MEMBER(struct stream, big_endian),
    MEMBER(struct stream, compatible_features),
    MEMBER(struct stream, incompatible_features),
    {MEMBER_END, 0},
};

static const struct member attribute_members[] = {
    MEMBER(struct attribute, key),
    MEMBER(struct attribute, value),
    {MEMBER_END, 0},
};

static const struct member event_members[] = {
    MEMBER(struct event_description, name),
    MEMBER(struct event_description, spelling),
    MEMBER(struct event_description, flags),
    MEMBER(struct event_description, type),
    MEMBER(struct event_description, config),
    MEMBER(struct event_description, sample_type),
    MEMBER(struct event_description, period),
    MEMBER(struct event_description, frequency),
    MEMBER(struct event_description, time_resolution),
    MEMBER(struct event_description, first_counted),
    MEMBER(struct event_description, counted),
    MEMBER(struct event_description, tracepoint),
    MEMBER(struct event_description, format),
    MEMBER(struct event_description, scale),
    MEMBER(struct event_description, unit),
    {MEMBER_END, 0},
};

static const struct member field_members[] = {
    MEMBER(struct field, name),         MEMBER(struct field, type),
    MEMBER(struct field, place),        MEMBER(struct field, role),
    MEMBER(struct field, offset),       MEMBER(struct field, size),
    MEMBER(struct field, element_size), {MEMBER_END, 0},
};

struct stream *stream_new(void)
{
    struct stream *stream = calloc(1, sizeof *stream);
    if (stream && TEMP_FAILURE_RETRY(getrandom(&stream->id, sizeof stream->id, 0)) < 0) {
        free(stream);
        return NULL;
    }
    return stream;
}

int stream_new_local(const char *recorder, struct stream **stream, struct error *error)
{
    static const char boot_id_path[] = "/proc/sys/kernel/random/boot_id";
    char boot_id[64];
    const int result = io_read_line(boot_id_path, boot_id, sizeof boot_id);
    if (result < 0)
        return error_set_errno(error, result, "cannot read %s", boot_id_path);
    struct utsname host;
    uname(&host);

    CLEANUP(stream_free_pointer) struct stream *made = stream_new();
    if (!made || !(made->recorder = strdup(recorder)) ||
        !(made->host_name = strdup(host.nodename)) || !(made->arch = strdup(host.machine)) ||
        !(made->kernel = strdup(host.release)) || !(made->boot_id = strdup(boot_id)))
        return error_no_memory(error);
    made->cpu_count = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    made->word_size = sizeof(long);
    made->big_endian = HOST_IS_BIG_ENDIAN;
    *stream = TAKE_POINTER(made);
    return 0;
}

static void free_texts(const struct member *member, void *object)
{
    for (; member->kind != MEMBER_END; member++)
        if (member->kind == MEMBER_TEXT)
            free_pointer(member_in(member, object));
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    ARRAY_FOR_EACH(event, &stream->events)
        event_release(event);
    ARRAY_FOR_EACH(attribute, &stream->attributes)
        free_texts(attribute_members, attribute);
    ARRAY_FREE(&stream->events);
    ARRAY_FREE(&stream->attributes);
    free_texts(stream_members, stream);
    free(stream);
}

struct event_description *stream_add_event(struct stream *stream)
{
    if (stream->events.count == STREAM_MAX_EVENTS ||
        !ARRAY_PUSH(&stream->events, (struct event_description){0}))
        return NULL;
    return &stream->events.items[stream->events.count - 1];
}

static struct attribute *find_attribute(const struct stream *stream, const char *key)
{
    ARRAY_FOR_EACH(attribute, &stream->attributes)
        if (strcmp(attribute->key, key) == 0)
            return attribute;
    return NULL;
}

int stream_set_attribute(struct stream *stream, const char *key, const char *value)
{
    struct attribute *existing = find_attribute(stream, key);
    if (!existing && stream->attributes.count == MAX_ATTRIBUTES)
        return -E2BIG;
    struct attribute set = {strdup(key), strdup(value)};
    if (!set.key || !set.value || (!existing && !ARRAY_PUSH(&stream->attributes, set))) {
        free_texts(attribute_members, &set);
        return -ENOMEM;
    }
    if (existing) {
        free_texts(attribute_members, existing);
        *existing = set;
    }
    return 0;
}

const char *stream_attribute(const struct stream *stream, const char *key)
{
    const struct attribute *attribute = find_attribute(stream, key);
    return attribute ? attribute->value : NULL;
}

static void put_object(struct buffer *out, const struct member *member, const void *object)
{
    struct buffer encoded = {0};
    for (; member->kind != MEMBER_END; member++) {
        if (member->kind == MEMBER_TEXT) {
            const char *text = *(char *const *)member_of(member, object);
            buffer_put(&encoded, text, text ? strlen(text) : 0);
            buffer_put_byte(&encoded, 0);
        } else {
            buffer_put_varint(&encoded, member_number(member, object));
        }
    }
    buffer_put_sized(out, encoded.data, encoded.size);
    out->failed |= encoded.failed;
    buffer_free(&encoded);
}

void stream_encode(const struct stream *stream, struct buffer *out)
{
    put_object(out, stream_members, stream);
    if (stream->incompatible_features)
        buffer_put_varint(out, INCOMPATIBLE_GUARD);
    buffer_put_varint(out, stream->attributes.count);
    ARRAY_FOR_EACH(attribute, &stream->attributes)
        put_object(out, attribute_members, attribute);
    buffer_put_varint(out, stream->events.count);
    ARRAY_FOR_EACH(event, &stream->events) {
        put_object(out, event_members, event);
        buffer_put_varint(out, event->fields.count);
        ARRAY_FOR_EACH(field, &event->fields)
            put_object(out, field_members, field);
    }
}

/* Members that an older writer lacked are 0 or "". The object owns its texts, even on failure. */
static int get_object(struct cursor *in, const struct member *member, void *object)
{
    struct cursor encoded = cursor_sized(in);
    for (; member->kind != MEMBER_END; member++) {
        const bool is_present = encoded.left > 0;
        if (member->kind != MEMBER_TEXT)
            member_set_number(member, object, is_present ? cursor_varint(&encoded) : 0);
        else if (!(*(char **)member_in(member, object) =
                       strdup(is_present ? cursor_string(&encoded) : "")))
            return -ENOMEM;
    }
    return in->failed || encoded.failed ? -EBADMSG : 0;
}

static void forget_if_empty(char **text)
{
    if (*text && **text == '\0')
        free(TAKE_POINTER(*text));
}

static int get_event(struct cursor *in, struct event_description *event)
{
    int result = get_object(in, event_members, event);
    if (result < 0)
        return result;
    forget_if_empty(&event->spelling);
    forget_if_empty(&event->tracepoint);
    forget_if_empty(&event->format);
    forget_if_empty(&event->scale);
    forget_if_empty(&event->unit);
    for (uint64_t left = cursor_varint(in); left > 0 && result == 0; left--) {
        struct field field = {0};
        result = get_object(in, field_members, &field);
        if (result == 0)
            result = event_add_field(event, &field, NULL);
        free(field.name);
    }
    return result;
}

static int get_events(struct cursor *in, struct stream *stream)
{
    const uint64_t count = cursor_varint(in);
    if (count > STREAM_MAX_EVENTS)
        return -EBADMSG;
    size_t values = 0;
    for (uint64_t i = 0; i < count; i++) {
        struct event_description *event = stream_add_event(stream);
        const int result = event ? get_event(in, event) : -ENOMEM;
        if (result < 0)
            return result;
        values += event->value_count + event->counted;
        if (event->counted > EVENT_MAX_COUNTS || values > MAX_VALUES ||
            (uint64_t)event->first_counted + event->counted > count)
            return -EBADMSG;
    }
    return 0;
}

static int get_stream(struct cursor *in, struct stream *stream)
{
    int result = get_object(in, stream_members, stream);
    if (result == 0 && !stream_is_readable(stream))
        return -EPROTONOSUPPORT;
    if (result == 0 && stream->incompatible_features && cursor_varint(in) != INCOMPATIBLE_GUARD)
        return -EBADMSG;
    const uint64_t attributes = cursor_varint(in);
    if (result == 0 && attributes > MAX_ATTRIBUTES)
        return -EBADMSG;
    for (uint64_t i = 0; i < attributes && result == 0; i++) {
        if (!ARRAY_PUSH(&stream->attributes, (struct attribute){0}))
            return -ENOMEM;
        result = get_object(in, attribute_members, &stream->attributes.items[i]);
    }
    if (result == 0)
        result = get_events(in, stream);
    return result == 0 && in->failed ? -EBADMSG : result;
}

int stream_decode(struct bytes encoded, struct stream **stream, struct error *error)
{
    struct cursor in = cursor_over(encoded.data, encoded.size);
    CLEANUP(stream_free_pointer) struct stream *decoded = calloc(1, sizeof *decoded);
    const int result = decoded ? get_stream(&in, decoded) : -ENOMEM;
    if (result == -ENOMEM)
        return error_no_memory(error);
    if (result == -EPROTONOSUPPORT)
        return error_set(error, result,
                         "it was written by a newer perftape: upgrade this one to read it");
    if (result < 0)
        return error_set(error, -EBADMSG, "the description of a stream is malformed");
    *stream = TAKE_POINTER(decoded);
    return 0;
}

int stream_decode_origin(struct bytes encoded, struct stream **stream)
{
    struct cursor in = cursor_over(encoded.data, encoded.size);
    CLEANUP(stream_free_pointer) struct stream *decoded = calloc(1, sizeof *decoded);
    const int result = decoded ? get_object(&in, stream_members, decoded) : -ENOMEM;
    if (result == 0)
        *stream = TAKE_POINTER(decoded);
    return result;
}
