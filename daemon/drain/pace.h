/*
 * Chooses anchors for untimed packed hits, most of which come with their time. A reader spreads the
 * samples between two anchors evenly. So no anchor is needed for as long as one straight line from
 * the last passes near every hit: a steady stream needs few, and each burst gets its own.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/clock.h"

/* How far from the line a hit may be. An anchor must pay for its bytes, so few hits may stray more.
 */
#define PACE_TOLERANCE (20.0 * MICROSECOND)
#define PACE_FEW_HITS 16.0
/* Where hits are closer than this, the tolerance grows in proportion, up to the limit. */
#define PACE_DENSE_SPACING (5.0 * MICROSECOND)
#define PACE_DENSE_LIMIT 8.0

/*
 * Anchors are earned by hits and by time, and each one owed loosens the tolerance. One that follows
 * a change of pace costs a part of what one for a pause does.
 */
#define PACE_HITS_AN_ANCHOR 384.0
#define PACE_TIME_AN_ANCHOR (2.0 * MILLISECOND)
#define PACE_COST_OF_CHANGE 0.1
#define PACE_FREE_ANCHORS 8.0
#define PACE_MOST_LOOSENESS 16.0

/* It starts zeroed. */
struct pace_budget {
    double owed;
    double tolerance;
    uint64_t time; /* up to which its earnings are counted */
    uint64_t place;
};

static inline void pace_spend(struct pace_budget *budget, double anchors, uint64_t time,
                              uint64_t place)
{
    const double earned = (double)time_subtract(time, budget->time) / PACE_TIME_AN_ANCHOR +
                          (double)(place - budget->place) / PACE_HITS_AN_ANCHOR;
    const double owed =
        MIN(MAX(budget->owed - earned, 0) + anchors, PACE_FREE_ANCHORS + PACE_MOST_LOOSENESS);
    *budget =
        (struct pace_budget){owed, PACE_TOLERANCE * MAX(owed - PACE_FREE_ANCHORS, 1), time, place};
}

/* Places are the numbers of samples: a hit's place is the number of the sample after it. */
struct pace_line {
    uint64_t origin; /* the time of the last anchor, or 0 if there is none */
    uint64_t origin_place;
    uint64_t last; /* the time of the last hit that is known to fit */
    uint64_t last_place;
    uint64_t narrowed; /* the time of the last hit that narrowed the slopes, or 0 */
    double least_step; /* the slopes that would do, in nanoseconds a sample */
    double most_step;
};

static inline void pace_restart(struct pace_line *line, uint64_t time, uint64_t place)
{
    *line = (struct pace_line){time, place, time, place, 0, 0, (double)TIME_NEVER};
}

static inline bool pace_has_hits(const struct pace_line *line)
{
    return line->last_place != line->origin_place;
}

/* Whether the line could end at this hit. */
static inline bool pace_fits(const struct pace_line *line, uint64_t time, uint64_t place)
{
    const double elapsed = (double)(int64_t)(time - line->origin);
    const double hits = (double)(int64_t)(place - line->origin_place);
    return elapsed >= line->least_step * hits && elapsed <= line->most_step * hits;
}

/* From now on the line must pass near this hit. One that comes just after another adds little. */
static inline void pace_add(struct pace_line *line, uint64_t time, uint64_t place, double tolerance)
{
    line->last = time;
    line->last_place = place;
    if (time - line->narrowed < (uint64_t)PACE_DENSE_SPACING)
        return;
    line->narrowed = time;
    const double share = 1 / (double)(int64_t)(place - line->origin_place);
    const double step = (double)(int64_t)(time - line->origin) * share;
    const double density = MIN(PACE_DENSE_SPACING / (step + 1), PACE_DENSE_LIMIT);
    const double slack = tolerance * MAX(MAX(PACE_FEW_HITS * share, density), 1) * share;
    line->least_step = MAX(line->least_step, step - slack);
    line->most_step = MIN(line->most_step, step + slack);
}

/* The time that a sample usually takes on the line so far. */
static inline uint64_t pace_step(const struct pace_line *line)
{
    return pace_has_hits(line)
               ? (line->last - line->origin) / (line->last_place - line->origin_place)
               : 0;
}

/* How much later this hit came than the line so far would have it, with room for chance. */
static inline double pace_delay(const struct pace_line *line, uint64_t time, uint64_t place)
{
    const double usual = (double)(pace_step(line) * (place - line->last_place));
    return (double)(time - line->last) - 3 * usual;
}
