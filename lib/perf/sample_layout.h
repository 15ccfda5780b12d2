/*
 * This is the one parser of the kernel's samples, for a live ring and for a perf.data alike. Where
 * the parts of an event's samples lie is worked out once, and used for each record.
 */
#pragma once

#include <linux/perf_event.h>

#include "lib/base/cursor.h"
#include "lib/format/sample.h"

#define PAYLOAD_THREAD_OFFSET 4

struct sample_layout {
    /* Offsets in the record; 0 for a part that it lacks. */
    uint8_t ip;
    uint8_t thread;
    uint8_t time;
    uint8_t address;
    uint8_t cpu;
    uint8_t period;
    uint8_t fixed_size; /* the parts that vary in size follow */

    bool has_payload;
    uint8_t cgroup_from_end; /* bytes from its place to the record's end; 0 if it cannot be found */
    bool has_extras;         /* any of those below */
    uint8_t member_words; /* of each member of a group that is read; 0 without PERF_SAMPLE_READ */
    uint8_t member_id;    /* the word of a member that has its id, or 0 */
    uint8_t group_words;  /* before the members; 0 if the event reads only itself */
    uint8_t branch_words; /* of each branch; 0 without PERF_SAMPLE_BRANCH_STACK */
    bool has_branch_index;
    uint8_t register_count;
    bool has_callchain;
    bool has_stack_dump;
};

/* What few samples hold. It points into the record. */
struct sample_extras {
    const void *members; /* each begins with its count */
    uint32_t member_count;
    struct cursor callchain; /* for sample_split_callchain */
    uint32_t abi;
    struct bytes registers;
    struct bytes stack;
};

/* Parts after the stack dump are passed over, so those that newer kernels add do no harm. */
struct sample_layout sample_layout_of(const struct perf_event_attr *attributes);

void sample_parse_extras(const struct sample_layout *layout, struct cursor *rest,
                         struct stored_sample *sample, struct sample_extras *extras);

/*
 * Sets the sample's stacks. They point into the chain, which must then be aligned and in this
 * machine's byte order, unless `scratch` has room for it.
 */
void sample_split_callchain(struct cursor chain, uint64_t *scratch, struct stored_sample *sample);

static inline uint64_t record_word(const struct perf_event_header *record, size_t offset)
{
    return load_integer((const uint8_t *)record + offset, 8, HOST_IS_BIG_ENDIAN);
}

static inline int32_t native_int32(const uint8_t *data)
{
    return (int32_t)load_integer(data, 4, HOST_IS_BIG_ENDIAN);
}

/* For a layout that has one. `record` includes its header. */
static inline uint64_t sample_cgroup(const struct sample_layout *layout, struct cursor record)
{
    cursor_take(&record, (uint64_t)record.left - layout->cgroup_from_end);
    return cursor_u64(&record);
}

static inline void sample_parse_payload(struct cursor *rest, struct stored_sample *sample)
{
    const uint32_t size = cursor_u32(rest);
    sample->payload = (struct bytes){cursor_take(rest, size), size};
}

/*
 * `record` includes its header. False if it is malformed. Parts that the layout lacks get
 * meaningless values, which costs less than a branch for each; `extras` is set only if it has some.
 */
static inline bool sample_parse(const struct sample_layout *layout, struct cursor record,
                                uint16_t misc, struct stored_sample *sample,
                                struct sample_extras *extras)
{
    if (record.left < layout->fixed_size)
        return false;
    const uint8_t *data = record.next;
    const bool big_endian = record.big_endian;
    const unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    const bool in_guest =
        mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER;
    sample->in_kernel = mode != PERF_RECORD_MISC_USER && mode != PERF_RECORD_MISC_CPUMODE_UNKNOWN;
    sample->ip = in_guest ? GUEST_ADDRESS : load_integer(data + layout->ip, 8, big_endian);
    sample->time = load_integer(data + layout->time, 8, big_endian);
    sample->address = load_integer(data + layout->address, 8, big_endian);
    sample->period = load_integer(data + layout->period, 8, big_endian);

    struct cursor rest = {data + layout->fixed_size, record.left - layout->fixed_size,
                          .big_endian = big_endian};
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

    sample->pid = sample->tid = NO_PID;
    if (layout->thread) {
        sample->pid = (int32_t)load_integer(data + layout->thread, 4, big_endian);
        sample->tid = (int32_t)load_integer(data + layout->thread + 4, 4, big_endian);
    } else if (layout->has_payload) {
        if (sample->payload.size < PAYLOAD_THREAD_OFFSET + 4)
            return false;
        sample->tid =
            (int32_t)load_integer(sample->payload.data + PAYLOAD_THREAD_OFFSET, 4, big_endian);
    }
    return true;
}
