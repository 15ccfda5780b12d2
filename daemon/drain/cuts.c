#include "daemon/drain/cuts.h"

#include "lib/base/clock.h"
#include "lib/base/lock.h"

void cuts_init(struct cuts *cuts, uint64_t stream_id, unsigned lane_count,
               void (*wake_lanes)(void *context), void *context)
{
    *cuts = (struct cuts){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .latest.stream_id = stream_id,
                          .lane_count = lane_count,
                          .wake_lanes = wake_lanes,
                          .context = context};
}

void cuts_release(struct cuts *cuts)
{
    pthread_mutex_destroy(&cuts->lock);
}

static void stamp_latest(struct cuts *cuts)
{
    cuts->latest.time = clock_now();
    cuts->latest.wall_offset = clock_wall_offset(cuts->latest.wall_offset);
}

void cuts_start(struct cuts *cuts)
{
    LOCK_SCOPE(&cuts->lock);
    stamp_latest(cuts);
}

struct segment_start cuts_latest(struct cuts *cuts)
{
    LOCK_SCOPE(&cuts->lock);
    return cuts->latest;
}

uint64_t cuts_request(struct cuts *cuts)
{
    pthread_mutex_lock(&cuts->lock);
    const uint64_t number = cuts->latest.number;
    const bool is_news = !cuts->is_wanted;
    cuts->is_wanted = true;
    pthread_mutex_unlock(&cuts->lock);
    if (is_news)
        cuts->wake_lanes(cuts->context);
    return number;
}

uint64_t cuts_end_stream(struct cuts *cuts)
{
    pthread_mutex_lock(&cuts->lock);
    const uint64_t end = cuts->stream_end = clock_now();
    pthread_mutex_unlock(&cuts->lock);
    cuts->wake_lanes(cuts->context);
    return end;
}

enum cut_step cuts_next(struct cuts *cuts, uint64_t number, struct segment_start *next)
{
    enum cut_step step = CUT_STEP_NONE;
    LOCK_SCOPE(&cuts->lock);
    if (cuts->is_wanted && cuts->lanes_behind == 0 && !cuts->stream_end) {
        cuts->is_wanted = false;
        cuts->lanes_behind = cuts->lane_count;
        cuts->latest.number++;
        stamp_latest(cuts);
    }
    *next = cuts->latest;
    if (number < cuts->latest.number) {
        step = CUT_STEP_SEGMENT;
    } else if (cuts->stream_end) {
        step = CUT_STEP_STREAM;
        next->time = cuts->stream_end;
    }
    return step;
}

void cuts_follow(struct cuts *cuts)
{
    pthread_mutex_lock(&cuts->lock);
    const bool has_more = (--cuts->lanes_behind == 0 && cuts->is_wanted) || cuts->stream_end;
    pthread_mutex_unlock(&cuts->lock);
    if (has_more)
        cuts->wake_lanes(cuts->context);
}
