/*
 * Finds what held at an address and a time: a process's mappings or a module's symbols, which may
 * overlap. A zeroed index is empty.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/clock.h"
#include "lib/base/map.h"

/* [from, until) */
struct interval {
    uint64_t from;
    uint64_t until;
};

#define ALL_TIME ((struct interval){0, TIME_NEVER})

static inline bool interval_holds(struct interval interval, uint64_t time)
{
    return interval.from <= time && time < interval.until;
}

/* Narrows the interval to before or after `change`, whichever holds `time`. */
static inline void interval_cut(struct interval *interval, uint64_t time, uint64_t change)
{
    if (change <= time)
        interval->from = MAX(interval->from, change);
    else
        interval->until = MIN(interval->until, change);
}

struct range {
    uint64_t start;
    uint64_t last;
    struct interval life;
    uint32_t owner;
    uint32_t item;  /* the caller's; a later one has a higher number */
    uint32_t wider; /* how far back the nearest range is that ends later; 0 if none does */
};

/* One owner's, by start and then by time. */
struct range_list {
    const struct range *ranges;
    size_t count;
};

struct range_index {
    ARRAY(struct range) ranges;
    ARRAY(struct range_list) lists;
    struct map list_by_owner;
    bool prefers_smallest; /* of those that began together; otherwise the last added */
};

void range_index_release(struct range_index *index);
uint64_t range_index_weight(const struct range_index *index);

/* It replaces any with the same owner, start and `from`. */
int range_index_add(struct range_index *index, uint32_t owner, uint64_t start, uint64_t size,
                    struct interval life, size_t item);
/* Call it once, after the last is added. */
int range_index_finish(struct range_index *index);

struct range_list range_index_list(const struct range_index *index, uint32_t owner);
/* How many of the list start at or before the address. */
size_t range_list_rank(struct range_list list, uint64_t address);

/* The latest range at an address, or NULL. Narrows `holds` to times that give the same answer. */
const struct range *range_index_find(const struct range_index *index, uint32_t owner,
                                     uint64_t address, uint64_t time, struct interval *holds);
