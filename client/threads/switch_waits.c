#include "client/threads/switch_waits.h"

#include "client/read/kept_sample.h"

/* How a thread last left its CPU. */
struct departure {
    struct kept_sample kept;
    bool is_selected;
};

struct switch_waits {
    struct reader *reader;
    unsigned flags;
    struct wait_visitor visitor;
    const struct recorded_waits *recorded;
    struct threads *threads;
    ARRAY(struct departure) departures; /* by thread */
    uint64_t kept_bytes;
    uint64_t charged;
};

static const struct process_info no_process;

void switch_waits_free(struct switch_waits *switches)
{
    if (!switches)
        return;
    threads_free(switches->threads);
    ARRAY_FOR_EACH(departure, &switches->departures)
        kept_sample_release(&departure->kept);
    ARRAY_FREE(&switches->departures);
    reader_charge(switches->reader, &switches->charged, 0, &(struct error){0});
    free(switches);
}
DEFINE_CLEANUP(struct switch_waits *, switch_waits_free)

static enum wait_state state_of(enum thread_state state)
{
    switch (state) {
    case THREAD_SLEEPING:
        return WAIT_SLEEPING;
    case THREAD_UNINTERRUPTIBLE:
        return WAIT_UNINTERRUPTIBLE;
    case THREAD_STOPPED:
        return WAIT_STOPPED;
    case THREAD_IDLE:
        return WAIT_IDLE;
    default:
        return WAIT_RUNNABLE;
    }
}

static void set_waker(const struct switch_waits *switches, const struct wakeup *wakeup,
                      struct wait *wait)
{
    if (!wakeup->at.time)
        return;
    wait->woken_by = wakeup->is_from_interrupt ? WOKEN_BY_INTERRUPT : WOKEN_BY_THREAD;
    if (wakeup->is_from_interrupt)
        return;
    wait->waker_comm = wakeup->waker_comm;
    if (wakeup->waker == NO_THREAD)
        return;
    const struct sched_thread *waker = threads_at(switches->threads, wakeup->waker);
    wait->waker_pid = waker->pid;
    wait->waker_tid = waker->tid;
    const struct sample *own = wakeup->waker < switches->departures.count
                                   ? switches->departures.items[wakeup->waker].kept.sample
                                   : NULL;
    if (own)
        wait->waker_process = own->process;
}

/* Of a pause that a gap or the start of recording cuts, only one part may be known. */
static struct wait wait_of(const struct slice *slice)
{
    const struct pause *pause = &slice->pause;
    const uint64_t end = pause->has_wait ? slice->from.time : pause->ready.time;
    const uint64_t woken = end - pause->whole_wait;
    const bool is_asleep = pause->is_open && pause->has_sleep && !pause->wakeup.at.time;
    const uint64_t from = pause->has_sleep ? pause->left.time : pause->ready.time;
    return (struct wait){
        .began = woken - pause->whole_sleep,
        .woken = is_asleep ? TIME_NEVER : woken,
        .ran = pause->is_open ? TIME_NEVER : end,
        .is_open = pause->is_open,
        .is_older = !pause->has_sleep && thread_state_is_sleep(pause->state),
        .from = from,
        .until = end,
        .blocked = pause->ready.time - from,
        .runnable = end - pause->ready.time,
        .count = 1,
        .state = state_of(pause->state),
        .waker_pid = NO_PID,
        .waker_tid = NO_PID,
        .waker_process = &no_process,
        .previous_pid = NO_PID,
        .previous_tid = NO_PID,
        .is_from_switches = true,
    };
}

static int take_slice(void *context, const struct slice *slice, struct error *error)
{
    struct switch_waits *switches = context;
    const uint32_t index = slice->thread->index;
    struct departure *departure =
        index < switches->departures.count ? &switches->departures.items[index] : NULL;
    if (!departure || !departure->kept.sample)
        return 0;
    struct wait wait = wait_of(slice);
    int result = 0;
    if (departure->is_selected && wait.blocked + wait.runnable > 0) {
        struct segment segment = *departure->kept.sample->segment;
        struct sample sample = *departure->kept.sample;
        segment.wall_offset = slice->wall_offset;
        sample.segment = &segment;
        sample.time = sample.time_min = sample.time_max = wait.until;
        sample.wall = segment_wall(&segment, wait.until);
        sample.period = wait.blocked + wait.runnable;
        wait.sample = &sample;
        set_waker(switches, &slice->pause.wakeup, &wait);
        result = switches->visitor.wait(switches->visitor.context, &wait, error);
    }
    if (slice->state == THREAD_EXITED) {
        switches->kept_bytes -= departure->kept.capacity;
        kept_sample_release(&departure->kept);
    }
    return result;
}

static int take_departure(void *context, const struct sched_thread *thread,
                          const struct sample *sample, bool is_repeat, struct error *error)
{
    struct switch_waits *switches = context;
    const struct thread_evidence *evidence = threads_evidence(switches->threads);
    const bool is_chosen_switch = sample->event == evidence->switches;
    if ((is_repeat && !is_chosen_switch) ||
        recorded_waits_cover(switches->recorded, sample->origin->boot))
        return 0;
    while (switches->departures.count <= thread->index)
        if (!ARRAY_PUSH(&switches->departures, (struct departure){0}))
            return error_no_memory(error);
    const bool is_wakeup = evidence->limit == LIMIT_NONE &&
                           sample->event->recorder == evidence->switches->recorder &&
                           sched_kind_of(sample->description) != SCHED_EVENT_SWITCH;
    struct departure *departure = &switches->departures.items[thread->index];
    departure->is_selected =
        (is_chosen_switch || is_wakeup) &&
        (switches->flags & READ_UNFILTERED || reader_selects(switches->reader, sample));
    if (!departure->is_selected)
        return 0;
    const size_t old_capacity = departure->kept.capacity;
    if (kept_sample_set(&departure->kept, sample) < 0)
        return error_no_memory(error);
    switches->kept_bytes += departure->kept.capacity - old_capacity;
    return reader_charge(switches->reader, &switches->charged,
                         switches->kept_bytes + ARRAY_WEIGHT(&switches->departures), error);
}

/* --event may choose the switches. Whatever it says, their recorder's wakeups go with them. */
static void select_wakeups(const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    for (size_t i = 0; i < count; i++) {
        if (!events[i]->is_selected || sched_kind_of(events[i]->description) != SCHED_EVENT_SWITCH)
            continue;
        for (size_t other = 0; other < count; other++)
            events[other]->is_selected |=
                events[other]->recorder == events[i]->recorder &&
                sched_kind_of(events[other]->description) != SCHED_EVENT_OTHER;
    }
}

int switch_waits_new(struct reader *reader, unsigned flags, struct wait_visitor visitor,
                     const struct recorded_waits *recorded, struct switch_waits **switches,
                     struct error *error)
{
    CLEANUP(switch_waits_free_pointer) struct switch_waits *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory(error);
    *made = (struct switch_waits){
        .reader = reader, .flags = flags, .visitor = visitor, .recorded = recorded};
    select_wakeups(reader);
    const struct thread_visitor listener = {made, take_slice, take_departure};
    const int result = threads_new(reader, PREFERS_STACKS, flags, listener, &made->threads, error);
    if (result == 0)
        *switches = TAKE_POINTER(made);
    return result;
}

struct threads *switch_waits_threads(const struct switch_waits *switches)
{
    return switches->threads;
}
