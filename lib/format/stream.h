/*
 * A stream is one run of one recorder with one set of events. Every segment repeats its stream's
 * description, which is why any segment can be read alone. Plain data that does not change once
 * recording starts, so threads may share it.
 */
#pragma once

#include "lib/format/event.h"

#define STREAM_MAX_EVENTS 8192
#define STREAM_LABEL_PREFIX "label."
#define MAX_STACK_ATTRIBUTE "max-stack"

/*
 * A segment declares its features in its description of the stream, so they travel with it into
 * fetches and pins. A reader ignores a compatible feature that it does not know. It refuses a
 * segment with an incompatible one that it does not know, since it would misread that segment.
 * Each feature is one bit; docs/format.md lists them.
 */
#define STREAM_FEATURE_TRIMMED (1U << 1) /* it holds only the samples of its window */
#define STREAM_KNOWN_INCOMPATIBLE_FEATURES STREAM_FEATURE_TRIMMED

struct attribute {
    char *key;
    char *value;
};

struct stream {
    uint64_t id;    /* random */
    char *recorder; /* no text here is NULL in a decoded stream */
    char *host_name;
    char *arch;
    char *kernel;
    char *boot_id;
    uint32_t cpu_count;  /* recorded when the stream began */
    uint32_t word_size;  /* 4 or 8 */
    uint32_t big_endian; /* the byte order of payloads */
    uint32_t compatible_features;
    uint32_t incompatible_features;
    ARRAY(struct event_description) events;
    ARRAY(struct attribute) attributes; /* labels, scope, formulas...: docs/format.md lists them */
};

/* An empty stream with a new id, for a host that the caller describes. NULL without memory. */
struct stream *stream_new(void);
/* The same, describing this host. */
int stream_new_local(const char *recorder, struct stream **stream, struct error *error);
void stream_free(struct stream *stream);

/* A zeroed event at the end, valid until the next is added. NULL without memory or at the limit. */
struct event_description *stream_add_event(struct stream *stream);

int stream_set_attribute(struct stream *stream, const char *key, const char *value);
/* NULL if it has none. */
const char *stream_attribute(const struct stream *stream, const char *key);

static inline bool stream_is_readable(const struct stream *stream)
{
    return !(stream->incompatible_features & ~STREAM_KNOWN_INCOMPATIBLE_FEATURES);
}

void stream_encode(const struct stream *stream, struct buffer *out);
/* -EBADMSG if it is malformed, and -EPROTONOSUPPORT if only a newer reader can read the segment. */
int stream_decode(struct bytes encoded, struct stream **stream, struct error *error);
/* Decodes only the stream's own members, which any version can: no attributes and no events. */
int stream_decode_origin(struct bytes encoded, struct stream **stream);
