#include "client/import/perf_sample.h"

#include <errno.h>

#include "lib/format/note.h"
#include "lib/format/sample.h"

enum {
    MAX_CPU = 65535,
    BRANCH_HAS_INDEX = 1 << 17,
    BRANCH_HAS_COUNTERS = 1 << 19,
    BEFORE_ID = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR,
    AFTER_ID = PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU,
    IN_TRAILER =
        PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | AFTER_ID | PERF_SAMPLE_IDENTIFIER,
    READ_TIMES = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
};

/* Each of these bits stands for eight bytes. */
static size_t size_of(uint64_t bits)
{
    return 8 * (size_t)__builtin_popcountll(bits);
}

/* perf makes all its events agree on where the id is, so the first one tells. 0 if it has none. */
static uint64_t peek_id(uint64_t sample_type, struct cursor body, bool is_trailer)
{
    const bool has_identifier = sample_type & PERF_SAMPLE_IDENTIFIER;
    if (!has_identifier && !(sample_type & PERF_SAMPLE_ID))
        return 0;
    const size_t inset =
        has_identifier ? 0 : size_of(sample_type & (is_trailer ? AFTER_ID : BEFORE_ID));
    cursor_take(&body, is_trailer ? (uint64_t)body.left - inset - 8 : inset);
    return cursor_u64(&body);
}

static int identify(const struct perf_header *header, struct cursor body, bool is_trailer,
                    struct perf_stamp *stamp)
{
    *stamp = (struct perf_stamp){.cpu = NO_CPU, .pid = NO_PID, .tid = NO_PID};
    if (header->attrs.count == 0)
        return -ENOENT;
    const struct perf_attr *first = header->attrs.items;
    if (is_trailer && !attr_has(first, ATTR_SAMPLE_ID_ALL))
        return 0;
    stamp->id = peek_id(first->sample_type, body, is_trailer);
    const struct perf_id *id = perf_header_find_id(header, stamp->id);
    if (!id)
        return stamp->id != 0 && header->attrs.count > 1 ? -ENOENT : 0;
    stamp->attr = id->attr;
    stamp->ring = id->ring;
    stamp->cpu = id->cpu;
    return 0;
}

static uint64_t read_if(struct cursor *in, uint64_t is_present)
{
    return is_present ? cursor_u64(in) : 0;
}

static void read_thread_and_time(struct cursor *in, uint64_t type, struct perf_stamp *stamp)
{
    if (type & PERF_SAMPLE_TID) {
        stamp->pid = (int32_t)cursor_u32(in);
        stamp->tid = (int32_t)cursor_u32(in);
    }
    stamp->time = read_if(in, type & PERF_SAMPLE_TIME);
    if (stamp->time > INT64_MAX)
        stamp->time = 0;
}

