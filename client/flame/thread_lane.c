#include "client/flame/thread_lane.h"

#define COLUMNS 1000 /* a joined stretch is at most this part of the lane */
#define MOST_STRETCHES (4 * COLUMNS)

void thread_lane_release(struct thread_lane *lane)
{
    ARRAY_FREE(&lane->waits);
    ARRAY_FREE(&lane->stretches);
}

static int compare_stretches(const void *left, const void *right)
{
    return COMPARE(((const struct stretch *)left)->from, ((const struct stretch *)right)->from);
}

/* False if nothing of it is between those times. */
static bool clip(struct stretch *stretch, enum lane_state state, int64_t from, int64_t until)
{
    if (stretch->until > until) {
        stretch->until = until;
        stretch->waker_tid = 0; /* there is no wakeup to draw at this end */
    }
    stretch->from = MAX(stretch->from, from);
    stretch->times[state] = (uint64_t)stretch->until - (uint64_t)stretch->from;
    return stretch->from < stretch->until;
}

/* Sorts the stretches, and joins those that overlap or that fit in `grain` together. */
static void join(struct thread_lane *lane, int64_t grain)
{
    ARRAY_SORT(&lane->stretches, compare_stretches);
    struct stretch *last = NULL;
    size_t kept = 0;
    ARRAY_FOR_EACH(stretch, &lane->stretches) {
        if (!last || (stretch->from >= last->until && stretch->until - last->from > grain)) {
            last = &lane->stretches.items[kept++];
            *last = *stretch;
            continue;
        }
        for (enum lane_state state = LANE_RUNNING; state < LANE_STATES; state++)
            last->times[state] += stretch->times[state];
        last->until = MAX(last->until, stretch->until);
        last->state = last->waker = NULL;
        last->waker_tid = stretch->waker_tid;
    }
    lane->stretches.count = kept;
}

static void join_if_more_than(struct thread_lane *lane, size_t most)
{
    if (lane->stretches.count > most)
        join(lane, (lane->until - lane->from) / COLUMNS + 1);
}

bool thread_lane_add_wait(struct thread_lane *lane, struct stretch stretch, enum lane_state state)
{
    lane->are_waits_sorted = false;
    return !clip(&stretch, state, lane->from, lane->until) || ARRAY_PUSH(&lane->waits, stretch);
}

static size_t first_wait_ending_after(struct thread_lane *lane, int64_t time)
{
    if (!lane->are_waits_sorted)
        ARRAY_SORT(&lane->waits, compare_stretches);
    lane->are_waits_sorted = true;
    size_t low = 0, high = lane->waits.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (lane->waits.items[middle].until <= time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool thread_lane_add_switched(struct thread_lane *lane, struct stretch stretch,
                              enum lane_state state)
{
    int64_t from = MAX(stretch.from, lane->from);
    for (size_t i = first_wait_ending_after(lane, from); from < MIN(stretch.until, lane->until);
         i++) {
        const struct stretch *wait = i < lane->waits.count ? &lane->waits.items[i] : NULL;
        struct stretch piece = stretch;
        if (clip(&piece, state, from, wait ? wait->from : lane->until) &&
            !ARRAY_PUSH(&lane->stretches, piece))
            return false;
        from = wait ? wait->until : lane->until;
    }
    join_if_more_than(lane, MOST_STRETCHES);
    return true;
}

bool thread_lane_finish(struct thread_lane *lane)
{
    ARRAY_FOR_EACH(wait, &lane->waits)
        if (!ARRAY_PUSH(&lane->stretches, *wait))
            return false;
    ARRAY_FREE(&lane->waits);
    join(lane, 0);
    join_if_more_than(lane, COLUMNS);
    return true;
}
