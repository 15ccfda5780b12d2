#include "client/flame/grid.h"

#include "lib/base/clock.h"

#define FINEST_SLICE 1000 /* nanoseconds */
#define FEWEST_SLICES 30
#define LEAST_CELLS_TO_MERGE 4096
#define TIME_OF_A_SAMPLE (10 * MILLISECOND) /* by which a wait is worth as much as CPU time */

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

struct grid grid_make(const struct layout *layout, struct grid_window window, size_t most_cells)
{
    struct grid grid = {layout, window, FINEST_SLICE, .most_cells = most_cells};
    while (window.until / grid.slice_width > INT32_MAX)
        grid.slice_width *= next_factor(grid.slice_width);
    return grid;
}

int grid_compare_stacks(const struct grid_cell *first, const struct grid_cell *second)
{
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
        last->waits += cell->waits;
        last->lead += cell->lead;
        last->longest = MAX(last->longest, cell->longest);
    }
    grid->cells.count = grid->merged_count = kept;
}

static uint64_t lead_of(double waits, uint64_t time)
{
    return (uint64_t)MIN(waits * (double)time + 0.5, 0x1p63);
}

/* Merges cells, and widens the slices for as long as there are too many. */
static void compact(struct grid *grid)
{
    merge_cells(grid);
    while (grid->cells.count > grid->most_cells) {
        const uint32_t factor = next_factor(grid->slice_width);
        if ((grid->window.until - grid->window.from) / grid->slice_width / factor < FEWEST_SLICES)
            return;
        ARRAY_FOR_EACH(cell, &grid->cells) {
            cell->lead += lead_of(cell->waits, cell->slice % factor * grid->slice_width);
            cell->slice /= factor;
            cell->last_slice /= factor;
        }
        grid->slice_width *= factor;
        merge_cells(grid);
    }
}

int grid_add(struct grid *grid, struct profile *profile, const struct observation *observation)
{
    const struct grid_window *window = &grid->window;
    const struct time_part *part = observation->part;
    const uint64_t after =
        (uint64_t)MAX(observation->wall, window->start) - (uint64_t)window->start;
    const uint64_t time = MIN(MAX(after, window->from), window->until);
    const uint64_t length = part ? MIN(part->length, window->until - time) : 0;
    const double waits = part && part->wait ? part->wait->count : 0;
    const struct grid_cell cell = {.tuple = observation->tuple,
                                   .node = observation->path.node & INT32_MAX,
                                   .slice = (uint32_t)(time / grid->slice_width),
                                   .last_slice =
                                       (uint32_t)((time + MAX(length, 1) - 1) / grid->slice_width),
                                   .weight = observation->weight,
                                   .samples = 1,
                                   .waits = waits,
                                   .lead = lead_of(waits, time % grid->slice_width),
                                   .longest = part ? part->length : 0};
    const uint64_t weight_before = ARRAY_WEIGHT(&grid->cells);
    if (!ARRAY_PUSH(&grid->cells, cell))
        return -ENOMEM;
    profile->observer_weight += ARRAY_WEIGHT(&grid->cells) - weight_before;
    if (grid->cells.count >= MAX(2 * grid->merged_count, LEAST_CELLS_TO_MERGE))
        compact(grid);
    return 0;
}

void grid_count_nodes(const struct grid *grid, bool is_precious, uint64_t *counts)
{
    ARRAY_FOR_EACH(cell, &grid->cells)
        counts[cell->node] += is_precious ? UINT32_MAX
                              : cell->waits > 0
                                  ? MAX(cell->samples, cell->weight / TIME_OF_A_SAMPLE)
                                  : cell->samples;
}

static size_t count_at_least(const uint64_t *counts, size_t size, uint64_t least)
{
    size_t found = 0;
    for (size_t i = 0; i < size; i++)
        found += counts[i] >= least;
    return found;
}

uint64_t grid_find_least_count(const struct call_tree *tree, uint64_t *counts, size_t most_nodes)
{
    for (size_t node = tree->nodes.count; node-- > CALL_TREE_ROOT + 1;)
        counts[tree->nodes.items[node].caller] += counts[node];
    uint64_t least = 1;
    while (least <= INT64_MAX && count_at_least(counts, tree->nodes.count, least) > most_nodes)
        least *= 2;
    return least;
}

void grid_finish(struct grid *grid, const struct call_tree *tree, const uint64_t *counts,
                 uint64_t least)
{
    ARRAY_FOR_EACH(cell, &grid->cells)
        while (cell->node != CALL_TREE_ROOT && counts[cell->node] < least) {
            cell->node = tree->nodes.items[cell->node].caller & INT32_MAX;
            cell->is_pruned = true;
        }
    compact(grid);
}
