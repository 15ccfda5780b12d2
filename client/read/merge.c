#include "client/read/merge.h"

#include "client/read/delivery.h"

/* At equal times, opening a segment or a block goes first, since it may hold an earlier sample. */
enum step_kind {
    STEP_OPEN_SEGMENT,
    STEP_READ_BLOCK,
    STEP_SAMPLE,
    STEP_BOOT,
};

/* Each lives until no step holds it. */
struct held_segment {
    struct open_segment *open;
    size_t holders;
};

struct held_block {
    struct placed_block placed;
    struct held_segment *segment;
    size_t holders;
};

struct step {
    uint64_t time;
    enum step_kind kind;
    const struct catalog_entry *entry; /* NULL for a boot */
    union {
        struct {
            struct held_segment *segment;
            struct lane *lane;
        } read;
        struct {
            struct held_block *block;
            struct run_position position;
        } sample;
        size_t boot;
    };
};

/* A binary heap, with the earliest first. */
typedef ARRAY(struct step) agenda;

/* Steps are ordered by monotonic time within a boot, and boots by the wall time of their next. */
struct merge {
    struct read_pass *pass;
    ARRAY(agenda) boots;
    agenda order;
    uint64_t step_bytes;
    uint64_t charged;
};

/* Ties break by the identity of samples, so that the order does not depend on the files. */
static bool is_before(const struct step *left, const struct step *right)
{
    if (left->time != right->time || left->kind != right->kind)
        return left->time != right->time ? left->time < right->time : left->kind < right->kind;
    if (left->kind == STEP_BOOT)
        return left->boot < right->boot;
    if (left->kind != STEP_SAMPLE)
        return left->entry < right->entry;
    const uint64_t ids[] = {left->entry->origin->stream->id, right->entry->origin->stream->id};
    const struct run_position *first = &left->sample.position, *second = &right->sample.position;
    if (ids[0] != ids[1])
        return ids[0] < ids[1];
    return first->run->cpu != second->run->cpu ? first->run->cpu < second->run->cpu
                                               : first->sequence < second->sequence;
}

static void swap(struct step *left, struct step *right)
{
    const struct step kept = *left;
    *left = *right;
    *right = kept;
}

static bool agenda_add(agenda *steps, struct step step)
{
    if (!ARRAY_PUSH(steps, step))
        return false;
    struct step *items = steps->items;
    for (size_t at = steps->count - 1; at > 0 && is_before(&items[at], &items[(at - 1) / 2]);
         at = (at - 1) / 2)
        swap(&items[at], &items[(at - 1) / 2]);
    return true;
}

/* For when the first step has become later. */
static void agenda_settle(agenda *steps)
{
    struct step *items = steps->items;
    for (size_t at = 0, child; (child = 2 * at + 1) < steps->count; at = child) {
        child += child + 1 < steps->count && is_before(&items[child + 1], &items[child]);
        if (!is_before(&items[child], &items[at]))
            break;
        swap(&items[at], &items[child]);
    }
}

static struct step agenda_take(agenda *steps)
{
    const struct step first = steps->items[0];
    steps->items[0] = steps->items[--steps->count];
    agenda_settle(steps);
    return first;
}

/* Drops one holder. The last frees the segment, and tells the consumer unless `result` is set. */
static int let_go_of_segment(struct held_segment *segment, int result)
{
    if (--segment->holders > 0)
        return result;
    if (result == 0)
        result = delivery_end_segment(segment->open);
    open_segment_free(segment->open);
    free(segment);
    return result;
}

static int let_go_of_block(struct held_block *block, int result)
{
    if (--block->holders > 0)
        return result;
    struct held_segment *segment = block->segment;
    placed_block_release(&block->placed, segment->open->pass->budget);
    free(block);
    return let_go_of_segment(segment, result);
}

static int plan_next_block(agenda *steps, struct held_segment *segment, struct lane *lane)
{
    if (lane->next_block >= lane->blocks.count)
        return 0;
    const struct step step = {lane->blocks.items[lane->next_block].low_water, STEP_READ_BLOCK,
                              segment->open->entry, .read = {segment, lane}};
    if (!agenda_add(steps, step))
        return -ENOMEM;
    segment->holders++;
    return 0;
}

static int open_segment(struct read_pass *pass, agenda *steps, const struct catalog_entry *entry)
{
    struct held_segment *segment = calloc(1, sizeof *segment);
    if (!segment)
        return -ENOMEM;
    segment->holders = 1;
    int result = open_segment_load(pass, entry, &segment->open);
    if (result == 0)
        result = delivery_begin_segment(segment->open);
    for (size_t i = 0; result == 0 && i < segment->open->lanes.count; i++)
        result = plan_next_block(steps, segment, &segment->open->lanes.items[i]);
    return let_go_of_segment(segment, result);
}

