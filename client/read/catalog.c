#include "client/read/catalog.h"

#include <inttypes.h>

#include "client/cli/text.h"
#include "client/read/copies.h"
#include "client/read/filter.h"
#include "client/read/lost_time.h"
#include "lib/base/cleanup.h"

void segment_catalog_release(struct segment_catalog *catalog)
{
    origins_release(&catalog->origins);
    ARRAY_FREE(&catalog->entries);
    ARRAY_FREE(&catalog->parts);
    ARRAY_FREE(&catalog->copies);
    dictionary_free(&catalog->other_recorders);
}

bool window_to_bounds(struct window window, int64_t wall_offset, struct bounds *bounds)
{
    bounds->min = window.since > wall_offset ? (uint64_t)window.since - (uint64_t)wall_offset : 0;
    bounds->max =
        window.until == INT64_MAX ? TIME_NEVER : (uint64_t)window.until - (uint64_t)wall_offset;
    return window.until >= wall_offset;
}

struct bounds catalog_entry_reach(const struct catalog_entry *entry)
{
    const struct segment_extent *extent = &entry->extent;
    struct bounds reach = {MIN(extent->start.time, extent->time_min),
                           MAX(MAX(extent->ended, extent->time_max), entry->lost_after.until)};
    if (entry->lost_before.until)
        reach.min = MIN(reach.min, entry->lost_before.from);
    return reach;
}

static int64_t wall_of(const struct segment_extent *extent, uint64_t time)
{
    return (int64_t)(time + (uint64_t)extent->start.wall_offset);
}

static int charge(struct segment_catalog *catalog)
{
    return budget_charge(catalog->budget, &catalog->charged,
                         catalog->origins.weight + ARRAY_WEIGHT(&catalog->entries) +
                             ARRAY_WEIGHT(&catalog->parts) + catalog->other_recorders.bytes_held);
}

/* Leaves the entry's `origin` NULL if its recorder is not selected. */
static int find_origin(struct segment_catalog *catalog, int descriptor, struct catalog_entry *entry)
{
    const uint64_t offset = entry->extent.offset;
    const struct origin **origin = &entry->origin;
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct block_header header;
    struct segment_start start;
    struct bytes encoded;
    int result;
    if ((result = block_read_header(descriptor, offset, &header)) < 0 ||
        (result = block_read_payload(descriptor, offset, &header, &payload)) < 0 ||
        (result = segment_parse_start(buffer_bytes(&payload), &start, &encoded)) < 0)
        return result;
    if ((*origin = origins_find(&catalog->origins, encoded)))
        return 0;
    struct stream *stream;
    if ((result = stream_decode(encoded, &stream, NULL)) == -EPROTONOSUPPORT)
        result = stream_decode_origin(encoded, &stream);
    if (result < 0)
        return result == -ENOMEM ? result : -EBADMSG;

    /* A trimmed segment belongs to the same origin as the whole ones of its stream. */
    if (stream_is_readable(stream) && stream->incompatible_features & STREAM_FEATURE_TRIMMED) {
        entry->is_trimmed = true;
        stream->incompatible_features &= ~STREAM_FEATURE_TRIMMED;
        buffer_clear(&payload);
        stream_encode(stream, &payload);
        encoded = buffer_bytes(&payload);
        if (payload.failed || (*origin = origins_find(&catalog->origins, encoded))) {
            stream_free(stream);
            return payload.failed ? -ENOMEM : 0;
        }
    }
    const struct word_list *wanted = &catalog->inputs->invocation->selection.recorders;
    if (wanted->count > 0 && *stream->recorder && !filter_lists_name(wanted, stream->recorder)) {
        result = dictionary_intern(&catalog->other_recorders, stream->recorder) ? 0 : -ENOMEM;
        stream_free(stream);
        return result;
    }
    *origin = origins_add(&catalog->origins, catalog->names, encoded, stream);
    return *origin ? 0 : -ENOMEM;
}

static int skip_newer_segment(struct segment_catalog *catalog, struct catalog_entry *entry)
{
    struct segment_extent *extent = &entry->extent;
    entry->is_too_new = true;
    entry->lost_after = (struct interval){extent->start.time, extent->ended};
    extent->end = extent->offset;
    extent->ended = extent->start.time;
    extent->samples = 0;
    return inputs_complain(
        catalog->inputs, entry->file,
        "it has segments that a newer perftape wrote: upgrade this one to read them");
}

