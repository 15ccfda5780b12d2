#include "client/report/rows.h"

#include "client/read/budget.h"
#include "client/read/filter.h"
#include "client/read/names.h"

/* Past this many cells or nodes they are folded and forgotten, so that memory stays flat. */
#define FOLD_AT (1U << 17)

struct cell {
    const struct event *event;
    uint32_t tuple;
    uint32_t node;
    struct row_weights weights; /* without a total */
};

void rows_release(struct rows *rows)
{
    ARRAY_FREE(&rows->all);
    ARRAY_FREE(&rows->cells);
    ARRAY_FREE(&rows->unnamed_frames);
    map_free(&rows->by_id);
    map_free(&rows->cell_by_node);
    map_free(&rows->focus_matches);
    map_free(&rows->unnamed_by_function);
    free(rows->naming);
}

static struct key_value number(uint64_t value)
{
    return (struct key_value){.type = VALUE_UNSIGNED, .number = value};
}

static int identify_function(struct rows *rows, const struct function *function, uint32_t *id)
{
    struct key_value value = function ? number(function->index) : (struct key_value){0};
    if (function && rows->joins_by_name) {
        struct function_label label;
        const char *name =
            function_title(function)
                ? function_title(function)
                : reader_keep_text(rows->profile->reader, function_label(function, &label));
        if (!name)
            return -ENOMEM;
        value = lasting_text(name);
    }
    return tuples_extend(&rows->profile->tuples, id, value);
}

/* Extends the tuple of a cell's keys by what the layout wants of one of its frames. */
static int identify(struct rows *rows, const struct layout *layout, uint32_t node, uint32_t *id)
{
    struct tuples *tuples = &rows->profile->tuples;
    const struct function *function = rows->profile->tree.nodes.items[node].function;
    if (layout_has(layout, COLUMN_STACK))
        return tuples_extend(tuples, id, number(node));
    if (layout_has(layout, COLUMN_DSO) &&
        tuples_extend(tuples, id, lasting_text(function ? function->dso : NULL)) < 0)
        return -ENOMEM;
    return layout_has(layout, COLUMN_SYMBOL) ? identify_function(rows, function, id) : 0;
}

int rows_identify(struct rows *rows, const struct observation *observation, uint32_t *id)
{
    *id = observation->tuple;
    return identify(rows, profile_layout(rows->profile, observation->event), observation->path.node,
                    id);
}

static void add_own(struct row_weights *sum, const struct row_weights *weights)
{
    if (weights->waits.recorded > 0) {
        const bool has_other_wakers =
            sum->longest.has_other_wakers || weights->longest.has_other_wakers ||
            (sum->waits.recorded > 0 && sum->longest.waker_pid != weights->longest.waker_pid);
        if (weights->longest.length >= sum->longest.length)
            sum->longest = weights->longest;
        sum->longest.has_other_wakers = has_other_wakers;
        sum->waits.recorded += weights->waits.recorded;
        sum->waits.estimate += weights->waits.estimate;
    }
    sum->self += weights->self;
    sum->samples += weights->samples;
}

static int add_to_row(struct rows *rows, const struct cell *cell, struct row like, bool is_own)
{
    const uint32_t table = cell->event->index * SECTIONS + like.section;
    uint32_t index = map_get(&rows->by_id, like.id, table);
    if (index == MAP_MISSING) {
        index = (uint32_t)rows->all.count;
        like.event = cell->event;
        if (!ARRAY_PUSH(&rows->all, like) || !map_put(&rows->by_id, like.id, table, index))
            return -ENOMEM;
    }
    struct row *row = &rows->all.items[index];
    struct row_weights *weights = &row->sides[rows->side];
    if (row->last_cell == rows->cells_folded)
        return 0;
    row->last_cell = rows->cells_folded;
    weights->total += cell->weights.self;
    if (is_own)
        add_own(weights, &cell->weights);
    return 0;
}

static int fold_into_top(struct rows *rows, const struct cell *cell)
{
    const struct layout *layout = profile_layout(rows->profile, cell->event);
    const struct call_node *nodes = rows->profile->tree.nodes.items;
    const bool has_totals = !layout_has(layout, COLUMN_STACK) &&
                            (layout_has(layout, COLUMN_SYMBOL) || layout_has(layout, COLUMN_DSO));
    uint32_t node = cell->node;
    do {
        struct row like = {.section = SECTION_TOP,
                           .id = cell->tuple,
                           .tuple = cell->tuple,
                           .node = node,
                           .function = nodes[node].function};
        if (identify(rows, layout, node, &like.id) < 0 ||
            add_to_row(rows, cell, like, node == cell->node) < 0)
            return -ENOMEM;
        node = nodes[node].caller;
    } while (has_totals && node != CALL_TREE_ROOT);
    return 0;
}

