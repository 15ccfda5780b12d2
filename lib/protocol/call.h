/* The daemon's methods, and a call's parameters as checked, plain data. */
#pragma once

#include "lib/protocol/instant.h"
#include "lib/protocol/varlink.h"

#define CALL_MAX_LIST 64
#define CALL_MAX_TEXT 4096
#define CALL_MAX_NAME 256 /* of a trigger, recorder or pin */
#define DURATION_UNSET UINT64_MAX

/* The codes of failures that a client gets as PermissionDenied and LimitReached. */
#define ERROR_DENIED (-EKEYREJECTED)
#define ERROR_LIMIT (-EUSERS)

enum method {
    METHOD_GET_INFO,
    METHOD_GET_INTERFACE_DESCRIPTION,
    METHOD_STATUS,
    METHOD_EVENTS,
    METHOD_LIST,
    METHOD_ROTATE,
    METHOD_FETCH,
    METHOD_START,
    METHOD_STOP,
    METHOD_RELOAD,
    METHOD_RECORD,
    METHOD_TRIGGER,
    METHOD_UNPIN,
    METHOD_COUNT,
};

struct call_list {
    const char *items[CALL_MAX_LIST];
    size_t count;
};

/* Texts point into the message. What was not given is NULL, empty, unset or DURATION_UNSET. */
struct call {
    enum method method;
    const char *interface;
    const char *pattern;
    const char *name;
    const char *id;
    const char *note;
    const char *scope;
    struct call_list recorders;
    struct call_list events;
    struct instant since;
    struct instant until;
    uint64_t before;
    uint64_t after;
    uint64_t duration;
    bool automatic;
    bool force;
};

/* A call without parameters. */
struct call call_of(enum method method);

/* "io.perftape.Status". */
/* Whether a recording follows its reply. */
bool method_transfers(enum method method);

/* Names an incident: random, so that the ids of different hosts do not collide. */
struct incident_id {
    char text[16];
};

struct incident_id incident_id_new(void);

/* On failure, appends the Varlink error that answers the call to `refusal`. */
int call_parse(const struct varlink_call *message, struct call *call, struct buffer *refusal);

/* Appends the call. Fails on a parameter that the daemon would refuse for its size. */
int call_put(struct buffer *out, const struct call *call, struct error *error);
