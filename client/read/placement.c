#include "client/read/placement.h"

#define DEFAULT_PACE MICROSECOND

struct placer {
    const struct segment *segment;
    const struct event_description *events;
    const struct run *run;
    struct cpu_history *history;
    struct placement *placements;
    size_t count;
};

static const struct event_description *event_at(const struct placer *placer, size_t index)
{
    const struct entry *entry = &placer->run->entries[index];
    return entry->kind == ENTRY_SAMPLE ? &placer->events[entry->sample.event] : NULL;
}

static bool is_estimated(const struct placer *placer, size_t index)
{
    return placer->run->entries[index].kind == ENTRY_SAMPLE && !placer->placements[index].is_exact;
}

/* What the entry's own timestamp says; false if it has none. */
static inline bool own_time(const struct placer *placer, size_t index, struct bounds *own)
{
    const struct entry *entry = &placer->run->entries[index];
    const struct event_description *event = event_at(placer, index);
    const uint64_t resolution = event ? event->time_resolution : entry->kind == ENTRY_ANCHOR;
    *own = (struct bounds){entry->sample.time, time_add(entry->sample.time, resolution - 1)};
    return resolution > 0;
}

static bool is_batched(const struct event_description *event)
{
    return event && event->flags & EVENT_IS_BATCHED;
}

static void bound_from_below(const struct placer *placer)
{
    const uint64_t from = placer->run->from;
    uint64_t anchor = 0;
    for (size_t i = 0; i < placer->count; i++) {
        struct bounds own;
        const bool is_timed = own_time(placer, i, &own);
        struct placement *placement = &placer->placements[i];
        *placement = (struct placement){.time = own.min,
                                        .is_exact = is_timed && own.min == own.max,
                                        .follows_loss = placer->history->is_after_loss};
        placement->bounds.min = MAX(from, time_subtract(anchor, ANCHOR_ALLOWANCE));
        placement->likely.min = MAX(from, anchor);
        if (is_timed)
            anchor = MAX(anchor, own.min);
        if (placer->run->entries[i].kind != ENTRY_ANCHOR)
            placer->history->is_after_loss = placer->run->entries[i].kind == ENTRY_LOSS;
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

static void bound_from_above(const struct placer *placer)
{
    const uint64_t until = placer->run->until;
    uint64_t anchor = TIME_NEVER;
    for (size_t i = placer->count; i-- > 0;) {
        struct placement *placement = &placer->placements[i];
        placement->bounds.max = MIN(until, time_add(anchor, ANCHOR_ALLOWANCE));
        placement->likely.max = MIN(until, time_subtract(anchor, 1));
        struct bounds own;
        if (!own_time(placer, i, &own)) {
            placement->bounds = ordered(placement->bounds);
            placement->likely.max = MAX(placement->likely.max, placement->likely.min);
            placement->likely = confine(placement->likely, placement->bounds);
            continue;
        }
        /* A batched sample is older than its place in the ring. */
        const bool is_late = is_batched(event_at(placer, i));
        const bool agrees = placement->bounds.min <= MIN(own.max, placement->bounds.max) &&
                            own.min <= placement->bounds.max;
        placement->bounds = agrees && !is_late ? confine(placement->bounds, own) : own;
        placement->likely = confine(ordered(placement->likely), placement->bounds);
        if (!is_late)
            anchor = MIN(anchor, own.max);
    }
}

static bool attribute(const struct placer *placer, size_t index, struct bounds *bounds)
{
    return attribution_narrow(placer->segment->state, event_at(placer, index),
                              &placer->run->entries[index].sample, bounds);
}

/* What attribution finds of one sample also bounds its neighbours in the ring. */
static void narrow_by_lives(const struct placer *placer)
{
    uint64_t floor = 0, ceiling = TIME_NEVER;
    for (size_t i = 0; i < placer->count; i++) {
        struct placement *placement = &placer->placements[i];
        if (!is_estimated(placer, i) || is_batched(event_at(placer, i)))
            continue;
        placement->is_ambiguous = attribute(placer, i, &placement->likely);
        floor = placement->likely.min =
            MIN(MAX(floor, placement->likely.min), placement->likely.max);
    }
    for (size_t i = placer->count; i-- > 0;) {
        struct placement *placement = &placer->placements[i];
        if (!is_estimated(placer, i) || is_batched(event_at(placer, i)))
            continue;
        ceiling = placement->likely.max =
            MAX(MIN(ceiling, placement->likely.max), placement->likely.min);
        if (placement->is_ambiguous)
            placement->is_ambiguous = attribute(placer, i, &placement->likely);
    }
}

static uint64_t time_for(const struct placer *placer, size_t samples, uint64_t limit)
{
    const uint64_t pace = placer->history->pace ? placer->history->pace : DEFAULT_PACE;
    return pace > limit / (samples + 1) ? limit : pace * (samples + 1);
}

/* Estimates the samples in [begin, end), which share their latest likely time. */
static void spread(const struct placer *placer, size_t begin, size_t end)
{
    const struct entry *entries = placer->run->entries;
    struct cpu_history *history = placer->history;
    const struct bounds likely = placer->placements[begin].likely;
    uint64_t time = MIN(MAX(history->last_time, likely.min), likely.max), limit = likely.max;
    const uint64_t drained = time_add(placer->run->from, DRAIN_ALLOWANCE);
    if (drained < limit)
        time = MAX(time, drained);

    /* The lost records took up the time beside a loss, so these keep to the last known pace. */
    const bool precedes_loss = end < placer->count && entries[end].kind == ENTRY_LOSS;
    const bool follows_loss = begin > 1 && entries[begin - 1].kind == ENTRY_LOSS;
    if (precedes_loss)
        limit = time + time_for(placer, end - begin, (limit - time) / 2);
    else if (follows_loss)
        time = limit - time_for(placer, end - begin, limit - time);

    uint64_t step = (limit - time) / (end - begin + 1);
    if (!precedes_loss && !follows_loss)
        history->pace = step;
    for (size_t i = begin; i < end; i++) {
        struct placement *placement = &placer->placements[i];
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

static void estimate(const struct placer *placer)
{
    const struct placement *placements = placer->placements;
    for (size_t begin = 0, end; begin < placer->count; begin = end) {
        end = begin + 1;
        if (!is_estimated(placer, begin)) {
            if (placements[begin].is_exact)
                placer->history->last_time =
                    MAX(placer->history->last_time, placements[begin].time);
            continue;
        }
        while (end < placer->count && is_estimated(placer, end) &&
               placements[end].likely.max == placements[begin].likely.max)
            end++;
        spread(placer, begin, end);
    }
}

/* A batched sample waited in the CPU's buffer, so the anchors before it say nothing. */
static void widen_batches(const struct placer *placer)
{
    for (size_t i = 0; i < placer->count; i++) {
        const struct event_description *event = event_at(placer, i);
        struct placement *placement = &placer->placements[i];
        if (!is_batched(event) || event->time_resolution)
            continue;
        placement->bounds.min = MIN(placement->bounds.min, placer->run->from);
        struct bounds likely = placement->bounds;
        placement->is_ambiguous = attribute(placer, i, &likely);
        placement->time = MIN(MAX(placement->time, likely.min), likely.max);
    }
}

void placement_place_run(const struct segment *segment, const struct run *run,
                         struct cpu_history *history, struct placement *placements)
{
    const struct placer placer = {
        segment, segment->source->stream->events.items, run, history, placements, run->entry_count};
    bound_from_below(&placer);
    bound_from_above(&placer);
    narrow_by_lives(&placer);
    estimate(&placer);
    if (segment->source->has_batches)
        widen_batches(&placer);
}
