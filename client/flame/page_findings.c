#include "client/flame/page_findings.h"

#include <inttypes.h>

#include "client/report/event_choice.h"
#include "client/threads/threads.h"

#define LEAST_MARGIN (50 * MILLISECOND) /* around a finding */
#define MOST_CELLS 10000
/* Reading starts at a segment, so findings that are nearer than this are read together. */
#define NEAR ((int64_t)MINUTE)

static const struct layout running_layout = {{{COLUMN_KEY, {.name = THREAD_KEY}}}, 1};
static const struct layout waits_layout = {{{COLUMN_KEY, {.name = THREAD_KEY}},
                                            {COLUMN_STATE, {.name = "state"}},
                                            {COLUMN_WAKER, {.name = "waker"}}},
                                           3};

/* One read, of the findings in a stretch of time. */
struct pass {
    struct profile *profile;
    struct page_finding *findings[PAGE_MAX_FINDINGS];
    size_t count;
    const struct threads *threads; /* while switches are read */
};

void page_findings_release(struct page_findings *findings)
{
    for (struct page_finding *shown = findings->shown; shown < findings->shown + findings->count;
         shown++) {
        for (size_t i = 0; i < shown->lane_count; i++)
            thread_lane_release(&shown->lanes[i]);
        grid_release(&shown->running);
        grid_release(&shown->waits);
    }
    findings_release(&findings->all);
    ARRAY_FREE(&findings->threads.where);
}

/* "postgres 24728", with a tid after the pid unless they are the same. NULL without memory. */
static const char *name_thread(struct reader *reader, const char *comm, int32_t pid, int32_t tid)
{
    CLEANUP(buffer_free) struct buffer name = {0};
    buffer_printf(&name, "%s ", comm ? comm : "thread");
    if (pid > 0 && pid != tid)
        buffer_printf(&name, "%" PRId32 "/", pid);
    buffer_printf(&name, "%" PRId32, tid);
    return name.failed ? NULL : reader_keep_text(reader, (const char *)name.data);
}

static struct thread_lane *find_lane(struct page_finding *shown, const struct origin *origin,
                                     int32_t tid)
{
    for (size_t i = 0; i < shown->lane_count && origin->boot == shown->finding->origin->boot; i++)
        if (shown->lanes[i].tid == tid)
            return &shown->lanes[i];
    return NULL;
}

static bool add_lane(struct page_finding *shown, struct reader *reader, const struct actor *actor)
{
    const struct finding *finding = shown->finding;
    if (!actor_exists(actor) || actor->tid <= 0 || find_lane(shown, finding->origin, actor->tid))
        return true;
    const char *name = name_thread(reader, actor->comm, actor->pid, actor->tid);
    const char *role = actor->tid == finding->victim.tid    ? "victim"
                       : actor->tid != finding->culprit.tid ? "in the chain"
                       : finding->is_culprit_inferred       ? "likely culprit"
                                                            : "culprit";
    shown->lanes[shown->lane_count++] = (struct thread_lane){
        .name = name, .role = role, .tid = actor->tid, .from = shown->from, .until = shown->until};
    return name;
}

static uint64_t place_in(struct grid_window window, int64_t wall)
{
    const uint64_t after = (uint64_t)MAX(wall, window.start) - (uint64_t)window.start;
    return MIN(MAX(after, window.from), window.until);
}

static bool lay_out(struct page_finding *shown, struct reader *reader, struct grid_window window)
{
    const struct finding *finding = shown->finding;
    const uint64_t from = place_in(window, finding->wall_from);
    const uint64_t until = MAX(place_in(window, finding->wall_until), from);
    const uint64_t margin = MAX((until - from) / 4, LEAST_MARGIN);
    window.from = MAX(time_subtract(from, margin), window.from);
    window.until = MIN(until + margin, window.until);
    shown->from = (int64_t)((uint64_t)window.start + window.from);
    shown->until = (int64_t)((uint64_t)window.start + window.until);
    shown->running = grid_make(&running_layout, window, MOST_CELLS);
    shown->waits = grid_make(&waits_layout, window, MOST_CELLS);

    bool is_added = add_lane(shown, reader, &finding->victim);
    for (size_t i = 0; i < finding->links; i++)
        is_added &= add_lane(shown, reader, &finding->chain[i].actor);
    return add_lane(shown, reader, &finding->culprit) && is_added;
}

