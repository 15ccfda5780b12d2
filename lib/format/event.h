/*
 * An event as a recording describes it: what was asked of the kernel, what each sample holds, and
 * the layout of its payload. Plain data, owned by its stream.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"
#include "lib/base/error.h"

#define EVENT_MAX_VALUES 256 /* of all the fields together */
#define EVENT_MAX_COUNTS 32
#define EVENT_TYPE_NONE INT32_MAX /* the `type` of what is no perf event */
#define FIELD_MAX_NUMBERS 16      /* a longer array is kept as bytes */

enum field_type {
    FIELD_UNSIGNED,
    FIELD_SIGNED,
    FIELD_POINTER,
    FIELD_TEXT,
};

/* Where a field's bytes are in the payload. */
enum field_place {
    FIELD_SCALAR,
    FIELD_ARRAY,
    FIELD_DATA_LOC, /* __data_loc: 16 bits of length above 16 of offset */
    FIELD_REL_LOC,  /* __rel_loc: the same, counted from the end of the field */
    FIELD_TAIL,     /* from its offset to the end of the payload */
};

/* What predicts a field. A role changes the size of a recording, never its contents. */
enum field_role {
    ROLE_BY_KEY,       /* the last sample with the same key */
    ROLE_BY_THREAD,    /* the last sample of the same thread */
    ROLE_KEY,          /* it is the key: a syscall's number, an interrupt's */
    ROLE_OTHER_THREAD, /* the key, and a thread: the one woken, say */
    ROLE_NEXT_THREAD,  /* the key, and the thread that runs next on this CPU */
    ROLE_THREAD_ID,    /* it is the sample's tid, and is not stored again */
};

struct field {
    char *name;
    uint32_t type;  /* enum field_type, of each element */
    uint32_t place; /* enum field_place */
    uint32_t role;  /* enum field_role */
    uint32_t offset;
    uint32_t size;
    uint32_t element_size; /* 1, 2, 4 or 8 */
    uint32_t first_value;  /* its place among a sample's values; set by event_add_field */
};

/* A number, sign-extended if its field is signed; or the bytes of a text or long array. */
union field_value {
    uint64_t number;
    const struct bytes *bytes; /* followed by a NUL */
};

enum event_flag {
    /* What each sample holds. */
    EVENT_HAS_TID = 1 << 0,
    EVENT_HAS_PID = 1 << 1,
    EVENT_HAS_IP = 1 << 2,
    EVENT_HAS_STACK = 1 << 3, /* implies an ip */
    EVENT_HAS_ADDRESS = 1 << 4,
    EVENT_HAS_PERIOD = 1 << 5,

    EVENT_IS_REFERENCE = 1 << 8,
    EVENT_IS_COUNTER = 1 << 9,   /* it has readings or counts, and no samples */
    EVENT_IS_UNWOUND = 1 << 10,  /* its user stacks follow as notes */
    EVENT_IS_BATCHED = 1 << 11,  /* samples enter the ring late, as PEBS's can */
    EVENT_IS_STAND_IN = 1 << 12, /* the thinned twin of the event with the same name */
    EVENT_EXCLUDES_USER = 1 << 13,
    EVENT_EXCLUDES_KERNEL = 1 << 14,
    EVENT_IS_CONTEXT = 1 << 16,      /* a counter of context.h */
    EVENT_IS_GAUGE = 1 << 17,        /* its readings are levels, which do not add up */
    EVENT_IS_OF_PROCESSES = 1 << 18, /* one of process_events.h */
};

struct event_description {
    char *name;     /* as in all output */
    char *spelling; /* as configured, with terms and modifiers; may be NULL */
    uint32_t flags; /* enum event_flag */

    /* From perf_event_attr. A reader looks none of these up on its own host. */
    uint32_t type;
    uint64_t config;
    uint64_t sample_type;
    uint64_t period;    /* every sample's weight, without EVENT_HAS_PERIOD */
    uint64_t frequency; /* 0 with a fixed period */

    uint64_t time_resolution; /* nanoseconds; 0 for an untimed event */

    /* With `:S`, each sample holds what the events from `first_counted` on counted since the last.
     */
    uint32_t first_counted;
    uint32_t counted;

    /* What one count stands for, as its PMU says: "6.103515625e-5" and "MiB". Either may be NULL.
     */
    char *scale;
    char *unit;

    char *tracepoint; /* "sched:sched_switch", whatever the name; NULL for other kinds */
    char *format;     /* the tracepoint's format file */
    ARRAY(struct field) fields;
    uint32_t value_count; /* set by event_add_field */
};

/* Frees what the description owns, not the struct. */
void event_release(struct event_description *event);

/* Checks the field, and appends a copy of it and its name. */
int event_add_field(struct event_description *event, const struct field *field,
                    struct error *error);

const struct field *event_find_field(const struct event_description *event, const char *name);

/* Whether periods are nanoseconds of CPU time: cpu-clock and task-clock. */
bool event_is_clock(const struct event_description *event);

/* Whether the field's one value is `bytes`. Otherwise it has a `number` for each element. */
static inline bool field_is_bytes(const struct field *field)
{
    return field->type == FIELD_TEXT || field->place > FIELD_ARRAY ||
           field->size > FIELD_MAX_NUMBERS * field->element_size;
}

/* The elements of any field that is not text, however it is kept. A scalar has one. */
size_t field_length(const struct field *field, const union field_value *values);
uint64_t field_element(const struct field *field, const union field_value *values, size_t index,
                       bool big_endian);

static inline const char *field_text(const struct field *field, const union field_value *values)
{
    return (const char *)values[field->first_value].bytes->data;
}
