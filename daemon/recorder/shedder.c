#include "daemon/recorder/shedder.h"

#include <event2/event.h>
#include <inttypes.h>
#include <sys/sysinfo.h>

#include "daemon/log.h"
#include "daemon/loop.h"
#include "lib/base/clock.h"

#define WINDOW SECOND
#define LOOKS_IN_WINDOW 4
/* A paused event that cannot be counted says nothing of its rate, so it is simply tried again. */
#define BLIND_PAUSE (5 * SECOND)
/*
 * So that it does not flap, shedding is eased at once only with this much to spare. With less, a
 * paused family must have fitted for several windows in a row.
 */
#define EASING_PERCENT 70
#define CALM_WINDOWS 3

/* Totals since the start. */
struct event_load {
    uint64_t sampled; /* lost samples too, which cost as much as kept ones */
    uint64_t missed;  /* the samples that it would have given while it was paused */
};

struct event_history {
    struct event_load now;
    struct event_load at_window;
    struct event_load at_look;
    uint64_t paused_hits;
    unsigned calm_windows;
    uint64_t changed_at;
    uint64_t shed_since;
    uint64_t shed_time; /* before `shed_since` */
    bool has_gap;       /* one is going on */
};

struct shedder {
    struct event_set *events;
    const struct stream *stream;
    struct plan *plan;
    struct event *look;
    uint64_t max_rate;
    bool is_per_cpu;
    uint64_t window_began;
    uint64_t looked_at;
    size_t shed_events;
    uint64_t shed_since; /* of any event */
    uint64_t shed_time;  /* before that */
    /* One for each planned event, and a last for what extensions sample. */
    size_t count;
    struct event_history *history;
    struct shed_choice *choices;
};

static uint64_t rate_of(const struct shed_choice *choice)
{
    return choice->level == LEVEL_PAUSED ? 0 : choice->hits / thinning_factor(choice->level);
}

void shedder_choose(struct shed_choice *choices, size_t count, uint64_t ceiling)
{
    for (;;) {
        struct shed_choice *noisiest = NULL;
        uint64_t total = 0;
        for (struct shed_choice *choice = choices; choice < choices + count; choice++) {
            total += rate_of(choice);
            if (!choice->is_exempt && rate_of(choice) > (noisiest ? rate_of(noisiest) : 0))
                noisiest = choice;
        }
        if (total <= ceiling || !noisiest)
            return;
        noisiest->level = noisiest->can_be_thinned ? noisiest->level + 1 : LEVEL_PAUSED;
    }
}

static uint64_t ceiling_of(const struct shedder *shedder)
{
    if (!shedder->is_per_cpu)
        return shedder->max_rate;
    uint64_t cpus = event_set_status(shedder->events).cpus, ceiling;
    /* A task's events stay attached to CPUs that are offline. */
    if (scope_is_of_tasks(event_set_scope(shedder->events)))
        cpus = MIN(cpus, (uint64_t)get_nprocs());
    return __builtin_mul_overflow(shedder->max_rate, MAX(cpus, 1U), &ceiling) ? UINT64_MAX
                                                                              : ceiling;
}

/* Begins or continues the event's gap if `until` is TIME_NEVER, and otherwise ends it. */
static void note_gap(struct shedder *shedder, size_t index, uint64_t until)
{
    const struct planned_event *planned = &shedder->plan->events.items[index];
    struct event_history *history = &shedder->history[index];
    struct gap_note gap = {GAP_SHED, history->shed_since, until, NO_CPU, (int32_t)planned->event,
                           0,        GAP_UNKNOWN};
    if (planned->has_counter &&
        event_set_count(shedder->events, planned, LEVEL_PAUSED, &history->paused_hits)) {
        /* An upper bound, since the counter starts before the samples stop. */
        gap.certainty = GAP_AT_MOST;
        gap.lost = history->paused_hits / planned->attributes.sample_period - history->now.missed;
        history->now.missed += gap.lost;
        /* A follower is paused for its leader's sake, and may have nothing to miss. */
        if (!history->has_gap && gap.lost == 0 && !planned->members && !planned->is_paired)
            return;
    }
    history->has_gap = until == TIME_NEVER;
    event_set_add_note(shedder->events, &(struct note){.type = NOTE_GAP, .gap = gap});
}

void shedder_note_gaps(struct shedder *shedder)
{
    const struct plan *plan = shedder->plan;
    for (size_t i = 0; i < plan->events.count; i++)
        if (plan->events.items[i].level > 0)
            note_gap(shedder, i, TIME_NEVER);
}

