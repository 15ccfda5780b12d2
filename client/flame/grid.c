#include "client/flame/grid.h"

#include "client/read/budget.h"
#include "lib/base/cleanup.h"

#define FINEST_SLICES 960
#define COARSEST_SLICES 30
#define MAX_CELLS (1U << 19)
#define MAX_NODES 100000

void grid_release(struct grid *grid)
{
    ARRAY_FREE(&grid->cells);
    map_free(&grid->by_place);
}

void grid_lay_out(struct grid *grid)
{
    const struct coverage *coverage = reader_coverage(grid->profile->reader);
    const uint64_t length = (uint64_t)coverage->wall_until - (uint64_t)coverage->wall_from;
    grid->start = coverage->wall_from;
    grid->slices = FINEST_SLICES;
    grid->duration = (MIN(length, INT64_MAX) / FINEST_SLICES + 1) * FINEST_SLICES;
}

static int add_cell(struct grid *grid, struct grid_cell cell)
{
    const uint64_t key = (uint64_t)cell.tuple << 32 | cell.node;
    const uint32_t subkey = cell.event * FINEST_SLICES + cell.slice;
    const uint32_t index = map_get(&grid->by_place, key, subkey);
    if (index != MAP_MISSING) {
        grid->cells.items[index].weight += cell.weight;
        grid->cells.items[index].samples += cell.samples;
        return 0;
    }
    if (!map_put(&grid->by_place, key, subkey, (uint32_t)grid->cells.count) ||
        !ARRAY_PUSH(&grid->cells, cell))
        return -ENOMEM;
    return 0;
}

/* For when cells have been moved onto one another. */
static int merge_cells(struct grid *grid)
{
    const size_t count = grid->cells.count;
    grid->cells.count = 0;
    map_clear(&grid->by_place);
    for (size_t i = 0; i < count; i++)
        if (add_cell(grid, grid->cells.items[i]) < 0)
            return -ENOMEM;
    return 0;
}

static int coarsen(struct grid *grid)
{
    grid->slices /= 2;
    ARRAY_FOR_EACH(cell, &grid->cells)
        cell->slice /= 2;
    return merge_cells(grid);
}

/* A sample falls in one slice; a wait is shared among those that it lasted through. */
static int spread(struct grid *grid, const struct observation *observation)
{
    const uint64_t width = grid->duration / grid->slices;
    uint64_t time = (uint64_t)MAX(observation->wall, grid->start) - (uint64_t)grid->start;
    struct grid_cell cell = {observation->event->index, observation->tuple, observation->path.node,
                             (uint32_t)MIN(time / width, grid->slices - 1), .samples = 1};
    uint64_t left = observation->weight;
    do {
        const bool is_last = observation->sample || cell.slice == grid->slices - 1;
        cell.weight = is_last ? left : MIN(left, width - time % width);
        if (add_cell(grid, cell) < 0)
            return -ENOMEM;
        left -= cell.weight;
        time += cell.weight;
        cell.slice++;
    } while (left > 0);
    return 0;
}

int grid_observe(void *context, const struct observation *observation, struct error *error)
{
    struct grid *grid = context;
    if (spread(grid, observation) < 0 ||
        (grid->cells.count > MAX_CELLS && grid->slices > COARSEST_SLICES && coarsen(grid) < 0))
        return error_no_memory(error);
    grid->profile->observer_weight = ARRAY_WEIGHT(&grid->cells) + map_weight(&grid->by_place);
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
        while (cell->node != CALL_TREE_ROOT && samples[cell->node] < grid->least_samples)
            cell->node = nodes[cell->node].caller;
    return merge_cells(grid);
}

static int compare_cells(const void *left, const void *right)
{
    const struct grid_cell *first = left, *second = right;
    if (first->event != second->event)
        return COMPARE(first->event, second->event);
    if (first->tuple != second->tuple)
        return COMPARE(first->tuple, second->tuple);
    return first->node != second->node ? COMPARE(first->node, second->node)
                                       : COMPARE(first->slice, second->slice);
}

int grid_finish(struct grid *grid)
{
    if (grid->profile->tree.nodes.count > MAX_NODES && prune(grid) < 0)
        return -ENOMEM;
    ARRAY_SORT(&grid->cells, compare_cells);
    return 0;
}
