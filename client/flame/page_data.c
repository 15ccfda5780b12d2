#include "client/flame/page_data.h"

#include "client/cli/text.h"
#include "client/stat/plot.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/escape.h"

#define MAX_GAPS 20000 /* later ones are drawn as one */

/* Tuples, nodes and functions are numbered anew, so that only those in use are written. */
struct numbering {
    struct map numbers;
    ARRAY(uint32_t) originals;
};

struct page {
    const struct grid *grid;
    const struct profile *profile;
    struct json_writer json;
    struct buffer label;
    struct numbering groups;
    struct numbering nodes;
    struct map function_numbers;
    ARRAY(const struct function *) functions;
    bool failed;
};

static void release_page(struct page *page)
{
    json_writer_finish(&page->json);
    buffer_free(&page->label);
    map_free(&page->groups.numbers);
    map_free(&page->nodes.numbers);
    map_free(&page->function_numbers);
    ARRAY_FREE(&page->groups.originals);
    ARRAY_FREE(&page->nodes.originals);
    ARRAY_FREE(&page->functions);
}

static uint32_t renumber(struct page *page, struct numbering *numbering, uint32_t original)
{
    uint32_t number = map_get(&numbering->numbers, original, 0);
    if (number == MAP_MISSING) {
        number = (uint32_t)numbering->originals.count;
        page->failed |= !ARRAY_PUSH(&numbering->originals, original) ||
                        !map_put(&numbering->numbers, original, 0, number);
    }
    return number;
}

/* Control characters would be invisible in a page, or would turn its text around. */
static void put_label(struct page *page, const char *key, const char *text)
{
    buffer_clear(&page->label);
    escape_text(&page->label, text, ESCAPE_TERMINAL);
    page->failed |= page->label.failed;
    json_put_bytes(&page->json, key, buffer_bytes(&page->label));
}

static void put_time(struct page *page, const char *key, uint64_t time, int64_t wall_offset)
{
    const double after =
        (double)time + (double)(int64_t)((uint64_t)wall_offset - (uint64_t)page->grid->start);
    json_put_real(&page->json, key, after / (double)MILLISECOND);
}

/* The greatest common divisor of the weights: for most events, their period. */
static uint64_t find_weight_step(const struct grid_cell *cell, const struct grid_cell *end)
{
    uint64_t step = 0;
    for (; cell < end; cell++)
        for (uint64_t other = cell->weight; other != 0;) {
            const uint64_t rest = step % other;
            step = other;
            other = rest;
        }
    return MAX(step, 1);
}

static void put_stacks(struct page *page, const struct grid_cell *cell, const struct grid_cell *end,
                       uint64_t step)
{
    struct json_writer *json = &page->json;
    json_put_unsigned(json, "weightStep", step);
    json_begin_array(json, "stacks");
    while (cell < end) {
        const struct grid_cell *first = cell;
        const int64_t node = renumber(page, &page->nodes, cell->node);
        json_begin_array(json, NULL);
        json_put_unsigned(json, NULL, renumber(page, &page->groups, cell->tuple));
        json_put_signed(json, NULL, cell->is_pruned ? -1 - node : node);
        for (; cell < end && grid_compare_stacks(first, cell) == 0; cell++) {
            json_put_unsigned(json, NULL, cell->slice - (cell == first ? 0 : cell[-1].slice));
            json_put_unsigned(json, NULL, cell->weight / step);
        }
        json_end_array(json);
    }
    json_end_array(json);
}

static void put_counts(struct page *page, const struct grid_cell *first,
                       const struct grid_cell *end, uint64_t step)
{
    struct json_writer *json = &page->json;
    bool weights_tell = true;
    for (const struct grid_cell *cell = first; cell < end; cell++)
        weights_tell &= cell->samples == cell->weight / step;
    json_begin_array(json, "counts");
    for (const struct grid_cell *cell = first; cell < end && !weights_tell; cell++)
        json_put_unsigned(json, NULL, cell->samples);
    json_end_array(json);
    json_begin_array(json, "waits");
    for (const struct grid_cell *cell = first; cell < end && page->profile->options.off_cpu;
         cell++) {
        json_put_unsigned(json, NULL, cell->last_slice - cell->slice);
        json_put_unsigned(json, NULL, cell->lead);
        json_put_unsigned(json, NULL, cell->longest);
    }
    json_end_array(json);
}

