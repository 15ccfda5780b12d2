#include "client/flame/page_data.h"

#include "client/cli/text.h"
#include "client/flame/stack_table.h"
#include "client/report/event_choice.h"
#include "client/stat/plot.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/escape.h"

#define MAX_GAPS 20000 /* later ones are drawn as one */

/* The names of views, as profile.js has them. */
#define OFF_CPU "off-cpu"
#define WALL "wall"

struct page {
    const struct page_content *content;
    const struct reader *reader;
    struct json_writer json;
    struct packer packer;
    struct stack_table table;
    struct buffer label;
    bool failed;
};

static void release_page(struct page *page)
{
    json_writer_finish(&page->json);
    stack_table_release(&page->table);
    buffer_free(&page->label);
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
    const double after = (double)time + (double)(int64_t)((uint64_t)wall_offset -
                                                          (uint64_t)page->content->window.start);
    json_put_real(&page->json, key, after / (double)MILLISECOND);
}

static void put_wall(struct page *page, const char *key, int64_t wall)
{
    put_time(page, key, 0, wall);
}

/* The text is escaped already. */
static void put_lines(struct page *page, const char *key, const char *text)
{
    json_begin_array(&page->json, key);
    for (const char *end; text && (end = strchr(text, '\n')); text = end + 1)
        json_put_bytes(&page->json, NULL,
                       (struct bytes){(const uint8_t *)text, (size_t)(end - text)});
    json_end_array(&page->json);
}

/* The greatest common divisor of the weights: for most events, their period. */
static uint64_t find_weight_step(const struct grid *grid)
{
    uint64_t step = 0;
    ARRAY_FOR_EACH(cell, &grid->cells)
        for (uint64_t other = cell->weight; other != 0;) {
            const uint64_t rest = step % other;
            step = other;
            other = rest;
        }
    return MAX(step, 1);
}

static bool begins_stack(const struct grid *grid, const struct grid_cell *cell)
{
    return cell == grid->cells.items || grid_compare_stacks(&cell[-1], cell) != 0;
}

static void put_stacks(struct page *page, const struct grid *grid)
{
    struct packer *packer = &page->packer;
    packer_begin(packer, "stacks");
    for (size_t first = 0, end; first < grid->cells.count; first = end) {
        const struct grid_cell *cell = &grid->cells.items[first];
        for (end = first + 1;
             end < grid->cells.count && !begins_stack(grid, &grid->cells.items[end]);)
            end++;
        packer_put(packer, stack_table_group(&page->table, grid->layout, cell->tuple));
        packer_put(packer,
                   2 * (uint64_t)stack_table_node(&page->table, cell->node) + cell->is_pruned);
        packer_put(packer, end - first);
    }
    packer_end(packer);
    packer_begin(packer, "slices");
    ARRAY_FOR_EACH(cell, &grid->cells)
        packer_put(packer, cell->slice - (begins_stack(grid, cell) ? 0 : cell[-1].slice));
    packer_end(packer);
}

static void put_weights(struct page *page, const struct grid *grid)
{
    struct packer *packer = &page->packer;
    const uint64_t step = find_weight_step(grid);
    bool needs_weights = false, needs_counts = false;
    ARRAY_FOR_EACH(cell, &grid->cells) {
        needs_weights |= cell->weight != step;
        needs_counts |= cell->samples != cell->weight / step;
    }
    json_put_unsigned(&page->json, "weightStep", step);
    packer_begin(packer, "weights");
    for (size_t i = 0; needs_weights && i < grid->cells.count; i++)
        packer_put(packer, grid->cells.items[i].weight / step);
    packer_end(packer);
    packer_begin(packer, "counts");
    for (size_t i = 0; needs_counts && i < grid->cells.count; i++)
        packer_put(packer, grid->cells.items[i].samples);
    packer_end(packer);
}

static void put_grid(struct page *page, const char *key, const struct grid *grid, const char *unit)
{
    struct packer *packer = &page->packer;
    json_begin_object(&page->json, key);
    json_put_text(&page->json, "unit", unit);
    json_put_unsigned(&page->json, "sliceWidth", grid->slice_width);
    put_stacks(page, grid);
    put_weights(page, grid);
    packer_begin(packer, "waits");
    for (size_t i = 0; strcmp(unit, "wait") == 0 && i < grid->cells.count; i++) {
        const struct grid_cell *cell = &grid->cells.items[i];
        const double unrecorded = MAX(cell->waits - (double)cell->samples, 0);
        packer_put(packer, cell->last_slice - cell->slice);
        /* Ranges end between slices, so they never cut a cell of one slice. */
        packer_put(packer, cell->last_slice > cell->slice ? cell->lead : 0);
        packer_put(packer, cell->longest == cell->weight ? 0 : cell->longest);
        packer_put(packer, (uint64_t)MIN(1000 * unrecorded + 0.5, 0x1p63));
    }
    packer_end(packer);
    json_end_object(&page->json);
}

