#include "client/report/profile.h"

#include "client/report/off_cpu.h"

void profile_release(struct profile *profile)
{
    call_tree_release(&profile->tree);
    tuples_release(&profile->tuples);
    free(profile->totals);
    reader_free(profile->reader);
}

int profile_open(struct profile *profile, struct invocation *invocation, struct error *error)
{
    invocation->reads_waits = profile->options.off_cpu;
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
    return profile->options.off_cpu || event_is_clock(event->description);
}

int profile_charge(struct profile *profile, struct error *error)
{
    return reader_charge(profile->reader, &profile->charged,
                         call_tree_weight(&profile->tree) + tuples_weight(&profile->tuples) +
                             profile->observer_weight,
                         error);
}

static enum cut_cause find_cut_cause(const struct profile *profile,
                                     const struct observation *observation)
{
    size_t count;
    const struct sample *sample = observation->sample;
    return advice_find_cut_cause(sample ? sample->origin : *reader_origins(profile->reader, &count),
                                 sample ? sample->description : observation->event->description,
                                 observation->path.depth);
}

int profile_add(struct profile *profile, const struct observation *observation, struct error *error)
{
    struct event_totals *totals = &profile->totals[observation->event->index];
    totals->samples++;
    totals->weight += observation->weight;
    totals->stacks += observation->has_callers;
    if (observation->has_callers && observation->path.is_truncated) {
        totals->truncated++;
        totals->cuts[find_cut_cause(profile, observation)]++;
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
    totals->borrowed += sample->is_stack_borrowed;
    totals->ambiguous += sample->is_ambiguous;
    struct observation observation = {
        .event = sample->event,
        .sample = sample,
        .has_callers = sample->stack &&
                       (sample->description->flags & EVENT_HAS_STACK || sample->is_stack_borrowed),
        .weight = sample->period,
        .wall = sample->wall};
    if (call_tree_add(&profile->tree, sample->stack, &observation.path) < 0 ||
        tuples_of_sample(&profile->tuples, profile_layout(profile, sample->event), profile->reader,
                         sample, &observation.tuple) < 0)
        return error_no_memory(error);
    /* An unwinder knows whether it reached the end. */
    if (sample->stack && sample->description->flags & EVENT_IS_UNWOUND)
        observation.path.is_truncated = sample->stack->is_cut;
    return profile_add(profile, &observation, error);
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
    if (profile->options.off_cpu)
        return off_cpu_read(profile, flags, error);
    const struct consumer consumer = {.flags = flags, .context = profile, .sample = add_sample};
    return reader_read(profile->reader, &consumer, error);
}