static void log_level(const char *name, const struct planned_event *planned)
{
    if (planned->level == 0)
        log_info("recorder %s records all of %s again", name, planned->spec->name);
    else if (planned->level == LEVEL_PAUSED)
        log_warning("recorder %s pauses %s, to keep to max-rate", name, planned->spec->name);
    else
        log_warning("recorder %s thins %s to 1 in %" PRIu64 ", to keep to max-rate", name,
                    planned->spec->name, thinning_factor(planned->level));
}

/* Each member's gap begins before the first is stopped, and ends after the last has resumed. */
static void change_level(struct shedder *shedder, size_t family, unsigned level)
{
    struct planned_event *events = shedder->plan->events.items;
    const bool begins = events[family].level == 0;
    const uint64_t before = clock_now();
    for (size_t i = family; i < shedder->plan->events.count; i++) {
        if (events[i].family != family)
            continue;
        if (begins) {
            shedder->history[i].shed_since = before;
            if (shedder->shed_events++ == 0)
                shedder->shed_since = before;
            note_gap(shedder, i, TIME_NEVER);
        }
        event_set_change_level(shedder->events, &events[i], level);
    }
    const uint64_t after = clock_now();
    for (size_t i = family; i < shedder->plan->events.count; i++) {
        if (events[i].family != family)
            continue;
        if (level == 0) {
            shedder->history[i].shed_time += after - shedder->history[i].shed_since;
            if (--shedder->shed_events == 0)
                shedder->shed_time += after - shedder->shed_since;
            note_gap(shedder, i, after);
        }
        log_level(shedder->stream->recorder, &events[i]);
    }
    shedder->history[family].changed_at = after;
    shedder->history[family].calm_windows = 0;
}

/* Drains first, so that the counts are of this moment. */
static void count_samples(struct shedder *shedder)
{
    const struct event_tally *tallies = event_set_tally(shedder->events, true, NULL);
    for (size_t i = 0; i < shedder->count; i++)
        shedder->history[i].now.sampled = 0;
    for (size_t i = 0; i < shedder->stream->events.count; i++)
        shedder->history[MIN(i, shedder->count - 1)].now.sampled +=
            tallies[i].samples + tallies[i].lost;
    shedder_note_gaps(shedder);
}

/* Makes the choices from the present levels. A family's first member stands for all its hits. */
static void measure(struct shedder *shedder, bool whole_window, uint64_t now)
{
    const struct plan *plan = shedder->plan;
    const uint64_t elapsed = now - (whole_window ? shedder->window_began : shedder->looked_at) + 1;
    for (size_t i = 0; i < shedder->count; i++) {
        const struct event_history *history = &shedder->history[i];
        const struct event_load *then = whole_window ? &history->at_window : &history->at_look;
        const struct planned_event *planned =
            i < plan->events.count ? &plan->events.items[i] : NULL;
        const unsigned level = planned ? planned->level : 0;
        const uint64_t samples =
            level == LEVEL_PAUSED ? history->now.missed - then->missed
                                  : (history->now.sampled - then->sampled) * thinning_factor(level);
        shedder->choices[i] = (struct shed_choice){
            .is_exempt = !planned || planned->spec->is_reference,
            .can_be_thinned = planned && planned->stand_in,
            .level = level,
        };
        shedder->choices[planned ? planned->family : i].hits +=
            (uint64_t)((double)samples * (double)SECOND / (double)elapsed);
    }
}

static bool tighten(struct shedder *shedder, uint64_t ceiling, uint64_t now)
{
    const struct plan *plan = shedder->plan;
    bool has_changed = false;
    measure(shedder, false, now);
    shedder_choose(shedder->choices, shedder->count, ceiling);
    for (size_t i = 0; i < plan->events.count; i++) {
        if (shedder->choices[i].level > plan->events.items[i].level) {
            change_level(shedder, i, shedder->choices[i].level);
            has_changed = true;
        }
    }
    return has_changed;
}

/* Whether the family is paused, and some member's load is therefore unknown. */
static bool is_blind(const struct plan *plan, size_t family)
{
    ARRAY_FOR_EACH(planned, &plan->events)
        if (planned->family == family && planned->level == LEVEL_PAUSED && !planned->has_counter)
            return true;
    return false;
}

