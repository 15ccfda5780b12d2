/* Parses the keys of --sort KEY and --where KEY=GLOB, and finds their values in a sample. */
#pragma once

#include "client/read/sample.h"

#define KEY_MAX_NAME 128

enum key_kind {
    KEY_HOST,
    KEY_RECORDER,
    KEY_EVENT,
    KEY_ARCH,
    KEY_KERNEL,
    KEY_BOOT,
    KEY_UNIT,
    KEY_CONTAINER,
    KEY_POD,
    KEY_CGROUP,
    KEY_EXE,
    KEY_BUILD_ID,
    KEY_COMM,
    KEY_PID,
    KEY_TID,
    KEY_CPU,
    KEY_DSO,
    KEY_SYMBOL,
    KEY_LINE,
    KEY_SCRIPT,
    KEY_PARENT,
    KEY_PARENT_PID,
    KEY_COMMAND_LINE,
    KEY_RUNTIME,
    KEY_LABEL,
    KEY_FIELD,
    KEY_STATE, /* these two belong to a wait, and not to any sample */
    KEY_WAKER,
};

struct sample_key {
    enum key_kind kind;
    char name[KEY_MAX_NAME];  /* "comm", "label.role", "args[1]" */
    char field[KEY_MAX_NAME]; /* "args" */
    size_t element;
};

enum value_type {
    VALUE_NONE,
    VALUE_TEXT,
    VALUE_SIGNED,
    VALUE_UNSIGNED,
    VALUE_ADDRESS,
};

struct key_value {
    enum value_type type;
    bool is_lasting; /* of the text */
    const char *text;
    uint64_t number;
};

/* A field must be one that some of the events have. ERROR_USAGE lists the choices. */
int sample_key_parse(const char *text, size_t length, struct event *const *events,
                     size_t event_count, bool has_waits, struct sample_key *key,
                     struct error *error);

/* Whether all the samples of a stream have one value of it. */
static inline bool sample_key_is_of_origin(const struct sample_key *key)
{
    return key->kind == KEY_HOST || key->kind == KEY_ARCH || key->kind == KEY_KERNEL ||
           key->kind == KEY_BOOT || key->kind == KEY_LABEL;
}

static inline bool sample_key_is_of_cgroup(const struct sample_key *key)
{
    return key->kind == KEY_UNIT || key->kind == KEY_CONTAINER || key->kind == KEY_POD ||
           key->kind == KEY_CGROUP;
}

static inline bool sample_key_is_of_wait(const struct sample_key *key)
{
    return key->kind == KEY_STATE || key->kind == KEY_WAKER;
}

static inline struct key_value lasting_text(const char *text)
{
    return (struct key_value){text ? VALUE_TEXT : VALUE_NONE, true, text, 0};
}

/* The sample's innermost frame; without a function if it has none. Fails only without memory. */
int sample_leaf(const struct sample *sample, struct frame *leaf);

/* Fails only without memory. */
int sample_key_value(const struct sample_key *key, const struct sample *sample,
                     struct key_value *value);

#define KEY_NUMBER_SIZE 24

/* The text, or the number written into `digits`; "" if there is no value. */
const char *key_value_text(const struct key_value *value, char digits[KEY_NUMBER_SIZE]);
