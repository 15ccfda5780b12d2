#include "client/import/perf_file.h"

#include <errno.h>
#include <sys/stat.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/format/recording.h"

enum {
    WINDOW_SIZE = 256 << 10,
    MAX_SECTION_SIZE = 256 << 20,
    HEADER_SIZE_WITHOUT_FEATURES = 72,
    WALK_DAMAGED = 1,
};

struct walk {
    struct perf_file *file;
    perf_record_visitor *visit;
    void *context;
    struct perf_part part; /* what is left of it */
    struct buffer window;
    uint64_t window_offset;
    ZSTD_DStream *zstd;
    struct buffer inflated; /* a record may straddle compressed ones */
};

static struct perf_section read_section(struct cursor *in)
{
    const uint64_t offset = cursor_u64(in);
    return (struct perf_section){offset, cursor_u64(in)};
}

static bool holds(const struct perf_file *file, struct perf_section section)
{
    return section.offset <= file->size && section.size <= file->size - section.offset;
}

int perf_file_load(const struct perf_file *file, struct perf_section section,
                   struct buffer *contents, struct cursor *in)
{
    if (!holds(file, section) || section.size > MAX_SECTION_SIZE)
        return -EBADMSG;
    buffer_clear(contents);
    if (!buffer_reserve(contents, (size_t)section.size + 1))
        return -ENOMEM;
    contents->size = (size_t)section.size;
    *in = (struct cursor){contents->data, contents->size, .big_endian = file->big_endian};
    return io_read_at(file->descriptor, contents->data, contents->size, section.offset);
}

static bool has_feature(struct cursor bitmap, size_t word_size, unsigned feature)
{
    const size_t bits = word_size * 8;
    cursor_take(&bitmap, feature / bits * word_size);
    return cursor_fixed(&bitmap, word_size) >> feature % bits & 1;
}

static int find_features(struct perf_file *file, struct cursor bitmap, uint64_t table)
{
    /* The bitmap is of the writer's longs, whose size only the ever-present host name betrays. */
    const bool is_narrow =
        !has_feature(bitmap, 8, FEATURE_HOSTNAME) && has_feature(bitmap, 4, FEATURE_HOSTNAME);
    CLEANUP(buffer_free) struct buffer contents = {0};
    struct cursor in;
    const uint64_t size = MIN(file->size - table, PERF_FEATURE_BITS * PERF_SECTION_SIZE);
    const int result = perf_file_load(file, (struct perf_section){table, size}, &contents, &in);
    if (result < 0)
        return result;
    for (unsigned feature = 0; feature < PERF_FEATURE_BITS; feature++) {
        if (!has_feature(bitmap, is_narrow ? 4 : 8, feature))
            continue;
        const struct perf_section section = read_section(&in);
        if (in.failed || !holds(file, section))
            file->is_cut = true;
        else
            file->features[feature] = section;
    }
    return 0;
}

static int open_seekable(struct perf_file *file, struct cursor in, uint64_t header_size,
                         struct error *error)
{
    file->attr_size = cursor_u64(&in);
    file->attrs = read_section(&in);
    const struct perf_section data = read_section(&in);
    file->event_types = read_section(&in);
    if (in.failed || header_size < HEADER_SIZE_WITHOUT_FEATURES || data.offset > file->size ||
        !holds(file, file->attrs) || file->attr_size < PERF_ATTR_SIZE_VER0 + PERF_SECTION_SIZE)
        return error_set(error, -EBADMSG, "its header is damaged or cut short: copy it again");

    file->is_unfinished = data.size == 0;
    file->is_cut = !holds(file, data);
    const bool is_whole = !file->is_unfinished && !file->is_cut;
    const uint64_t end = is_whole ? data.offset + data.size : file->size;
    if (!ARRAY_PUSH(&file->parts, (struct perf_part){file->descriptor, data.offset, end}))
        return error_no_memory(error);
    const int result =
        is_whole && header_size >= PERF_FILE_HEADER_SIZE ? find_features(file, in, end) : 0;
    return result < 0 ? error_set_errno(error, result, "cannot read its header") : 0;
}

