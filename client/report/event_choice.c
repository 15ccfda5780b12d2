#include "client/report/event_choice.h"

#include "client/read/filter.h"
#include "lib/sched/events.h"
#include "lib/sched/waits.h"

static bool is_named(const struct reader *reader, const struct event *event)
{
    const struct word_list *names = &reader_selection(reader)->events;
    return filter_lists_name(names, event->name) || filter_lists_name(names, event->label);
}

void event_choice_all(const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    for (size_t i = 0; i < count; i++)
        events[i]->is_selected =
            reader_selection(reader)->events.count == 0 || is_named(reader, events[i]);
}

bool event_choice_samples(const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    bool hides_waits = false;
    event_choice_all(reader);
    for (size_t i = 0; i < count && reader_selection(reader)->events.count == 0; i++) {
        const bool is_waits = event_is_waits(events[i]->description);
        events[i]->is_selected =
            !is_waits && !(events[i]->description->flags & EVENT_IS_OF_PROCESSES);
        hides_waits |= is_waits;
    }
    return hides_waits;
}

static bool tells_of_waits(const struct event *event)
{
    return event_is_waits(event->description) ||
           sched_kind_of(event->description) != SCHED_EVENT_OTHER;
}

void event_choice_waits(const struct reader *reader, const struct event *clock)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    bool names_any = false;
    for (size_t i = 0; i < count; i++)
        names_any |= tells_of_waits(events[i]) && is_named(reader, events[i]);
    for (size_t i = 0; i < count; i++)
        events[i]->is_selected =
            events[i] == clock ||
            (tells_of_waits(events[i]) && (!names_any || is_named(reader, events[i])));
}

const struct event *event_choice_find_clock(const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    const struct event *best = NULL;
    unsigned best_rank = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t flags = events[i]->description->flags;
        const unsigned rank = 1U + 4U * is_named(reader, events[i]) +
                              2U * ((flags & EVENT_HAS_STACK) != 0) +
                              ((flags & EVENT_IS_UNWOUND) != 0);
        if (event_is_clock(events[i]->description) && !(flags & EVENT_IS_COUNTER) &&
            rank > best_rank) {
            best = events[i];
            best_rank = rank;
        }
    }
    return best;
}

bool event_choice_clock(const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    const struct event *clock = event_choice_find_clock(reader);
    for (size_t i = 0; i < count; i++)
        events[i]->is_selected = clock && events[i]->index == clock->index;
    return clock;
}
