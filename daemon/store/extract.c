#include "daemon/store/extract.h"

#include <errno.h>

#include "lib/base/io.h"

struct extract *extract_new(void)
{
    struct extract *extract = calloc(1, sizeof *extract);
    if (extract)
        extract->descriptor = -1;
    return extract;
}

void extract_free(struct extract *extract)
{
    if (!extract)
        return;
    ARRAY_FOR_EACH(piece, &extract->pieces)
        stored_file_drop(piece->file);
    ARRAY_FREE(&extract->pieces);
    buffer_free(&extract->own);
    close_descriptor(&extract->descriptor);
    free(extract);
}

static int add_piece(struct extract *extract, struct piece piece)
{
    if (piece.size == 0)
        return 0;
    extract->summary.bytes += piece.size;
    if (extract->pieces.count > 0) {
        struct piece *last = &extract->pieces.items[extract->pieces.count - 1];
        if (last->file == piece.file && last->offset + last->size == piece.offset) {
            last->size += piece.size;
            return 0;
        }
    }
    if (!ARRAY_PUSH(&extract->pieces, piece))
        return -ENOMEM;
    if (piece.file)
        stored_file_hold(piece.file);
    return 0;
}

int extract_add(struct extract *extract, struct stored_file *file, uint64_t offset, uint64_t end)
{
    const struct piece own = {NULL, extract->own_used, extract->own.size - extract->own_used};
    extract->own_used = extract->own.size;
    const int result = add_piece(extract, own);
    return result < 0 ? result : add_piece(extract, (struct piece){file, offset, end - offset});
}

void extract_summarise(struct extract_summary *summary, const struct segment_extent *segment)
{
    summary->samples += segment->samples;
    const uint64_t from = MAX(segment->start.time, segment->window_from);
    const uint64_t until = MIN(segment->ended, segment->window_until);
    if (from > until || segment->start.time == segment->ended)
        return;
    const int64_t from_wall = (int64_t)from + segment->start.wall_offset;
    if (!summary->until_wall || from_wall < summary->from_wall)
        summary->from_wall = from_wall;
    summary->until_wall = MAX(summary->until_wall, (int64_t)until + segment->start.wall_offset);
}

ssize_t extract_read(struct extract *extract, void *data, size_t capacity, struct error *error)
{
    if (extract->next_piece == extract->pieces.count)
        return 0;
    const struct piece *piece = &extract->pieces.items[extract->next_piece];
    const uint64_t offset = piece->offset + extract->done_of_piece;
    const size_t size = (size_t)MIN(capacity, piece->size - extract->done_of_piece);
    if (piece->file) {
        if (extract->descriptor < 0)
            extract->descriptor = stored_file_open(piece->file);
        const int result = extract->descriptor < 0
                               ? extract->descriptor
                               : io_read_at(extract->descriptor, data, size, offset);
        if (result < 0)
            return error_set_errno(error, result, "cannot read %s",
                                   stored_file_describe(piece->file));
    } else {
        memcpy(data, extract->own.data + offset, size);
    }
    if ((extract->done_of_piece += size) == piece->size) {
        extract->next_piece++;
        extract->done_of_piece = 0;
        close_descriptor(&extract->descriptor);
    }
    return (ssize_t)size;
}
