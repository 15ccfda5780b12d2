#include "daemon/store/stored_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "lib/base/clock.h"
#include "lib/base/io.h"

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

/*
 * The end sums up the contents, so that the next start need not scan the file. It also keeps
 * keep-for, which still applies if the recorder is no longer configured then.
 */
static int write_end(int descriptor, const struct file_contents *contents, uint64_t keep_for)
{
    const struct block_summary summary = {.type = BLOCK_FILE_END,
                                          .samples = (uint32_t)MIN(contents->samples, UINT32_MAX),
                                          .time_min = contents->reach,
                                          .time_max = contents->until};
    CLEANUP(buffer_free) struct buffer end = {0};
    const uint64_t keep_seconds = keep_for / SECOND + (keep_for % SECOND > 0);
    int result =
        block_append(&end, &summary, (uint32_t)MIN(keep_seconds, UINT32_MAX), 0, (struct bytes){0});
    if (result == 0 && (ftruncate(descriptor, (off_t)contents->size) < 0 ||
                        lseek(descriptor, (off_t)contents->size, SEEK_SET) < 0))
        result = -errno;
    return result < 0 ? result : io_write_all(descriptor, end.data, end.size);
}

int stored_file_seal(const struct stored_file *file, uint64_t keep_for, struct error *error)
{
    const struct stored_path path = stored_path(file, FILE_OPEN);
    CLEANUP(close_descriptor) int descriptor = open_named(file, FILE_OPEN, O_WRONLY);
    int result = descriptor < 0 ? descriptor : write_end(descriptor, &file->contents, keep_for);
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
    if (!file->path || file->is_unrecognised)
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