static int refuse(const struct perf_file *file, struct error *error)
{
    if (file->size == 0)
        return error_set(error, -EMEDIUMTYPE, "it is empty");
    struct recording_index index = {0};
    const bool is_ours = recording_scan(file->descriptor, SCAN_HEADERS, &index, NULL) == 0 &&
                         index.segments.count > 0;
    recording_index_release(&index);
    return error_set(error, -EMEDIUMTYPE, "%s",
                     is_ours ? "it is a recording already, which every command reads as it is"
                             : "it is no perf.data: give what 'perf record' wrote, unpacked");
}

int perf_file_open(struct perf_file *file, int descriptor, struct error *error)
{
    *file = (struct perf_file){.descriptor = descriptor};
    struct stat status;
    if (fstat(descriptor, &status) < 0)
        return error_set_errno(error, -errno, "cannot examine it");
    file->size = (uint64_t)status.st_size;
    uint8_t header[PERF_FILE_HEADER_SIZE];
    const size_t size = (size_t)MIN(file->size, sizeof header);
    const int result = io_read_at(descriptor, header, size, 0);
    if (result < 0)
        return error_set_errno(error, result, "cannot read it");
    if (size < PERF_PIPE_HEADER_SIZE)
        return refuse(file, error);

    /* The first version's magic is text, so the order shows in the header's own size. */
    file->big_endian = load_integer(header + 8, 8, false) > UINT32_MAX;
    struct cursor in = {header, size, .big_endian = file->big_endian};
    if (cursor_u64(&in) != PERF_FILE_MAGIC && memcmp(header, "PERFFILE", 8) != 0)
        return refuse(file, error);
    const uint64_t header_size = cursor_u64(&in);
    file->is_pipe = header_size == PERF_PIPE_HEADER_SIZE;
    if (!file->is_pipe)
        return open_seekable(file, in, header_size, error);
    const struct perf_part all = {descriptor, header_size, file->size};
    return ARRAY_PUSH(&file->parts, all) ? 0 : error_no_memory(error);
}

void perf_file_release(struct perf_file *file)
{
    ARRAY_FREE(&file->parts);
}

int perf_file_add_part(struct perf_file *file, int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) < 0)
        return -errno;
    const struct perf_part part = {descriptor, 0, (uint64_t)status.st_size};
    return ARRAY_PUSH(&file->parts, part) ? 0 : -ENOMEM;
}

/* Returns the record's size, which `in` need not hold, or 0 if no record can begin so. */
static size_t parse_record(struct cursor in, struct perf_record *record)
{
    struct cursor start = in;
    *record = (struct perf_record){.type = cursor_u32(&in)};
    record->misc = cursor_u16(&in);
    size_t size = cursor_u16(&in);
    if (record->type > RECORD_SIMPLEPERF)
        size |= (size_t)record->misc << 16;
    if (size < PERF_RECORD_HEADER_SIZE || size > MAX_SECTION_SIZE || record->type == 0 ||
        record->type > UINT16_MAX)
        return 0;
    record->whole = cursor_slice(&start, size);
    record->body = cursor_slice(&in, size - PERF_RECORD_HEADER_SIZE);
    return size;
}

static int visit_inflated(struct walk *walk)
{
    struct buffer *inflated = &walk->inflated;
    struct cursor in = {inflated->data, inflated->size, .big_endian = walk->file->big_endian};
    while (in.left >= PERF_RECORD_HEADER_SIZE) {
        struct perf_record record;
        const size_t size = parse_record(in, &record);
        if (size == 0)
            return WALK_DAMAGED;
        if (size > in.left)
            break;
        const int result = walk->visit(walk->context, &record);
        if (result < 0)
            return result;
        cursor_take(&in, size);
    }
    memmove(inflated->data, in.next, in.left);
    inflated->size = in.left;
    return 0;
}

