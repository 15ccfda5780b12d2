#include "daemon/capture/shedder.h"

#include <event2/event.h>
#include <inttypes.h>

#include "daemon/capture/attach.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "lib/base/clock.h"

#define WINDOW SECOND
#define LOOKS_IN_WINDOW 4
/* A paused event says nothing about its rate, so after this long it is simply tried again. */
#define PAUSE_LENGTH (5 * SECOND)
/* Thinning is eased only with this much to spare, so that it does not flap. */
#define EASING_PERCENT 70

struct event_history {
    uint64_t at_window; /* samples and losses, when the window began */
    uint64_t at_look;
    uint64_t changed_at;
    uint64_t shed_since; /* as far as the ledger has not been told */
};

struct shedder {
    struct recorder *recorder;
    struct event *look;
    uint64_t ceiling;
    uint64_t window_began;
    uint64_t looked_at;
    /* One for each planned event, and a last for what extensions sample. */
    size_t count;
    struct event_history *history;
    struct shed_choice *choices;
    uint64_t *seen;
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

static void note_gap(struct shedder *shedder, size_t index, uint64_t now)
{
    const struct planned_event *planned = &shedder->recorder->plan.events.items[index];
    struct event_history *history = &shedder->history[index];
    recorder_add_gap(shedder->recorder, GAP_SHED, history->shed_since, now, NO_CPU,
                     (int32_t)planned->event);
    history->shed_since = now;
}

void shedder_note_gaps(struct shedder *shedder)
{
    const struct plan *plan = &shedder->recorder->plan;
    for (size_t i = 0; i < plan->events.count; i++)
        if (plan->events.items[i].level > 0)
            note_gap(shedder, i, clock_now());
}

static void change_level(struct shedder *shedder, size_t index, unsigned level)
{
    struct recorder *recorder = shedder->recorder;
    struct planned_event *planned = &recorder->plan.events.items[index];
    struct event_history *history = &shedder->history[index];
    history->changed_at = clock_now();
    if (planned->level == 0)
        history->shed_since = history->changed_at;
    attach_set_level(recorder, planned, level);

    const char *name = recorder->settings->name;
    if (level == 0) {
        note_gap(shedder, index, clock_now());
        log_info("recorder %s records all of %s again", name, planned->spec->name);
    } else if (level == LEVEL_PAUSED) {
        log_warning("recorder %s pauses %s, to keep to max-rate", name, planned->spec->name);
    } else {
        log_warning("recorder %s thins %s to 1 in %" PRIu64 ", to keep to max-rate", name,
                    planned->spec->name, thinning_factor(level));
    }
}

/* Drains first, so that the counts are of this moment. Lost samples cost as much as kept ones. */
static void count_samples(struct shedder *shedder)
{
    struct recorder *recorder = shedder->recorder;
    ARRAY_FOR_EACH(lane, &recorder->lanes)
        lane_drain(*lane);
    recorder_tally(recorder);
    memset(shedder->seen, 0, shedder->count * sizeof *shedder->seen);
    for (size_t i = 0; i < recorder->stream->events.count; i++)
        shedder->seen[MIN(i, shedder->count - 1)] +=
            recorder->tallies[i].samples + recorder->tallies[i].lost;
}

static void measure(struct shedder *shedder, bool whole_window, uint64_t now)
{
    const struct plan *plan = &shedder->recorder->plan;
    const uint64_t elapsed = now - (whole_window ? shedder->window_began : shedder->looked_at) + 1;
    for (size_t i = 0; i < shedder->count; i++) {
        const struct event_history *history = &shedder->history[i];
        const struct planned_event *planned =
            i < plan->events.count ? &plan->events.items[i] : NULL;
        const uint64_t samples =
            shedder->seen[i] - (whole_window ? history->at_window : history->at_look);
        const unsigned level = planned ? planned->level : 0;
        shedder->choices[i] = (struct shed_choice){
            .hits = (uint64_t)((double)samples * (double)SECOND / (double)elapsed) *
                    thinning_factor(level),
            .is_exempt = !planned || planned->spec->is_reference,
            .can_be_thinned = planned && planned->stand_in,
            .level = level,
        };
    }
}

static bool tighten(struct shedder *shedder, uint64_t now)
{
    const struct plan *plan = &shedder->recorder->plan;
    bool has_changed = false;
    measure(shedder, false, now);
    shedder_choose(shedder->choices, shedder->count, shedder->ceiling);
    for (size_t i = 0; i < plan->events.count; i++) {
        if (shedder->choices[i].level > plan->events.items[i].level) {
            change_level(shedder, i, shedder->choices[i].level);
            has_changed = true;
        }
    }
    return has_changed;
}

static void ease(struct shedder *shedder, uint64_t now)
{
    const struct plan *plan = &shedder->recorder->plan;
    measure(shedder, true, now);
    for (size_t i = 0; i < shedder->count; i++)
        if (shedder->choices[i].level != LEVEL_PAUSED)
            shedder->choices[i].level = 0;
    shedder_choose(shedder->choices, shedder->count, shedder->ceiling * EASING_PERCENT / 100);

    for (size_t i = 0; i < plan->events.count; i++) {
        const struct planned_event *planned = &plan->events.items[i];
        unsigned level = shedder->choices[i].level;
        if (planned->level == LEVEL_PAUSED && now - shedder->history[i].changed_at >= PAUSE_LENGTH)
            level = planned->stand_in ? LEVEL_PAUSED - 1 : 0;
        if (level < planned->level)
            change_level(shedder, i, level);
    }
}

static bool is_over_ceiling(const struct shedder *shedder, uint64_t now)
{
    uint64_t samples = 0;
    for (size_t i = 0; i < shedder->count; i++)
        samples += shedder->seen[i] - shedder->history[i].at_window;
    const uint64_t elapsed = MAX(now - shedder->window_began, WINDOW);
    return (double)samples * (double)SECOND > (double)shedder->ceiling * (double)elapsed;
}

static void on_look(evutil_socket_t descriptor, short what, void *context)
{
    struct shedder *shedder = context;
    (void)descriptor;
    (void)what;
    count_samples(shedder);
    uint64_t now = clock_now();
    bool window_ends = now - shedder->window_began >= WINDOW;
    if (is_over_ceiling(shedder, now))
        window_ends |= tighten(shedder, now);
    else if (window_ends)
        ease(shedder, now);

    if (window_ends) {
        /* What came before a change of level must not be taken for the new level's samples. */
        count_samples(shedder);
        shedder->window_began = now = clock_now();
    }
    shedder->looked_at = now;
    for (size_t i = 0; i < shedder->count; i++) {
        shedder->history[i].at_look = shedder->seen[i];
        if (window_ends)
            shedder->history[i].at_window = shedder->seen[i];
    }

    const struct timeval soon = clock_timeval(WINDOW / LOOKS_IN_WINDOW);
    ARRAY_FOR_EACH(planned, &shedder->recorder->plan.events)
        if (planned->level > 0)
            event_add(shedder->look, &soon);
}

struct shedder *shedder_new(struct recorder *recorder)
{
    struct shedder *shedder = calloc(1, sizeof *shedder);
    if (!shedder)
        return NULL;
    shedder->recorder = recorder;
    shedder->count = recorder->plan.events.count + 1;
    shedder->window_began = shedder->looked_at = clock_now();
    shedder->look = event_new(recorder->base, -1, 0, on_look, shedder);
    shedder->history = calloc(shedder->count, sizeof *shedder->history);
    shedder->choices = calloc(shedder->count, sizeof *shedder->choices);
    shedder->seen = calloc(shedder->count, sizeof *shedder->seen);
    if (shedder->look && shedder->history && shedder->choices && shedder->seen)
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
    free(shedder->seen);
    free(shedder);
}

uint64_t shedder_set_ceiling(struct shedder *shedder, uint64_t samples_a_second)
{
    shedder->ceiling = samples_a_second;
    return samples_a_second / LOOKS_IN_WINDOW / shedder->recorder->lanes.count + 1;
}

void shedder_wake(struct shedder *shedder)
{
    event_active(shedder->look, 0, 0);
}