/* Of a comparison's samples, only the time that `report` spreads their cost over. */
static void put_spans(struct page *page, const struct event *event, bool is_waits)
{
    const struct comparison *comparison = &page->content->comparison;
    const bool is_narrowed = !is_waits && comparison_present(comparison, page->reader, event) > 0;
    json_begin_array(&page->json, "spans");
    ARRAY_FOR_EACH(whole, &reader_coverage(page->reader)->spans) {
        const struct span span = is_narrowed ? comparison_narrow(comparison, *whole) : *whole;
        const struct stream *stream = span.origin->stream;
        for (size_t i = 0; i < stream->events.count; i++) {
            if (span.origin->events[i] != event ||
                stream->events.items[i].flags & EVENT_IS_STAND_IN)
                continue;
            json_begin_array(&page->json, NULL);
            put_time(page, NULL, span.from, span.wall_offset);
            put_time(page, NULL, span.until, span.wall_offset);
            json_end_array(&page->json);
        }
    }
    json_end_array(&page->json);
}

static void put_event(struct page *page, const struct page_event *shown)
{
    const struct page_content *content = page->content;
    struct json_writer *json = &page->json;
    const struct event *event = shown->event;
    const bool is_waits = shown == &content->waits;
    const char *unit = is_waits ? "wait" : event_is_clock(event->description) ? "cpu" : "count";
    json_begin_object(json, NULL);
    put_label(page, "name", is_waits ? OFF_CPU : event->label);
    put_label(page, "recorder", event->recorder);
    if (!is_waits || !content->evidence.has_switches)
        put_label(page, "source", event->label);
    json_put_unsigned(json, "samples", shown->totals.samples);
    json_put_unsigned(json, "withStacks", shown->totals.stacks);
    json_put_unsigned(json, "truncated", shown->totals.truncated);
    json_put_text(json, "remedy", advice_on_stacks(shown->totals.cuts));
    json_put_unsigned(json, "borrowed", shown->totals.borrowed);
    CLEANUP(buffer_free) struct buffer doubts = {0};
    if (is_waits)
        thread_time_describe_doubts(&content->evidence, &doubts);
    page->failed |= doubts.failed;
    put_lines(page, "doubts", doubts.failed ? NULL : (const char *)doubts.data);
    put_spans(page, event, is_waits);
    put_grid(page, "grid", &shown->grid, unit);
    if (shown->base_recorded > 0) {
        put_grid(page, "base", &shown->base, unit);
        json_put_real(json, "baseRecorded", (double)shown->base_recorded / (double)MILLISECOND);
    }
    json_end_object(json);
}

static void put_events(struct page *page)
{
    const struct page_content *content = page->content;
    const struct profile_options *options = &content->options->profile;
    const bool has_clock =
        content->clock &&
        page_content_shows(content, &content->events.items[content->clock->index]);
    put_label(page, "opensOn", options->wall ? WALL : has_clock ? content->clock->label : "");
    if (has_clock)
        put_label(page, "clock", content->clock->label);
    json_begin_array(&page->json, "events");
    ARRAY_FOR_EACH(event, &content->events)
        if (page_content_shows(content, event))
            put_event(page, event);
    if (page_content_shows(content, &content->waits))
        put_event(page, &content->waits);
    json_end_array(&page->json);
}

static void put_stretch(struct page *page, const struct page_finding *shown,
                        const struct stretch *stretch)
{
    struct json_writer *json = &page->json;
    json_begin_array(json, NULL);
    put_wall(page, NULL, stretch->from);
    put_wall(page, NULL, stretch->until);
    for (enum lane_state state = LANE_RUNNING; state < LANE_STATES; state++)
        json_put_real(json, NULL, (double)stretch->times[state] / (double)MILLISECOND);
    char description[256] = "";
    const bool was_woken = stretch->waker && strcmp(stretch->waker, STILL_WAITING) != 0;
    if (stretch->state)
        snprintf(description, sizeof description, "%s%s%s", stretch->state,
                 was_woken ? " until woken by " : "", was_woken ? stretch->waker : "");
    put_label(page, NULL, description);
    int64_t waker = -1;
    for (size_t i = 0; i < shown->lane_count; i++)
        waker = shown->lanes[i].tid == stretch->waker_tid ? (int64_t)i : waker;
    json_put_signed(json, NULL, waker);
    json_end_array(json);
}

