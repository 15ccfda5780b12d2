#include "client/report/off_cpu.h"

#include "client/read/budget.h"
#include "client/threads/threads.h"

/* How a thread last left its CPU. */
struct departure {
    struct observation observation; /* without the state and the waker */
    bool is_selected;
};

struct off_cpu {
    struct profile *profile;
    bool has_all_switches;
    ARRAY(struct departure) departures; /* by thread */
    uint64_t charged;
};

static const char *state_name(enum thread_state state)
{
    switch (state) {
    case THREAD_SLEEPING:
        return "sleeping";
    case THREAD_UNINTERRUPTIBLE:
        return "uninterruptible";
    case THREAD_STOPPED:
        return "stopped";
    case THREAD_IDLE:
        return "idle";
    default:
        return "runnable";
    }
}

static const char *waker_name(const struct pause *pause)
{
    if (!pause->wakeup.at.time)
        return pause->is_open ? "[still waiting]" : NULL;
    return pause->wakeup.is_from_interrupt ? "[interrupt]" : pause->wakeup.waker_comm;
}

static int add_wait(struct profile *profile, struct observation observation, const char *state,
                    const char *waker, struct error *error)
{
    if (observation.weight == 0 || !reader_selects_wait(profile->reader, state, waker))
        return 0;
    if ((layout_has(&profile->layout, COLUMN_STATE) &&
         tuples_extend(&profile->tuples, &observation.tuple, lasting_text(state)) < 0) ||
        (layout_has(&profile->layout, COLUMN_WAKER) &&
         tuples_extend(&profile->tuples, &observation.tuple, lasting_text(waker)) < 0))
        return error_no_memory(error);
    return profile_add(profile, &observation, error);
}

static struct observation lasting(struct observation observation, const struct slice *slice,
                                  struct moment from, struct moment until)
{
    observation.wall = (int64_t)(from.time + (uint64_t)slice->wall_offset);
    observation.weight = until.time - from.time;
    return observation;
}

static int take_slice(void *context, const struct slice *slice, struct error *error)
{
    const struct off_cpu *off = context;
    struct profile *profile = off->profile;
    const struct pause *pause = &slice->pause;
    const uint32_t index = slice->thread->index;
    if (index >= off->departures.count || !off->departures.items[index].is_selected)
        return 0;
    const struct observation left = off->departures.items[index].observation;
    int result = 0;
    if (pause->has_sleep && (pause->state != THREAD_IDLE || profile->options.idle))
        result = add_wait(profile, lasting(left, slice, pause->left, pause->ready),
                          state_name(pause->state), waker_name(pause), error);
    if (result == 0 && pause->has_wait)
        result = add_wait(profile, lasting(left, slice, pause->ready, slice->from),
                          state_name(THREAD_PREEMPTED), NULL, error);
    return result;
}

static int take_departure(void *context, const struct sched_thread *thread,
                          const struct sample *sample, bool is_repeat, struct error *error)
{
    struct off_cpu *off = context;
    struct profile *profile = off->profile;
    const bool is_chosen_switch = sample->event == profile->switches;
    if (is_repeat && !is_chosen_switch)
        return 0;
    while (off->departures.count <= thread->index)
        if (!ARRAY_PUSH(&off->departures, (struct departure){0}))
            return error_no_memory(error);
    const bool is_wakeup = off->has_all_switches &&
                           sample->event->recorder == profile->switches->recorder &&
                           sched_kind_of(sample->description) != SCHED_EVENT_SWITCH;
    struct departure *departure = &off->departures.items[thread->index];
    *departure = (struct departure){
        .observation = {.event = profile->switches,
                        .has_callers =
                            sample->stack && (sample->description->flags & EVENT_HAS_STACK ||
                                              sample->is_stack_borrowed)},
        .is_selected = (is_chosen_switch || is_wakeup) && reader_selects(profile->reader, sample)};
    if (departure->is_selected &&
        (call_tree_add(&profile->tree, sample->stack, &departure->observation.path) < 0 ||
         tuples_of_sample(&profile->tuples, &profile->layout, profile->reader, sample,
                          &departure->observation.tuple) < 0))
        return error_no_memory(error);
    return reader_charge(profile->reader, &off->charged, ARRAY_WEIGHT(&off->departures), error);
}

/* --event may choose the switches. Whatever it says, their recorder's wakeups go with them. */
static void select_scheduler_events(const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    for (size_t i = 0; i < count; i++)
        events[i]->is_selected &= sched_kind_of(events[i]->description) == SCHED_EVENT_SWITCH;
    for (size_t i = 0; i < count; i++)
        for (size_t other = 0; events[i]->is_selected && other < count; other++)
            events[other]->is_selected |=
                events[other]->recorder == events[i]->recorder &&
                sched_kind_of(events[other]->description) != SCHED_EVENT_OTHER;
}

int off_cpu_read(struct profile *profile, unsigned flags, struct error *error)
{
    struct off_cpu off = {.profile = profile};
    CLEANUP(threads_free_pointer) struct threads *threads = NULL;
    const struct thread_visitor visitor = {&off, take_slice, take_departure};
    select_scheduler_events(profile->reader);
    int result = threads_new(profile->reader, PREFERS_STACKS, flags, visitor, &threads, error);
    if (result < 0)
        return result;
    profile->tree.hides_scheduler = true;
    profile->switches = threads_evidence(threads)->switches;
    off.has_all_switches = threads_evidence(threads)->limit == LIMIT_NONE;
    result = threads_read(threads, error);
    profile->doubts = (struct wait_doubts){*threads_evidence(threads), *threads_counts(threads)};
    ARRAY_FREE(&off.departures);
    return result;
}
