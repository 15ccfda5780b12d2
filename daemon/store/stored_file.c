#include "daemon/store/stored_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "lib/base/clock.h"
#include "lib/base/io.h"

#define NAME_PATTERN "##########-########T######Z"

struct timebase timebase_now(const struct root *root)
{
    struct timebase timebase = {.wall_offset = clock_wall_offset(0)};
    memcpy(timebase.boot_id, root->boot_id, sizeof timebase.boot_id);
    return timebase;
}

struct stored_file *stored_file_new(struct root *root, enum file_place place, const char *path)
{
    struct stored_file *file = malloc(sizeof *file);
    if (!file)
        return NULL;
    *file = (struct stored_file){.root = root, .place = place, .references = 1, .descriptor = -1};
    if (path && !(file->path = strdup(path))) {
        free(file);
        return NULL;
    }
    return file;
}

struct stored_file *stored_file_hold(struct stored_file *file)
{
    file->references++;
    return file;
}

void stored_file_drop(struct stored_file *file)
{
    if (!file || --file->references > 0)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->root->lingering_bytes -= file->lingering_bytes;
    free(file->path);
    free(file);
}

struct stored_path stored_path_make(const struct root *root, const char *folder, uint64_t number,
                                    int64_t wall, const char *detail)
{
    const time_t seconds = (time_t)(MAX(wall, 0) / (int64_t)SECOND);
    struct tm utc = {0};
    char time[24];
    gmtime_r(&seconds, &utc);
    strftime(time, sizeof time, "%Y%m%dT%H%M%SZ", &utc);
    struct stored_path path;
    snprintf(path.text, sizeof path.text, "%s/%.100s/%010" PRIu64 "-%s%.200s" RECORDING_SUFFIX,
             root->path, folder, number, time, detail);
    return path;
}

const char *stored_path_parse_name(const char *name, uint64_t *number)
{
    const char *next = name;
    for (const char *wanted = NAME_PATTERN; *wanted; wanted++, next++)
        if (*wanted == '#' ? *next < '0' || *next > '9' : *next != *wanted)
            return NULL;
    *number = strtoull(name, NULL, 10);
    return next;
}

struct stored_path stored_path(const struct stored_file *file, enum file_state state)
{
    struct stored_path path;
    snprintf(path.text, sizeof path.text, "%s%s", file->path,
             state == FILE_SEALED ? "" : &RECORDING_OPEN_SUFFIX[strlen(RECORDING_SUFFIX)]);
    return path;
}

const char *stored_file_describe(const struct stored_file *file)
{
    return file->path                    ? file->path
           : file->place == PLACE_MEMORY ? "the recording in memory"
                                         : "the temporary recording";
}

