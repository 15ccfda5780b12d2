#include "daemon/store/file_selection.h"

#include <errno.h>
#include <stdio.h>

#include "lib/base/clock.h"
#include "lib/trim/trim.h"

struct window {
    uint64_t from;
    uint64_t until;
    bool is_past; /* it ended before the timebase began */
};

struct assembly {
    struct file_selection *selection;
    struct extract *extract;
    struct window window; /* that the extract's next segment falls under */
    bool has_gaps;
    struct error *error;
};

void file_selection_release(struct file_selection *selection)
{
    ARRAY_FOR_EACH(item, &selection->items)
        stored_file_drop(item->file);
    ARRAY_FREE(&selection->items);
    ARRAY_FREE(&selection->absences);
    text_list_release(&selection->recorders);
}

uint64_t file_selection_place(const struct file_selection *selection, struct wall_time moment,
                              const struct timebase *timebase)
{
    const int64_t offset = moment.is_relative
                               ? selection->timebase.wall_offset + timebase->age_offset
                               : timebase->wall_offset;
    int64_t time;
    if (moment.wall == INT64_MAX || __builtin_sub_overflow(moment.wall, offset, &time))
        return moment.wall > 0 ? TIME_NEVER : 0;
    return moment.wall == 0 ? 0 : (uint64_t)MAX(time, 0);
}

static struct window window_in(const struct file_selection *selection,
                               const struct timebase *timebase)
{
    const uint64_t until = file_selection_place(selection, selection->until, timebase);
    return (struct window){file_selection_place(selection, selection->since, timebase), until,
                           until == 0};
}

static bool overlaps(struct window window, uint64_t from, uint64_t until)
{
    return !window.is_past && from <= window.until && until >= window.from;
}

static int compare_selected(const void *left_item, const void *right_item)
{
    const struct selected_file *left = left_item, *right = right_item;
    const int by_name = strcmp(left->recorder, right->recorder);
    return by_name ? by_name : COMPARE(left->file->number, right->file->number);
}

/* The time from the window's start to the oldest file, if retention has deleted some of it. */
static struct loss find_expiry(const struct file_selection *selection,
                               const struct store_contents *store)
{
    if (!store->has_expired || selection->since.wall == 0)
        return (struct loss){0};
    const struct stored_file *oldest = store->files.count ? store->files.items[0] : NULL;
    ARRAY_FOR_EACH(item, &selection->items)
        if (text_equal(item->recorder, store->name) &&
            (!oldest || item->file->number < oldest->number))
            oldest = item->file;
    struct loss expiry = {.timebase = oldest ? oldest->timebase : selection->timebase};
    const struct window window = window_in(selection, &expiry.timebase);
    expiry.gap = (struct gap_note){.from = MAX(window.from, store->expired_from),
                                   .until = oldest ? oldest->contents.reach : clock_now(),
                                   .certainty = GAP_UNKNOWN};
    expiry.gap.cause = expiry.gap.from < expiry.gap.until ? GAP_EXPIRED : NULL;
    return expiry;
}

static int collect_files(struct file_selection *selection, const struct store_contents *store)
{
    const size_t known = selection->items.count;
    int result = 0;
    ARRAY_FOR_EACH(held, &store->files) {
        const struct file_contents *contents = &(*held)->contents;
        const int64_t wall_offset = (*held)->timebase.wall_offset;
        selection->held_from = MIN(selection->held_from, (int64_t)contents->from + wall_offset);
        selection->held_until = MAX(selection->held_until, (int64_t)contents->until + wall_offset);

        struct selected_file item = {.file = *held};
        const uint64_t until = contents->state == FILE_OPEN ? TIME_NEVER : contents->until;
        memcpy(item.recorder, store->name, sizeof item.recorder);
        if (!overlaps(window_in(selection, &(*held)->timebase), contents->reach, until) ||
            (known && bsearch(&item, selection->items.items, known, sizeof item, compare_selected)))
            continue;
        if (ARRAY_PUSH(&selection->items, item))
            stored_file_hold(*held);
        else
            result = -ENOMEM;
    }
    ARRAY_SORT(&selection->items, compare_selected);
    ARRAY_FOR_EACH(item, &selection->items)
        if (text_equal(item->recorder, store->name))
            item->contents = item->file->contents;
    return result;
}

/* Numbers are missing before this file: someone has moved or deleted the files that had them. */
static struct loss find_removal(const struct stored_file *previous, const struct stored_file *file)
{
    struct loss removal = {
        {.from = previous->contents.until, .until = file->contents.reach, .certainty = GAP_UNKNOWN},
        previous->timebase};
    if (!text_equal(previous->timebase.boot_id, file->timebase.boot_id))
        removal.gap.until =
            (uint64_t)MAX((int64_t)file->contents.reach + file->timebase.wall_offset -
                              previous->timebase.wall_offset,
                          0);
    if (file->number > previous->number + 1 && removal.gap.from < removal.gap.until)
        removal.gap.cause = GAP_REMOVED;
    return removal;
}