static void put_finding(struct page *page, const struct page_finding *shown)
{
    struct json_writer *json = &page->json;
    const struct finding *finding = shown->finding;
    json_begin_object(json, NULL);
    json_put_text(json, "cause", cause_name(finding->cause));
    put_label(page, "summary", finding->summary);
    put_label(page, "host", finding->origin->host_name);
    put_wall(page, "from", finding->wall_from);
    put_wall(page, "until", finding->wall_until);
    json_put_unsigned(json, "duration", finding->duration);
    json_put_bool(json, "isOpen", finding->is_open || finding->is_older);
    json_put_bool(json, "isEstimate", finding->is_estimate);
    json_begin_array(json, "extent");
    put_wall(page, NULL, shown->from);
    put_wall(page, NULL, shown->until);
    json_end_array(json);
    json_begin_array(json, "lanes");
    for (const struct thread_lane *lane = shown->lanes; lane < shown->lanes + shown->lane_count;
         lane++) {
        json_begin_object(json, NULL);
        json_put_text(json, "role", lane->role);
        json_put_unsigned(json, "label",
                          stack_table_key_label(&page->table, THREAD_KEY, lane->name));
        json_begin_array(json, "stretches");
        ARRAY_FOR_EACH(stretch, &lane->stretches)
            put_stretch(page, shown, stretch);
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
    json_begin_array(json, "grids");
    put_grid(page, NULL, &shown->running, "cpu");
    put_grid(page, NULL, &shown->waits, "wait");
    json_end_array(json);
    json_end_object(json);
}

static void put_findings(struct page *page)
{
    const struct page_findings *findings = &page->content->findings;
    struct json_writer *json = &page->json;
    json_put_unsigned(json, "moreFindings", findings->all.ranked.count - findings->count);
    json_begin_array(json, "unknowns");
    ARRAY_FOR_EACH(sentence, &findings->all.unknowns)
        put_label(page, NULL, *sentence);
    json_end_array(json);
    if (!findings->were_sought)
        return;
    json_begin_array(json, "findings");
    for (size_t i = 0; i < findings->count; i++)
        put_finding(page, &findings->shown[i]);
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

static void put_filters(struct page *page, const struct selection *selection)
{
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

static void put_base(struct page *page)
{
    const struct page_base *base = &page->content->base;
    json_begin_object(&page->json, "base");
    put_wall(page, "from", base->wall_from);
    put_wall(page, "until", base->wall_until);
    put_filters(page, &page->content->comparison.base);
    put_lines(page, "gaps", base->gaps);
    json_end_object(&page->json);
}

static void put_window(struct page *page, const struct coverage *coverage, bool utc)
{
    struct json_writer *json = &page->json;
    const struct grid_window *window = &page->content->window;
    json_put_unsigned(json, "hosts", coverage->hosts);
    put_label(page, "host", coverage->hosts ? coverage->spans.items[0].origin->host_name : "");
    json_put_text(json, "origin", text_time(window->start, 6, utc).text);
    json_put_real(json, "from", (double)window->from / (double)MILLISECOND);
    json_put_real(json, "until", (double)window->until / (double)MILLISECOND);
    json_put_bool(json, "isTimed", !coverage->has_made_up_times);
    json_put_unsigned(json, "leastSamples", page->content->least_samples);
}

int page_data_write(const struct page_content *content, const struct invocation *invocation,
                    FILE *out, struct error *error)
{
    struct reader *reader = content->profile.reader;
    CLEANUP(release_page)
    struct page page = {
        .content = content,
        .reader = reader,
        .json.out = out,
        .packer = {.json = &page.json, .writes_arrays = invocation->json},
        .table = {.profile = &content->profile, .joins_by_name = content->is_comparison}};
    const struct coverage *coverage = reader_coverage(reader);
    stack_table_begin(&page.table);
    json_begin_object(&page.json, NULL);
    put_window(&page, coverage, invocation->utc);
    put_filters(&page, reader_selection(reader));
    if (content->is_comparison)
        put_base(&page);
    put_gaps(&page, coverage);
    put_triggers(&page, coverage);
    put_events(&page);
    put_findings(&page);
    stack_table_put(&page.table, &page.packer);
    event_choice_all(reader);
    const int result = plot_put_series(reader, content->window.start, &page.json, error);
    json_end_object(&page.json);
    if (result == 0 && (json_writer_finish(&page.json) < 0 || page.failed || page.table.failed))
        return error_no_memory(error);
    return result;
}
