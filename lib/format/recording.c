#include "lib/format/recording.h"

#include <errno.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/cursor.h"
#include "lib/base/io.h"

enum {
    CHECKED_SIZE = RECORDING_HEADER_SIZE - sizeof(uint32_t),
    SEARCH_SIZE = 4096,
    KNOWN_INCOMPATIBLE_FEATURES = 0,
};

static const uint8_t magic[8] = RECORDING_MAGIC;

struct scan {
    int descriptor;
    enum scan_depth depth;
    struct recording_index index;
    struct buffer scratch;
    bool in_segment; /* the last segment can still take its next block */
    uint32_t segment_tag;
    uint64_t last_time;
    uint64_t window_from;
    uint64_t window_until;
};

const char *recording_parse_name(const char *name, uint64_t *number, int64_t *wall)
{
    const char *next = name;
    for (const char *wanted = "##########-########T######Z"; *wanted; wanted++, next++)
        if (*wanted == '#' ? *next < '0' || *next > '9' : *next != *wanted)
            return NULL;
    struct tm utc = {0};
    if (!strptime(strchr(name, '-'), "-%Y%m%dT%H%M%SZ", &utc) ||
        __builtin_mul_overflow(timegm(&utc), (int64_t)SECOND, wall) || *wall < 0)
        return NULL;
    *number = strtoull(name, NULL, 10);
    return next;
}

int recording_append_header(struct buffer *out)
{
    if (!buffer_reserve(out, RECORDING_HEADER_SIZE))
        return -ENOMEM;
    buffer_put(out, magic, sizeof magic);
    buffer_put_fixed(out, RECORDING_VERSION, 4);
    buffer_put_fixed(out, 0, 4); /* compatible features */
    buffer_put_fixed(out, 0, 4); /* incompatible features */
    buffer_put_fixed(out, XXH32(out->data + out->size - CHECKED_SIZE, CHECKED_SIZE, 0), 4);
    return 0;
}

int recording_append_window(struct buffer *out, uint64_t from, uint64_t until)
{
    const struct block_summary summary = {
        .type = BLOCK_WINDOW, .time_min = from, .time_max = until};
    return block_append(out, &summary, 0, 0, (struct bytes){0});
}

int recording_append_end(struct buffer *out)
{
    const struct block_summary summary = {.type = BLOCK_FILE_END, .time_min = TIME_NEVER};
    return block_append(out, &summary, 0, 0, (struct bytes){0});
}

/* Damage that touches the damage before it is one loss. */
static int add_damage(struct scan *scan, uint64_t offset, uint64_t end, uint64_t samples,
                      bool is_torn_tail)
{
    scan->in_segment = false;
    struct recording_index *index = &scan->index;
    if (index->damages.count > 0 && index->damages.items[index->damages.count - 1].end == offset) {
        struct damage *last = &index->damages.items[index->damages.count - 1];
        last->end = end;
        last->samples += samples;
        return 0;
    }
    const struct damage damage = {offset, end, samples, scan->last_time, TIME_NEVER, is_torn_tail};
    return ARRAY_PUSH(&index->damages, damage) ? 0 : -ENOMEM;
}

static int begin_segment(struct scan *scan, uint64_t offset, const struct block_header *header)
{
    struct segment_extent segment = {.offset = offset,
                                     .time_min = TIME_NEVER,
                                     .window_from = scan->window_from,
                                     .window_until = scan->window_until};
    int result = block_read_payload(scan->descriptor, offset, header, &scan->scratch);
    if (result == 0)
        result = segment_parse_start(buffer_bytes(&scan->scratch), &segment.start, NULL);
    if (result < 0)
        return result;
    segment.ended = segment.start.time;
    if (!ARRAY_PUSH(&scan->index.segments, segment))
        return -ENOMEM;
    if (scan->index.damages.count > 0) {
        struct damage *last = &scan->index.damages.items[scan->index.damages.count - 1];
        if (last->until == TIME_NEVER)
            last->until = MAX(segment.start.time, last->from);
    }
    scan->in_segment = true;
    scan->segment_tag = header->segment_tag;
    return 0;
}

static int extend_segment(struct scan *scan, uint64_t offset, const struct block_header *header)
{
    if (!scan->in_segment)
        return -EBADMSG;
    struct segment_extent *segment = &scan->index.segments.items[scan->index.segments.count - 1];
    if (header->segment_tag != scan->segment_tag || header->index != segment->blocks ||
        segment->blocks == SEGMENT_MAX_BLOCKS)
        return -EBADMSG;

    const struct block_summary *summary = &header->summary;
    segment->end = block_end(offset, header);
    segment->blocks++;
    segment->samples += summary->samples;
    segment->has_checkpoint |= summary->type == BLOCK_CHECKPOINT;
    if (summary->time_min <= summary->time_max) {
        segment->time_min = MIN(segment->time_min, summary->time_min);
        segment->time_max = MAX(segment->time_max, summary->time_max);
    }
    if (summary->type == BLOCK_SEGMENT_END) {
        segment->ended = summary->time_max;
        segment->is_finished = true;
        scan->in_segment = false;
    } else if (segment->time_max != TIME_NEVER) {
        segment->ended = MAX(segment->ended, segment->time_max);
    }
    scan->last_time = segment->ended;
    return 0;
}

