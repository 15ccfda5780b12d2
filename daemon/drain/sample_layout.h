/* Where the parts of one event's sample records are: worked out once, and used for each record. */
#pragma once

#include <linux/perf_event.h>

#include "lib/base/cursor.h"
#include "lib/format/sample.h"

/* Every sample begins with its header and its event's id. */
#define SAMPLE_MIN_SIZE 16
#define PAYLOAD_THREAD_OFFSET 4

struct sample_layout {
    /* Offsets in the record; 0 for a part that it lacks. */
    uint8_t ip;
    uint8_t thread;
    uint8_t time;
    uint8_t address;
    uint8_t period;
    uint8_t fixed_size; /* the parts that vary in size follow */

    bool has_payload;
    bool has_cgroup;      /* as the record's last word */
    bool has_extras;      /* any of those below */
    uint8_t member_words; /* of each member of a group that is read; 0 without PERF_SAMPLE_READ */
    uint8_t register_count;
    bool has_callchain;
    bool has_stack_dump;
};

/* What few samples hold. It points into the record. */
struct sample_extras {
    const uint64_t *members; /* each begins with its count */
    uint32_t member_count;
    uint32_t abi;
    struct bytes registers;
    struct bytes stack;
};

/* -EINVAL if the attributes ask for a part that is not understood. */
int sample_layout_init(struct sample_layout *layout, const struct perf_event_attr *attributes);

void sample_parse_extras(const struct sample_layout *layout, struct cursor *rest,
                         struct stored_sample *sample, struct sample_extras *extras);

static inline uint64_t record_word(const struct perf_event_header *record, size_t offset)
{
    return load_integer((const uint8_t *)record + offset, 8, HOST_IS_BIG_ENDIAN);
}

static inline int32_t native_int32(const uint8_t *data)
{
    return (int32_t)load_integer(data, 4, HOST_IS_BIG_ENDIAN);
}

static inline void sample_parse_payload(struct cursor *rest, struct stored_sample *sample)
{
    const uint32_t size = cursor_u32(rest);
    sample->payload = (struct bytes){cursor_take(rest, size), size};
}

/*
 * False if the record is malformed. Parts that the layout lacks get meaningless values, which costs
 * less than a branch for each; `extras` is set only if it has some.
 */
static inline bool sample_parse(const struct sample_layout *layout,
                                const struct perf_event_header *record,
                                struct stored_sample *sample, struct sample_extras *extras)
{
    if (record->size < layout->fixed_size)
        return false;
    const uint8_t *data = (const uint8_t *)record;
    sample->ip = record_word(record, layout->ip);
    sample->time = record_word(record, layout->time);
    sample->address = record_word(record, layout->address);
    sample->period = record_word(record, layout->period);

    struct cursor rest =
        cursor_over_native(data + layout->fixed_size, record->size - layout->fixed_size);
    if (layout->has_extras) {
        /* A copy, so that the common path's cursor can stay in registers. */
        struct cursor copy = rest;
        sample_parse_extras(layout, &copy, sample, extras);
        rest.failed = copy.failed;
    } else if (layout->has_payload) {
        sample_parse_payload(&rest, sample);
    }
    if (rest.failed)
        return false;
    sample_set_mode(sample, record->misc);

    if (layout->thread) {
        sample->pid = native_int32(data + layout->thread);
        sample->tid = native_int32(data + layout->thread + 4);
    } else {
        if (!layout->has_payload || sample->payload.size < PAYLOAD_THREAD_OFFSET + 4)
            return false;
        sample->pid = NO_PID;
        sample->tid = native_int32(sample->payload.data + PAYLOAD_THREAD_OFFSET);
    }
    return true;
}