static bool add_absence(struct file_selection *selection, const struct store_contents *store,
                        struct loss loss)
{
    struct absence absence = {.loss = loss};
    memcpy(absence.recorder, store->name, sizeof absence.recorder);
    return !loss.gap.cause || ARRAY_PUSH(&selection->absences, absence);
}

static int collect_store(void *context, const struct store_contents *store)
{
    struct file_selection *selection = context;
    bool is_added = collect_files(selection, store) == 0;
    for (size_t kind = 0; kind < LOSS_KINDS; kind++)
        is_added &= add_absence(selection, store, store->losses[kind]);
    for (size_t i = 1; i < store->files.count; i++)
        is_added &= add_absence(selection, store,
                                find_removal(store->files.items[i - 1], store->files.items[i]));
    return is_added && add_absence(selection, store, find_expiry(selection, store)) ? 0 : -ENOMEM;
}

int file_selection_collect(struct file_selection *selection, struct error *error)
{
    ARRAY_FOR_EACH(name, &selection->recorders)
        if (!store_set_has(selection->stores, *name) && selection->items.count == 0)
            return error_set(error, -ENOENT,
                             "there is no recorder '%.100s': 'perftape status' lists them", *name);
    selection->absences.count = 0;
    selection->held_from = INT64_MAX;
    selection->held_until = 0;
    const int result =
        store_set_visit(selection->stores, &selection->recorders, collect_store, selection);
    return result < 0 ? error_no_memory(error) : 0;
}

uint64_t file_selection_size(const struct file_selection *selection)
{
    uint64_t size = 0;
    ARRAY_FOR_EACH(item, &selection->items)
        size += item->contents.size;
    return size;
}

static int enter_window(struct assembly *assembly, struct window window)
{
    if (window.from == assembly->window.from && window.until == assembly->window.until)
        return 0;
    assembly->window = window;
    return recording_append_window(&assembly->extract->own, window.from, window.until);
}

static int add_gap(struct assembly *assembly, const char *recorder, const struct timebase *timebase,
                   struct gap_note gap)
{
    const struct window window = window_in(assembly->selection, timebase);
    if (gap.from > gap.until || !overlaps(window, gap.from, gap.until))
        return 0;
    assembly->has_gaps |= !text_equal(gap.cause, GAP_EXPIRED);
    gap.cpu = NO_CPU;
    gap.event = NO_EVENT;
    const int result = enter_window(assembly, window);
    return result < 0 ? result
                      : host_notes_append(store_set_host(assembly->selection->stores),
                                          &assembly->extract->own, recorder, *timebase,
                                          MIN(gap.until, window.until),
                                          &(struct note){.type = NOTE_GAP, .gap = gap});
}

static int add_unknown_gap(struct assembly *assembly, const struct selected_file *item,
                           const char *cause, uint64_t from, uint64_t until)
{
    return add_gap(assembly, item->recorder, &item->file->timebase,
                   (struct gap_note){.cause = cause,
                                     .from = MAX(from, item->contents.reach),
                                     .until = MIN(until, item->contents.until),
                                     .certainty = GAP_UNKNOWN});
}

/* Adds only what lies within the segment's window, since the extract may be sent to anyone. */
static int add_trimmed(struct assembly *assembly, const struct selected_file *item, int descriptor,
                       struct segment_extent *segment)
{
    const struct bounds window = {segment->window_from, segment->window_until};
    const int result =
        trim_segment(descriptor, segment, window, &assembly->extract->own, &segment->samples);
    if (result == 0)
        extract_summarise(&assembly->extract->summary, segment);
    if (result == 0 || result == -ENOMEM)
        return result;
    return add_unknown_gap(assembly, item,
                           result == -EPROTONOSUPPORT ? GAP_NEWER_FORMAT : GAP_DAMAGED,
                           segment->start.time, segment->ended);
}

static int add_segment(struct assembly *assembly, const struct selected_file *item, int descriptor,
                       struct segment_extent *segment)
{
    struct timebase timebase = item->file->timebase;
    timebase.wall_offset = segment->start.wall_offset;
    const struct window window = window_in(assembly->selection, &timebase);
    /* A segment that is still being written began after the cut that was asked for. */
    const bool is_too_new = !segment->is_finished && item->contents.state == FILE_OPEN &&
                            !assembly->selection->is_incomplete;
    if (is_too_new || segment->offset >= item->contents.size ||
        !overlaps(window, segment->time_min, segment->ended))
        return 0;
    segment->window_from = window.from;
    segment->window_until = window.until;
    segment->end = MIN(segment->end, item->contents.size);
    assembly->has_gaps |= segment->time_min < segment->start.time;
    const int result = enter_window(assembly, window);
    if (result < 0)
        return result;
    if (trim_is_needed(segment, (struct bounds){window.from, window.until}))
        return add_trimmed(assembly, item, descriptor, segment);
    extract_summarise(&assembly->extract->summary, segment);
    return extract_add(assembly->extract, item->file, segment->offset, segment->end);
}

