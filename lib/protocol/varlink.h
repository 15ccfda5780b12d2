/* Varlink's messages: JSON objects, each ended by a NUL. See docs/protocol.md. */
#pragma once

#include <jansson.h>

#include "lib/base/buffer.h"
#include "lib/base/cleanup.h"
#include "lib/base/error.h"

#define VARLINK_MAX_CALL (64U << 10)
#define VARLINK_MAX_REPLY (16U << 20)

#define VARLINK_SERVICE "org.varlink.service"
#define VARLINK_INTERFACE "io.perftape"

#define VARLINK_INTERFACE_NOT_FOUND VARLINK_SERVICE ".InterfaceNotFound"
#define VARLINK_METHOD_NOT_FOUND VARLINK_SERVICE ".MethodNotFound"
#define VARLINK_INVALID_PARAMETER VARLINK_SERVICE ".InvalidParameter"
#define VARLINK_PERMISSION_DENIED VARLINK_INTERFACE ".PermissionDenied"
#define VARLINK_LIMIT_REACHED VARLINK_INTERFACE ".LimitReached"
#define VARLINK_FAILED VARLINK_INTERFACE ".Failed"

/* It owns `message`, which the rest points into. */
struct varlink_call {
    json_t *message;
    const char *method;
    json_t *parameters; /* NULL if there are none */
    bool is_oneway;
    bool is_upgrade;
};

/* `text` is without its NUL. */
int varlink_parse_call(struct bytes text, struct varlink_call *call, struct error *error);
void varlink_call_release(struct varlink_call *call);

/* Gives the parameters, which the caller releases; or -EREMOTE with the peer's own message. */
int varlink_parse_reply(struct bytes text, json_t **parameters, struct error *error);

/* Each appends one message, and borrows `parameters`. Check `out->failed`. */
void varlink_put_call(struct buffer *out, const char *method, json_t *parameters, bool upgrade);
void varlink_put_reply(struct buffer *out, json_t *parameters);
/* An error with one text parameter. */
void varlink_put_error(struct buffer *out, const char *name, const char *key, const char *text);

/* The description of an interface that the daemon serves, or NULL. */
const char *varlink_describe(const char *interface);

/* A JSON string of any bytes, which json_string would refuse. NULL without memory or text. */
json_t *varlink_text(const char *text);

/* A member of an object that a peer sent: "" or 0 if it is absent or of another type. */
const char *varlink_get_text(const json_t *object, const char *key);
int64_t varlink_get_integer(const json_t *object, const char *key);
double varlink_get_number(const json_t *object, const char *key);
