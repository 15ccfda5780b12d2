#include "lib/format/placement.h"

#include <errno.h>

#include "lib/base/clock.h"
#include "lib/base/map.h"

#define DEFAULT_PACE MICROSECOND

struct cpu_history {
    uint64_t last_time;
    uint64_t latest; /* of its samples so far */
    uint64_t pace;   /* nanoseconds a sample, where that was last known */
    bool is_after_loss;
};

struct placer {
    const struct stream *stream;
    struct placement_notes notes;
    bool has_batches;
    ARRAY(struct cpu_history) cpus;
    struct map cpu_by_number;
};

/* The run in hand. */
struct placing {
    const struct placement_notes *notes;
    const struct event_description *events;
    const struct run *run;
    struct cpu_history *history;
    struct placement *placements;
    size_t count;
};

static const struct event_description *event_at(const struct placing *placing, size_t index)
{
    const struct entry *entry = &placing->run->entries[index];
    return entry->kind == ENTRY_SAMPLE ? &placing->events[entry->sample.event] : NULL;
}

static bool is_estimated(const struct placing *placing, size_t index)
{
    return placing->run->entries[index].kind == ENTRY_SAMPLE &&
           !placing->placements[index].is_exact;
}

/* What the entry's own timestamp says; false if it has none. */
static inline bool own_time(const struct placing *placing, size_t index, struct bounds *own)
{
    const struct entry *entry = &placing->run->entries[index];
    const struct event_description *event = event_at(placing, index);
    const uint64_t resolution = event ? event->time_resolution : entry->kind == ENTRY_ANCHOR;
    *own = (struct bounds){entry->sample.time, time_add(entry->sample.time, resolution - 1)};
    return resolution > 0;
}

static bool is_batched(const struct event_description *event)
{
    return event && event->flags & EVENT_IS_BATCHED;
}

static void bound_from_below(const struct placing *placing)
{
    const uint64_t from = placing->run->from;
    uint64_t anchor = 0;
    for (size_t i = 0; i < placing->count; i++) {
        struct bounds own;
        const bool is_timed = own_time(placing, i, &own);
        struct placement *placement = &placing->placements[i];
        *placement = (struct placement){.time = own.min,
                                        .is_exact = is_timed && own.min == own.max,
                                        .follows_loss = placing->history->is_after_loss};
        placement->bounds.min = MAX(from, time_subtract(anchor, ANCHOR_ALLOWANCE));
        placement->likely.min = MAX(from, anchor);
        if (is_timed)
            anchor = MAX(anchor, own.min);
        if (placing->run->entries[i].kind != ENTRY_ANCHOR)
            placing->history->is_after_loss = placing->run->entries[i].kind == ENTRY_LOSS;
    }
}

static struct bounds ordered(struct bounds bounds)
{
    return (struct bounds){MIN(bounds.min, bounds.max), MAX(bounds.min, bounds.max)};
}

/* The part of `bounds` inside `limits`; or, if they disagree, the nearest end of `limits`. */
static struct bounds confine(struct bounds bounds, struct bounds limits)
{
    return (struct bounds){MIN(MAX(bounds.min, limits.min), limits.max),
                           MAX(MIN(bounds.max, limits.max), limits.min)};
}

static void bound_from_above(const struct placing *placing)
{
    const uint64_t until = placing->run->until;
    uint64_t anchor = TIME_NEVER;
    for (size_t i = placing->count; i-- > 0;) {
        struct placement *placement = &placing->placements[i];
        placement->bounds.max = MIN(until, time_add(anchor, ANCHOR_ALLOWANCE));
        placement->likely.max = MIN(until, time_subtract(anchor, 1));
        struct bounds own;
        if (!own_time(placing, i, &own)) {
            placement->bounds = ordered(placement->bounds);
            placement->likely.max = MAX(placement->likely.max, placement->likely.min);
            placement->likely = confine(placement->likely, placement->bounds);
            continue;
        }
        /* A batched sample is older than its place in the ring. */
        const bool is_late = is_batched(event_at(placing, i));
        const bool agrees = placement->bounds.min <= MIN(own.max, placement->bounds.max) &&
                            own.min <= placement->bounds.max;
        placement->bounds = agrees && !is_late ? confine(placement->bounds, own) : own;
        placement->likely = confine(ordered(placement->likely), placement->bounds);
        if (!is_late)
            anchor = MIN(anchor, own.max);
    }
}

static bool attribute(const struct placing *placing, size_t index, struct bounds *bounds)
{
    const struct placement_notes *notes = placing->notes;
    return notes->narrow && notes->narrow(notes->context, event_at(placing, index),
                                          &placing->run->entries[index].sample, bounds);
}

/* What attribution finds of one sample also bounds its neighbours in the ring. */
static void narrow_by_lives(const struct placing *placing)
{
    uint64_t floor = 0, ceiling = TIME_NEVER;
    for (size_t i = 0; i < placing->count; i++) {
        struct placement *placement = &placing->placements[i];
        if (!is_estimated(placing, i) || is_batched(event_at(placing, i)))
            continue;
        placement->is_ambiguous = attribute(placing, i, &placement->likely);
        floor = placement->likely.min =
            MIN(MAX(floor, placement->likely.min), placement->likely.max);
    }
    for (size_t i = placing->count; i-- > 0;) {
        struct placement *placement = &placing->placements[i];
        if (!is_estimated(placing, i) || is_batched(event_at(placing, i)))
            continue;
        ceiling = placement->likely.max =
            MAX(MIN(ceiling, placement->likely.max), placement->likely.min);
        if (placement->is_ambiguous)
            placement->is_ambiguous = attribute(placing, i, &placement->likely);
    }
}

