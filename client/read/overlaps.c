#include "client/read/overlaps.h"

#include <xxhash.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

/* Past this many samples in one overlap, time alone decides. */
#define MAX_HITS 1000000

enum side {
    EARLIER,
    LATER,
    SIDES
};

/* Where the later stream takes over, for one event on one CPU. */
struct handover {
    uint64_t first_new;  /* the sequence number of its first sample that is no copy */
    bool is_matched;     /* else time decides */
    uint64_t read_until; /* the end of the earlier stream's last reading, or 0 */
};

struct overlap {
    const struct overlaps *all;
    const struct origin *origins[SIDES];
    struct bounds times;
};

struct overlaps {
    const struct segment_catalog *catalog;
    struct overlap *by_entry;
    ARRAY(struct handover) handovers;
    struct map handover_numbers;
};

/* A sample, reduced to what its copy in the other stream has too. */
struct hit {
    uint32_t event; /* among the reader's */
    int32_t cpu;
    uint64_t sequence;
    uint64_t content;
    uint64_t time;
    struct bounds bounds;
    bool is_exact;
};

struct hits {
    const struct hit *items;
    size_t count;
};

/* The comparison of two streams. */
struct comparison {
    struct overlaps *overlaps;
    struct overlap overlap; /* over all the later stream's segments */
    bool is_reload;
    ARRAY(struct hit) hits[SIDES];
};

void overlaps_free(struct overlaps *overlaps)
{
    if (!overlaps)
        return;
    free(overlaps->by_entry);
    ARRAY_FREE(&overlaps->handovers);
    map_free(&overlaps->handover_numbers);
    free(overlaps);
}

DEFINE_CLEANUP(struct overlaps *, overlaps_free)

static uint64_t handover_key(const struct overlap *overlap, int32_t cpu)
{
    return (uint64_t)overlap->origins[LATER]->index << 32 | (uint32_t)cpu;
}

static const struct handover *find_handover(const struct overlap *overlap, int32_t cpu,
                                            uint32_t event)
{
    const uint32_t number =
        map_get(&overlap->all->handover_numbers, handover_key(overlap, cpu), event);
    return number == MAP_MISSING ? NULL : &overlap->all->handovers.items[number];
}

/* Adds it if it is new. NULL without memory. */
static struct handover *edit_handover(struct comparison *comparison, int32_t cpu, uint32_t event)
{
    struct overlaps *all = comparison->overlaps;
    if (!find_handover(&comparison->overlap, cpu, event) &&
        !(ARRAY_PUSH(&all->handovers, (struct handover){0}) &&
          map_put(&all->handover_numbers, handover_key(&comparison->overlap, cpu), event,
                  (uint32_t)all->handovers.count - 1)))
        return NULL;
    return (struct handover *)find_handover(&comparison->overlap, cpu, event);
}

static const struct event_description *describe_in(const struct origin *origin, uint32_t event)
{
    for (size_t i = 0; i < origin->stream->events.count; i++)
        if (origin->events[i]->index == event)
            return &origin->stream->events.items[i];
    return NULL;
}

static const char *attribute_of(const struct origin *origin, const char *key)
{
    const char *value = stream_attribute(origin->stream, key);
    return value ? value : "";
}

static bool have_same_scope(const struct overlap *overlap)
{
    return strcmp(attribute_of(overlap->origins[EARLIER], "scope"),
                  attribute_of(overlap->origins[LATER], "scope")) == 0;
}

static const char *spelling_of(const struct event_description *event)
{
    return event->spelling ? event->spelling : event->name;
}

static bool have_same_event(const struct overlap *overlap, uint32_t event)
{
    const struct event_description *earlier = describe_in(overlap->origins[EARLIER], event);
    const struct event_description *later = describe_in(overlap->origins[LATER], event);
    return earlier && later && strcmp(spelling_of(earlier), spelling_of(later)) == 0;
}

/* Each command has a scope of its own, and nothing says what an imported file's was. */
static bool record_the_same(const struct overlap *overlap)
{
    const struct origin *earlier = overlap->origins[EARLIER], *later = overlap->origins[LATER];
    const char *scope = attribute_of(later, "scope");
    bool is_same = *scope && strcmp(scope, "command") != 0 && have_same_scope(overlap) &&
                   earlier->stream->cpu_count == later->stream->cpu_count;
    for (size_t i = 0; is_same && i < later->stream->events.count; i++)
        is_same = have_same_event(overlap, later->events[i]->index);
    return is_same && earlier->stream->events.count == later->stream->events.count;
}

/* The CPU's state can change between a hit's two copies, as when a reschedule is asked for. */
static bool is_cpu_state(const char *name)
{
    return strcmp(name, "common_flags") == 0 || strcmp(name, "common_preempt_count") == 0;
}

