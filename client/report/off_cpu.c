#include "client/report/off_cpu.h"

#include "client/read/budget.h"
#include "client/report/sched_fields.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

/* A waker can see a thread asleep a moment before that has left its CPU. */
#define EARLY_WAKEUP MILLISECOND
/* Two events for one tracepoint each give the same switch. */
#define SAME_SWITCH (200 * MICROSECOND)

struct wait {
    struct observation observation; /* without the state and the waker */
    int32_t tid;
    int32_t cpu;
    char state;
    bool is_open;
    bool is_selected;
    uint64_t since;
    uint64_t woken; /* 0 until it is */
    const char *waker;
};

struct off_cpu {
    struct profile *profile;
    const struct event *event; /* the switches that have stacks */
    int64_t window_since;
    ARRAY(struct wait) waits;
    struct map by_tid;
    uint64_t charged;

    /* Where the recording goes on without a break. */
    uint32_t boot;
    int64_t wall_offset;
    uint64_t recorded_until;
    uint64_t last_loss;
};

static const char *state_name(char state)
{
    switch (state) {
    case 'R':
        return "runnable";
    case 'S':
        return "sleeping";
    case 'D':
        return "uninterruptible";
    case 'T':
    case 't':
        return "stopped";
    default:
        return "idle";
    }
}

static int add_part(struct off_cpu *off, const struct wait *wait, char state, const char *waker,
                    uint64_t from, uint64_t until, struct error *error)
{
    struct profile *profile = off->profile;
    struct observation observation = wait->observation;
    const int64_t began = (int64_t)(from + (uint64_t)off->wall_offset);
    observation.wall = MAX(began, off->window_since);
    const uint64_t unseen = (uint64_t)observation.wall - (uint64_t)began;
    observation.weight = time_subtract(time_subtract(until, from), unseen);
    if (observation.weight == 0)
        return 0;
    if ((layout_has(&profile->layout, COLUMN_STATE) &&
         tuples_extend(&profile->tuples, &observation.tuple, lasting_text(state_name(state))) <
             0) ||
        (layout_has(&profile->layout, COLUMN_WAKER) &&
         tuples_extend(&profile->tuples, &observation.tuple, lasting_text(waker)) < 0))
        return error_no_memory(error);
    profile->doubts.across_gaps += off->last_loss > from;
    return profile_add(profile, &observation, error);
}

static int end_wait(struct off_cpu *off, struct wait *wait, uint64_t time, struct error *error)
{
    const bool counts = wait->is_open && wait->is_selected;
    const uint64_t woken = wait->woken ? MIN(MAX(wait->woken, wait->since), time) : time;
    const uint64_t runnable = wait->state == 'R' ? wait->since : woken;
    wait->is_open = false;
    wait->woken = 0;
    if (!counts)
        return 0;
    const bool is_idle = wait->state == 'I' || wait->state == 'P';
    const int result =
        is_idle && !off->profile->options.idle
            ? 0
            : add_part(off, wait, wait->state, wait->waker, wait->since, runnable, error);
    return result < 0 ? result : add_part(off, wait, 'R', NULL, runnable, time, error);
}

/* For a wait whose switch back was not recorded: only the part up to its wakeup is known. */
static int abandon_wait(struct off_cpu *off, struct wait *wait, struct error *error)
{
    const bool was_woken = wait->woken > wait->since && wait->state != 'R';
    off->profile->doubts.unended += wait->is_open && wait->is_selected && !was_woken;
    return end_wait(off, wait, was_woken ? wait->woken : wait->since, error);
}

static int end_all_waits(struct off_cpu *off, struct error *error)
{
    ARRAY_FOR_EACH(wait, &off->waits) {
        if (!wait->woken)
            wait->waker = "[still waiting]";
        const int result = end_wait(off, wait, off->recorded_until, error);
        if (result < 0)
            return result;
    }
    off->waits.count = 0;
    map_clear(&off->by_tid);
    return 0;
}

/* No wait is carried across a reboot, or a time when nothing was recording. */
static int follow_recording(struct off_cpu *off, const struct sample *sample, struct error *error)
{
    const bool is_same_boot = sample->source->boot == off->boot;
    if (!is_same_boot || sample->segment->from > time_add(off->recorded_until, MILLISECOND)) {
        bool is_covered = false;
        ARRAY_FOR_EACH(span, &reader_coverage(off->profile->reader)->spans)
            is_covered |= is_same_boot && span->source == sample->source &&
                          span->from <= off->recorded_until && span->until >= sample->segment->from;
        const int result = is_covered ? 0 : end_all_waits(off, error);
        if (result < 0)
            return result;
        off->recorded_until = off->last_loss = 0;
    }
    off->boot = sample->source->boot;
    off->wall_offset = sample->segment->wall_offset;
    off->recorded_until = MAX(off->recorded_until, sample->segment->until);
    if (sample->follows_loss)
        off->last_loss = sample->time;
    return 0;
}

static struct wait *find_wait(struct off_cpu *off, int32_t tid)
{
    const uint32_t index = map_get(&off->by_tid, (uint32_t)tid, 0);
    if (index != MAP_MISSING)
        return &off->waits.items[index];
    if (!ARRAY_PUSH(&off->waits, (struct wait){.tid = tid}) ||
        !map_put(&off->by_tid, (uint32_t)tid, 0, (uint32_t)off->waits.count - 1))
        return NULL;
    return &off->waits.items[off->waits.count - 1];
}

