#include "daemon/store/holding.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/base/io.h"

#define NAME_PATTERN "##########-########T######Z"

struct holding *holding_new(struct root *root, enum holding_place place, const char *path)
{
    struct holding *holding = malloc(sizeof *holding);
    if (!holding)
        return NULL;
    *holding = (struct holding){.root = root, .place = place, .references = 1, .descriptor = -1};
    if (path && !(holding->path = strdup(path))) {
        free(holding);
        return NULL;
    }
    return holding;
}

struct holding *holding_hold(struct holding *holding)
{
    holding->references++;
    return holding;
}

void holding_drop(struct holding *holding)
{
    if (!holding || --holding->references > 0)
        return;
    if (holding->descriptor >= 0)
        close(holding->descriptor);
    holding->root->lingering_bytes -= holding->lingering_bytes;
    free(holding->path);
    free(holding);
}

struct holding_path holding_make_path(const struct root *root, const char *folder, uint64_t number,
                                      int64_t wall, const char *detail)
{
    const time_t seconds = (time_t)(MAX(wall, 0) / (int64_t)SECOND);
    struct tm utc = {0};
    char time[24];
    gmtime_r(&seconds, &utc);
    strftime(time, sizeof time, "%Y%m%dT%H%M%SZ", &utc);
    struct holding_path path;
    snprintf(path.text, sizeof path.text, "%s/%.100s/%010" PRIu64 "-%s%.200s" RECORDING_SUFFIX,
             root->path, folder, number, time, detail);
    return path;
}

const char *holding_parse_name(const char *name, uint64_t *number)
{
    const char *next = name;
    for (const char *wanted = NAME_PATTERN; *wanted; wanted++, next++)
        if (*wanted == '#' ? *next < '0' || *next > '9' : *next != *wanted)
            return NULL;
    *number = strtoull(name, NULL, 10);
    return next;
}

struct holding_path holding_path(const struct holding *holding, enum holding_state state)
{
    struct holding_path path;
    snprintf(path.text, sizeof path.text, "%s%s", holding->path,
             state == HOLDING_SEALED ? "" : &RECORDING_OPEN_SUFFIX[strlen(RECORDING_SUFFIX)]);
    return path;
}

const char *holding_describe(const struct holding *holding)
{
    return holding->path                    ? holding->path
           : holding->place == PLACE_MEMORY ? "the recording in memory"
                                            : "the temporary recording";
}