static uint64_t hash_content(const struct sample *sample)
{
    uint64_t hash = (uint32_t)sample->tid;
    ARRAY_FOR_EACH(field, &sample->description->fields) {
        if (is_cpu_state(field->name))
            continue;
        const union field_value *values = &sample->values[field->first_value];
        if (field_is_bytes(field))
            hash = XXH3_64bits_withSeed(values->bytes->data, values->bytes->size, hash);
        for (size_t i = 0; !field_is_bytes(field) && i < field_length(field, sample->values); i++)
            hash = XXH3_64bits_withSeed(&values[i].number, sizeof values[i].number, hash);
    }
    return hash;
}

static int collect_hit(void *context, const struct sample *sample, struct error *error)
{
    (void)error;
    struct comparison *comparison = context;
    const enum side side = sample->origin == comparison->overlap.origins[LATER];
    const struct hit hit = {sample->event->index, sample->cpu,
                            sample->sequence,     hash_content(sample),
                            sample->time,         {sample->time_min, sample->time_max},
                            sample->is_exact};
    if (sample->period != 1 || !bounds_overlap(hit.bounds, comparison->overlap.times))
        return 0;
    if (comparison->hits[side].count == MAX_HITS)
        return READ_STOP;
    return ARRAY_PUSH(&comparison->hits[side], hit) ? 0 : -ENOMEM;
}

static int collect_note(void *context, const struct segment *segment, const struct note *note,
                        struct error *error)
{
    (void)error;
    struct comparison *comparison = context;
    const bool is_later = segment->origin == comparison->overlap.origins[LATER];
    if (is_later && note->type == NOTE_GAP && strcmp(note->gap.cause, GAP_OVERLAP) == 0)
        comparison->is_reload |= bounds_overlap((struct bounds){note->gap.from, note->gap.until},
                                                comparison->overlap.times);
    if (is_later || note->type != NOTE_READING)
        return 0;
    const struct event *event = segment->origin->events[note->reading.event];
    struct handover *handover = edit_handover(comparison, note->reading.cpu, event->index);
    if (!handover)
        return -ENOMEM;
    handover->read_until = MAX(handover->read_until, note->reading.until);
    return 0;
}

static int compare_places(const struct hit *first, const struct hit *second)
{
    return first->event != second->event ? COMPARE(first->event, second->event)
                                         : COMPARE(first->cpu, second->cpu);
}

static int compare_hits(const void *left, const void *right)
{
    const struct hit *first = left, *second = right;
    const int order = compare_places(first, second);
    return order ? order : COMPARE(first->sequence, second->sequence);
}

/* Takes off the hits up to those of `like`'s event and CPU, and returns the latter. */
static struct hits take_hits(struct hits *rest, const struct hit *like)
{
    struct hits taken = {0};
    for (; rest->count > 0 && compare_places(rest->items, like) <= 0; rest->items++, rest->count--)
        if (compare_places(rest->items, like) == 0 && taken.count++ == 0)
            taken.items = rest->items;
    return taken;
}

/*
 * How badly the times fit if the first `copies` of `later` are the last of `earlier`; TIME_NEVER if
 * they cannot be. The middle pair is compared, since estimates are worst at a stream's ends.
 */
static uint64_t misfit(struct hits earlier, struct hits later, size_t copies)
{
    const struct hit *tail = earlier.items + earlier.count - copies;
    const size_t pairs[] = {0, copies - 1, copies / 2};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        const struct bounds bounds = tail[pairs[i]].bounds;
        if (!bounds_overlap(later.items[pairs[i]].bounds,
                            (struct bounds){time_subtract(bounds.min, ANCHOR_ALLOWANCE),
                                            time_add(bounds.max, ANCHOR_ALLOWANCE)}))
            return TIME_NEVER;
    }
    const struct hit *old = &tail[copies / 2], *new = &later.items[copies / 2];
    if (old->time >= new->time)
        return old->time - new->time;
    /* The kernel gives each hit to the newest event first. */
    return new->time - old->time + (old->is_exact && new->is_exact ? ANCHOR_ALLOWANCE : 0);
}

/* One step of Knuth, Morris and Pratt's search: how much of `pattern` ends at `next`. */
static uint32_t extend_match(struct hits pattern, const uint32_t *borders, uint32_t length,
                             const struct hit *next)
{
    while (length > 0 &&
           (length == pattern.count || pattern.items[length].content != next->content))
        length = borders[length];
    return length + (pattern.items[length].content == next->content);
}

