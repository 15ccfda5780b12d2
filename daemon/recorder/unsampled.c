#include "daemon/recorder/unsampled.h"

#include "daemon/events/attributes.h"

/* Every living task is part of the way through a period, so a small shortfall means nothing. */
#define FEWEST_UNSAMPLED 8U
#define UNSAMPLED_SHARE 50 /* one period in this many */

/* Whether the kernel's count of the event says how many samples it should have given. */
static bool has_known_rate(const struct planned_event *planned)
{
    const struct perf_event_attr *attributes = &planned->attributes;
    return !attributes->freq && attributes->sample_period > 1 && !planned->stand_in &&
           !(attributes_are_of_clock(attributes) && planned->spec->has_privilege);
}

static void note_unsampled(struct event_set *set, struct planned_event *planned, uint64_t since,
                           uint64_t now)
{
    /* The count comes first, so that every sample which it covers has been drained. */
    event_set_count(set, planned, 0, &planned->counted);
    const uint64_t periods = planned->counted / planned->attributes.sample_period;
    const struct event_tally *tally = &event_set_tally(set, true, NULL)[planned->event];
    const uint64_t missing =
        time_subtract(periods, tally->samples + tally->lost + planned->unsampled);
    if (missing < MAX(FEWEST_UNSAMPLED, (periods - planned->periods) / UNSAMPLED_SHARE))
        return;
    planned->periods = periods;
    planned->unsampled += missing;
    const struct gap_note gap = {GAP_UNSAMPLED,           since,   now,        NO_CPU,
                                 (int32_t)planned->event, missing, GAP_AT_MOST};
    event_set_add_note(set, &(struct note){.type = NOTE_GAP, .gap = gap});
}

void unsampled_note_gaps(struct event_set *set, uint64_t since, uint64_t now)
{
    if (!scope_is_of_tasks(event_set_scope(set)) || event_set_status(set).has_late_threads)
        return;
    ARRAY_FOR_EACH(planned, &event_set_plan(set)->events)
        if (has_known_rate(planned))
            note_unsampled(set, planned, since, now);
}