static int begin_wait(struct off_cpu *off, const struct sample *sample,
                      const struct sched_switch *fields, struct error *error)
{
    struct profile *profile = off->profile;
    struct wait *wait = find_wait(off, fields->previous);
    if (!wait)
        return error_no_memory(error);
    const bool is_repeat =
        wait->is_open && wait->cpu == sample->cpu && sample->time - wait->since < SAME_SWITCH;
    const int result = wait->is_open && !is_repeat ? abandon_wait(off, wait, error) : 0;
    if (result < 0 || (is_repeat && sample->event != off->event))
        return result;
    if (time_add(wait->woken, EARLY_WAKEUP) < sample->time)
        wait->woken = 0;
    if (!wait->woken)
        wait->waker = NULL;
    wait->since = sample->time;
    wait->cpu = sample->cpu;
    wait->state = fields->state;
    wait->is_open = fields->state != 'X';
    wait->is_selected = sample->event == off->event && reader_selects(profile->reader, sample);
    wait->observation = (struct observation){
        .event = off->event,
        .has_callers = sample->stack &&
                       (sample->description->flags & EVENT_HAS_STACK || sample->is_stack_borrowed)};
    if (wait->is_selected &&
        (call_tree_add(&profile->tree, sample->stack, &wait->observation.path) < 0 ||
         tuples_of_sample(&profile->tuples, &profile->layout, profile->reader, sample,
                          &wait->observation.tuple) < 0))
        return error_no_memory(error);
    return 0;
}

static int see_switch(struct off_cpu *off, const struct sample *sample,
                      const struct sched_switch *fields, struct error *error)
{
    int result = fields->previous > 0 ? begin_wait(off, sample, fields, error) : 0;
    const uint32_t next = map_get(&off->by_tid, (uint32_t)fields->next, 0);
    if (result == 0 && next != MAP_MISSING)
        result = end_wait(off, &off->waits.items[next], sample->time, error);
    return result < 0 ? result
                      : reader_charge(off->profile->reader, &off->charged,
                                      ARRAY_WEIGHT(&off->waits) + map_weight(&off->by_tid), error);
}

static int see_wakeup(struct off_cpu *off, const struct sample *sample,
                      const struct sched_wakeup *fields, struct error *error)
{
    struct wait *wait = find_wait(off, fields->woken);
    if (!wait)
        return error_no_memory(error);
    /* sched_wakeup follows sched_waking, often on the woken thread's own CPU. */
    if (wait->is_open && wait->woken >= wait->since)
        return 0;
    wait->woken = sample->time;
    wait->waker = fields->in_interrupt ? "[interrupt]" : sample->comm;
    return 0;
}

static int see_sample(void *context, const struct sample *sample, struct error *error)
{
    struct off_cpu *off = context;
    if (sample->event->recorder != off->event->recorder)
        return 0;
    struct sched_switch switched;
    struct sched_wakeup wakeup;
    const int result = follow_recording(off, sample, error);
    if (result == 0 && sched_read_switch(sample, &switched))
        return see_switch(off, sample, &switched, error);
    if (result == 0 && sched_read_wakeup(sample, &wakeup))
        return see_wakeup(off, sample, &wakeup, error);
    return result;
}

static int choose_event(struct off_cpu *off, struct error *error)
{
    size_t count;
    struct event *const *events = reader_events(off->profile->reader, &count);
    for (size_t i = 0; i < count; i++)
        if (events[i]->is_selected && sched_is_switch(events[i]->description) &&
            (!off->event ||
             (events[i]->description->flags & ~off->event->description->flags & EVENT_HAS_STACK)))
            off->event = events[i];
    if (!off->event)
        return error_set(error, -ENOENT,
                         "--off-cpu needs sched:sched_switch with stacks, and these recordings "
                         "lack it: record with the example latency.conf");
    off->profile->switches = off->event;
    off->profile->doubts = (struct wait_doubts){.lacks_wakeups = true};
    for (size_t i = 0; i < count; i++)
        if (events[i]->recorder == off->event->recorder && sched_is_wakeup(events[i]->description))
            off->profile->doubts.lacks_wakeups = false;
    return 0;
}

static int read_waits(struct off_cpu *off, unsigned flags, struct error *error)
{
    struct reader *reader = off->profile->reader;
    const struct selection *selection = reader_selection(reader);
    struct selection wider = *selection;
    wider.events = (struct text_list){0};
    off->window_since = reader_coverage(reader)->wall_from;
    wider.since = (struct time_option){.is_set = off->window_since > (int64_t)WAIT_LOOK_BACK};
    wider.since.wall = wider.since.is_set ? off->window_since - (int64_t)WAIT_LOOK_BACK : 0;
    const struct consumer consumer = {.flags = flags | READ_ORDERED_BY_BOOT | READ_UNFILTERED,
                                      .context = off,
                                      .sample = see_sample};
    int result = reader_select(reader, &wider, error);
    if (result == 0)
        result = reader_read(reader, &consumer, error);
    if (result == 0)
        result = end_all_waits(off, error);
    const int restored = reader_select(reader, selection, result < 0 ? NULL : error);
    return result < 0 ? result : restored;
}

int off_cpu_read(struct profile *profile, unsigned flags, struct error *error)
{
    struct off_cpu off = {.profile = profile, .boot = UINT32_MAX};
    profile->tree.hides_scheduler = true;
    int result = choose_event(&off, error);
    /* This pass over the notes fails on an empty window, and the last one accounts for its gaps. */
    if (result == 0)
        result = reader_read(profile->reader, &(struct consumer){0}, error);
    if (result == 0)
        result = read_waits(&off, flags, error);
    if (result == 0)
        result = reader_read(profile->reader, &(struct consumer){0}, error);
    ARRAY_FREE(&off.waits);
    map_free(&off.by_tid);
    return result;
}