/* Of the lengths for which `earlier` ends as `later` begins, the one whose times fit best; or 0. */
static int count_copies(struct hits earlier, struct hits later)
{
    CLEANUP(free_pointer) uint32_t *borders = calloc(later.count + 1, sizeof *borders);
    if (!borders)
        return -ENOMEM;
    for (size_t i = 1; i < later.count; i++)
        borders[i + 1] = extend_match(later, borders, borders[i], &later.items[i]);
    uint32_t length = 0, best = 0;
    for (size_t i = 0; i < earlier.count; i++)
        length = extend_match(later, borders, length, &earlier.items[i]);
    for (uint64_t least = TIME_NEVER; length > 0; length = borders[length]) {
        const uint64_t error = misfit(earlier, later, length);
        if (error < least) {
            least = error;
            best = length;
        }
    }
    return (int)best;
}

static int match_hits(struct comparison *comparison, struct hits earlier, struct hits later)
{
    const struct hit *first = later.items;
    const int copies = count_copies(earlier, later);
    if (copies < 0)
        return copies;
    /* Two streams that would have had the same hits, and share none, had none in the overlap. */
    const bool has_none =
        have_same_scope(&comparison->overlap) &&
        have_same_event(&comparison->overlap, first->event) &&
        (earlier.count == 0 || earlier.items[earlier.count - 1].bounds.min <= first->bounds.max);
    if (copies == 0 && !has_none)
        return 0;
    struct handover *handover = edit_handover(comparison, first->cpu, first->event);
    if (!handover)
        return -ENOMEM;
    handover->is_matched = true;
    handover->first_new = copies ? later.items[copies - 1].sequence + 1 : 0;
    return 0;
}

static int match_streams(struct comparison *comparison)
{
    struct hits rest[SIDES];
    for (enum side side = 0; side < SIDES; side++) {
        if (comparison->hits[side].count == MAX_HITS)
            return 0;
        ARRAY_SORT(&comparison->hits[side], compare_hits);
        rest[side] = (struct hits){comparison->hits[side].items, comparison->hits[side].count};
    }
    int result = 0;
    while (result == 0 && rest[LATER].count > 0) {
        const struct hit *like = rest[LATER].items;
        const struct hits earlier = take_hits(&rest[EARLIER], like);
        result = match_hits(comparison, earlier, take_hits(&rest[LATER], like));
    }
    return result;
}

static int read_both(struct reader *reader, segment_reader *read, struct comparison *comparison,
                     const struct consumer *consumer)
{
    const struct overlap *overlap = &comparison->overlap;
    int result = 0;
    ARRAY_FOR_EACH(entry, &comparison->overlaps->catalog->entries)
        if (result == 0 && bounds_overlap(catalog_entry_reach(entry), overlap->times) &&
            (entry->origin == overlap->origins[EARLIER] ||
             entry->origin == overlap->origins[LATER]))
            result = read(reader, entry, consumer);
    return MIN(result, 0);
}

/* Settles the overlaps of all the later stream's segments, from `first` on. */
static int compare_streams(struct reader *reader, segment_reader *read, struct overlaps *overlaps,
                           struct overlap *first)
{
    struct overlap *const end = overlaps->by_entry + overlaps->catalog->entries.count;
    struct comparison comparison = {.overlaps = overlaps, .overlap = *first};
    for (const struct overlap *same = first; same < end; same++)
        if (memcmp(same->origins, first->origins, sizeof first->origins) == 0)
            comparison.overlap.times.max = MAX(comparison.overlap.times.max, same->times.max);
    comparison.overlap.all = overlaps;

    const struct consumer notes = {.context = &comparison, .note = collect_note};
    const struct consumer samples = {.context = &comparison, .sample = collect_hit};
    int result = read_both(reader, read, &comparison, &notes);
    if (result == 0 && comparison.is_reload &&
        (result = read_both(reader, read, &comparison, &samples)) == 0)
        result = match_streams(&comparison);
    for (enum side side = 0; side < SIDES; side++)
        ARRAY_FREE(&comparison.hits[side]);

    const bool repeats = comparison.is_reload || record_the_same(&comparison.overlap);
    for (struct overlap *same = first; same < end; same++)
        if (memcmp(same->origins, comparison.overlap.origins, sizeof same->origins) == 0)
            *same =
                repeats
                    ? (struct overlap){overlaps, {same->origins[0], same->origins[1]}, same->times}
                    : (struct overlap){0};
    return result;
}

/* The time that a segment recorded, as far as its files were fetched for it. */
static struct bounds recorded_time(const struct segment_catalog *catalog,
                                   const struct catalog_entry *entry)
{
    const struct bounds *parts = &catalog->parts.items[entry->first_part];
    return (struct bounds){MAX(entry->extent.start.time, parts[0].min),
                           MIN(entry->extent.ended, parts[entry->part_count - 1].max)};
}

static bool started_before(const struct origin *left, const struct origin *right)
{
    const uint64_t times[] = {strtoull(attribute_of(left, "started"), NULL, 10),
                              strtoull(attribute_of(right, "started"), NULL, 10)};
    return times[0] != times[1] ? times[0] < times[1] : left->stream->id < right->stream->id;
}

