#include "client/report/thread_time.h"

#include "client/report/event_choice.h"
#include "client/threads/threads.h"
#include "lib/base/escape.h"
#include "lib/base/quantity.h"

struct division {
    struct reader *reader;
    const struct thread_time_request *request;
    const struct event *clock;
};

static const char *name_waker(const struct wait *wait)
{
    static const char *const causes[WOKEN_BY_KINDS] = {[WOKEN_BY_TIMER] = "[timer]",
                                                       [WOKEN_BY_DISK] = "[disk]",
                                                       [WOKEN_BY_NETWORK] = "[network]",
                                                       [WOKEN_BY_INTERRUPT] = "[interrupt]"};
    if (wait->woken_by == WOKEN_BY_NOTHING)
        return wait->is_open ? STILL_WAITING : NULL;
    return wait->woken_by == WOKEN_BY_THREAD ? wait->waker_comm : causes[wait->woken_by];
}

static int visit(const struct division *division, const struct time_part *part, struct error *error)
{
    if (part->weight == 0 || !reader_selects_wait(division->reader, part->state, part->waker))
        return 0;
    return division->request->visit(division->request->context, part, error);
}

static int take_wait(void *context, const struct wait *wait, struct error *error)
{
    const struct division *division = context;
    const struct segment *segment = wait->sample->segment;
    const uint64_t woken = MIN(MAX(wait->woken, wait->from), wait->until);
    const struct time_part blocked = {.sample = wait->sample,
                                      .wait = wait,
                                      .is_blocked = true,
                                      .state = wait_state_name(wait->state),
                                      .waker = name_waker(wait),
                                      .waker_pid = wait->waker_pid,
                                      .wall = segment_wall(segment, wait->from),
                                      .length = woken - wait->from,
                                      .weight = wait->blocked};
    const struct time_part runnable = {.sample = wait->sample,
                                       .wait = wait,
                                       .state = wait_state_name(WAIT_RUNNABLE),
                                       .waker_pid = NO_PID,
                                       .wall = segment_wall(segment, woken),
                                       .length = wait->until - woken,
                                       .weight = wait->runnable};
    const bool is_wanted = wait->state != WAIT_IDLE || division->request->with_idle;
    const int result = is_wanted ? visit(division, &blocked, error) : 0;
    return result < 0 ? result : visit(division, &runnable, error);
}

struct time_part thread_time_running(const struct sample *sample)
{
    return (struct time_part){.sample = sample,
                              .state = STATE_RUNNING,
                              .waker_pid = NO_PID,
                              .wall = sample->wall,
                              .weight = sample->period};
}

static int take_sample(void *context, const struct sample *sample, struct error *error)
{
    const struct division *division = context;
    if (sample->event != division->clock || sample_is_idle(sample))
        return 0;
    const struct time_part running = thread_time_running(sample);
    return visit(division, &running, error);
}

/* The scheduler's events are not needed beside `waits`, and their gaps would only mislead. */
static void leave_out_switches(const struct division *division)
{
    size_t count;
    struct event *const *events = reader_events(division->reader, &count);
    for (size_t i = 0; i < count; i++)
        events[i]->is_selected &=
            events[i] == division->clock || event_is_waits(events[i]->description);
}

int thread_time_read(struct reader *reader, const struct thread_time_request *request,
                     struct wait_evidence *evidence, struct error *error)
{
    struct division division = {reader, request, NULL};
    if (request->with_running && !(division.clock = event_choice_find_clock(reader)))
        return error_set(error, -ENODATA, WALL_NEEDS_A_CLOCK);
    event_choice_waits(reader, division.clock);
    CLEANUP(waits_free_pointer) struct waits *waits = NULL;
    int result = waits_new(reader, request->flags, (struct wait_visitor){&division, take_wait},
                           &waits, error);
    if (result < 0)
        return result;
    *evidence = *waits_evidence(waits);
    if (!evidence->has_switches)
        leave_out_switches(&division);
    const struct consumer running = {request->flags, &division, .sample = take_sample};
    result = division.clock ? waits_read_with(waits, &running, error) : waits_read(waits, error);
    *evidence = *waits_evidence(waits);
    return result;
}

static void put_line(struct buffer *lines, const char *before, const char *name, const char *after)
{
    buffer_printf(lines, "%s", before);
    escape_text(lines, name, ESCAPE_TERMINAL);
    buffer_printf(lines, "%s\n", after);
}

void thread_time_describe_doubts(const struct wait_evidence *evidence, struct buffer *lines)
{
    const struct thread_evidence *switches = &evidence->switches;
    if (evidence->why_missing)
        put_line(lines, "The daemon could not record `waits`: ", evidence->why_missing, "");
    if (evidence->other_recorder)
        put_line(lines, "Another recorder has waits too: choose it with --recorder ",
                 evidence->other_recorder, "");
    if (!evidence->has_switches)
        return;
    if (!(switches->switches->description->flags & EVENT_HAS_STACK))
        buffer_printf(lines, "The switches have no stacks: the event `waits` has them, and so has "
                             "the example latency.conf.\n");
    if (switches->untimed_switch)
        put_line(lines, "Times are estimates: ", switches->untimed_switch, " needs time=1.");
    if (switches->untimed_wakeup)
        put_line(lines,
                 "After a wakeup, only the time that is certain counts as runnable, and the rest "
                 "as blocked: ",
                 switches->untimed_wakeup, " needs time=1.");
    if (!switches->has_wakeups)
        buffer_printf(lines, "No wakers, and waits for a CPU count as blocked: record "
                             "sched:sched_waking too.\n");
    if (switches->limit != LIMIT_NONE)
        buffer_printf(lines, "%s\n", switch_limit_advice(switches->limit));
    if (evidence->counts.unended_pauses)
        buffer_printf(lines, "Left out: %s waits whose end was not recorded%s.\n",
                      quantity_count(evidence->counts.unended_pauses).text,
                      switches->limit == LIMIT_NONE ? ", because the kernel did not report a switch"
                                                    : "");
    if (evidence->counts.pauses_at_gaps)
        buffer_printf(lines, "%s waits count only until a gap began.\n",
                      quantity_count(evidence->counts.pauses_at_gaps).text);
}