static void put_spans(struct page *page, const struct event *event)
{
    json_begin_array(&page->json, "spans");
    ARRAY_FOR_EACH(span, &reader_coverage(page->profile->reader)->spans) {
        const struct stream *stream = span->origin->stream;
        for (size_t i = 0; i < stream->events.count; i++) {
            if (span->origin->events[i] != event ||
                stream->events.items[i].flags & EVENT_IS_STAND_IN)
                continue;
            json_begin_array(&page->json, NULL);
            put_time(page, NULL, span->from, span->wall_offset);
            put_time(page, NULL, span->until, span->wall_offset);
            json_end_array(&page->json);
        }
    }
    json_end_array(&page->json);
}

static void put_events(struct page *page)
{
    const struct profile *profile = page->profile;
    struct json_writer *json = &page->json;
    size_t count;
    struct event *const *events = reader_events(profile->reader, &count);
    const struct grid_cell *cell = page->grid->cells.items;
    json_begin_array(json, "events");
    for (uint32_t i = 0; i < count; i++) {
        const struct event_totals *totals = &profile->totals[i];
        if (totals->samples == 0)
            continue;
        json_begin_object(json, NULL);
        put_label(page, "name", profile->options.off_cpu ? "off CPU" : events[i]->label);
        json_put_text(json, "unit",
                      profile->options.off_cpu              ? "wait"
                      : profile_is_time(profile, events[i]) ? "cpu"
                                                            : "count");
        json_put_unsigned(json, "samples", totals->samples);
        json_put_unsigned(json, "withStacks", totals->stacks);
        json_put_unsigned(json, "truncated", totals->truncated);
        json_put_text(json, "remedy", advice_on_stacks(totals->cuts));
        json_put_unsigned(json, "borrowed", totals->borrowed);
        put_label(page, "recorder", events[i]->recorder);
        put_spans(page, events[i]);
        const struct grid_cell *first = cell;
        while (cell < page->grid->cells.items + page->grid->cells.count && cell->event == i)
            cell++;
        const uint64_t step = find_weight_step(first, cell);
        put_stacks(page, first, cell, step);
        put_counts(page, first, cell, step);
        json_end_object(json);
    }
    json_end_array(json);
}

static void put_groups(struct page *page)
{
    const struct layout *layout = &page->profile->layout;
    struct json_writer *json = &page->json;
    json_begin_array(json, "keys");
    for (size_t i = 0; i < layout->count; i++)
        put_label(page, NULL, layout->columns[i].key.name);
    json_end_array(json);
    json_begin_array(json, "groups");
    ARRAY_FOR_EACH(tuple, &page->groups.originals) {
        struct key_value values[LAYOUT_MAX_COLUMNS];
        char digits[KEY_NUMBER_SIZE];
        tuples_read(&page->profile->tuples, layout, *tuple, values);
        json_begin_array(json, NULL);
        for (size_t i = 0; i < layout->count; i++)
            put_label(page, NULL, key_value_text(&values[i], digits));
        json_end_array(json);
    }
    json_end_array(json);
}

static uint32_t number_function(struct page *page, const struct function *function)
{
    uint32_t number = map_get(&page->function_numbers, function->index, 0);
    if (number == MAP_MISSING) {
        number = (uint32_t)page->functions.count;
        page->failed |= !ARRAY_PUSH(&page->functions, function) ||
                        !map_put(&page->function_numbers, function->index, 0, number);
    }
    return number;
}

static void put_nodes(struct page *page)
{
    struct json_writer *json = &page->json;
    json_begin_array(json, "nodes");
    for (size_t i = 0; i < page->nodes.originals.count && !page->failed; i++) {
        const bool is_root = i == 0;
        const struct call_node *node =
            is_root ? NULL : &page->profile->tree.nodes.items[page->nodes.originals.items[i]];
        json_put_unsigned(json, NULL, is_root ? 0 : renumber(page, &page->nodes, node->caller));
        json_put_unsigned(json, NULL, is_root ? 0 : number_function(page, node->function));
    }
    json_end_array(json);
    json_begin_array(json, "functions");
    ARRAY_FOR_EACH(item, &page->functions) {
        const struct function *function = *item;
        struct function_label label;
        json_begin_array(json, NULL);
        put_label(page, NULL, function_label(function, &label));
        put_label(page, NULL, function->dso ? function->dso : "");
        json_put_text(json, NULL,
                      !function->name                                 ? "unnamed"
                      : function->in_kernel                           ? "kernel"
                      : function->dso && strstr(function->dso, ".so") ? "library"
                                                                      : "program");
        json_end_array(json);
    }
    json_end_array(json);
}

