#include "lib/protocol/varlink.h"

#include <errno.h>

#include "lib/base/escape.h"

static const char service_description[] =
    "# Describes this service and its interfaces.\n"
    "interface org.varlink.service\n\n"
    "method GetInfo() -> (\n"
    "  vendor: string,\n  product: string,\n  version: string,\n  url: string,\n"
    "  interfaces: []string\n)\n\n"
    "method GetInterfaceDescription(interface: string) -> (description: string)\n\n"
    "error InterfaceNotFound (interface: string)\n"
    "error MethodNotFound (method: string)\n"
    "error MethodNotImplemented (method: string)\n"
    "error InvalidParameter (parameter: string)\n";

static const char interface_description[] = {
#include "lib/protocol/io.perftape.inc"
    0};

const char *varlink_describe(const char *interface)
{
    if (strcmp(interface, VARLINK_SERVICE) == 0)
        return service_description;
    return strcmp(interface, VARLINK_INTERFACE) == 0 ? interface_description : NULL;
}

static int parse_object(struct bytes text, json_t **object, struct error *error)
{
    json_error_t cause;
    json_auto_t *parsed = json_loadb(text.size ? (const char *)text.data : "", text.size,
                                     JSON_REJECT_DUPLICATES, &cause);
    if (!parsed)
        return error_set(error, -EBADMSG, "the message is not Varlink: %s at byte %d",
                         cause.text[0] ? cause.text : "out of memory", cause.position);
    if (!json_is_object(parsed))
        return error_set(error, -EBADMSG, "the message is not Varlink: it is no JSON object");

    const json_t *parameters = json_object_get(parsed, "parameters");
    if (parameters && !json_is_object(parameters) && !json_is_null(parameters))
        return error_set(error, -EBADMSG, "the message's \"parameters\" is no JSON object");
    *object = TAKE_POINTER(parsed);
    return 0;
}

int varlink_parse_call(struct bytes text, struct varlink_call *call, struct error *error)
{
    json_auto_t *message = NULL;
    const int result = parse_object(text, &message, error);
    if (result < 0)
        return result;

    const char *method = json_string_value(json_object_get(message, "method"));
    if (!method)
        return error_set(error, -EBADMSG, "the call has no \"method\"");
    json_t *parameters = json_object_get(message, "parameters");
    *call = (struct varlink_call){
        .message = json_incref(message),
        .method = method,
        .parameters = json_is_object(parameters) ? parameters : NULL,
        .is_oneway = json_is_true(json_object_get(message, "oneway")),
        .is_upgrade = json_is_true(json_object_get(message, "upgrade")),
    };
    return 0;
}

void varlink_call_release(struct varlink_call *call)
{
    json_decref(call->message);
    *call = (struct varlink_call){0};
}

static int explain_error(const char *name, const json_t *parameters, struct error *error)
{
    const char *message = varlink_get_text(parameters, "message");
    if (*message)
        return error_set(error, -EREMOTE, "%s", message);
    if (strcmp(name, VARLINK_INVALID_PARAMETER) == 0)
        return error_set(error, -EREMOTE, "the daemon does not accept the parameter \"%s\"",
                         varlink_get_text(parameters, "parameter"));
    if (strcmp(name, VARLINK_METHOD_NOT_FOUND) == 0)
        return error_set(error, -EREMOTE, "the daemon has no method %s: it may be an older one",
                         varlink_get_text(parameters, "method"));
    return error_set(error, -EREMOTE, "the peer answered %s: is it perftaped?", name);
}

int varlink_parse_reply(struct bytes text, json_t **parameters, struct error *error)
{
    json_auto_t *message = NULL;
    const int result = parse_object(text, &message, error);
    if (result < 0)
        return result;

    json_t *given = json_object_get(message, "parameters");
    if (json_object_get(message, "error"))
        return explain_error(varlink_get_text(message, "error"), given, error);
    json_t *kept = json_is_object(given) ? json_incref(given) : json_object();
    if (!kept)
        return error_no_memory(error);
    *parameters = kept;
    return 0;
}

static int append_text(const char *text, size_t size, void *context)
{
    struct buffer *out = context;
    buffer_put(out, text, size);
    return out->failed ? -1 : 0;
}

static void put_message(struct buffer *out, json_t *message)
{
    if (!message || json_dump_callback(message, append_text, out, JSON_COMPACT) < 0)
        out->failed = true;
    buffer_put_byte(out, 0);
    json_decref(message);
}

void varlink_put_call(struct buffer *out, const char *method, json_t *parameters, bool upgrade)
{
    put_message(out, json_pack("{ss sO* so*}", "method", method, "parameters", parameters,
                               "upgrade", upgrade ? json_true() : NULL));
}

void varlink_put_reply(struct buffer *out, json_t *parameters)
{
    put_message(out, json_pack("{sO}", "parameters", parameters));
}

void varlink_put_error(struct buffer *out, const char *name, const char *key, const char *text)
{
    json_auto_t *value = varlink_text(text);
    put_message(out, json_pack("{ss s{sO}}", "error", name, "parameters", key, value));
}

json_t *varlink_text(const char *text)
{
    if (!text)
        return NULL;
    CLEANUP(buffer_free) struct buffer valid = {0};
    escape_text(&valid, text, ESCAPE_UTF8);
    return valid.failed ? NULL : json_string(valid.data ? (const char *)valid.data : "");
}

const char *varlink_get_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t varlink_get_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

double varlink_get_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}