static int open_named(const struct holding *holding, enum holding_state state, int access)
{
    const int descriptor =
        open(holding_path(holding, state).text, access | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    return descriptor < 0 ? -errno : descriptor;
}

/* It is looked for in the order in which it moves, so a move meanwhile cannot hide it. */
int holding_open(struct holding *holding)
{
    int descriptor = -ENOENT;
    if (holding->path && holding->descriptor < 0 &&
        (descriptor = open_named(holding, HOLDING_OPEN, O_RDONLY)) == -ENOENT)
        descriptor = open_named(holding, HOLDING_SEALED, O_RDONLY);
    if (descriptor != -ENOENT || holding->descriptor < 0)
        return descriptor;
    descriptor = fcntl(holding->descriptor, F_DUPFD_CLOEXEC, 0);
    return descriptor < 0 ? -errno : descriptor;
}

/* The end repeats the contents, which spares the next start a scan. */
static int write_end(int descriptor, const struct holding_contents *contents)
{
    const struct block_summary summary = {.type = BLOCK_FILE_END,
                                          .samples = (uint32_t)MIN(contents->samples, UINT32_MAX),
                                          .time_min = contents->reach,
                                          .time_max = contents->until};
    CLEANUP(buffer_free) struct buffer end = {0};
    int result = block_append(&end, &summary, 0, 0, (struct bytes){0});
    if (result == 0 && (ftruncate(descriptor, (off_t)contents->size) < 0 ||
                        lseek(descriptor, (off_t)contents->size, SEEK_SET) < 0))
        result = -errno;
    return result < 0 ? result : io_write_all(descriptor, end.data, end.size);
}

int holding_seal(const struct holding *holding, struct error *error)
{
    const struct holding_path path = holding_path(holding, HOLDING_OPEN);
    CLEANUP(close_descriptor) int descriptor = open_named(holding, HOLDING_OPEN, O_WRONLY);
    int result = descriptor < 0 ? descriptor : write_end(descriptor, &holding->contents);
    if (result == 0 && fdatasync(descriptor) < 0)
        result = -errno;
    /* Either name will do after a power cut, so only the first has to be synced. */
    if (result == 0)
        result = root_sync_name(path.text);
    if (result == 0 && rename(path.text, holding->path) < 0)
        result = -errno;
    return result < 0 ? error_set_errno(error, result, "cannot finish %s", path.text) : 0;
}

int holding_delete(struct holding *holding, struct error *error)
{
    if (!holding->path)
        return 0;
    const enum holding_state state = holding->contents.state;
    const int descriptor = holding->references > 1 ? open_named(holding, state, O_RDONLY) : -1;
    if (descriptor >= 0) {
        holding->lingering_bytes = holding->contents.size;
        holding->root->lingering_bytes += holding->lingering_bytes;
        holding->descriptor = descriptor;
    }
    const struct holding_path path = holding_path(holding, state);
    return unlink(path.text) < 0 && errno != ENOENT
               ? error_set_errno(error, -errno, "cannot delete %s", path.text)
               : 0;
}

bool holding_is_missing(const struct holding *holding, enum holding_state state)
{
    return holding->path && access(holding_path(holding, state).text, F_OK) < 0 && errno == ENOENT;
}

int holding_read_origin(int descriptor, uint64_t offset, struct segment_start *start,
                        struct era *era, char **recorder)
{
    struct block_header header;
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct bytes encoded;
    struct stream *stream;
    int result = block_read_header(descriptor, offset, &header);
    if (result == 0)
        result = header.summary.type == BLOCK_SEGMENT
                     ? block_read_payload(descriptor, offset, &header, &payload)
                     : -EBADMSG;
    if (result == 0)
        result = segment_parse_start(buffer_bytes(&payload), start, &encoded);
    if (result != 0 || (result = stream_decode_origin(encoded, &stream)) < 0)
        return result;
    snprintf(era->boot_id, sizeof era->boot_id, "%s", stream->boot_id);
    era->wall_offset = start->wall_offset;
    if (recorder)
        *recorder = TAKE_POINTER(stream->recorder);
    stream_free(stream);
    return 0;
}

static int read_own_origin(struct holding *holding, int descriptor, uint64_t offset,
                           const char *recorder)
{
    struct segment_start start = {0};
    CLEANUP(free_pointer) char *writer = NULL;
    const int result = holding_read_origin(descriptor, offset, &start, &holding->era, &writer);
    holding->contents.from = start.time;
    return result < 0 ? result : writer && strcmp(writer, recorder) == 0 ? 0 : -EMEDIUMTYPE;
}

static bool read_end(int descriptor, struct holding_contents *contents)
{
    const off_t size = lseek(descriptor, 0, SEEK_END);
    struct block_header end;
    if (size < BLOCK_HEADER_SIZE ||
        block_read_header(descriptor, (uint64_t)size - BLOCK_HEADER_SIZE, &end) < 0 ||
        end.summary.type != BLOCK_FILE_END || end.summary.samples == UINT32_MAX ||
        end.summary.time_min > end.summary.time_max)
        return false;
    contents->size = (uint64_t)size;
    contents->samples = end.summary.samples;
    contents->reach = end.summary.time_min;
    contents->until = end.summary.time_max;
    return true;
}

/* A crash may have come between the flushes of two lanes. */
static uint64_t find_complete_until(int descriptor, const struct segment_extent *segment)
{
    if (segment->is_finished)
        return segment->ended;
    uint64_t flushed[BLOCK_MAX_LANES] = {0}, until = segment->ended;
    struct block_header header;
    for (uint64_t at = segment->offset; at < segment->end; at = block_end(at, &header)) {
        if (block_read_header(descriptor, at, &header) < 0)
            return segment->start.time;
        if (header.summary.type == BLOCK_SAMPLES && header.summary.lane < BLOCK_MAX_LANES)
            flushed[header.summary.lane] = header.summary.time_max;
    }
    for (size_t lane = 0; lane < BLOCK_MAX_LANES; lane++)
        until = flushed[lane] ? MIN(until, flushed[lane]) : until;
    return until;
}

/* A power cut can leave a file its length and none of its bytes. */
static bool begins_with_zeros(int descriptor)
{
    const uint8_t zeros[RECORDING_HEADER_SIZE] = {0};
    uint8_t first[sizeof zeros];
    return io_read_at(descriptor, first, sizeof first, 0) == 0 &&
           memcmp(first, zeros, sizeof zeros) == 0;
}

static int scan_contents(struct holding *holding, int descriptor, const char *recorder,
                         uint64_t *complete_until)
{
    struct holding_contents *contents = &holding->contents;
    const bool is_sealed = contents->state == HOLDING_SEALED;
    CLEANUP(recording_index_release) struct recording_index index = {0};
    const int result =
        recording_scan(descriptor, is_sealed ? SCAN_HEADERS : SCAN_PAYLOADS, &index, NULL);
    if (result < 0)
        return result == -EMEDIUMTYPE && !is_sealed && begins_with_zeros(descriptor) ? -ENODATA
                                                                                     : result;
    if (index.segments.count == 0)
        return is_sealed ? -EMEDIUMTYPE : -ENODATA;

    const struct segment_extent *last = &index.segments.items[index.segments.count - 1];
    *contents = (struct holding_contents){
        .state = contents->state, .size = is_sealed ? index.size : last->end, .reach = TIME_NEVER};
    ARRAY_FOR_EACH(segment, &index.segments) {
        contents->samples += segment->samples;
        contents->reach = MIN(contents->reach, segment->time_min);
        contents->until = MAX(contents->until, segment->ended);
    }
    *complete_until = find_complete_until(descriptor, last);
    return read_own_origin(holding, descriptor, index.segments.items[0].offset, recorder);
}

int holding_inspect(struct holding *holding, const char *recorder, uint64_t *complete_until,
                    struct error *error)
{
    struct holding_contents *contents = &holding->contents;
    CLEANUP(close_descriptor) int descriptor = open_named(holding, contents->state, O_RDONLY);
    int result = MIN(descriptor, 0);
    if (result == 0 && contents->state == HOLDING_SEALED && read_end(descriptor, contents) &&
        read_own_origin(holding, descriptor, RECORDING_HEADER_SIZE, recorder) == 0)
        *complete_until = contents->until;
    else if (result == 0)
        result = scan_contents(holding, descriptor, recorder, complete_until);
    const struct holding_path path = holding_path(holding, contents->state);
    if (result == -EMEDIUMTYPE)
        return error_set(error, result, "%s is no recording of '%s'", path.text, recorder);
    return result < 0 ? error_set_errno(error, result, "cannot read %s", path.text) : 0;
}