static int inflate_record(struct walk *walk, struct perf_record *record)
{
    struct cursor body = record->body;
    if (record->type == RECORD_COMPRESSED2)
        body = cursor_slice(&record->body, cursor_u64(&record->body));
    if (body.failed)
        return WALK_DAMAGED;
    if (!walk->zstd && !(walk->zstd = ZSTD_createDStream()))
        return -ENOMEM;
    ZSTD_inBuffer in = {body.next, body.left, 0};
    for (bool is_full = true; is_full || in.pos < in.size;) {
        if (!buffer_reserve(&walk->inflated, WINDOW_SIZE))
            return -ENOMEM;
        ZSTD_outBuffer out = {walk->inflated.data + walk->inflated.size, WINDOW_SIZE, 0};
        const size_t code = ZSTD_decompressStream(walk->zstd, &out, &in);
        if (ZSTD_isError(code))
            return ZSTD_getErrorCode(code) == ZSTD_error_memory_allocation ? -ENOMEM : WALK_DAMAGED;
        walk->inflated.size += out.pos;
        is_full = out.pos == out.size;
        const int result = visit_inflated(walk);
        if (result != 0)
            return result;
    }
    return 0;
}

/* Gives a cursor over at least `size` bytes of what is left of the part. */
static int peek(struct walk *walk, size_t size, struct cursor *in)
{
    const struct perf_part *part = &walk->part;
    if (size > part->end - part->offset)
        return WALK_DAMAGED;
    if (part->offset + size > walk->window_offset + walk->window.size) {
        const size_t wanted = (size_t)MIN(part->end - part->offset, MAX(size, WINDOW_SIZE));
        buffer_clear(&walk->window);
        if (!buffer_reserve(&walk->window, wanted))
            return -ENOMEM;
        const int result = io_read_at(part->descriptor, walk->window.data, wanted, part->offset);
        if (result < 0)
            return result;
        walk->window.size = wanted;
        walk->window_offset = part->offset;
    }
    *in =
        (struct cursor){walk->window.data, walk->window.size, .big_endian = walk->file->big_endian};
    cursor_take(in, part->offset - walk->window_offset);
    return 0;
}

/* `perf record -o - >FILE 2>&1` leaves perf's parting words at the end. */
static bool is_closing_message(struct cursor in, uint64_t left)
{
    static const char message[] = "[ perf record: ";
    return in.left == left && left < 1024 && memmem(in.next, in.left, message, sizeof message - 1);
}

static int step(struct walk *walk)
{
    struct perf_part *part = &walk->part;
    struct cursor in;
    int result = peek(walk, PERF_RECORD_HEADER_SIZE, &in);
    if (result != 0)
        return result;
    struct perf_record record;
    const size_t size = parse_record(in, &record);
    if (size == 0 && is_closing_message(in, part->end - part->offset)) {
        part->offset = part->end;
        return 0;
    }
    if (size == 0)
        return WALK_DAMAGED;
    if (size > in.left) {
        if ((result = peek(walk, size, &in)) != 0)
            return result;
        parse_record(in, &record);
    }

    /* Old versions of simpleperf put the formats inside perf's type of record. */
    if (record.type == RECORD_TRACING_DATA && record.body.left > sizeof(uint64_t))
        record.type = RECORD_SIMPLEPERF_TRACING_DATA;
    struct cursor body = record.body;
    const uint64_t attached = record.type == RECORD_AUXTRACE       ? cursor_u64(&body)
                              : record.type == RECORD_TRACING_DATA ? cursor_u32(&body)
                                                                   : 0;
    const uint64_t end = part->offset + size;
    if (attached > part->end - end)
        return WALK_DAMAGED;
    record.attachment = (struct perf_part){part->descriptor, end, end + attached};
    if (record.type == RECORD_COMPRESSED || record.type == RECORD_COMPRESSED2)
        result = inflate_record(walk, &record);
    else
        result = walk->visit(walk->context, &record);
    if (result == 0)
        part->offset = end + attached;
    return result;
}

int perf_file_walk(struct perf_file *file, perf_record_visitor *visit, void *context)
{
    file->unreadable = 0;
    ARRAY_FOR_EACH(part, &file->parts) {
        struct walk walk = {.file = file, .visit = visit, .context = context, .part = *part};
        int result = 0;
        while (result == 0 && walk.part.offset < part->end)
            result = step(&walk);
        file->unreadable += result != 0 ? part->end - walk.part.offset : walk.inflated.size;
        ZSTD_freeDStream(walk.zstd);
        buffer_free(&walk.window);
        buffer_free(&walk.inflated);
        if (result < 0)
            return result;
    }
    return 0;
}