/* False if nothing of it is in the finding's time. */
static bool clip_part(struct time_part *part, const struct page_finding *shown)
{
    const int64_t from = MAX(part->wall, shown->from);
    const int64_t until = MIN((int64_t)((uint64_t)part->wall + part->length), shown->until);
    if (!part->wait || from >= until)
        return !part->wait && from == until;
    const uint64_t length = (uint64_t)until - (uint64_t)from;
    part->weight =
        (uint64_t)MIN((double)part->weight / (double)part->length * (double)length, 0x1p63);
    part->wall = from;
    part->length = length;
    return true;
}

static bool add_part(struct profile *profile, struct page_finding *shown, struct thread_lane *lane,
                     struct observation observation)
{
    struct time_part part =
        observation.part ? *observation.part : thread_time_running(observation.sample);
    const struct wait *wait = part.wait;
    if (wait && part.is_blocked && wait->waker_tid > 0 &&
        !(part.waker = name_thread(profile->reader, part.waker, wait->waker_pid, wait->waker_tid)))
        return false;
    const struct stretch stretch = {
        .from = part.wall,
        .until = (int64_t)((uint64_t)part.wall + part.length),
        .state = part.state,
        .waker = part.waker,
        .waker_tid =
            wait && part.is_blocked && wait->woken <= wait->until ? wait->waker_tid : NO_PID};
    if (wait && !wait->is_from_switches &&
        !thread_lane_add_wait(lane, stretch, part.is_blocked ? LANE_BLOCKED : LANE_RUNNABLE))
        return false;
    if (!clip_part(&part, shown))
        return true;

    struct grid *grid = wait ? &shown->waits : &shown->running;
    const char *const values[] = {lane->name, part.state, part.waker};
    observation.part = &part;
    observation.wall = part.wall;
    observation.weight = part.weight;
    for (size_t i = 0; i < grid->layout->count; i++)
        if (tuples_extend(&profile->tuples, &observation.tuple, lasting_text(values[i])) < 0)
            return false;
    return grid_add(grid, profile, &observation) == 0;
}

static int observe(void *context, const struct observation *observation, struct error *error)
{
    struct pass *pass = context;
    const struct sample *sample = observation->sample;
    for (size_t i = 0; i < pass->count; i++) {
        struct thread_lane *lane = find_lane(pass->findings[i], sample->origin, sample->tid);
        if (lane && !add_part(pass->profile, pass->findings[i], lane, *observation))
            return error_no_memory(error);
    }
    return 0;
}

static struct stretch stretch_of(const struct slice *slice, struct moment from, struct moment until,
                                 const char *state)
{
    return (struct stretch){.from = (int64_t)(from.time + (uint64_t)slice->wall_offset),
                            .until = (int64_t)(until.time + (uint64_t)slice->wall_offset),
                            .state = state};
}

static bool add_slice(const struct pass *pass, struct thread_lane *lane, const struct slice *slice)
{
    const struct pause *pause = &slice->pause;
    struct stretch sleep = stretch_of(slice, pause->left, pause->ready, "blocked");
    if (pause->wakeup.at.time && pause->wakeup.waker != NO_THREAD) {
        const struct sched_thread *waker = threads_at(pass->threads, pause->wakeup.waker);
        sleep.waker_tid = waker->tid;
        if (!(sleep.waker =
                  name_thread(pass->profile->reader, waker->comm, waker->pid, waker->tid)))
            return false;
    }
    const struct stretch wait =
        stretch_of(slice, pause->ready, slice->from, wait_state_name(WAIT_RUNNABLE));
    const struct stretch run = stretch_of(slice, slice->from, slice->until, STATE_RUNNING);
    return (!pause->has_sleep || thread_lane_add_switched(lane, sleep, LANE_BLOCKED)) &&
           (!pause->has_wait || thread_lane_add_switched(lane, wait, LANE_RUNNABLE)) &&
           (!slice->has_run || thread_lane_add_switched(lane, run, LANE_RUNNING));
}

static int take_slice(void *context, const struct slice *slice, struct error *error)
{
    const struct pass *pass = context;
    for (size_t i = 0; i < pass->count; i++) {
        struct thread_lane *lane =
            find_lane(pass->findings[i], slice->thread->origin, slice->thread->tid);
        if (lane && !add_slice(pass, lane, slice))
            return error_no_memory(error);
    }
    return 0;
}

/* Switches that are incomplete or have estimated times would make a lane a guess. */
static int read_switches(struct pass *pass, struct error *error)
{
    CLEANUP(threads_free_pointer) struct threads *threads = NULL;
    event_choice_waits(pass->profile->reader, NULL);
    const int result =
        threads_new(pass->profile->reader, NEEDS_WAKEUPS, 0,
                    (struct thread_visitor){pass, take_slice, NULL}, &threads, error);
    if (result < 0)
        return result;
    const struct thread_evidence *evidence = threads_evidence(threads);
    if (evidence->limit != LIMIT_NONE || evidence->untimed_switch || evidence->untimed_wakeup)
        return 0;
    pass->threads = threads;
    return threads_read(threads, error);
}