static void ease(struct shedder *shedder, uint64_t ceiling, uint64_t now)
{
    const struct plan *plan = shedder->plan;
    struct shed_choice *choices = shedder->choices;
    measure(shedder, true, now);
    uint64_t load = 0;
    for (size_t i = 0; i < shedder->count; i++) {
        load += rate_of(&choices[i]);
        if (choices[i].level > 0 && !is_blind(plan, i))
            choices[i].level = 0;
    }
    shedder_choose(choices, shedder->count, (uint64_t)((double)ceiling * EASING_PERCENT / 100));

    for (size_t i = 0; i < plan->events.count; i++) {
        const struct planned_event *planned = &plan->events.items[i];
        struct event_history *history = &shedder->history[i];
        if (planned->family != i || planned->level == 0)
            continue;
        unsigned level = choices[i].level;
        if (is_blind(plan, i)) {
            if (now - history->changed_at >= BLIND_PAUSE)
                level = planned->stand_in ? LEVEL_PAUSED - 1 : 0;
        } else if (planned->level == LEVEL_PAUSED) {
            const bool fits = load + choices[i].hits <= ceiling;
            history->calm_windows = fits ? history->calm_windows + 1 : 0;
            level = fits && history->calm_windows >= CALM_WINDOWS ? 0 : level;
            load += level == 0 ? choices[i].hits : 0;
        }
        if (level < planned->level)
            change_level(shedder, i, level);
    }
}

static bool is_over_ceiling(const struct shedder *shedder, uint64_t ceiling, uint64_t now)
{
    uint64_t samples = 0;
    for (size_t i = 0; i < shedder->count; i++)
        samples += shedder->history[i].now.sampled - shedder->history[i].at_window.sampled;
    const uint64_t elapsed = MAX(now - shedder->window_began, WINDOW);
    return (double)samples * (double)SECOND > (double)ceiling * (double)elapsed;
}

static void on_look(evutil_socket_t descriptor, short what, void *context)
{
    struct shedder *shedder = context;
    (void)descriptor;
    (void)what;
    if (!event_set_status(shedder->events).is_recording)
        return;
    count_samples(shedder);
    const uint64_t ceiling = ceiling_of(shedder);
    uint64_t now = clock_now();
    bool window_ends = now - shedder->window_began >= WINDOW;
    if (is_over_ceiling(shedder, ceiling, now))
        window_ends |= tighten(shedder, ceiling, now);
    else if (window_ends)
        ease(shedder, ceiling, now);

    if (window_ends) {
        /* What came before a change of level must not be taken for the new level's samples. */
        count_samples(shedder);
        shedder->window_began = now = clock_now();
    }
    shedder->looked_at = now;
    for (size_t i = 0; i < shedder->count; i++) {
        struct event_history *history = &shedder->history[i];
        history->at_look = history->now;
        if (window_ends)
            history->at_window = history->now;
    }
    if (shedder->shed_events > 0 && loop_set_timer(shedder->look, WINDOW / LOOKS_IN_WINDOW) < 0)
        shedder_wake(shedder);
}

struct shedder *shedder_new(struct event_set *events, const struct stream *stream,
                            struct event_base *base)
{
    struct shedder *shedder = calloc(1, sizeof *shedder);
    if (!shedder)
        return NULL;
    shedder->events = events;
    shedder->stream = stream;
    shedder->plan = event_set_plan(events);
    shedder->count = shedder->plan->events.count + 1;
    shedder->window_began = shedder->looked_at = clock_now();
    shedder->look = event_new(base, -1, 0, on_look, shedder);
    shedder->history = calloc(shedder->count, sizeof *shedder->history);
    shedder->choices = calloc(shedder->count, sizeof *shedder->choices);
    if (shedder->look && shedder->history && shedder->choices)
        return shedder;
    shedder_free(shedder);
    return NULL;
}

void shedder_free(struct shedder *shedder)
{
    if (!shedder)
        return;
    loop_free_event(shedder->look);
    free(shedder->history);
    free(shedder->choices);
    free(shedder);
}

uint64_t shedder_configure(struct shedder *shedder, const struct recorder_config *settings)
{
    shedder->max_rate = settings->max_rate;
    shedder->is_per_cpu = settings->max_rate_is_per_cpu;
    return ceiling_of(shedder) / LOOKS_IN_WINDOW / event_set_status(shedder->events).lanes + 1;
}

void shedder_wake(struct shedder *shedder)
{
    event_active(shedder->look, 0, 0);
}

void shedder_read_statistics(const struct shedder *shedder, struct recorder_run_statistics *totals,
                             struct event_statistics *events)
{
    const uint64_t now = clock_now();
    const struct plan *plan = shedder->plan;
    totals->max_rate = ceiling_of(shedder);
    totals->shed_time = shedder->shed_time + (shedder->shed_events ? now - shedder->shed_since : 0);
    for (size_t i = 0; events && i < plan->events.count; i++) {
        const struct event_history *history = &shedder->history[i];
        const unsigned level = plan->events.items[i].level;
        struct event_statistics *event = &events[plan->events.items[i].event];
        event->thinning = level == LEVEL_PAUSED ? 0 : thinning_factor(level);
        event->shed_time = history->shed_time + (level > 0 ? now - history->shed_since : 0);
    }
}
