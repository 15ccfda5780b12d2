#include "daemon/store/gathering.h"

#include <errno.h>
#include <stdio.h>

#include "lib/base/clock.h"

struct window {
    uint64_t from;
    uint64_t until;
    bool is_past; /* it ended before the era began */
};

struct assembly {
    struct gathering *gathering;
    struct snapshot *snapshot;
    struct window window; /* that the snapshot's next segment falls under */
    bool has_gaps;
    struct error *error;
};

void gathering_release(struct gathering *gathering)
{
    ARRAY_FOR_EACH(item, &gathering->items)
        holding_drop(item->holding);
    ARRAY_FREE(&gathering->items);
    text_list_release(&gathering->recorders);
}

bool gathering_selects(const struct gathering *gathering, const struct store *store)
{
    ARRAY_FOR_EACH(name, &gathering->recorders)
        if (text_equal(*name, store->name))
            return true;
    return gathering->recorders.count == 0 && !store->config.is_temporary && !store->is_closed;
}

uint64_t gathering_place(const struct gathering *gathering, struct moment moment,
                         const struct era *era)
{
    const int64_t offset =
        moment.is_relative ? gathering->era.wall_offset + era->age_offset : era->wall_offset;
    int64_t time;
    if (moment.wall == INT64_MAX || __builtin_sub_overflow(moment.wall, offset, &time))
        return moment.wall > 0 ? TIME_NEVER : 0;
    return moment.wall == 0 ? 0 : (uint64_t)MAX(time, 0);
}

static struct window window_in(const struct gathering *gathering, const struct era *era)
{
    const uint64_t until = gathering_place(gathering, gathering->until, era);
    return (struct window){gathering_place(gathering, gathering->since, era), until, until == 0};
}

static bool overlaps(struct window window, uint64_t from, uint64_t until)
{
    return !window.is_past && from <= window.until && until >= window.from;
}

static int compare_gathered(const void *left_item, const void *right_item)
{
    const struct gathered *left = left_item, *right = right_item;
    const int by_name = strcmp(left->recorder, right->recorder);
    return by_name ? by_name : COMPARE(left->holding->number, right->holding->number);
}

static bool collect_store(struct gathering *gathering, const struct store *store, size_t known)
{
    ARRAY_FOR_EACH(held, &store->holdings) {
        struct gathered item = {.holding = *held};
        const struct holding_contents *contents = &(*held)->contents;
        const uint64_t until = contents->state == HOLDING_OPEN ? TIME_NEVER : contents->until;
        memcpy(item.recorder, store->name, sizeof item.recorder);
        if (!overlaps(window_in(gathering, &(*held)->era), contents->reach, until) ||
            (known && bsearch(&item, gathering->items.items, known, sizeof item, compare_gathered)))
            continue;
        if (!ARRAY_PUSH(&gathering->items, item))
            return false;
        holding_hold(*held);
    }
    return true;
}

int gathering_collect(struct gathering *gathering, struct error *error)
{
    LOCK_STORAGE(gathering->storage);
    ARRAY_FOR_EACH(name, &gathering->recorders)
        if (!storage_find_store(gathering->storage, *name) && gathering->items.count == 0)
            return error_set(error, -ENOENT,
                             "there is no recorder '%.100s': 'perftape status' lists them", *name);
    const size_t known = gathering->items.count;
    bool is_collected = true;
    for (const struct store *store = gathering->storage->stores; store; store = store->next)
        if (gathering_selects(gathering, store))
            is_collected &= collect_store(gathering, store, known);
    ARRAY_SORT(&gathering->items, compare_gathered);
    ARRAY_FOR_EACH(item, &gathering->items)
        item->contents = item->holding->contents;
    return is_collected ? 0 : error_no_memory(error);
}

uint64_t gathering_size(const struct gathering *gathering)
{
    uint64_t size = 0;
    ARRAY_FOR_EACH(item, &gathering->items)
        size += item->contents.size;
    return size;
}