/* -EBADMSG if the block is damaged or has lost those that it depends on. */
static int take_block(struct scan *scan, uint64_t offset, const struct block_header *header)
{
    const uint8_t type = header->summary.type;
    int result = 0;
    scan->index.is_finished = type == BLOCK_FILE_END;
    if (type == BLOCK_WINDOW) {
        scan->window_from = header->summary.time_min;
        scan->window_until = header->summary.time_max;
    }
    /* Index 0 marks a block between segments, even one of a type that we do not know. */
    if (type != BLOCK_SEGMENT && header->index == 0) {
        scan->in_segment = false;
        return 0;
    }
    if (type == BLOCK_SEGMENT)
        result = header->index == 0 ? begin_segment(scan, offset, header) : -EBADMSG;
    else if (scan->depth == SCAN_PAYLOADS)
        result = block_check_payload(scan->descriptor, offset, header, &scan->scratch);
    return result < 0 ? result : extend_segment(scan, offset, header);
}

/* Moves `offset` to the next undamaged block header, or to the end of the file. */
static int resynchronise(const struct scan *scan, uint64_t *offset)
{
    uint8_t data[SEARCH_SIZE];
    while (scan->index.size - *offset >= BLOCK_HEADER_SIZE) {
        const size_t size = (size_t)MIN(sizeof data, scan->index.size - *offset);
        const size_t starts = size - BLOCK_HEADER_SIZE + 1;
        const int result = io_read_at(scan->descriptor, data, size, *offset);
        if (result < 0)
            return result;
        struct block_header header;
        for (size_t at = 0; (at += block_find_marker(data + at, starts - at)) < starts; at++) {
            if (block_parse_header(data + at, &header) == 0) {
                *offset += at;
                return 0;
            }
        }
        *offset += starts;
    }
    *offset = scan->index.size;
    return 0;
}

static int scan_one(struct scan *scan, uint64_t *offset)
{
    const uint64_t start = *offset, size = scan->index.size;
    struct block_header header = {0};
    int result = size - start < BLOCK_HEADER_SIZE
                     ? -ENODATA
                     : block_read_header(scan->descriptor, start, &header);
    if (result == -ENODATA || (result == 0 && block_end(start, &header) > size)) {
        *offset = size;
        return add_damage(scan, start, size, header.summary.samples, !scan->index.is_finished);
    }
    if (result == 0) {
        *offset = block_end(start, &header);
        result = take_block(scan, start, &header);
    } else if (result == -EBADMSG) {
        ++*offset;
        const int searched = resynchronise(scan, offset);
        result = searched < 0 ? searched : result;
    }
    return result == -EBADMSG ? add_damage(scan, start, *offset, header.summary.samples, false)
                              : result;
}

static int check_features(const uint8_t *header, struct error *error)
{
    struct cursor in = cursor_over(header + sizeof magic, CHECKED_SIZE - sizeof magic);
    const uint32_t version = cursor_u32(&in);
    cursor_u32(&in);
    if (version == RECORDING_VERSION && !(cursor_u32(&in) & ~KNOWN_INCOMPATIBLE_FEATURES))
        return 0;
    return error_set(error, -EPROTONOSUPPORT,
                     "it was written by a newer perftape (format %u): upgrade this one to read it",
                     version);
}

static int refuse_foreign(const uint8_t *header, struct error *error)
{
    if (memcmp(header, "PERFILE2", 8) == 0 || memcmp(header, "2ELIFREP", 8) == 0)
        return error_set(
            error, -EMEDIUMTYPE,
            "it is a perf.data file, not a recording: convert it with 'perftape import'");
    return error_set(error, -EMEDIUMTYPE,
                     "it is not a perftape recording: name a .ptape file or a directory of them");
}

/* Sets `offset` to the first block. A damaged header does not hide the blocks behind it. */
static int scan_header(struct scan *scan, uint64_t *offset, struct error *error)
{
    uint8_t header[RECORDING_HEADER_SIZE] = {0};
    const size_t size = (size_t)MIN(sizeof header, scan->index.size);
    int result = io_read_at(scan->descriptor, header, size, 0);
    if (result < 0)
        return result;
    *offset = size;
    const bool has_magic = memcmp(header, magic, MIN(size, sizeof magic)) == 0;
    if (size < sizeof header)
        return has_magic ? add_damage(scan, 0, size, 0, true) : refuse_foreign(header, error);
    if (has_magic &&
        load_integer(header + CHECKED_SIZE, 4, false) == XXH32(header, CHECKED_SIZE, 0))
        return check_features(header, error);

    /* A lost first page reads as zeros. */
    struct block_header first;
    const bool is_zeroed = load_integer(header, sizeof magic, false) == 0;
    if (is_zeroed && (result = resynchronise(scan, offset)) < 0)
        return result;
    if (!has_magic && block_read_header(scan->descriptor, *offset, &first) < 0)
        return refuse_foreign(header, error);
    return add_damage(scan, 0, *offset, 0, false);
}

int recording_scan(int descriptor, enum scan_depth depth, struct recording_index *index,
                   struct error *error)
{
    struct stat status;
    if (fstat(descriptor, &status) < 0)
        return error_set_errno(error, -errno, "cannot read it");
    if (!S_ISREG(status.st_mode))
        return error_set(error, -EMEDIUMTYPE, "it is not a regular file: save the recording first");

    struct scan scan = {.descriptor = descriptor,
                        .depth = depth,
                        .index.size = (uint64_t)status.st_size,
                        .window_until = TIME_NEVER};
    uint64_t offset = 0;
    int result = scan_header(&scan, &offset, error);
    while (result == 0 && offset < scan.index.size)
        result = scan_one(&scan, &offset);
    buffer_free(&scan.scratch);
    if (result == 0) {
        *index = scan.index;
        return 0;
    }
    recording_index_release(&scan.index);
    const bool is_explained = result == -EMEDIUMTYPE || result == -EPROTONOSUPPORT;
    return is_explained ? result : error_set_errno(error, result, "cannot read it");
}

void recording_index_release(struct recording_index *index)
{
    ARRAY_FREE(&index->segments);
    ARRAY_FREE(&index->damages);
}