static int plan_runs(agenda *steps, struct held_block *block)
{
    struct open_segment *open = block->segment->open;
    ARRAY_FOR_EACH(run, &block->placed.decoded.runs) {
        struct run_position position = run_position_first(open, &block->placed, run);
        if (!run_position_settle(&position))
            continue;
        const struct step step = {position.placements[position.index].order, STEP_SAMPLE,
                                  open->entry, .sample = {block, position}};
        if (!agenda_add(steps, step))
            return -ENOMEM;
        block->holders++;
    }
    return 0;
}

static int read_block(agenda *steps, struct held_segment *segment, struct lane *lane)
{
    struct held_block *block = calloc(1, sizeof *block);
    if (!block)
        return let_go_of_segment(segment, -ENOMEM);
    block->segment = segment;
    block->holders = 1;
    int result = lane_read_block(lane, &block->placed);
    if (result > 0)
        result = plan_runs(steps, block);
    if (result == 0)
        result = plan_next_block(steps, segment, lane);
    return let_go_of_block(block, result);
}

static int take_step(struct merge *merge, agenda *steps)
{
    if (steps->items[0].kind == STEP_SAMPLE) {
        struct run_position *position = &steps->items[0].sample.position;
        const int result = delivery_sample(position);
        if (result != 0 || !run_position_settle(position))
            return let_go_of_block(agenda_take(steps).sample.block, result);
        steps->items[0].time = position->placements[position->index].order;
        agenda_settle(steps);
        return 0;
    }
    const struct step step = agenda_take(steps);
    merge->step_bytes -= ARRAY_WEIGHT(steps);
    const int result = step.kind == STEP_OPEN_SEGMENT
                           ? open_segment(merge->pass, steps, step.entry)
                           : read_block(steps, step.read.segment, step.read.lane);
    merge->step_bytes += ARRAY_WEIGHT(steps);
    return result ? result : budget_charge(merge->pass->budget, &merge->charged, merge->step_bytes);
}

/* The wall time of the next step, with its sign bit flipped so that it sorts as unsigned. */
static uint64_t next_wall(const agenda *steps)
{
    const struct step *next = &steps->items[0];
    return (next->time + (uint64_t)next->entry->boot_offset) ^ (UINT64_C(1) << 63);
}

static int plan(struct merge *merge, const struct catalog_entry *entries, size_t count)
{
    const struct catalog_entry *last = NULL;
    for (const struct catalog_entry *entry = entries; entry < entries + count; entry++) {
        const struct bounds reach = catalog_entry_reach(entry);
        if (!read_pass_selects_time(merge->pass, entry, reach))
            continue;
        if ((!last || last->origin->boot != entry->origin->boot) &&
            !ARRAY_PUSH(&merge->boots, (agenda){0}))
            return -ENOMEM;
        last = entry;
        if (!agenda_add(&merge->boots.items[merge->boots.count - 1],
                        (struct step){reach.min, STEP_OPEN_SEGMENT, .entry = entry}))
            return -ENOMEM;
    }
    for (size_t i = 0; i < merge->boots.count; i++) {
        merge->step_bytes += ARRAY_WEIGHT(&merge->boots.items[i]);
        if (!agenda_add(&merge->order,
                        (struct step){next_wall(&merge->boots.items[i]), STEP_BOOT, .boot = i}))
            return -ENOMEM;
    }
    return 0;
}

static void abandon(agenda *steps)
{
    ARRAY_FOR_EACH(step, steps) {
        if (step->kind == STEP_READ_BLOCK)
            let_go_of_segment(step->read.segment, READ_STOP);
        else if (step->kind == STEP_SAMPLE)
            let_go_of_block(step->sample.block, READ_STOP);
    }
    ARRAY_FREE(steps);
}

int merge_read(struct read_pass *pass, const struct catalog_entry *entries, size_t count)
{
    struct merge merge = {.pass = pass};
    int result = plan(&merge, entries, count);
    while (result == 0 && merge.order.count > 0) {
        agenda *steps = &merge.boots.items[merge.order.items[0].boot];
        result = take_step(&merge, steps);
        if (steps->count == 0) {
            agenda_take(&merge.order);
            continue;
        }
        merge.order.items[0].time = next_wall(steps);
        agenda_settle(&merge.order);
    }
    ARRAY_FOR_EACH(steps, &merge.boots)
        abandon(steps);
    ARRAY_FREE(&merge.boots);
    ARRAY_FREE(&merge.order);
    budget_charge(pass->budget, &merge.charged, 0);
    return result;
}