static int enter_window(struct assembly *assembly, struct window window)
{
    if (window.from == assembly->window.from && window.until == assembly->window.until)
        return 0;
    assembly->window = window;
    return recording_append_window(&assembly->snapshot->own, window.from, window.until);
}

static int add_gap(struct assembly *assembly, const char *recorder, const struct era *era,
                   struct gap_note gap)
{
    const struct window window = window_in(assembly->gathering, era);
    if (gap.from > gap.until || !overlaps(window, gap.from, gap.until))
        return 0;
    gap.cpu = NO_CPU;
    gap.event = NO_EVENT;
    const int result = enter_window(assembly, window);
    return result < 0 ? result
                      : storage_append_note(assembly->gathering->storage, &assembly->snapshot->own,
                                            recorder, era, MIN(gap.until, window.until),
                                            &(struct note){.type = NOTE_GAP, .gap = gap});
}

static int add_unknown_gap(struct assembly *assembly, const struct gathered *item,
                           const char *cause, uint64_t from, uint64_t until)
{
    return add_gap(assembly, item->recorder, &item->holding->era,
                   (struct gap_note){.cause = cause,
                                     .from = MAX(from, item->contents.reach),
                                     .until = MIN(until, item->contents.until),
                                     .certainty = GAP_UNKNOWN});
}

static int add_segment(struct assembly *assembly, const struct gathered *item,
                       struct segment_extent *segment)
{
    struct era era = item->holding->era;
    era.wall_offset = segment->start.wall_offset;
    const struct window window = window_in(assembly->gathering, &era);
    /* One that is still being written began after the cut that was asked for. */
    const bool is_too_new = !segment->is_finished && item->contents.state == HOLDING_OPEN &&
                            !assembly->gathering->is_incomplete;
    if (is_too_new || segment->offset >= item->contents.size ||
        !overlaps(window, segment->time_min, segment->ended))
        return 0;
    segment->window_from = window.from;
    segment->window_until = window.until;
    snapshot_summarise(&assembly->snapshot->summary, segment);
    assembly->has_gaps |= segment->time_min < segment->start.time;
    const int result = enter_window(assembly, window);
    return result < 0 ? result
                      : snapshot_add(assembly->snapshot, item->holding, segment->offset,
                                     MIN(segment->end, item->contents.size));
}

static int add_holding(struct assembly *assembly, const struct gathered *item)
{
    CLEANUP(close_descriptor) int descriptor = holding_open(item->holding);
    if (descriptor == -ENOENT)
        return add_unknown_gap(assembly, item, GAP_REMOVED, 0, TIME_NEVER);
    CLEANUP(recording_index_release) struct recording_index index = {0};
    int result =
        descriptor < 0 ? descriptor : recording_scan(descriptor, SCAN_HEADERS, &index, NULL);
    if (result == -EMEDIUMTYPE)
        return add_unknown_gap(assembly, item, GAP_DAMAGED, 0, TIME_NEVER);
    if (result < 0 && result != -ENOMEM)
        return error_set_errno(assembly->error, result, "cannot read %s",
                               holding_describe(item->holding));
    ARRAY_FOR_EACH(segment, &index.segments)
        if (result == 0)
            result = add_segment(assembly, item, segment);
    ARRAY_FOR_EACH(damage, &index.damages)
        if (result == 0 && damage->offset < item->contents.size)
            result = add_unknown_gap(assembly, item, GAP_DAMAGED, damage->from, damage->until);
    return result;
}

/* What a store knows to be missing, and no file says. */
struct absences {
    char recorder[CONFIG_MAX_NAME + 1];
    struct loss losses[LOSS_KINDS + 1];
};