static int add_segment(struct segment_catalog *catalog, struct input_file *file, int descriptor,
                       const struct segment_extent *extent)
{
    struct catalog_entry entry = {.file = file, .extent = *extent};
    int result = find_origin(catalog, descriptor, &entry);
    if (result == -ENOMEM)
        return result;
    if (result < 0)
        return inputs_complain(catalog->inputs, file,
                               "the segment at byte %" PRIu64 " and its %" PRIu64
                               " samples cannot be read: %s",
                               extent->offset, extent->samples,
                               result == -EBADMSG ? "it is malformed" : strerror(-result));
    if (entry.origin && !stream_is_readable(entry.origin->stream) &&
        (result = skip_newer_segment(catalog, &entry)) < 0)
        return result;
    file->segments++;
    file->samples += extent->samples;
    if (entry.origin && !ARRAY_PUSH(&catalog->entries, entry))
        return -ENOMEM;
    return charge(catalog);
}

/* `before` and `after` are the file's segments beside the damage, where it has any. */
static int name_damage(struct segment_catalog *catalog, struct input_file *file,
                       const struct damage *damage, struct catalog_entry *before,
                       struct catalog_entry *after)
{
    const bool utc = catalog->inputs->invocation->utc;
    CLEANUP(buffer_free) struct buffer text = {0};
    if (damage->is_torn_tail)
        buffer_printf(&text, "it is cut short after byte %" PRIu64 "; lost:", damage->offset);
    else
        buffer_printf(&text, "bytes %" PRIu64 " to %" PRIu64 " are damaged; lost:", damage->offset,
                      damage->end);
    if (damage->samples)
        buffer_printf(&text, " at least %s samples,", quantity_count(damage->samples).text);
    buffer_printf(&text, " whatever they held");
    if (before) {
        const uint64_t from = before->extent.ended;
        const bool is_bounded = after && after->origin->boot == before->origin->boot;
        const uint64_t least = MAX(from, before->lost_after.until);
        before->lost_after =
            (struct interval){from, is_bounded ? MAX(after->extent.start.time, least) : least};
        buffer_printf(&text, " from %s", text_time(wall_of(&before->extent, from), 3, utc).text);
    }
    if (after) {
        const uint64_t until = after->extent.start.time;
        if (!before)
            after->lost_before = (struct interval){until, until};
        buffer_printf(&text, " until %s", text_time(wall_of(&after->extent, until), 3, utc).text);
    }
    return text.failed ? -ENOMEM : inputs_complain(catalog->inputs, file, "%s", text.data);
}

static int name_damages(struct segment_catalog *catalog, struct input_file *file,
                        struct recording_index *index, size_t first_entry)
{
    const struct damage cut = {.offset = index->size, .end = index->size, .is_torn_tail = true};
    const bool ends_in_damage =
        index->damages.count && index->damages.items[index->damages.count - 1].end == index->size;
    if (!index->is_finished && !ends_in_damage && !ARRAY_PUSH(&index->damages, cut))
        return -ENOMEM;
    struct catalog_entry *entries = catalog->entries.items;
    size_t next = first_entry;
    ARRAY_FOR_EACH(damage, &index->damages) {
        if (damage->is_torn_tail && file->is_open)
            continue;
        while (next < catalog->entries.count && entries[next].extent.offset < damage->offset)
            next++;
        if (name_damage(catalog, file, damage, next > first_entry ? &entries[next - 1] : NULL,
                        next < catalog->entries.count ? &entries[next] : NULL) < 0)
            return -ENOMEM;
    }
    return 0;
}

static bool reaches_into(const struct recording_index *index, struct window window)
{
    ARRAY_FOR_EACH(extent, &index->segments) {
        struct bounds wanted;
        if (window_to_bounds(window, extent->start.wall_offset, &wanted) &&
            bounds_overlap(wanted, catalog_entry_reach(&(struct catalog_entry){.extent = *extent})))
            return true;
    }
    return false;
}

static int scan(int descriptor, struct window window, struct recording_index *index,
                struct error *error)
{
    if (window.since != INT64_MIN || window.until != INT64_MAX) {
        const int result = recording_scan(descriptor, SCAN_HEADERS, index, error);
        if (result < 0 || !reaches_into(index, window))
            return result;
        recording_index_release(index);
    }
    return recording_scan(descriptor, SCAN_PAYLOADS, index, error);
}

static int add_file(struct segment_catalog *catalog, struct input_file *file, struct window window,
                    struct error *error)
{
    CLEANUP(recording_index_release) struct recording_index index = {0};
    struct error cause;
    const int descriptor = inputs_open(catalog->inputs, file);
    int result = descriptor < 0 ? error_set_errno(&cause, descriptor, "cannot open it")
                                : scan(descriptor, window, &index, &cause);
    file->is_too_new = result == -EPROTONOSUPPORT;
    if (result == -ENOMEM || (result < 0 && catalog->inputs->files.count == 1))
        return error_set(error, result, "%s: %s", file->name, cause.message);
    if (result < 0)
        return inputs_complain(catalog->inputs, file, "%s", cause.message);

