#include "lib/format/lives.h"

#include <errno.h>

void lives_release(struct lives *lives)
{
    ARRAY_FREE(&lives->threads);
    ARRAY_FREE(&lives->mappings);
    range_index_release(&lives->thread_index);
    range_index_release(&lives->mapping_index);
}

uint64_t lives_weight(const struct lives *lives)
{
    return ARRAY_WEIGHT(&lives->threads) + ARRAY_WEIGHT(&lives->mappings) +
           range_index_weight(&lives->thread_index) + range_index_weight(&lives->mapping_index);
}

int lives_add_thread(struct lives *lives, const struct thread_note *thread)
{
    if (!ARRAY_PUSH(&lives->threads, *thread))
        return -ENOMEM;
    return range_index_add(&lives->thread_index, (uint32_t)thread->tid, thread->from, 1,
                           (struct interval){thread->from, thread->until},
                           lives->threads.count - 1);
}

int lives_add_mapping(struct lives *lives, const struct mapping_note *mapping)
{
    if (!ARRAY_PUSH(&lives->mappings, *mapping))
        return -ENOMEM;
    return range_index_add(&lives->mapping_index, (uint32_t)mapping->pid, mapping->start,
                           mapping->size, (struct interval){mapping->from, mapping->until},
                           lives->mappings.count - 1);
}

int lives_finish(struct lives *lives)
{
    lives->mapping_index.prefers_smallest = true;
    const int result = range_index_finish(&lives->thread_index);
    return result < 0 ? result : range_index_finish(&lives->mapping_index);
}

void lives_narrow_to_thread(const struct lives *lives, int32_t tid, struct bounds *bounds)
{
    const struct range_list list = range_index_list(&lives->thread_index, (uint32_t)tid);
    const size_t end = range_list_rank(list, bounds->max);
    size_t begin = range_list_rank(list, bounds->min);
    if (begin > 0 && list.ranges[begin - 1].life.until > bounds->min)
        begin--;
    if (begin >= end)
        return;
    const struct thread_note *first = &lives->threads.items[list.ranges[begin].item];
    const struct thread_note *last = &lives->threads.items[list.ranges[end - 1].item];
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
bool lives_narrow_to_code(const struct lives *lives, const struct event_description *event,
                          const struct stored_sample *sample, struct bounds *bounds)
{
    if (!(event->flags & (EVENT_HAS_IP | EVENT_HAS_STACK)) || sample->in_kernel ||
        sample->pid == NO_PID)
        return false;
    const struct mapping_note *first = NULL;
    struct bounds mapped = *bounds;
    bool differs = false;
    uint64_t time = bounds->min;
    for (unsigned changes = 0; changes < LIVES_MAX_CHANGES; changes++) {
        struct interval holds = ALL_TIME;
        const struct range *range = range_index_find(&lives->mapping_index, (uint32_t)sample->pid,
                                                     sample->ip, time, &holds);
        if (range) {
            const struct mapping_note *mapping = &lives->mappings.items[range->item];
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