static bool select_threads(const struct pass *pass, struct word_list *where)
{
    for (size_t i = 0; i < pass->count; i++)
        for (size_t lane = 0; lane < pass->findings[i]->lane_count; lane++) {
            char text[32];
            snprintf(text, sizeof text, "tid=%" PRId32, pass->findings[i]->lanes[lane].tid);
            const char *condition = reader_keep_text(pass->profile->reader, text);
            if (!condition || !ARRAY_PUSH(where, condition))
                return false;
        }
    return true;
}

/* The page's filters chose the victims. A culprit is shown whatever they say of it. */
static int read_threads(struct pass *pass, struct selection *selection,
                        struct invocation *invocation, struct error *error)
{
    struct profile *profile = pass->profile;
    selection->where.count = 0;
    if (!select_threads(pass, &selection->where))
        return error_no_memory(error);
    if (selection->where.count == 0)
        return 0;
    int result = reader_select(profile->reader, selection, error);
    invocation->has_explained_filter = true; /* nobody typed this one */
    profile->layout.count = 0;
    profile->observe = observe;
    profile->context = pass;
    /* In a pass of its own, the clock is filtered before any stack is named. */
    if (result == 0 && event_choice_clock(profile->reader)) {
        profile->options = (struct profile_options){0};
        result = profile_read(profile, error);
    }
    profile->options = (struct profile_options){.idle = true, .off_cpu = true};
    if (result == 0)
        result = profile_read(profile, error);
    if (result == 0)
        result = read_switches(pass, error);
    return thread_time_is_absent(result) ? 0 : result;
}

static int compare_starts(const void *left, const void *right)
{
    return COMPARE((*(struct page_finding *const *)left)->from,
                   (*(struct page_finding *const *)right)->from);
}

static int read_all_threads(struct page_findings *findings, struct profile *profile,
                            struct invocation *invocation, struct error *error)
{
    struct page_finding *by_time[PAGE_MAX_FINDINGS];
    for (size_t i = 0; i < findings->count; i++)
        by_time[i] = &findings->shown[i];
    qsort((void *)by_time, findings->count, sizeof by_time[0], compare_starts);
    struct selection *selection = &findings->threads;
    int result = 0;
    for (size_t next = 0; result == 0 && next < findings->count;) {
        struct pass pass = {.profile = profile};
        selection->since = (struct time_option){.is_set = true, .wall = by_time[next]->from};
        selection->until = selection->since;
        for (; next < findings->count && by_time[next]->from - selection->until.wall < NEAR;
             next++) {
            selection->until.wall = MAX(selection->until.wall, by_time[next]->until);
            pass.findings[pass.count++] = by_time[next];
        }
        result = read_threads(&pass, selection, invocation, error);
    }
    return result;
}

static int read_findings(struct page_findings *findings, struct profile *profile,
                         struct invocation *invocation, struct grid_window window,
                         struct error *error)
{
    int result = reader_select(profile->reader, &invocation->selection, error);
    if (result == 0)
        result = findings_read(profile->reader, &findings->request, &findings->all, error);
    if (result < 0)
        return thread_time_is_absent(result) ? 0 : result;
    findings->were_sought = findings->all.wall_until != 0;
    while (findings->count < MIN(findings->all.ranked.count, PAGE_MAX_FINDINGS)) {
        struct page_finding *shown = &findings->shown[findings->count];
        shown->finding = &findings->all.ranked.items[findings->count++];
        if (!lay_out(shown, profile->reader, window))
            return error_no_memory(error);
    }
    if ((result = read_all_threads(findings, profile, invocation, error)) < 0)
        return result;
    for (size_t i = 0; i < findings->count; i++)
        for (size_t lane = 0; lane < findings->shown[i].lane_count; lane++)
            if (!thread_lane_finish(&findings->shown[i].lanes[lane]))
                return error_no_memory(error);
    return 0;
}

int page_findings_read(struct page_findings *findings, struct profile *profile,
                       struct invocation *invocation, struct grid_window window,
                       struct error *error)
{
    const struct selection *shown = reader_selection(profile->reader);
    const int result = read_findings(findings, profile, invocation, window, error);
    return result < 0 ? result : reader_select(profile->reader, shown, error);
}
