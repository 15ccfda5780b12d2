#include "lib/protocol/call.h"

#include <errno.h>
#include <stdio.h>

#include "lib/base/array.h"

#define IN(method) (1U << METHOD_##method)

enum parameter_kind {
    PARAMETER_TEXT,
    PARAMETER_NAME,
    PARAMETER_LIST,
    PARAMETER_INSTANT,
    PARAMETER_DURATION,
    PARAMETER_FLAG,
};

struct parameter {
    const char *key;
    size_t offset;
    enum parameter_kind kind;
    unsigned allowed; /* sets of methods */
    unsigned required;
};

#define MEMBER(member) #member, offsetof(struct call, member)

static const struct parameter parameters[] = {
    {MEMBER(interface), PARAMETER_TEXT, IN(GET_INTERFACE_DESCRIPTION),
     IN(GET_INTERFACE_DESCRIPTION)},
    {MEMBER(pattern), PARAMETER_TEXT, IN(EVENTS), 0},
    {MEMBER(name), PARAMETER_NAME, IN(START) | IN(STOP) | IN(TRIGGER),
     IN(START) | IN(STOP) | IN(TRIGGER)},
    {MEMBER(id), PARAMETER_NAME, IN(FETCH) | IN(TRIGGER) | IN(UNPIN), IN(UNPIN)},
    {MEMBER(note), PARAMETER_TEXT, IN(TRIGGER), 0},
    {MEMBER(scope), PARAMETER_TEXT, IN(RECORD), 0},
    {MEMBER(recorders), PARAMETER_LIST, IN(LIST) | IN(ROTATE) | IN(FETCH) | IN(TRIGGER), 0},
    {MEMBER(events), PARAMETER_LIST, IN(RECORD), 0},
    {MEMBER(since), PARAMETER_INSTANT, IN(LIST) | IN(FETCH) | IN(TRIGGER), 0},
    {MEMBER(until), PARAMETER_INSTANT, IN(LIST) | IN(FETCH) | IN(TRIGGER), 0},
    {MEMBER(before), PARAMETER_DURATION, IN(TRIGGER), 0},
    {MEMBER(after), PARAMETER_DURATION, IN(TRIGGER), 0},
    {MEMBER(duration), PARAMETER_DURATION, IN(START) | IN(RECORD), IN(RECORD)},
    {MEMBER(automatic), PARAMETER_FLAG, IN(TRIGGER), 0},
    {MEMBER(force), PARAMETER_FLAG, IN(TRIGGER), 0},
};

static const char *const method_names[METHOD_COUNT] = {
    [METHOD_GET_INFO] = VARLINK_SERVICE ".GetInfo",
    [METHOD_GET_INTERFACE_DESCRIPTION] = VARLINK_SERVICE ".GetInterfaceDescription",
    [METHOD_STATUS] = VARLINK_INTERFACE ".Status",
    [METHOD_EVENTS] = VARLINK_INTERFACE ".Events",
    [METHOD_LIST] = VARLINK_INTERFACE ".List",
    [METHOD_ROTATE] = VARLINK_INTERFACE ".Rotate",
    [METHOD_FETCH] = VARLINK_INTERFACE ".Fetch",
    [METHOD_START] = VARLINK_INTERFACE ".Start",
    [METHOD_STOP] = VARLINK_INTERFACE ".Stop",
    [METHOD_RELOAD] = VARLINK_INTERFACE ".Reload",
    [METHOD_RECORD] = VARLINK_INTERFACE ".Record",
    [METHOD_TRIGGER] = VARLINK_INTERFACE ".Trigger",
    [METHOD_UNPIN] = VARLINK_INTERFACE ".Unpin",
};

struct call call_of(enum method method)
{
    return (struct call){.method = method,
                         .before = DURATION_UNSET,
                         .after = DURATION_UNSET,
                         .duration = DURATION_UNSET};
}

bool method_transfers(enum method method)
{
    return method == METHOD_FETCH || method == METHOD_RECORD;
}

struct incident_id incident_id_new(void)
{
    struct incident_id id;
    snprintf(id.text, sizeof id.text, "%08x%04x", arc4random(), arc4random() & 0xffff);
    return id;
}

static size_t text_limit(enum parameter_kind kind)
{
    return kind == PARAMETER_NAME ? CALL_MAX_NAME : CALL_MAX_TEXT;
}

static bool parse_text(const json_t *value, enum parameter_kind kind, const char **text)
{
    *text = json_string_value(value);
    return *text && strlen(*text) <= text_limit(kind) && (kind != PARAMETER_NAME || **text);
}

static bool parse_list(const json_t *value, struct call_list *list)
{
    if (!json_is_array(value) || json_array_size(value) > CALL_MAX_LIST)
        return false;
    list->count = json_array_size(value);
    for (size_t i = 0; i < list->count; i++)
        if (!parse_text(json_array_get(value, i), PARAMETER_TEXT, &list->items[i]))
            return false;
    return true;
}

static bool parse_value(const struct parameter *parameter, const json_t *value, void *member)
{
    switch (parameter->kind) {
    case PARAMETER_LIST:
        return parse_list(value, member);
    case PARAMETER_INSTANT:
        return instant_parse(value, member);
    case PARAMETER_DURATION:
        *(uint64_t *)member = (uint64_t)json_integer_value(value);
        return json_is_integer(value) && json_integer_value(value) >= 0;
    case PARAMETER_FLAG:
        *(bool *)member = json_is_true(value);
        return json_is_boolean(value);
    default:
        return parse_text(value, parameter->kind, member);
    }
}

