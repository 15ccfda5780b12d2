#include "client/report/profile.h"

void profile_release(struct profile *profile)
{
    call_tree_release(&profile->tree);
    tuples_release(&profile->tuples);
    free(profile->totals);
    reader_free(profile->reader);
}

int profile_open(struct profile *profile, struct invocation *invocation, struct error *error)
{
    if (profile->options.off_cpu && profile->options.wall)
        return error_set(error, ERROR_USAGE, OFF_CPU_OR_WALL);
    invocation->reads_waits = profile_options_read_waits(&profile->options);
    return reader_open(invocation, &profile->reader, error);
}

const struct layout *profile_layout(const struct profile *profile, const struct event *event)
{
    const bool has_code =
        event->description->flags & (EVENT_HAS_IP | EVENT_HAS_STACK) || profile->options.ref_stacks;
    return has_code || !profile->layout_without_ip.count ? &profile->layout
                                                         : &profile->layout_without_ip;
}

bool profile_is_time(const struct profile *profile, const struct event *event)
{
    return profile_options_read_waits(&profile->options) || event_is_clock(event->description) ||
           event_is_waits(event->description);
}

int profile_charge(struct profile *profile, struct error *error)
{
    return reader_charge(profile->reader, &profile->charged,
                         call_tree_weight(&profile->tree) + tuples_weight(&profile->tuples) +
                             profile->observer_weight,
                         error);
}

/* Gives the observation its stack and keys. */
static int place(struct profile *profile, const struct layout *layout,
                 struct observation *observation)
{
    const struct sample *sample = observation->sample;
    const struct time_part *part = observation->part;
    struct tuples *tuples = &profile->tuples;
    observation->has_callers = sample->stack && (sample->description->flags & EVENT_HAS_STACK ||
                                                 sample->is_stack_borrowed);
    profile->tree.hides_scheduler = part ? part->wait != NULL : event_is_waits(sample->description);
    if (call_tree_add(&profile->tree, sample->stack, &observation->path) < 0 ||
        tuples_of_sample(tuples, layout, profile->reader, sample, &observation->tuple) < 0 ||
        (part && layout_has(layout, COLUMN_STATE) &&
         tuples_extend(tuples, &observation->tuple, lasting_text(part->state)) < 0) ||
        (part && layout_has(layout, COLUMN_WAKER) &&
         tuples_extend(tuples, &observation->tuple, lasting_text(part->waker)) < 0))
        return -ENOMEM;
    /* An unwinder knows whether it reached the end. */
    if (sample->stack && sample->description->flags & EVENT_IS_UNWOUND)
        observation->path.is_truncated = sample->stack->is_cut;
    return 0;
}

static int add(struct profile *profile, const struct layout *layout,
               struct observation *observation, struct error *error)
{
    const struct sample *sample = observation->sample;
    struct event_totals *totals = &profile->totals[observation->event->index];
    if (place(profile, layout, observation) < 0)
        return error_no_memory(error);
    totals->samples++;
    totals->weight += observation->weight;
    if (observation->sample)
        remarks_see(&profile->remarks, observation->sample);
    totals->stacks += observation->has_callers;
    totals->borrowed += sample->is_stack_borrowed;
    totals->ambiguous += sample->is_ambiguous;
    if (observation->has_callers && observation->path.is_truncated) {
        totals->truncated++;
        totals->cuts[advice_find_cut_cause(sample->origin, sample->description,
                                           observation->path.depth)]++;
    }
    const int result = profile->observe(profile->context, observation, error);
    return result < 0 || totals->samples % 64 != 0 ? result : profile_charge(profile, error);
}

static int add_sample(void *context, const struct sample *sample, struct error *error)
{
    struct profile *profile = context;
    struct event_totals *totals = &profile->totals[sample->event->index];
    if (profile->see_sample)
        profile->see_sample(profile->context, sample);
    if (sample_is_idle(sample) && !profile->options.idle) {
        totals->idle++;
        return 0;
    }
    struct observation observation = {
        .event = sample->event, .sample = sample, .weight = sample->period, .wall = sample->wall};
    return add(profile, profile_layout(profile, sample->event), &observation, error);
}

static int add_part(void *context, const struct time_part *part, struct error *error)
{
    struct profile *profile = context;
    struct observation observation = {.event = profile->evidence.event,
                                      .sample = part->sample,
                                      .part = part,
                                      .weight = part->weight,
                                      .wall = part->wall};
    if (part->wait) {
        struct event_totals *totals = &profile->totals[observation.event->index];
        totals->waited += part->weight;
        totals->waits.recorded++;
        totals->waits.estimate += part->wait->count;
    }
    return add(profile, &profile->layout, &observation, error);
}

int profile_read(struct profile *profile, struct error *error)
{
    size_t count;
    reader_events(profile->reader, &count);
    free(profile->totals);
    if (!(profile->totals = calloc(count + 1, sizeof *profile->totals)))
        return error_no_memory(error);
    unsigned flags = profile->needs_stacks ? READ_STACKS : 0;
    if (flags && profile->options.ref_stacks)
        flags |= READ_BORROWED_STACKS;
    if (profile_options_read_waits(&profile->options)) {
        const struct thread_time_request request = {profile->options.wall, profile->options.idle,
                                                    flags, add_part, profile};
        return thread_time_read(profile->reader, &request, &profile->evidence, error);
    }
    const struct consumer consumer = {.flags = flags, .context = profile, .sample = add_sample};
    return reader_read(profile->reader, &consumer, error);
}