static int is_focus(struct rows *rows, enum section section, const struct function *function)
{
    uint32_t matches = map_get(&rows->focus_matches, function->index, section);
    if (matches == MAP_MISSING) {
        struct function_label label;
        const char *name = function_label(function, &label);
        /* Brackets would make a glob of "[libc.so.6]". */
        matches = rows->focus[section][0] == '[' ? strcmp(rows->focus[section], name) == 0
                                                 : filter_matches(rows->focus[section], name);
        if (!map_put(&rows->focus_matches, function->index, section, matches))
            return -ENOMEM;
    }
    return (int)matches;
}

static int fold_into_neighbours(struct rows *rows, const struct cell *cell, enum section section)
{
    const struct call_node *nodes = rows->profile->tree.nodes.items;
    const struct function *callee = NULL;
    for (uint32_t node = cell->node; node != CALL_TREE_ROOT; node = nodes[node].caller) {
        const int matches = is_focus(rows, section, nodes[node].function);
        struct row like = {
            .section = section,
            .function = section == SECTION_CALLERS ? nodes[nodes[node].caller].function : callee};
        const bool counts = matches && like.function != nodes[node].function; /* not recursion */
        if (matches < 0 || (counts && (identify_function(rows, like.function, &like.id) < 0 ||
                                       add_to_row(rows, cell, like, true) < 0)))
            return -ENOMEM;
        callee = nodes[node].function;
    }
    return 0;
}

static int count_unnamed(struct rows *rows, const struct cell *cell)
{
    const struct call_node *nodes = rows->profile->tree.nodes.items;
    struct naming *naming = &rows->naming[cell->event->index];
    for (uint32_t node = cell->node; node != CALL_TREE_ROOT; node = nodes[node].caller) {
        const struct function *function = nodes[node].function;
        naming->frames += cell->weights.samples;
        if (function->name)
            continue;
        if (function->file_rest)
            function = function->file_rest;
        naming->unnamed += cell->weights.samples;
        uint32_t index = map_get(&rows->unnamed_by_function, function->index, cell->event->index);
        if (index == MAP_MISSING) {
            index = (uint32_t)rows->unnamed_frames.count;
            if (!ARRAY_PUSH(&rows->unnamed_frames, 0) ||
                !map_put(&rows->unnamed_by_function, function->index, cell->event->index, index))
                return -ENOMEM;
        }
        const uint64_t frames = rows->unnamed_frames.items[index] += cell->weights.samples;
        if (frames > naming->worst_frames) {
            naming->worst = function;
            naming->worst_frames = frames;
        }
    }
    return 0;
}

static void weigh(struct rows *rows)
{
    rows->profile->observer_weight = ARRAY_WEIGHT(&rows->all) + ARRAY_WEIGHT(&rows->cells) +
                                     map_weight(&rows->by_id) + map_weight(&rows->cell_by_node);
}

int rows_fold(struct rows *rows, struct error *error)
{
    struct profile *profile = rows->profile;
    size_t event_count;
    reader_events(profile->reader, &event_count);
    if (!rows->naming && !(rows->naming = calloc(event_count + 1, sizeof *rows->naming)))
        return error_no_memory(error);
    ARRAY_FOR_EACH(cell, &rows->cells) {
        rows->cells_folded++;
        int result = fold_into_top(rows, cell);
        for (enum section section = SECTION_CALLERS; section < SECTIONS; section++)
            if (result == 0 && rows->focus[section])
                result = fold_into_neighbours(rows, cell, section);
        if (result == 0 && rows->side == SIDE_NOW)
            result = count_unnamed(rows, cell);
        if (result < 0)
            return error_no_memory(error);
        weigh(rows);
        if ((result = profile_charge(profile, error)) < 0)
            return result;
    }
    rows->cells.count = 0;
    map_clear(&rows->cell_by_node);
    /* Rows of whole stacks still refer to their nodes. */
    if (!layout_has(&profile->layout, COLUMN_STACK))
        call_tree_clear(&profile->tree);
    rows->nodes_kept = profile->tree.nodes.count;
    return 0;
}

int rows_add(struct rows *rows, const struct observation *observation, struct error *error)
{
    const uint64_t key = (uint64_t)observation->tuple << 32 | observation->path.node;
    uint32_t index = map_get(&rows->cell_by_node, key, observation->event->index);
    if (index == MAP_MISSING) {
        index = (uint32_t)rows->cells.count;
        const struct cell cell = {
            observation->event, observation->tuple, observation->path.node, {0}};
        if (!ARRAY_PUSH(&rows->cells, cell) ||
            !map_put(&rows->cell_by_node, key, observation->event->index, index))
            return error_no_memory(error);
        weigh(rows);
    }
    struct row_weights weights = {.self = observation->weight, .samples = 1};
    const struct time_part *part = observation->part;
    if (part && part->wait) {
        weights.waits = (struct wait_count){1, part->wait->count};
        weights.longest = (struct longest_wait){part->length, part->wall, part->waker_pid, false};
    }
    add_own(&rows->cells.items[index].weights, &weights);
    const bool is_full = rows->cells.count >= FOLD_AT ||
                         rows->profile->tree.nodes.count >= rows->nodes_kept + FOLD_AT;
    return is_full ? rows_fold(rows, error) : 0;
}
