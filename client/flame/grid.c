#include "client/flame/grid.h"

#include "client/read/budget.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

#define FINEST_SLICE 1000 /* nanoseconds */
#define FEWEST_SLICES 30
#define MAX_SAMPLE_CELLS 2000000 /* five minutes of 64 CPUs at 99 Hz */
#define MAX_WAIT_CELLS 500000    /* these take more room in the page */
#define MAX_NODES 100000

void grid_release(struct grid *grid)
{
    ARRAY_FREE(&grid->cells);
}

/* Widths go 1, 2, 10, 20, 100: each is round, and a multiple of the one before. */
static uint32_t next_factor(uint64_t width)
{
    while (width % 10 == 0)
        width /= 10;
    return width == 1 ? 2 : 5;
}

void grid_lay_out(struct grid *grid, uint64_t max_memory)
{
    grid->most_cells = grid->profile->options.off_cpu ? MAX_WAIT_CELLS : MAX_SAMPLE_CELLS;
    /* Between merges the array can take four times that room, and the reader needs its half. */
    if (max_memory > 0)
        grid->most_cells = (size_t)MIN(grid->most_cells, max_memory / 8 / sizeof(struct grid_cell));
    const struct coverage *coverage = reader_coverage(grid->profile->reader);
    const uint64_t length = (uint64_t)coverage->wall_until - (uint64_t)coverage->wall_from;
    grid->from = (uint64_t)coverage->wall_from % SECOND;
    grid->start = (int64_t)((uint64_t)coverage->wall_from - grid->from);
    grid->until = grid->from + MIN(length, INT64_MAX);
    grid->slice_width = FINEST_SLICE;
    while (grid->until / grid->slice_width > INT32_MAX)
        grid->slice_width *= next_factor(grid->slice_width);
}

int grid_compare_stacks(const struct grid_cell *first, const struct grid_cell *second)
{
    if (first->event != second->event)
        return COMPARE(first->event, second->event);
    if (first->tuple != second->tuple)
        return COMPARE(first->tuple, second->tuple);
    return first->node != second->node ? COMPARE(first->node, second->node)
                                       : COMPARE(first->is_pruned, second->is_pruned);
}

static int compare_cells(const void *left, const void *right)
{
    const struct grid_cell *first = left, *second = right;
    const int order = grid_compare_stacks(first, second);
    if (order != 0)
        return order;
    return first->slice != second->slice ? COMPARE(first->slice, second->slice)
                                         : COMPARE(first->last_slice, second->last_slice);
}

static void merge_cells(struct grid *grid)
{
    ARRAY_SORT(&grid->cells, compare_cells);
    size_t kept = 0;
    ARRAY_FOR_EACH(cell, &grid->cells) {
        if (kept == 0 || compare_cells(&grid->cells.items[kept - 1], cell) != 0) {
            grid->cells.items[kept++] = *cell;
            continue;
        }
        struct grid_cell *last = &grid->cells.items[kept - 1];
        last->weight += cell->weight;
        last->samples += cell->samples;
        last->lead += cell->lead;
        last->longest = MAX(last->longest, cell->longest);
    }
    grid->cells.count = grid->merged_count = kept;
}

/* Merges cells, and widens the slices for as long as there are too many. */
static void compact(struct grid *grid)
{
    merge_cells(grid);
    while (grid->cells.count > grid->most_cells) {
        const uint32_t factor = next_factor(grid->slice_width);
        if ((grid->until - grid->from) / grid->slice_width / factor < FEWEST_SLICES)
            return;
        ARRAY_FOR_EACH(cell, &grid->cells) {
            cell->lead += cell->samples * (cell->slice % factor) * grid->slice_width;
            cell->slice /= factor;
            cell->last_slice /= factor;
        }
        grid->slice_width *= factor;
        merge_cells(grid);
    }
}

int grid_observe(void *context, const struct observation *observation, struct error *error)
{
    struct grid *grid = context;
    const uint64_t after = (uint64_t)MAX(observation->wall, grid->start) - (uint64_t)grid->start;
    const uint64_t time = MIN(MAX(after, grid->from), grid->until);
    const uint64_t length = observation->sample ? 0 : MIN(observation->weight, grid->until - time);
    const struct grid_cell cell = {.event = observation->event->index,
                                   .tuple = observation->tuple,
                                   .node = observation->path.node,
                                   .slice = (uint32_t)(time / grid->slice_width),
                                   .last_slice =
                                       (uint32_t)((time + MAX(length, 1) - 1) / grid->slice_width),
                                   .weight = observation->weight,
                                   .samples = 1,
                                   .lead = time % grid->slice_width,
                                   .longest = observation->weight};
    if (!ARRAY_PUSH(&grid->cells, cell))
        return error_no_memory(error);
    if (grid->cells.count > MAX(2 * grid->merged_count, grid->most_cells / 16))
        compact(grid);
    grid->profile->observer_weight = ARRAY_WEIGHT(&grid->cells);
    return 0;
}

static size_t count_at_least(const uint64_t *samples, size_t count, uint64_t least)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += samples[i] >= least;
    return found;
}

static int prune(struct grid *grid)
{
    const struct call_node *nodes = grid->profile->tree.nodes.items;
    const size_t count = grid->profile->tree.nodes.count;
    CLEANUP(free_pointer) uint64_t *samples = calloc(count, sizeof *samples);
    if (!samples)
        return -ENOMEM;
    ARRAY_FOR_EACH(cell, &grid->cells)
        samples[cell->node] += cell->samples;
    for (size_t node = count - 1; node != CALL_TREE_ROOT; node--)
        samples[nodes[node].caller] += samples[node];
    for (grid->least_samples = 1; count_at_least(samples, count, grid->least_samples) > MAX_NODES;)
        grid->least_samples *= 2;
    ARRAY_FOR_EACH(cell, &grid->cells)
        while (cell->node != CALL_TREE_ROOT && samples[cell->node] < grid->least_samples) {
            cell->node = nodes[cell->node].caller;
            cell->is_pruned = true;
        }
    return 0;
}

int grid_finish(struct grid *grid)
{
    if (grid->profile->tree.nodes.count > MAX_NODES && prune(grid) < 0)
        return -ENOMEM;
    compact(grid);
    return 0;
}
