#include "client/import/perf_sample.h"

#include <errno.h>

#include "lib/format/note.h"
#include "lib/format/sample.h"

enum {
    MAX_CPU = 65535,
    BEFORE_ID = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR,
    AFTER_ID = PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU,
    IN_TRAILER =
        PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | AFTER_ID | PERF_SAMPLE_IDENTIFIER,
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

static void set_time(struct perf_stamp *stamp, uint64_t time)
{
    stamp->time = time <= INT64_MAX ? time : 0;
}

static void set_cpu(const struct perf_header *header, struct perf_stamp *stamp, uint32_t cpu)
{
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
    if (type & PERF_SAMPLE_TID) {
        stamp->pid = (int32_t)cursor_u32(&trailer);
        stamp->tid = (int32_t)cursor_u32(&trailer);
    }
    if (type & PERF_SAMPLE_TIME)
        set_time(stamp, cursor_u64(&trailer));
    cursor_take(&trailer, size_of(type & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
    if (type & PERF_SAMPLE_CPU)
        set_cpu(header, stamp, cursor_u32(&trailer));
    const bool has_id = type & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER);
    stamp->is_synthesized = stamp->time == 0 && (type & PERF_SAMPLE_TIME || (has_id && !stamp->id));
    return trailer.failed ? -EBADMSG : 0;
}

bool perf_sample_read(const struct perf_file *file, const struct perf_header *header,
                      const struct perf_sample *sample, uint32_t index, uint64_t *id,
                      uint64_t *total)
{
    const struct sample_layout *layout = &header->attrs.items[sample->stamp.attr].layout;
    if (index >= sample->extras.member_count)
        return false;
    const uint8_t *member =
        (const uint8_t *)sample->extras.members + (size_t)index * layout->member_words * 8;
    *total = load_integer(member, 8, file->big_endian);
    *id = layout->member_id
              ? load_integer(member + (size_t)layout->member_id * 8, 8, file->big_endian)
              : 0;
    return true;
}

int perf_sample_parse(const struct perf_header *header, struct cursor whole, uint16_t misc,
                      struct perf_sample *sample)
{
    *sample = (struct perf_sample){0};
    struct perf_stamp *stamp = &sample->stamp;
    struct cursor body = whole;
    cursor_take(&body, PERF_RECORD_HEADER_SIZE);
    const int result = identify(header, body, false, stamp);
    if (result < 0)
        return result;
    const struct sample_layout *layout = &header->attrs.items[stamp->attr].layout;
    if (!sample_parse(layout, whole, misc, &sample->stored, &sample->extras))
        return -EBADMSG;
    set_time(stamp, layout->time ? sample->stored.time : 0);
    if (layout->cpu)
        set_cpu(header, stamp,
                (uint32_t)load_integer(whole.next + layout->cpu, 4, whole.big_endian));
    return 0;
}