static bool is_allowed(enum method method, const char *key)
{
    for (size_t i = 0; i < COUNT_OF(parameters); i++)
        if (strcmp(parameters[i].key, key) == 0)
            return parameters[i].allowed & 1U << method;
    return false;
}

/* Returns the key that is unknown, missing or wrong, or NULL. */
static const char *parse_parameters(json_t *given, struct call *call)
{
    const char *key;
    json_t *value;
    json_object_foreach(given, key, value)
        if (!is_allowed(call->method, key))
            return key;

    for (const struct parameter *next = parameters; next < parameters + COUNT_OF(parameters);
         next++) {
        value = json_object_get(given, next->key);
        const bool is_right = value && !json_is_null(value)
                                  ? parse_value(next, value, (char *)call + next->offset)
                                  : !(next->required & 1U << call->method);
        if (!is_right)
            return next->key;
    }
    return NULL;
}

static int refuse_method(const char *method, struct buffer *refusal)
{
    const char *dot = strrchr(method, '.');
    char interface[CALL_MAX_NAME];
    snprintf(interface, sizeof interface, "%.*s", dot ? (int)(dot - method) : 0, method);
    if (varlink_describe(interface))
        varlink_put_error(refusal, VARLINK_METHOD_NOT_FOUND, "method", method);
    else
        varlink_put_error(refusal, VARLINK_INTERFACE_NOT_FOUND, "interface", interface);
    return -ENOSYS;
}

int call_parse(const struct varlink_call *message, struct call *call, struct buffer *refusal)
{
    enum method method = 0;
    while (method < METHOD_COUNT && strcmp(method_names[method], message->method) != 0)
        method++;
    if (method == METHOD_COUNT)
        return refuse_method(message->method, refusal);

    struct call parsed = call_of(method);
    const char *wrong = parse_parameters(message->parameters, &parsed);
    if (wrong) {
        varlink_put_error(refusal, VARLINK_INVALID_PARAMETER, "parameter", wrong);
        return -EINVAL;
    }
    if (method_transfers(method) && (!message->is_upgrade || message->is_oneway)) {
        varlink_put_error(refusal, VARLINK_FAILED, "message",
                          "a recording follows this method's reply: call it with \"upgrade\"");
        return -EINVAL;
    }
    *call = parsed;
    return 0;
}

static int put_text(json_t *object, const struct parameter *parameter, const char *text,
                    struct error *error)
{
    if (!text)
        return 0;
    json_auto_t *value = varlink_text(text);
    if (!value)
        return error_no_memory(error);
    if (!parse_text(value, parameter->kind, &text))
        return error_set(error, -EINVAL, "the %s must be 1 to %zu bytes long", parameter->key,
                         text_limit(parameter->kind));
    const int result = json_is_array(object) ? json_array_append(object, value)
                                             : json_object_set(object, parameter->key, value);
    return result < 0 ? error_no_memory(error) : 0;
}

static int put_list(json_t *object, const struct parameter *parameter, const struct call_list *list,
                    struct error *error)
{
    if (list->count == 0)
        return 0;
    json_t *array = json_array();
    int result = json_object_set_new(object, parameter->key, array) ? error_no_memory(error) : 0;
    for (size_t i = 0; result == 0 && i < list->count; i++)
        result = put_text(array, parameter, list->items[i], error);
    return result;
}

static bool put_duration(json_t *object, const char *key, uint64_t duration)
{
    if (duration == DURATION_UNSET)
        return true;
    json_t *value = json_integer((json_int_t)MIN(duration, (uint64_t)INT64_MAX));
    return json_object_set_new(object, key, value) == 0;
}

static int put_value(json_t *object, const struct parameter *parameter, const void *member,
                     struct error *error)
{
    switch (parameter->kind) {
    case PARAMETER_LIST:
        return put_list(object, parameter, member, error);
    case PARAMETER_INSTANT:
        return instant_put(object, parameter->key, *(const struct instant *)member)
                   ? 0
                   : error_no_memory(error);
    case PARAMETER_DURATION:
        return put_duration(object, parameter->key, *(const uint64_t *)member)
                   ? 0
                   : error_no_memory(error);
    case PARAMETER_FLAG:
        return *(const bool *)member && json_object_set(object, parameter->key, json_true()) < 0
                   ? error_no_memory(error)
                   : 0;
    default:
        return put_text(object, parameter, *(const char *const *)member, error);
    }
}

int call_put(struct buffer *out, const struct call *call, struct error *error)
{
    json_auto_t *object = json_object();
    if (!object)
        return error_no_memory(error);
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        const int result =
            put_value(object, &parameters[i], (const char *)call + parameters[i].offset, error);
        if (result < 0)
            return result;
    }
    const size_t start = out->size;
    varlink_put_call(out, method_names[call->method], object, method_transfers(call->method));
    if (out->size - start > VARLINK_MAX_CALL)
        return error_set(error, -EMSGSIZE, "the request is over the limit of %u bytes",
                         VARLINK_MAX_CALL);
    return out->failed ? error_no_memory(error) : 0;
}