static struct loss find_expiry(const struct gathering *gathering, const struct store *store)
{
    if (!store->has_expired || gathering->since.wall == 0)
        return (struct loss){0};
    const struct holding *oldest = store->holdings.count ? store->holdings.items[0] : NULL;
    ARRAY_FOR_EACH(item, &gathering->items)
        if (text_equal(item->recorder, store->name) &&
            (!oldest || item->holding->number < oldest->number))
            oldest = item->holding;
    struct loss expiry = {.era = oldest ? oldest->era : gathering->era};
    const struct window window = window_in(gathering, &expiry.era);
    expiry.gap = (struct gap_note){.from = MAX(window.from, store->expired_from),
                                   .until = oldest ? oldest->contents.reach : clock_now(),
                                   .certainty = GAP_UNKNOWN};
    expiry.gap.cause = expiry.gap.from < expiry.gap.until ? GAP_EXPIRED : NULL;
    return expiry;
}

/* Finds those of the selected store whose name follows the one given. */
static bool find_next_absences(const struct gathering *gathering, struct absences *absences)
{
    LOCK_STORAGE(gathering->storage);
    const struct store *next = NULL;
    for (const struct store *store = gathering->storage->stores; store; store = store->next)
        if (gathering_selects(gathering, store) && strcmp(store->name, absences->recorder) > 0 &&
            (!next || strcmp(store->name, next->name) < 0))
            next = store;
    if (!next)
        return false;
    memcpy(absences->recorder, next->name, sizeof absences->recorder);
    memcpy(absences->losses, next->losses, sizeof next->losses);
    absences->losses[LOSS_KINDS] = find_expiry(gathering, next);
    return true;
}

static int add_absences(struct assembly *assembly)
{
    int result = 0;
    for (struct absences absences = {0}; find_next_absences(assembly->gathering, &absences);) {
        for (size_t i = 0; result == 0 && i < COUNT_OF(absences.losses); i++) {
            const struct loss *loss = &absences.losses[i];
            const size_t size = assembly->snapshot->own.size;
            if (loss->gap.cause)
                result = add_gap(assembly, absences.recorder, &loss->era, loss->gap);
            assembly->has_gaps |= i < LOSS_KINDS && assembly->snapshot->own.size > size;
        }
    }
    return result;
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

static int refuse_empty_window(const struct gathering *gathering, struct error *error)
{
    int64_t from = INT64_MAX, until = 0;
    LOCK_STORAGE(gathering->storage);
    for (const struct store *store = gathering->storage->stores; store; store = store->next) {
        if (!gathering_selects(gathering, store))
            continue;
        ARRAY_FOR_EACH(held, &store->holdings) {
            from = MIN(from, (int64_t)(*held)->contents.from + (*held)->era.wall_offset);
            until = MAX(until, (int64_t)(*held)->contents.until + (*held)->era.wall_offset);
        }
    }
    if (from > until)
        return error_set(error, -ENODATA, "nothing is held: 'perftape status' shows the recorders");
    return error_set(error, -ENODATA, "nothing is held for that window; there is from %s to %s",
                     spell_wall(from).text, spell_wall(until).text);
}

int gathering_make_snapshot(struct gathering *gathering, const struct mark_note *mark,
                            struct snapshot **made, struct error *error)
{
    CLEANUP(snapshot_free_pointer) struct snapshot *snapshot = snapshot_new();
    if (!snapshot)
        return error_no_memory(error);
    struct assembly assembly = {gathering, snapshot, .window.until = TIME_NEVER, .error = error};
    int result = recording_append_header(&snapshot->own);
    if (result == 0 && mark)
        result = storage_append_note(gathering->storage, &snapshot->own, "", &gathering->era,
                                     mark->time, &(struct note){.type = NOTE_MARK, .mark = *mark});
    for (size_t i = 0; result == 0 && i < gathering->items.count; i++)
        result = add_holding(&assembly, &gathering->items.items[i]);
    if (result == 0)
        result = add_absences(&assembly);
    if (result == 0)
        result = recording_append_end(&snapshot->own);
    if (result == 0)
        result = snapshot_add(snapshot, NULL, 0, 0);
    if (result < 0)
        return result == -ENOMEM ? error_no_memory(error) : result;
    if (!snapshot->summary.until_wall && !assembly.has_gaps)
        return refuse_empty_window(gathering, error);
    snapshot->summary.is_incomplete = gathering->is_incomplete;
    *made = TAKE_POINTER(snapshot);
    return 0;
}
