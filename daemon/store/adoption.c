#include "daemon/store/adoption.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "daemon/config/config.h"
#include "daemon/directory.h"
#include "daemon/log.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"

/* A file that is being adopted. */
struct candidate {
    struct stored_file *file;
    int64_t named_wall;
    int64_t modified_wall;
    uint64_t complete_until;
    uint64_t keep_for;  /* or 0 */
    bool is_unreadable; /* it does not even say which boot it is from */
    bool lacks_start;
    bool lacks_end;
};

typedef ARRAY(struct candidate) candidate_list;

/* Takes the timebase and start of the segment at `offset`. -ESRCH if it is another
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
    result = strcmp(stream->recorder, recorder) == 0 ? 0 : -ESRCH;
    stream_free(stream);
    return result;
}

static bool read_end(int descriptor, struct file_contents *contents, uint64_t *keep_for)
{
    const off_t size = lseek(descriptor, 0, SEEK_END);
    struct block_header end;
    if (size < BLOCK_HEADER_SIZE ||
        block_read_header(descriptor, (uint64_t)size - BLOCK_HEADER_SIZE, &end) < 0 ||
        end.summary.type != BLOCK_FILE_END || end.summary.samples == UINT32_MAX ||
        end.summary.time_min > end.summary.time_max)
        return false;
    *keep_for = end.segment_tag == UINT32_MAX ? CONFIG_UNLIMITED : end.segment_tag * SECOND;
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

/* -ENODATA if it is a recording without a segment, and -EMEDIUMTYPE if it seems to be none. */
static int scan_contents(struct candidate *candidate, int descriptor, const char *recorder)
{
    struct file_contents *contents = &candidate->file->contents;
    const bool is_sealed = contents->state == FILE_SEALED;
    CLEANUP(recording_index_release) struct recording_index index = {0};
    const int result =
        recording_scan(descriptor, is_sealed ? SCAN_HEADERS : SCAN_PAYLOADS, &index, NULL);
    if (result < 0)
        return result == -EMEDIUMTYPE && begins_with_zeros(descriptor) ? -ENODATA : result;
    if (index.segments.count == 0)
        return -ENODATA;

    const struct segment_extent *first = index.segments.items,
                                *last = first + index.segments.count - 1;
    *contents = (struct file_contents){
        .state = contents->state, .size = is_sealed ? index.size : last->end, .reach = TIME_NEVER};
    ARRAY_FOR_EACH(segment, &index.segments) {
        contents->samples += segment->samples;
        contents->reach = MIN(contents->reach, segment->time_min);
        contents->until = MAX(contents->until, segment->ended);
    }
    candidate->complete_until = find_complete_until(descriptor, last);
    candidate->lacks_start = first->offset > RECORDING_HEADER_SIZE;
    candidate->lacks_end =
        is_sealed && !(index.is_finished && last->end + BLOCK_HEADER_SIZE == index.size);
    return read_origin(candidate->file, descriptor, first->offset, recorder);
}

static int inspect(struct candidate *candidate, const char *path, const char *recorder)
{
    struct stored_file *file = candidate->file;
    CLEANUP(close_descriptor)
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0)
        return -errno;
    if (file->contents.state != FILE_SEALED ||
        !read_end(descriptor, &file->contents, &candidate->keep_for) ||
        read_origin(file, descriptor, RECORDING_HEADER_SIZE, recorder) < 0)
        return scan_contents(candidate, descriptor, recorder);
    candidate->complete_until = file->contents.until;
    return 0;
}

/* It counts as finished, under the name that it has, so that nothing is ever written to it. */
static int take_as_unreadable(struct candidate *candidate, const char *path, off_t size,
                              int problem)
{
    struct stored_file *file = candidate->file;
    free(file->path);
    file->path = strdup(path);
    file->is_unrecognised = problem != -ENODATA && problem != -EPROTONOSUPPORT;
    file->timebase = (struct timebase){0};
    const uint64_t named = (uint64_t)candidate->named_wall;
    file->contents =
        (struct file_contents){FILE_SEALED, (uint64_t)size, .from = named, .reach = named};
    candidate->is_unreadable = candidate->lacks_start = candidate->lacks_end = true;
    return file->path ? 1 : -ENOMEM;
}

/* 1 if the file is to be adopted, and 0 if not. */
static int examine(struct candidate *candidate, const char *path, const char *recorder)
{
    struct stored_file *file = candidate->file;
    struct stat status = {.st_mtime = (time_t)(clock_read(CLOCK_REALTIME) / SECOND)};
    if (lstat(path, &status) < 0 && errno == ENOENT)
        return 0;
    candidate->modified_wall = (int64_t)status.st_mtime * (int64_t)SECOND + status.st_mtim.tv_nsec;
    const bool is_open = file->contents.state != FILE_SEALED;
    const int result = inspect(candidate, path, recorder);
    if (result == 0 && is_open)
        log_info("%s: adopting %s, which an earlier run left open", recorder, basename(path));
    if (result == 0 || result == -ENOMEM)
        return result < 0 ? result : 1;
    /* A crash came before anything reached it. The daemon-down gap covers its time. */
    if (result == -ENODATA && is_open && stored_file_delete(file, NULL) == 0)
        return 0;
    if (result == -ESRCH || file->number == 0) {
        log_warning("%s is no recording of '%s'; leaving it alone", path, recorder);
        return 0;
    }
    log_warning("%s cannot be read (%s); its time is a gap", path,
                result == -EPROTONOSUPPORT ? "a newer perftape wrote it"
                : result == -ENODATA || result == -EMEDIUMTYPE || result == -EBADMSG
                    ? "it is damaged"
                    : strerror(-result));
    return take_as_unreadable(candidate, path, status.st_size, result);
}