static int add_damages(struct assembly *assembly, const struct selected_file *item,
                       const struct recording_index *index)
{
    /* The writer may be appending beyond the size that was collected. */
    const bool is_sealed = item->contents.state == FILE_SEALED && item->file->path;
    uint64_t told_until = 0;
    int result = 0;
    ARRAY_FOR_EACH(damage, &index->damages) {
        if (result == 0 && (is_sealed || damage->offset < item->contents.size))
            result = add_unknown_gap(assembly, item, GAP_DAMAGED, damage->from, damage->until);
        told_until = damage->end;
    }
    /* A file that was cut between two blocks has no damaged bytes. */
    const bool is_cut = is_sealed ? !index->is_finished : index->size < item->contents.size;
    if (result < 0 || !is_cut || (index->damages.count > 0 && told_until == index->size))
        return result;
    const size_t count = index->segments.count;
    return add_unknown_gap(assembly, item, GAP_DAMAGED,
                           count ? index->segments.items[count - 1].ended : 0, TIME_NEVER);
}

/* What is wrong with one file is a gap. Only a lack of memory or descriptors fails the request. */
static int add_file(struct assembly *assembly, const struct selected_file *item)
{
    CLEANUP(close_descriptor) int descriptor = stored_file_open(item->file);
    CLEANUP(recording_index_release) struct recording_index index = {0};
    int result =
        descriptor < 0 ? descriptor : recording_scan(descriptor, SCAN_HEADERS, &index, NULL);
    if (result == -ENOMEM || result == -EMFILE || result == -ENFILE)
        return error_set_errno(assembly->error, result, "cannot read %s",
                               stored_file_describe(item->file));
    if (result < 0)
        return add_unknown_gap(assembly, item,
                               result == -ENOENT            ? GAP_REMOVED
                               : result == -EPROTONOSUPPORT ? GAP_NEWER_FORMAT
                                                            : GAP_DAMAGED,
                               0, TIME_NEVER);
    ARRAY_FOR_EACH(segment, &index.segments)
        if (result == 0)
            result = add_segment(assembly, item, descriptor, segment);
    return result < 0 ? result : add_damages(assembly, item, &index);
}

struct wall_text {
    char text[32];
};

static struct wall_text spell_wall(int64_t wall)
{
    const time_t seconds = (time_t)(wall / (int64_t)SECOND);
    struct tm utc = {0};
    struct wall_text spelled;
    gmtime_r(&seconds, &utc);
    strftime(spelled.text, sizeof spelled.text, "%Y-%m-%d %H:%M:%S UTC", &utc);
    return spelled;
}

static int refuse_empty_window(const struct file_selection *selection, struct error *error)
{
    const int64_t from = selection->held_from, until = selection->held_until;
    if (from > until)
        return error_set(error, -ENODATA, "nothing is held: 'perftape status' shows the recorders");
    return error_set(error, -ENODATA, "nothing is held for that window; there is from %s to %s",
                     spell_wall(from).text, spell_wall(until).text);
}

int file_selection_make_extract(struct file_selection *selection, const struct mark_note *mark,
                                struct extract **made, struct error *error)
{
    int result = file_selection_collect(selection, error);
    if (result < 0)
        return result;
    CLEANUP(extract_free_pointer) struct extract *extract = extract_new();
    if (!extract)
        return error_no_memory(error);
    struct assembly assembly = {selection, extract, .window.until = TIME_NEVER, .error = error};
    result = recording_append_header(&extract->own);
    if (result == 0 && mark)
        result = host_notes_append(store_set_host(selection->stores), &extract->own, "",
                                   selection->timebase, mark->time,
                                   &(struct note){.type = NOTE_MARK, .mark = *mark});
    for (size_t i = 0; result == 0 && i < selection->items.count; i++)
        result = add_file(&assembly, &selection->items.items[i]);
    ARRAY_FOR_EACH(absence, &selection->absences)
        if (result == 0)
            result =
                add_gap(&assembly, absence->recorder, &absence->loss.timebase, absence->loss.gap);
    if (result == 0)
        result = recording_append_end(&extract->own);
    if (result == 0)
        result = extract_add(extract, NULL, 0, 0);
    if (result < 0)
        return result == -ENOMEM ? error_no_memory(error) : result;
    if (!extract->summary.until_wall && !assembly.has_gaps)
        return refuse_empty_window(selection, error);
    extract->summary.is_incomplete = selection->is_incomplete;
    *made = TAKE_POINTER(extract);
    return 0;
}