static void note_if_overlapping(struct overlaps *overlaps, const struct catalog_entry *earlier,
                                const struct catalog_entry *later, struct window window)
{
    const struct segment_catalog *catalog = overlaps->catalog;
    const struct bounds old = recorded_time(catalog, earlier), new = recorded_time(catalog, later);
    const struct bounds shared = {MAX(old.min, new.min), MIN(old.max, new.max)};
    struct bounds wanted;
    if (shared.min >= shared.max ||
        !window_to_bounds(window, later->extent.start.wall_offset, &wanted) ||
        !bounds_overlap(wanted, new))
        return;
    struct overlap *overlap = &overlaps->by_entry[later - catalog->entries.items];
    if (overlap->origins[EARLIER] == earlier->origin)
        overlap->times.max = MAX(overlap->times.max, shared.max);
    else if (shared.max > overlap->times.max)
        *overlap = (struct overlap){.origins = {earlier->origin, later->origin}, .times = shared};
}

static bool are_of_one_recorder(const struct origin *left, const struct origin *right)
{
    return left->stream->id != right->stream->id && left->stream->events.count > 0 &&
           right->stream->events.count > 0 &&
           left->events[0]->recorder == right->events[0]->recorder;
}

int overlaps_find(struct reader *reader, const struct segment_catalog *catalog,
                  struct window window, segment_reader *read, struct overlaps **overlaps)
{
    const size_t count = catalog->entries.count;
    CLEANUP(overlaps_free_pointer) struct overlaps *found = calloc(1, sizeof *found);
    if (!found || !(found->by_entry = calloc(count + 1, sizeof *found->by_entry)))
        return -ENOMEM;
    found->catalog = catalog;
    ARRAY_FOR_EACH(entry, &catalog->entries)
        for (const struct catalog_entry *next = entry + 1;
             next < catalog->entries.items + count && next->origin->boot == entry->origin->boot &&
             next->extent.start.time < entry->extent.ended;
             next++) {
            if (!are_of_one_recorder(entry->origin, next->origin))
                continue;
            const bool is_first = started_before(entry->origin, next->origin);
            note_if_overlapping(found, is_first ? entry : next, is_first ? next : entry, window);
        }
    for (struct overlap *overlap = found->by_entry; overlap < found->by_entry + count; overlap++) {
        const bool is_open = overlap->origins[LATER] && !overlap->all;
        const int result = is_open ? compare_streams(reader, read, found, overlap) : 0;
        if (result < 0)
            return result;
    }
    *overlaps = TAKE_POINTER(found);
    return 0;
}

const struct overlap *overlaps_of(const struct overlaps *overlaps,
                                  const struct catalog_entry *entry)
{
    const struct overlap *overlap =
        overlaps ? &overlaps->by_entry[entry - overlaps->catalog->entries.items] : NULL;
    return overlap && overlap->all ? overlap : NULL;
}

struct bounds overlap_trim(const struct overlap *overlap, struct bounds times)
{
    if (overlap && overlap->times.min <= times.min)
        times.min = MAX(times.min, MIN(overlap->times.max, times.max));
    else if (overlap && overlap->times.max >= times.max)
        times.max = MIN(times.max, overlap->times.min);
    return times;
}

bool overlap_repeats_sample(const struct overlap *overlap, const struct sample *sample)
{
    const struct handover *handover = find_handover(overlap, sample->cpu, sample->event->index);
    if (handover && handover->is_matched)
        return sample->sequence < handover->first_new;
    return bounds_overlap(overlap->times, (struct bounds){sample->time, sample->time}) &&
           describe_in(overlap->origins[EARLIER], sample->event->index);
}

bool overlap_trim_reading(const struct overlap *overlap, struct reading_note *reading)
{
    const struct event *event = overlap->origins[LATER]->events[reading->event];
    const struct handover *handover = find_handover(overlap, reading->cpu, event->index);
    if (!handover)
        return true;
    const struct overlap read = {
        .times = {overlap->times.min, MIN(overlap->times.max, handover->read_until)}};
    const struct bounds kept = overlap_trim(&read, (struct bounds){reading->from, reading->until});
    if (kept.min == reading->from && kept.max == reading->until)
        return true;
    if (kept.min >= kept.max)
        return false;
    const double share = (double)(kept.max - kept.min) / (double)(reading->until - reading->from);
    uint64_t *const amounts[] = {&reading->value, &reading->enabled, &reading->running};
    for (size_t i = 0; i < COUNT_OF(amounts) && !(event->description->flags & EVENT_IS_GAUGE); i++)
        *amounts[i] -=
            MIN((uint64_t)MIN((double)*amounts[i] * (1 - share) + 0.5, 0x1p63), *amounts[i]);
    reading->from = kept.min;
    reading->until = kept.max;
    return true;
}
