#include "client/read/attribution.h"

static bool identity_changes(struct segment_state *state, const struct stored_sample *sample,
                             struct bounds bounds)
{
    const struct identity *first = segment_identify(state, sample->tid, sample->pid, bounds.min);
    uint64_t change = first->holds.until;
    for (unsigned changes = 0; change <= bounds.max && change != TIME_NEVER; changes++) {
        struct identity next;
        segment_find_identity(state, sample->tid, sample->pid, change, &next);
        if (changes == LIVES_MAX_CHANGES || next.pid != first->pid || next.comm != first->comm ||
            next.process != first->process)
            return true;
        change = next.holds.until;
    }
    return false;
}

bool attribution_narrow(struct segment_state *state, const struct event_description *event,
                        const struct stored_sample *sample, struct bounds *bounds)
{
    if (!(event->flags & EVENT_HAS_TID))
        return false;
    const struct identity *identity =
        segment_identify(state, sample->tid, sample->pid, bounds->min);
    const bool is_steady = identity->holds.until > bounds->max;
    if (!is_steady)
        lives_narrow_to_thread(&state->lives, sample->tid, bounds);
    const bool file_changes = lives_narrow_to_code(&state->lives, event, sample, bounds);
    return file_changes || (!is_steady && identity_changes(state, sample, *bounds));
}
