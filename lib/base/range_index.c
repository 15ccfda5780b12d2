#include "lib/base/range_index.h"

#include <errno.h>

/* Past this many overlapping ranges there is no answer, so that no file makes a search slow. */
#define MAX_STEPS 4096

void range_index_release(struct range_index *index)
{
    ARRAY_FREE(&index->ranges);
    ARRAY_FREE(&index->lists);
    map_free(&index->list_by_owner);
}

uint64_t range_index_weight(const struct range_index *index)
{
    return ARRAY_WEIGHT(&index->ranges) + ARRAY_WEIGHT(&index->lists) +
           map_weight(&index->list_by_owner);
}

int range_index_add(struct range_index *index, uint32_t owner, uint64_t start, uint64_t size,
                    struct interval life, size_t item)
{
    if (size == 0)
        return 0;
    const struct range range = {start, time_add(start, size - 1), life, owner, (uint32_t)item, 0};
    return ARRAY_PUSH(&index->ranges, range) ? 0 : -ENOMEM;
}

static int compare_places(const struct range *left, const struct range *right)
{
    if (left->owner != right->owner)
        return COMPARE(left->owner, right->owner);
    if (left->start != right->start)
        return COMPARE(left->start, right->start);
    return COMPARE(left->life.from, right->life.from);
}

static int compare_ranges(const void *left, const void *right)
{
    const struct range *first = left, *second = right;
    const int order = compare_places(first, second);
    return order ? order : COMPARE(first->item, second->item);
}

static void drop_replaced(struct range_index *index)
{
    struct range *ranges = index->ranges.items;
    size_t kept = 0;
    for (size_t i = 0; i < index->ranges.count; i++)
        if (i + 1 == index->ranges.count || compare_places(&ranges[i], &ranges[i + 1]) != 0)
            ranges[kept++] = ranges[i];
    index->ranges.count = kept;
}

static uint32_t distance_to_wider(const struct range *range)
{
    const struct range *other = range - 1;
    while (other->last <= range->last) {
        if (!other->wider)
            return 0;
        other -= other->wider;
    }
    return (uint32_t)(range - other);
}

int range_index_finish(struct range_index *index)
{
    ARRAY_SORT(&index->ranges, compare_ranges);
    drop_replaced(index);
    ARRAY_FOR_EACH(range, &index->ranges) {
        if (range > index->ranges.items && range[-1].owner == range->owner) {
            range->wider = distance_to_wider(range);
            index->lists.items[index->lists.count - 1].count++;
        } else if (!map_put(&index->list_by_owner, range->owner, 0, (uint32_t)index->lists.count) ||
                   !ARRAY_PUSH(&index->lists, (struct range_list){range, 1})) {
            return -ENOMEM;
        }
    }
    return 0;
}

struct range_list range_index_list(const struct range_index *index, uint32_t owner)
{
    const uint32_t list = map_get(&index->list_by_owner, owner, 0);
    return list == MAP_MISSING ? (struct range_list){0} : index->lists.items[list];
}

size_t range_list_rank(struct range_list list, uint64_t address)
{
    if (list.count == 0)
        return 0;
    size_t low = 0;
    for (size_t left = list.count; left > 1; left -= left / 2) {
        /* Both places that the next step may look at. */
        __builtin_prefetch(&list.ranges[low + left / 4]);
        __builtin_prefetch(&list.ranges[low + left / 2 + left / 4]);
        low += list.ranges[low + left / 2].start <= address ? left / 2 : 0;
    }
    return low + (list.ranges[low].start <= address);
}

static bool is_preferred(const struct range_index *index, const struct range *range,
                         const struct range *other)
{
    if (range->life.from != other->life.from)
        return range->life.from > other->life.from;
    const uint64_t size = range->last - range->start, other_size = other->last - other->start;
    if (index->prefers_smallest && size != other_size)
        return size < other_size;
    return range->item > other->item;
}

const struct range *range_index_find(const struct range_index *index, uint32_t owner,
                                     uint64_t address, uint64_t time, struct interval *holds)
{
    const struct range_list list = range_index_list(index, owner);
    const struct range *best = NULL;
    size_t left = range_list_rank(list, address);
    for (unsigned steps = 0; left > 0; steps++) {
        const struct range *range = &list.ranges[left - 1];
        if (steps == MAX_STEPS)
            return NULL;
        if (range->last < address) {
            left = range->wider ? left - range->wider : 0;
            continue;
        }
        interval_cut(holds, time, range->life.from);
        interval_cut(holds, time, range->life.until);
        if (interval_holds(range->life, time) && (!best || is_preferred(index, range, best)))
            best = range;
        left--;
    }
    return best;
}