static void read_place(const struct perf_header *header, struct cursor *in, uint64_t type,
                       struct perf_stamp *stamp)
{
    cursor_take(in, size_of(type & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
    if (!(type & PERF_SAMPLE_CPU))
        return;
    const uint32_t cpu = cursor_u32(in);
    cursor_u32(in);
    stamp->cpu = cpu <= MAX_CPU ? (int32_t)cpu : NO_CPU;
    if (!header->knows_rings)
        stamp->ring = (uint16_t)cpu;
}

int perf_stamp_parse(const struct perf_header *header, struct cursor *body,
                     struct perf_stamp *stamp)
{
    const int result = identify(header, *body, true, stamp);
    if (result < 0 || !attr_has(header->attrs.items, ATTR_SAMPLE_ID_ALL))
        return result;
    const uint64_t type = header->attrs.items[stamp->attr].sample_type;
    struct cursor trailer = *body;
    *body = cursor_slice(&trailer, (uint64_t)trailer.left - size_of(type & IN_TRAILER));
    read_thread_and_time(&trailer, type, stamp);
    read_place(header, &trailer, type, stamp);
    const bool has_id = type & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER);
    stamp->is_synthesized = stamp->time == 0 && (type & PERF_SAMPLE_TIME || (has_id && !stamp->id));
    return trailer.failed ? -EBADMSG : 0;
}

static struct cursor slice_array(struct cursor *in, uint64_t count, size_t item_size)
{
    return cursor_slice(in, MIN(count, UINT32_MAX) * item_size);
}

static size_t read_item_size(uint64_t format)
{
    const uint64_t extras = PERF_FORMAT_ID | READ_FORMAT_LOST;
    return 8 + size_of(format & (format & PERF_FORMAT_GROUP ? extras : extras | READ_TIMES));
}

static struct cursor slice_reads(struct cursor *in, uint64_t format)
{
    uint64_t count = 1;
    if (format & PERF_FORMAT_GROUP) {
        count = cursor_u64(in);
        cursor_take(in, size_of(format & READ_TIMES));
    }
    return slice_array(in, count, read_item_size(format));
}

bool perf_sample_next_read(const struct perf_header *header, struct perf_sample *sample,
                           uint64_t *id, uint64_t *total)
{
    if (sample->reads.left == 0)
        return false;
    const uint64_t format = header->attrs.items[sample->stamp.attr].read_format;
    struct cursor item = cursor_slice(&sample->reads, read_item_size(format));
    *total = cursor_u64(&item);
    if (!(format & PERF_FORMAT_GROUP))
        cursor_take(&item, size_of(format & READ_TIMES));
    *id = read_if(&item, format & PERF_FORMAT_ID);
    return true;
}

static void skip_branches(struct cursor *in, uint64_t type)
{
    const uint64_t count = cursor_u64(in);
    read_if(in, type & BRANCH_HAS_INDEX);
    slice_array(in, count, type & BRANCH_HAS_COUNTERS ? 32 : 24);
}

/* A sample is kept without its stack, if this part of it is not understood. */
static void read_stack_dump(const struct perf_attr *attr, struct cursor in,
                            struct perf_sample *sample)
{
    if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
        skip_branches(&in, attr->branch_type);
    const uint64_t abi = cursor_u64(&in);
    const struct cursor registers = cursor_slice(&in, abi ? size_of(attr->user_registers) : 0);
    const struct cursor room = cursor_slice(&in, cursor_u64(&in));
    const uint64_t filled = read_if(&in, room.left);
    if (in.failed)
        return;
    sample->abi = abi;
    sample->registers = registers;
    sample->stack = (struct bytes){room.next, (size_t)MIN(filled, room.left)};
}

/* Nothing after the stack is carried over, so fields that newer kernels add do no harm. */
int perf_sample_parse(const struct perf_header *header, struct cursor body,
                      struct perf_sample *sample)
{
    *sample = (struct perf_sample){0};
    const int result = identify(header, body, false, &sample->stamp);
    if (result < 0)
        return result;
    const struct perf_attr *attr = &header->attrs.items[sample->stamp.attr];
    const uint64_t type = attr->sample_type;
    read_if(&body, type & PERF_SAMPLE_IDENTIFIER);
    sample->ip = read_if(&body, type & PERF_SAMPLE_IP);
    read_thread_and_time(&body, type, &sample->stamp);
    sample->address = read_if(&body, type & PERF_SAMPLE_ADDR);
    read_place(header, &body, type, &sample->stamp);
    sample->period = read_if(&body, type & PERF_SAMPLE_PERIOD);
    if (type & PERF_SAMPLE_READ)
        sample->reads = slice_reads(&body, attr->read_format);
    if (type & PERF_SAMPLE_CALLCHAIN)
        sample->callchain = slice_array(&body, cursor_u64(&body), 8);
    if (type & PERF_SAMPLE_RAW) {
        const struct cursor raw = cursor_slice(&body, cursor_u32(&body));
        sample->raw = (struct bytes){raw.next, raw.left};
    }
    if (perf_header_unwinder(header, attr))
        read_stack_dump(attr, body, sample);
    return body.failed ? -EBADMSG : 0;
}
