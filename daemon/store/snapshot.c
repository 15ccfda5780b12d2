#include "daemon/store/snapshot.h"

#include <errno.h>

#include "lib/base/io.h"

struct snapshot *snapshot_new(void)
{
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (snapshot)
        snapshot->descriptor = -1;
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    ARRAY_FOR_EACH(piece, &snapshot->pieces)
        holding_drop(piece->holding);
    ARRAY_FREE(&snapshot->pieces);
    buffer_free(&snapshot->own);
    close_descriptor(&snapshot->descriptor);
    free(snapshot);
}

static int add_piece(struct snapshot *snapshot, struct piece piece)
{
    if (piece.size == 0)
        return 0;
    snapshot->summary.bytes += piece.size;
    if (snapshot->pieces.count > 0) {
        struct piece *last = &snapshot->pieces.items[snapshot->pieces.count - 1];
        if (last->holding == piece.holding && last->offset + last->size == piece.offset) {
            last->size += piece.size;
            return 0;
        }
    }
    if (!ARRAY_PUSH(&snapshot->pieces, piece))
        return -ENOMEM;
    if (piece.holding)
        holding_hold(piece.holding);
    return 0;
}

int snapshot_add(struct snapshot *snapshot, struct holding *holding, uint64_t offset, uint64_t end)
{
    const struct piece own = {NULL, snapshot->own_used, snapshot->own.size - snapshot->own_used};
    snapshot->own_used = snapshot->own.size;
    const int result = add_piece(snapshot, own);
    return result < 0 ? result : add_piece(snapshot, (struct piece){holding, offset, end - offset});
}

void snapshot_summarise(struct snapshot_summary *summary, const struct segment_extent *segment)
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

const struct snapshot_summary *snapshot_summary(const struct snapshot *snapshot)
{
    return &snapshot->summary;
}

ssize_t snapshot_read(struct snapshot *snapshot, void *data, size_t capacity, struct error *error)
{
    if (snapshot->next_piece == snapshot->pieces.count)
        return 0;
    const struct piece *piece = &snapshot->pieces.items[snapshot->next_piece];
    const uint64_t offset = piece->offset + snapshot->done_of_piece;
    const size_t size = (size_t)MIN(capacity, piece->size - snapshot->done_of_piece);
    if (piece->holding) {
        if (snapshot->descriptor < 0)
            snapshot->descriptor = holding_open(piece->holding);
        const int result = snapshot->descriptor < 0
                               ? snapshot->descriptor
                               : io_read_at(snapshot->descriptor, data, size, offset);
        if (result < 0)
            return error_set_errno(error, result, "cannot read %s",
                                   holding_describe(piece->holding));
    } else {
        memcpy(data, snapshot->own.data + offset, size);
    }
    if ((snapshot->done_of_piece += size) == piece->size) {
        snapshot->next_piece++;
        snapshot->done_of_piece = 0;
        close_descriptor(&snapshot->descriptor);
    }
    return (ssize_t)size;
}