static int open_named(const struct stored_file *file, enum file_state state, int access)
{
    const int descriptor =
        open(stored_path(file, state).text, access | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    return descriptor < 0 ? -errno : descriptor;
}

/*
 * A file goes from its open name to its final name, and perhaps on to a descriptor alone. Trying
 * them in that order finds it even if the writer moves it on meanwhile.
 */
int stored_file_open(struct stored_file *file)
{
    int descriptor = -ENOENT;
    if (file->path && file->descriptor < 0 &&
        (descriptor = open_named(file, FILE_OPEN, O_RDONLY)) == -ENOENT)
        descriptor = open_named(file, FILE_SEALED, O_RDONLY);
    if (descriptor != -ENOENT || file->descriptor < 0)
        return descriptor;
    descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    return descriptor < 0 ? -errno : descriptor;
}

static int create_nameless(struct stored_file *file, struct error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/.record-XXXXXX", file->root->path);
    file->descriptor = file->place == PLACE_MEMORY ? memfd_create("perftape-flight", MFD_CLOEXEC)
                                                   : mkostemp(path, O_CLOEXEC);
    const bool has_failed =
        file->descriptor < 0 || (file->place == PLACE_TEMPORARY && unlink(path) < 0);
    const int result = has_failed ? -errno : stored_file_open(file);
    return result < 0 ? error_set_errno(error, result, "cannot make room for a recording") : result;
}

int stored_file_create(struct stored_file *file, struct error *error)
{
    CLEANUP(buffer_free) struct buffer header = {0};
    if (recording_append_header(&header) < 0)
        return error_no_memory(error);
    CLEANUP(close_descriptor)
    int descriptor = file->path
                         ? root_create_file(file->root, stored_path(file, FILE_OPEN).text, error)
                         : create_nameless(file, error);
    const int result = descriptor < 0 ? 0 : io_write_all(descriptor, header.data, header.size);
    if (result == 0)
        return take_descriptor(&descriptor);
    stored_file_delete(file, NULL);
    return error_set_errno(error, result, "cannot begin %s", stored_file_describe(file));
}

/* The end sums up the contents, so that the next start need not scan the file. */
static int write_end(int descriptor, const struct file_contents *contents)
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

int stored_file_seal(const struct stored_file *file, struct error *error)
{
    const struct stored_path path = stored_path(file, FILE_OPEN);
    CLEANUP(close_descriptor) int descriptor = open_named(file, FILE_OPEN, O_WRONLY);
    int result = descriptor < 0 ? descriptor : write_end(descriptor, &file->contents);
    if (result == 0 && fdatasync(descriptor) < 0)
        result = -errno;
    /* The next start adopts the file under either name, so the rename need not be synced. */
    if (result == 0)
        result = root_sync_name(path.text);
    if (result == 0 && rename(path.text, file->path) < 0)
        result = -errno;
    return result < 0 ? error_set_errno(error, result, "cannot finish %s", path.text) : 0;
}

int stored_file_delete(struct stored_file *file, struct error *error)
{
    if (!file->path)
        return 0;
    const enum file_state state = file->contents.state;
    const int descriptor = file->references > 1 ? open_named(file, state, O_RDONLY) : -1;
    if (descriptor >= 0) {
        file->lingering_bytes = file->contents.size;
        file->root->lingering_bytes += file->lingering_bytes;
        file->descriptor = descriptor;
    }
    const struct stored_path path = stored_path(file, state);
    return unlink(path.text) < 0 && errno != ENOENT
               ? error_set_errno(error, -errno, "cannot delete %s", path.text)
               : 0;
}

bool stored_file_is_missing(const struct stored_file *file, enum file_state state)
{
    return file->path && access(stored_path(file, state).text, F_OK) < 0 && errno == ENOENT;
}

/* Takes the timebase and start of the segment at `offset`. -EMEDIUMTYPE if it is another
 * recorder's. */
static int read_origin(struct stored_file *file, int descriptor, uint64_t offset,
                       const char *recorder)
{
    struct block_header header;
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct segment_start start;
    struct bytes encoded;
    struct stream *stream;
    int result = block_read_header(descriptor, offset, &header);
    if (result == 0)
        result = header.summary.type == BLOCK_SEGMENT
                     ? block_read_payload(descriptor, offset, &header, &payload)
                     : -EBADMSG;
    if (result == 0)
        result = segment_parse_start(buffer_bytes(&payload), &start, &encoded);
    if (result != 0 || (result = stream_decode_origin(encoded, &stream)) < 0)
        return result;
    snprintf(file->timebase.boot_id, sizeof file->timebase.boot_id, "%s", stream->boot_id);
    file->timebase.wall_offset = start.wall_offset;
    file->contents.from = start.time;
    result = strcmp(stream->recorder, recorder) == 0 ? 0 : -EMEDIUMTYPE;
    stream_free(stream);
    return result;
}

static bool read_end(int descriptor, struct file_contents *contents)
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

/* After a crash, a segment is complete only up to the earliest of its lanes' last flushes. */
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

static int scan_contents(struct stored_file *file, int descriptor, const char *recorder,
                         uint64_t *complete_until)
{
    struct file_contents *contents = &file->contents;
    const bool is_sealed = contents->state == FILE_SEALED;
    CLEANUP(recording_index_release) struct recording_index index = {0};
    const int result =
        recording_scan(descriptor, is_sealed ? SCAN_HEADERS : SCAN_PAYLOADS, &index, NULL);
    if (result < 0)
        return result == -EMEDIUMTYPE && !is_sealed && begins_with_zeros(descriptor) ? -ENODATA
                                                                                     : result;
    if (index.segments.count == 0)
        return is_sealed ? -EMEDIUMTYPE : -ENODATA;

    const struct segment_extent *last = &index.segments.items[index.segments.count - 1];
    *contents = (struct file_contents){
        .state = contents->state, .size = is_sealed ? index.size : last->end, .reach = TIME_NEVER};
    ARRAY_FOR_EACH(segment, &index.segments) {
        contents->samples += segment->samples;
        contents->reach = MIN(contents->reach, segment->time_min);
        contents->until = MAX(contents->until, segment->ended);
    }
    *complete_until = find_complete_until(descriptor, last);
    return read_origin(file, descriptor, index.segments.items[0].offset, recorder);
}

int stored_file_inspect(struct stored_file *file, const char *recorder, uint64_t *complete_until,
                        struct error *error)
{
    struct file_contents *contents = &file->contents;
    CLEANUP(close_descriptor) int descriptor = open_named(file, contents->state, O_RDONLY);
    int result = MIN(descriptor, 0);
    if (result == 0 && contents->state == FILE_SEALED && read_end(descriptor, contents) &&
        read_origin(file, descriptor, RECORDING_HEADER_SIZE, recorder) == 0)
        *complete_until = contents->until;
    else if (result == 0)
        result = scan_contents(file, descriptor, recorder, complete_until);
    const struct stored_path path = stored_path(file, contents->state);
    if (result == -EMEDIUMTYPE)
        return error_set(error, result, "%s is no recording of '%s'", path.text, recorder);
    return result < 0 ? error_set_errno(error, result, "cannot read %s", path.text) : 0;
}