static uint64_t time_for(const struct placing *placing, size_t samples, uint64_t limit)
{
    const uint64_t pace = placing->history->pace ? placing->history->pace : DEFAULT_PACE;
    return pace > limit / (samples + 1) ? limit : pace * (samples + 1);
}

/* Estimates the samples in [begin, end), which share their latest likely time. */
static void spread(const struct placing *placing, size_t begin, size_t end)
{
    const struct entry *entries = placing->run->entries;
    struct cpu_history *history = placing->history;
    const struct bounds likely = placing->placements[begin].likely;
    uint64_t time = MIN(MAX(history->last_time, likely.min), likely.max), limit = likely.max;
    const uint64_t drained = time_add(placing->run->from, DRAIN_ALLOWANCE);
    if (drained < limit)
        time = MAX(time, drained);

    /* The lost records took up the time beside a loss, so these keep to the last known pace. */
    const bool precedes_loss = end < placing->count && entries[end].kind == ENTRY_LOSS;
    const bool follows_loss = begin > 1 && entries[begin - 1].kind == ENTRY_LOSS;
    if (precedes_loss)
        limit = time + time_for(placing, end - begin, (limit - time) / 2);
    else if (follows_loss)
        time = limit - time_for(placing, end - begin, limit - time);

    uint64_t step = (limit - time) / (end - begin + 1);
    if (!precedes_loss && !follows_loss)
        history->pace = step;
    for (size_t i = begin; i < end; i++) {
        struct placement *placement = &placing->placements[i];
        if (placement->likely.min > time) {
            time = placement->likely.min;
            limit = MAX(limit, time);
            step = (limit - time) / (end - i + 1);
        }
        time += step;
        placement->time = time;
    }
    history->last_time = MAX(history->last_time, time);
}

static void estimate(const struct placing *placing)
{
    const struct placement *placements = placing->placements;
    for (size_t begin = 0, end; begin < placing->count; begin = end) {
        end = begin + 1;
        if (!is_estimated(placing, begin)) {
            if (placements[begin].is_exact)
                placing->history->last_time =
                    MAX(placing->history->last_time, placements[begin].time);
            continue;
        }
        while (end < placing->count && is_estimated(placing, end) &&
               placements[end].likely.max == placements[begin].likely.max)
            end++;
        spread(placing, begin, end);
    }
}

/* A batched sample waited in the CPU's buffer, so the anchors before it say nothing. */
static void widen_batches(const struct placing *placing)
{
    for (size_t i = 0; i < placing->count; i++) {
        const struct event_description *event = event_at(placing, i);
        struct placement *placement = &placing->placements[i];
        if (!is_batched(event) || event->time_resolution)
            continue;
        placement->bounds.min = MIN(placement->bounds.min, placing->run->from);
        struct bounds likely = placement->bounds;
        placement->is_ambiguous = attribute(placing, i, &likely);
        placement->time = MIN(MAX(placement->time, likely.min), likely.max);
    }
}

struct placer *placer_new(const struct stream *stream, struct placement_notes notes)
{
    struct placer *placer = malloc(sizeof *placer);
    if (!placer)
        return NULL;
    *placer = (struct placer){.stream = stream, .notes = notes};
    ARRAY_FOR_EACH(event, &stream->events)
        placer->has_batches |= is_batched(event);
    return placer;
}

void placer_free(struct placer *placer)
{
    if (!placer)
        return;
    ARRAY_FREE(&placer->cpus);
    map_free(&placer->cpu_by_number);
    free(placer);
}

uint64_t placer_weight(const struct placer *placer)
{
    return ARRAY_WEIGHT(&placer->cpus) + map_weight(&placer->cpu_by_number);
}

static struct cpu_history *find_history(struct placer *placer, int32_t cpu)
{
    const uint32_t index = map_get(&placer->cpu_by_number, (uint32_t)cpu, 0);
    if (index != MAP_MISSING)
        return &placer->cpus.items[index];
    if (!ARRAY_PUSH(&placer->cpus, (struct cpu_history){0}) ||
        !map_put(&placer->cpu_by_number, (uint32_t)cpu, 0, (uint32_t)placer->cpus.count - 1))
        return NULL;
    return &placer->cpus.items[placer->cpus.count - 1];
}

int placer_place_run(struct placer *placer, const struct run *run, struct placement *placements)
{
    struct cpu_history *history = find_history(placer, run->cpu);
    if (!history)
        return -ENOMEM;
    const struct placing placing = {
        &placer->notes, placer->stream->events.items, run, history, placements, run->entry_count};
    bound_from_below(&placing);
    bound_from_above(&placing);
    narrow_by_lives(&placing);
    estimate(&placing);
    if (placer->has_batches)
        widen_batches(&placing);
    if (placer->notes.correct)
        placer->notes.correct(placer->notes.context, run, placements);
    for (size_t i = 0; i < run->entry_count; i++)
        if (run->entries[i].kind == ENTRY_SAMPLE)
            placements[i].order = history->latest = MAX(history->latest, placements[i].time);
    return 0;
}

struct bounds placement_anchors_around(const struct stream *stream, const struct run *run,
                                       size_t begin, size_t end)
{
    const struct placing placing = {.events = stream->events.items, .run = run};
    struct bounds anchors = {0, TIME_NEVER}, own;
    for (size_t i = 0; i < begin; i++)
        if (own_time(&placing, i, &own))
            anchors.min = MAX(anchors.min, own.min);
    for (size_t i = end; i < run->entry_count; i++)
        if (own_time(&placing, i, &own) && !is_batched(event_at(&placing, i)))
            anchors.max = MIN(anchors.max, own.max);
    return anchors;
}
