#include "client/explain/series.h"

#include "lib/base/bisect.h"

/* A calm of about this length ends an episode. */
#define CALM (400 * MILLISECOND)

/* One such wait that was sampled would make an episode of waits that nobody saw. */
#define LONG_WAIT (100 * MILLISECOND)

#define NEIGHBOURS 2

void series_release(struct series *series)
{
    ARRAY_FREE(&series->delays);
}

void series_clear(struct series *series)
{
    series->delays.count = 0;
}

void series_add_wait(struct series *series, const struct past_wait *wait, struct period part)
{
    const double count = period_length(part) < LONG_WAIT ? wait->count : 1;
    const uint64_t lost = (uint64_t)((double)period_length(part) * count);
    if (lost > 0)
        series->failed |=
            !ARRAY_PUSH(&series->delays,
                        (struct delay){{time_subtract(part.until, lost), part.until}, 0, wait});
}

void series_add_time(struct series *series, struct period period)
{
    series->failed |= !ARRAY_PUSH(&series->delays, (struct delay){.period = period});
}

static int compare_delays(const void *left, const void *right)
{
    return COMPARE(((const struct delay *)left)->period.until,
                   ((const struct delay *)right)->period.until);
}

/*
 * Waits are sampled more finely once a thread is in trouble. A coarse sample among the fine ones
 * adds more error than it takes away, and at the start it would move the trouble far back.
 */
static void temper(struct delay *delay, const struct delay *end)
{
    const uint64_t length = period_length(delay->period);
    if (!delay->wait || delay->wait->count <= 1)
        return;
    for (const struct delay *next = delay + 1;
         next < end && next <= delay + NEIGHBOURS &&
         next->period.until - delay->period.until < 2 * length;
         next++) {
        if (next->wait && next->wait->count > 1 &&
            wait_weight(delay->wait) > 2 * wait_weight(next->wait) &&
            next->period.until - next[-1].period.until < length &&
            2 * length > 5 * period_length(next->period)) {
            delay->period.from =
                MAX(delay->period.from,
                    time_subtract(delay->period.until, period_length(next->period)));
        }
    }
}

uint64_t series_finish(struct series *series)
{
    for (size_t i = 1; i < series->delays.count; i++) {
        if (compare_delays(&series->delays.items[i - 1], &series->delays.items[i]) > 0) {
            ARRAY_SORT(&series->delays, compare_delays);
            break;
        }
    }
    uint64_t lost = 0;
    ARRAY_FOR_EACH(delay, &series->delays) {
        temper(delay, series->delays.items + series->delays.count);
        delay->lost_before = lost;
        lost += period_length(delay->period);
    }
    return lost;
}

static uint64_t lost_until(const struct series *series, uint64_t time)
{
    const struct delay *delays = series->delays.items;
    const size_t count = BISECT(i, series->delays.count, delays[i].period.until <= time);
    return count ? delays[count - 1].lost_before + period_length(delays[count - 1].period) : 0;
}

uint64_t series_lost(const struct series *series, struct period period)
{
    return MIN(time_subtract(lost_until(series, period.until), lost_until(series, period.from)),
               period_length(period));
}

static struct episode episode_of(const struct delay *first, const struct delay *end)
{
    struct episode episode = {
        {first->period.from, end[-1].period.until}, .first = first, .end = end};
    for (const struct delay *delay = first; delay < end; delay++) {
        const struct past_wait *wait = delay->wait;
        const double count = !wait ? 0 : wait->ended - wait->began < LONG_WAIT ? wait->count : 1;
        episode.lost += period_length(delay->period);
        episode.waits += count;
        episode.is_estimate |= count != 1;
        if (count == 1)
            episode.longest = MAX(episode.longest, period_length(delay->period));
    }
    episode.lost = MIN(episode.lost, period_length(episode.period));
    return episode;
}

/* The stretch that gains the most, when it gains the time lost and pays `share` of its length. */
bool series_next_episode(const struct series *series, double share, size_t *next,
                         struct episode *episode)
{
    if (*next >= series->delays.count)
        return false;
    const struct delay *first = &series->delays.items[*next], *last = first;
    const struct delay *const end = series->delays.items + series->delays.count;
    double best = (double)period_length(first->period) * (1 - share), gain = best;
    for (const struct delay *delay = first + 1; delay < end; delay++) {
        const double lost = (double)period_length(delay->period);
        const double pause = (double)(delay->period.until - delay[-1].period.until) - lost;
        const double noise = delay->wait && delay->wait->count > 1 ? 2 * lost : 0;
        gain -= share * pause;
        if (gain < 0 || gain < best - share * CALM - noise)
            break;
        gain += lost * (1 - share);
        if (gain > best) {
            best = gain;
            last = delay;
        }
    }
    *episode = episode_of(first, last + 1);
    *next = (size_t)(last + 1 - series->delays.items);
    return true;
}

void series_narrow(struct episode *episode, struct period period)
{
    const struct delay *first = episode->first, *end = episode->end;
    while (first < end && first->period.until <= period.from)
        first++;
    while (first < end && end[-1].period.from >= period.until)
        end--;
    if (first < end)
        *episode = episode_of(first, end);
}