static int64_t wall_of(const struct stored_file *file, uint64_t time)
{
    return (int64_t)(time + (uint64_t)file->timebase.wall_offset);
}

static uint64_t time_of(const struct stored_file *file, int64_t wall)
{
    return wall > file->timebase.wall_offset ? (uint64_t)wall - (uint64_t)file->timebase.wall_offset
                                             : 0;
}

/* The next readable file's clock if its boot had begun by then; otherwise the previous file's. */
static struct timebase borrow_timebase(const candidate_list *all, const struct candidate *candidate)
{
    const struct candidate *next = candidate, *end = all->items + all->count;
    while (next < end && next->is_unreadable)
        next++;
    const struct timebase later =
        next < end ? next->file->timebase : timebase_now(candidate->file->root);
    if (candidate->named_wall > later.wall_offset - (int64_t)SECOND)
        return later;
    return candidate > all->items
               ? candidate[-1].file->timebase
               : (struct timebase){.wall_offset = candidate->named_wall - (int64_t)SECOND};
}

/* Stretches a damaged file's times over all that it may have held. Earlier files are done already.
 */
static void bound_lost_time(const candidate_list *all, struct candidate *candidate)
{
    struct stored_file *file = candidate->file;
    struct file_contents *contents = &file->contents;
    if (candidate->is_unreadable) {
        file->timebase = borrow_timebase(all, candidate);
        contents->from = contents->reach = contents->until = time_of(file, candidate->named_wall);
    }
    if (candidate->lacks_start) {
        const struct stored_file *previous = candidate > all->items ? candidate[-1].file : NULL;
        const uint64_t named = time_of(file, candidate->named_wall);
        const bool follows = previous &&
                             text_equal(previous->timebase.boot_id, file->timebase.boot_id) &&
                             previous->contents.until < named + SECOND;
        contents->from = follows ? previous->contents.until : named;
        contents->reach =
            candidate->is_unreadable ? contents->from : MIN(contents->reach, contents->from);
    }
    if (candidate->lacks_end) {
        const struct stored_file *next =
            candidate + 1 < all->items + all->count ? candidate[1].file : NULL;
        const int64_t until =
            next ? wall_of(next, next->contents.reach)
                 : MIN(candidate->modified_wall, (int64_t)clock_read(CLOCK_REALTIME));
        contents->until = MAX(MAX(contents->until, contents->from), time_of(file, until));
        candidate->complete_until = contents->until;
    }
}

/*
 * Gives the files of each earlier boot an age. All of one boot are dated by the wall clock as it
 * stood in that boot's last file, so steps of the clock within the boot do not reorder them.
 * Whatever the wall clock says, they ended before this boot began.
 */
static void date_other_boots(const stored_file_list *files)
{
    const struct timebase *later = NULL;
    for (size_t i = files->count; i-- > 0;) {
        struct stored_file *file = files->items[i];
        struct timebase *timebase = &file->timebase;
        if (later && strcmp(later->boot_id, timebase->boot_id) == 0)
            timebase->age_offset = later->age_offset;
        else if (!timebase_is_this_boot(timebase, file->root))
            timebase->age_offset =
                MIN(timebase->wall_offset - clock_wall_offset(0), -(int64_t)file->contents.until);
        later = timebase;
    }
}

static int add_candidate(struct root *root, const char *recorder, const char *name,
                         candidate_list *all, uint64_t *next_number)
{
    uint64_t number;
    struct candidate candidate = {0};
    const char *suffix = recording_parse_name(name, &number, &candidate.named_wall);
    const bool is_sealed = text_equal(suffix, RECORDING_SUFFIX);
    if (!is_sealed && !text_equal(suffix, RECORDING_OPEN_SUFFIX))
        return 0;
    *next_number = MAX(*next_number, number + 1);
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s/%.*s" RECORDING_SUFFIX, root->path, recorder,
             (int)(suffix - name), name);
    struct stored_file *file = candidate.file = stored_file_new(root, PLACE_FILE, path);
    if (!file)
        return -ENOMEM;
    file->number = number;
    file->contents.state = is_sealed ? FILE_SEALED : FILE_UNSEALED;
    const int result = examine(&candidate, stored_path(file, file->contents.state).text, recorder);
    if (result > 0 && ARRAY_PUSH(all, candidate))
        return 0;
    stored_file_drop(file);
    return result == 0 ? 0 : -ENOMEM;
}

int adoption_read_folder(struct root *root, const char *recorder, stored_file_list *files,
                         struct adoption *found, struct error *error)
{
    *found = (struct adoption){.next_number = 1, .keep_for = DEFAULT_KEEP_FOR};
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%s", root->path, recorder);
    CLEANUP(text_list_release) text_list names = {0};
    int result = directory_list(folder, "*", &names);
    if (result < 0)
        return result == -ENOENT ? 0 : error_set_errno(error, result, "cannot list %s", folder);
    if (!ARRAY_RESERVE(files, names.count))
        return error_no_memory(error);
    candidate_list all = {0};
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = add_candidate(root, recorder, names.items[i], &all, &found->next_number);
    const char *boot_id = "";
    ARRAY_FOR_EACH(candidate, &all) {
        bound_lost_time(&all, candidate);
        files->items[files->count++] = candidate->file;
        /* The streams of a reload overlap, so the last file need not be the last to end. */
        const bool is_same_boot = text_equal(boot_id, candidate->file->timebase.boot_id);
        found->recorded_until =
            MAX(candidate->complete_until, is_same_boot ? found->recorded_until : 0);
        boot_id = candidate->file->timebase.boot_id;
        found->keep_for = candidate->keep_for ? candidate->keep_for : found->keep_for;
    }
    ARRAY_FREE(&all);
    date_other_boots(files);
    return result < 0 ? error_no_memory(error) : 0;
}
