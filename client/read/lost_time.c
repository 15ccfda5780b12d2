#include "client/read/lost_time.h"

#include <sys/stat.h>

#include "lib/base/clock.h"

static bool is_beside(const struct catalog_entry *entry, const struct input_file *file)
{
    const ptrdiff_t folder = basename(file->path) - file->path;
    return basename(entry->file->path) - entry->file->path == folder &&
           strncmp(entry->file->path, file->path, (size_t)folder) == 0;
}

static uint64_t time_of(const struct catalog_entry *entry, int64_t wall)
{
    const int64_t offset = entry->extent.start.wall_offset;
    return wall > offset ? (uint64_t)wall - (uint64_t)offset : 0;
}

/* When the next file begins, or else when this one was last changed. */
static int64_t find_end(const struct input_file *file, const struct catalog_entry *after)
{
    if (after) {
        const struct segment_extent *next = &after->extent;
        return (int64_t)(MIN(next->start.time, next->time_min) + (uint64_t)next->start.wall_offset);
    }
    struct stat status;
    return lstat(file->path, &status) < 0
               ? 0
               : (int64_t)((uint64_t)status.st_mtime * SECOND + (uint64_t)status.st_mtim.tv_nsec);
}

/* The entries from `first` up to `end` are the file's own. */
static void bound_file(const struct segment_catalog *catalog, const struct input_file *file,
                       int64_t named_wall, size_t first, size_t end)
{
    struct catalog_entry *entries = catalog->entries.items;
    struct catalog_entry *last =
        end > 0 && is_beside(&entries[end - 1], file) ? &entries[end - 1] : NULL;
    struct catalog_entry *after =
        end < catalog->entries.count && is_beside(&entries[end], file) ? &entries[end] : NULL;
    const bool is_all_lost = first == end;
    if (last && (is_all_lost || (last->lost_after.until && !last->is_too_new))) {
        const uint64_t from = last->extent.ended;
        last->lost_after = (struct interval){from, MAX(from, time_of(last, find_end(file, after)))};
        last->is_too_new |= file->is_too_new;
    }
    struct catalog_entry *next = !is_all_lost ? &entries[first] : last ? NULL : after;
    if (next && (is_all_lost || next->lost_before.until)) {
        const uint64_t until = next->extent.start.time;
        const uint64_t from = next->lost_before.until ? next->lost_before.from : until;
        next->lost_before = (struct interval){MIN(from, time_of(next, named_wall)), until};
        next->is_too_new |= file->is_too_new;
    }
}

void lost_time_bound(struct segment_catalog *catalog)
{
    size_t end = 0;
    ARRAY_FOR_EACH(file, &catalog->inputs->files) {
        const size_t first = end;
        while (end < catalog->entries.count && catalog->entries.items[end].file == file)
            end++;
        uint64_t number;
        int64_t wall;
        const bool is_selected = end > first || file->segments == 0;
        if (file->problems.count > 0 && is_selected &&
            recording_parse_name(basename(file->path), &number, &wall) && number > 0)
            bound_file(catalog, file, wall, first, end);
    }
}