static void put_gaps(struct page *page, const struct coverage *coverage)
{
    struct json_writer *json = &page->json;
    json_begin_array(json, "gaps");
    for (size_t i = 0; i < MIN(coverage->gaps.count, MAX_GAPS + 1); i++) {
        const struct gap *gap = &coverage->gaps.items[i];
        json_begin_object(json, NULL);
        put_time(page, "from", gap->note.from, gap->wall_offset);
        if (i == MAX_GAPS) {
            put_label(page, "cause", "too many to list");
            put_time(page, "until", TIME_NEVER, 0);
        } else {
            put_label(page, "cause", gap->note.cause);
            put_time(page, "until", gap->note.until, gap->wall_offset);
            put_label(page, "host", gap->origin->host_name);
            put_label(page, "recorder", gap->origin->stream->recorder);
            if (gap->event)
                put_label(page, "event", gap->event->label);
            if (gap->note.certainty != GAP_UNKNOWN)
                json_put_unsigned(json, "lost", gap->note.lost);
            if (gap->note.certainty == GAP_AT_MOST)
                json_put_bool(json, "isAtMost", true);
        }
        json_end_object(json);
    }
    json_end_array(json);
}

static void put_triggers(struct page *page, const struct coverage *coverage)
{
    struct json_writer *json = &page->json;
    json_begin_array(json, "triggers");
    ARRAY_FOR_EACH(mark, &coverage->marks) {
        /* Each recorder and host that a trigger saved has a mark of it. */
        if (mark > coverage->marks.items && mark[-1].note.id == mark->note.id &&
            mark[-1].note.name == mark->note.name && *mark->note.id)
            continue;
        json_begin_object(json, NULL);
        put_label(page, "name", mark->note.name);
        put_label(page, "note", mark->note.text);
        put_time(page, "time", mark->note.time, mark->wall_offset);
        json_end_object(json);
    }
    json_end_array(json);
}

static void put_filters(struct page *page)
{
    const struct selection *selection = reader_selection(page->profile->reader);
    const struct {
        const char *option;
        const struct word_list *values;
    } filters[] = {{"--cpu", &selection->cpus},    {"--pid", &selection->pids},
                   {"--comm", &selection->comms},  {"--unit", &selection->units},
                   {"--where", &selection->where}, {"--recorder", &selection->recorders}};
    json_begin_array(&page->json, "filters");
    for (size_t i = 0; i < sizeof filters / sizeof *filters; i++)
        ARRAY_FOR_EACH(value, filters[i].values) {
            put_label(page, NULL, filters[i].option);
            put_label(page, NULL, *value);
        }
    json_end_array(&page->json);
}

static void put_window(struct page *page, const struct coverage *coverage, bool utc)
{
    struct json_writer *json = &page->json;
    json_put_unsigned(json, "hosts", coverage->hosts);
    put_label(page, "host", coverage->hosts ? coverage->spans.items[0].origin->host_name : "");
    json_put_text(json, "origin", text_time(page->grid->start, 6, utc).text);
    json_put_real(json, "from", (double)page->grid->from / (double)MILLISECOND);
    json_put_real(json, "until", (double)page->grid->until / (double)MILLISECOND);
    json_put_bool(json, "isTimed", !coverage->has_made_up_times);
    json_put_unsigned(json, "sliceWidth", page->grid->slice_width);
    json_put_unsigned(json, "leastSamples", page->grid->least_samples);
}

int page_data_write(const struct grid *grid, bool utc, FILE *out, struct error *error)
{
    CLEANUP(release_page)
    struct page page = {.grid = grid, .profile = grid->profile, .json.out = out};
    const struct coverage *coverage = reader_coverage(grid->profile->reader);
    renumber(&page, &page.nodes, CALL_TREE_ROOT);
    json_begin_object(&page.json, NULL);
    put_window(&page, coverage, utc);
    put_filters(&page);
    put_gaps(&page, coverage);
    put_triggers(&page, coverage);
    put_events(&page);
    put_groups(&page);
    put_nodes(&page);
    const int result = plot_put_series(grid->profile->reader, grid->start, &page.json, error);
    json_end_object(&page.json);
    if (result == 0 && (json_writer_finish(&page.json) < 0 || page.failed))
        return error_no_memory(error);
    return result;
}
