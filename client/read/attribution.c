#include "client/read/attribution.h"

/* With more changes than this inside its bounds, a sample is ambiguous without a closer look. */
#define MAX_CHANGES 32

static void narrow_to_thread(const struct segment_state *state, int32_t tid, struct bounds *bounds)
{
    const struct range_list list = range_index_list(&state->thread_index, (uint32_t)tid);
    const size_t end = range_list_rank(list, bounds->max);
    size_t begin = range_list_rank(list, bounds->min);
    if (begin > 0 && list.ranges[begin - 1].life.until > bounds->min)
        begin--;
    if (begin >= end)
        return;
    const struct thread_note *first = &state->threads.items[list.ranges[begin].item];
    const struct thread_note *last = &state->threads.items[list.ranges[end - 1].item];
    if (first->began_by == LIFE_FORK)
        bounds->min = MAX(bounds->min, first->from);
    if (last->ended_by == LIFE_EXIT && last->until > bounds->min)
        bounds->max = MIN(bounds->max, last->until - 1);
}

static bool is_same_code(const struct mapping_note *left, const struct mapping_note *right)
{
    return left->module == right->module &&
           left->start - left->offset == right->start - right->offset;
}

/* Code runs only while it is mapped, which tells the two sides of an exec apart. */
static bool narrow_to_mapping(const struct segment_state *state, int32_t pid, uint64_t ip,
                              struct bounds *bounds)
{
    const struct mapping_note *first = NULL;
    struct bounds mapped = *bounds;
    bool differs = false;
    uint64_t time = bounds->min;
    for (unsigned changes = 0; changes < MAX_CHANGES; changes++) {
        struct interval holds = ALL_TIME;
        const struct range *range =
            range_index_find(&state->mapping_index, (uint32_t)pid, ip, time, &holds);
        if (range) {
            const struct mapping_note *mapping = &state->mappings.items[range->item];
            if (!first) {
                first = mapping;
                mapped.min = time;
            }
            mapped.max = MIN(bounds->max, holds.until - 1);
            differs |= !is_same_code(first, mapping);
        }
        if (holds.until > bounds->max || holds.until == TIME_NEVER) {
            *bounds = mapped;
            return differs;
        }
        time = holds.until;
    }
    return true;
}

static bool identity_changes(struct segment_state *state, const struct stored_sample *sample,
                             struct bounds bounds)
{
    const struct identity *first = segment_identify(state, sample->tid, sample->pid, bounds.min);
    uint64_t change = first->holds.until;
    for (unsigned changes = 0; change <= bounds.max && change != TIME_NEVER; changes++) {
        struct identity next;
        segment_find_identity(state, sample->tid, sample->pid, change, &next);
        if (changes == MAX_CHANGES || next.pid != first->pid || next.comm != first->comm ||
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
    const int32_t pid = identity->pid;
    if (!is_steady)
        narrow_to_thread(state, sample->tid, bounds);

    const bool has_user_ip = event->flags & (EVENT_HAS_IP | EVENT_HAS_STACK) && !sample->in_kernel;
    const bool file_changes =
        has_user_ip && pid != NO_PID && narrow_to_mapping(state, pid, sample->ip, bounds);
    return file_changes || (!is_steady && identity_changes(state, sample, *bounds));
}