    file->bytes = index.size;
    const size_t first_entry = catalog->entries.count;
    ARRAY_FOR_EACH(extent, &index.segments)
        if ((result = add_segment(catalog, file, descriptor, extent)) < 0)
            return result;
    return name_damages(catalog, file, &index, first_entry);
}

static int compare_identities(const struct catalog_entry *left, const struct catalog_entry *right)
{
    const struct origin *first = left->origin, *second = right->origin;
    if (first->host != second->host)
        return strcmp(first->host_name, second->host_name);
    if (first->boot != second->boot)
        return left->boot_offset != right->boot_offset
                   ? COMPARE(left->boot_offset, right->boot_offset)
                   : COMPARE(first->boot, second->boot);
    if (left->extent.start.time != right->extent.start.time)
        return COMPARE(left->extent.start.time, right->extent.start.time);
    if (first->stream->id != second->stream->id)
        return COMPARE(first->stream->id, second->stream->id);
    return COMPARE(left->extent.start.number, right->extent.start.number);
}

static int compare_entries(const void *left, const void *right)
{
    const struct catalog_entry *first = left, *second = right;
    const int order = compare_identities(first, second);
    if (order || first->extent.window_from == second->extent.window_from)
        return order ? order : COMPARE(first->file, second->file);
    return COMPARE(first->extent.window_from, second->extent.window_from);
}

static int sort(struct segment_catalog *catalog)
{
    CLEANUP(free_pointer)
    struct segment_start *latest = calloc(catalog->origins.boots.entries.count + 1, sizeof *latest);
    if (!latest)
        return -ENOMEM;
    ARRAY_FOR_EACH(entry, &catalog->entries)
        if (entry->extent.start.time >= latest[entry->origin->boot].time)
            latest[entry->origin->boot] = entry->extent.start;
    ARRAY_FOR_EACH(entry, &catalog->entries)
        entry->boot_offset = latest[entry->origin->boot].wall_offset;
    ARRAY_SORT(&catalog->entries, compare_entries);
    return 0;
}

static int drop_copies(struct segment_catalog *catalog)
{
    struct catalog_entry *entries = catalog->entries.items;
    size_t kept = 0;
    for (size_t begin = 0, end; begin < catalog->entries.count; begin = end) {
        for (end = begin + 1;
             end < catalog->entries.count && !compare_identities(&entries[begin], &entries[end]);)
            end++;
        struct catalog_entry joined;
        if (copies_join(catalog, &entries[begin], end - begin, &joined) < 0)
            return -ENOMEM;
        entries[kept++] = joined;
    }
    catalog->entries.count = kept;
    return 0;
}

/* Damage at a file's edge has lost the time up to the stream's neighbouring segment. */
static int extend_losses(struct segment_catalog *catalog)
{
    CLEANUP(map_free) struct map last_of_origin = {0};
    ARRAY_FOR_EACH(entry, &catalog->entries) {
        const uint32_t last = map_get(&last_of_origin, entry->origin->index, 0);
        if (last != MAP_MISSING) {
            struct catalog_entry *before = &catalog->entries.items[last];
            if (before->lost_after.until && !before->is_too_new)
                before->lost_after.until = MAX(before->lost_after.from, entry->extent.start.time);
            else if (entry->lost_before.until)
                entry->lost_before.from = MIN(entry->lost_before.until, before->extent.ended);
        }
        if (!map_put(&last_of_origin, entry->origin->index, 0,
                     (uint32_t)(entry - catalog->entries.items)))
            return -ENOMEM;
    }
    return 0;
}

static int check_recorders(const struct segment_catalog *catalog, struct error *error)
{
    if (catalog->other_recorders.entries.count == 0 || catalog->origins.events.count > 0)
        return 0;
    CLEANUP(buffer_free) struct buffer list = {0};
    ARRAY_FOR_EACH(name, &catalog->other_recorders.entries)
        buffer_printf(&list, "%s%s", list.size ? ", " : "", (*name)->data);
    if (list.failed)
        return -ENOMEM;
    return error_set(error, -ENOENT, "--recorder matches nothing; the recordings hold: %s",
                     list.data);
}

int segment_catalog_build(struct segment_catalog *catalog, struct window window,
                          struct error *error)
{
    size_t unread = 0;
    ARRAY_FOR_EACH(file, &catalog->inputs->files) {
        const int result = add_file(catalog, file, window, error);
        if (result < 0)
            return result;
        unread += file->bytes == 0 && file->problems.count > 0;
    }
    if (unread > 1 && unread == catalog->inputs->files.count)
        return error_set(error, -ENOENT, "none of the files could be read");
    lost_time_bound(catalog);
    if (sort(catalog) < 0 || drop_copies(catalog) < 0 || extend_losses(catalog) < 0 ||
        origins_label_events(&catalog->origins, catalog->names) < 0)
        return -ENOMEM;
    return check_recorders(catalog, error);
}
