#include "client/flame/page_content.h"

#include "client/report/event_choice.h"

#define MAX_HOSTS_APART 8 /* more are merged, unless --sort says otherwise */
#define MAX_NODES 100000

/* Together these keep a page under about 20 MB. A cell of waits takes four times the room. */
#define MAIN_CELLS 2000000 /* five minutes of 64 CPUs at 99 Hz */
#define OTHER_CELLS 400000 /* for all the events beside a clock */
#define WAIT_CELLS 250000

void page_content_release(struct page_content *content)
{
    ARRAY_FOR_EACH(event, &content->events) {
        grid_release(&event->grid);
        grid_release(&event->base);
    }
    ARRAY_FREE(&content->events);
    grid_release(&content->waits.grid);
    grid_release(&content->waits.base);
    free(content->base.gaps);
    page_findings_release(&content->findings);
    profile_release(&content->profile);
    comparison_release(&content->comparison);
}

static bool has_cells(const struct page_event *event)
{
    return event->grid.cells.count > 0 || event->base.cells.count > 0;
}

/* A culprit's time is shown in the views of time, even if the filters leave nothing else in them.
 */
bool page_content_shows(const struct page_content *content, const struct page_event *event)
{
    const bool is_of_time =
        event->event && (event == &content->waits || event->event == content->clock);
    return has_cells(event) || (is_of_time && content->findings.count > 0);
}

bool page_content_is_empty(const struct page_content *content)
{
    bool is_empty = !has_cells(&content->waits);
    ARRAY_FOR_EACH(event, &content->events)
        is_empty &= !has_cells(event);
    return is_empty;
}

/* A key that tells the two sides of a comparison apart would leave them no frame in common. */
static const char *default_keys(const struct page_content *content)
{
    if (content->is_comparison)
        return base_has_key(&content->options->base, "comm") ? NULL : "comm";
    size_t count, hosts = 0;
    struct origin *const *origins = reader_origins(content->profile.reader, &count);
    for (size_t i = 0; i < count; i++)
        hosts = MAX(hosts, origins[i]->host + 1);
    return hosts > 1 && hosts <= MAX_HOSTS_APART ? "host,comm" : "comm";
}

static int choose_roots(struct page_content *content, struct error *error)
{
    const struct page_options *options = content->options;
    const struct reader *reader = content->profile.reader;
    struct layout *layout = &content->samples_layout;
    const char *keys = options->sort.count == 0 ? default_keys(content) : NULL;
    int result = keys ? layout_parse(layout, keys, reader, false, error) : 0;
    ARRAY_FOR_EACH(typed, &options->sort)
        if (result == 0)
            result = layout_parse(layout, *typed, reader, options->profile.off_cpu, error);
    content->waits_layout = *layout;
    if (result == 0)
        result = layout_parse(&content->waits_layout, "state,waker", reader, true, error);
    if (result == 0 && (layout_has(layout, COLUMN_DSO) || layout_has(layout, COLUMN_SYMBOL) ||
                        layout_has(layout, COLUMN_STACK)))
        result = error_set(error, ERROR_USAGE, "the graph itself shows dso, symbol and stack");
    return result < 0 ? error_prefix(error, result, "--sort") : 0;
}

int page_content_open(struct page_content *content, const struct page_options *options,
                      struct invocation *invocation, struct error *error)
{
    content->options = options;
    content->profile = (struct profile){.options = options->profile, .needs_stacks = true};
    content->is_comparison = base_is_given(&options->base);
    content->asked = invocation->selection;
    int result = 0;
    if (content->is_comparison)
        result =
            comparison_plan(&content->comparison, &invocation->selection, &options->base, error);
    else
        findings_widen(&invocation->selection, invocation->arguments.count == 0,
                       &content->findings.request);
    if (result == 0)
        result = profile_open(&content->profile, invocation, error);
    return result < 0 ? result : choose_roots(content, error);
}

static struct grid *grid_of(const struct page_content *content, struct page_event *event)
{
    return content->is_reading_base ? &event->base : &event->grid;
}

static int observe(void *context, const struct observation *observation, struct error *error)
{
    struct page_content *content = context;
    struct page_event *event =
        observation->part ? &content->waits : &content->events.items[observation->event->index];
    if (!observation->part && !event->event)
        return 0;
    return grid_add(grid_of(content, event), &content->profile, observation) < 0
               ? error_no_memory(error)
               : 0;
}

static void see_sample(void *context, const struct sample *sample)
{
    struct page_content *content = context;
    if (content->events.items[sample->event->index].event)
        comparison_see_sample(&content->comparison, sample);
}

/* Whether the page has a grid of that event's samples, once event_choice_samples has run. */
static bool shows_samples(const struct page_content *content, const struct event *event)
{
    const struct profile_options *options = &content->options->profile;
    if (options->wall)
        return event == content->clock &&
               reader_selects_wait(content->profile.reader, STATE_RUNNING, NULL);
    return !options->off_cpu && event->is_selected && !event_is_waits(event->description) &&
           !(event->description->flags & EVENT_IS_COUNTER);
}

/* --event leaves the waits out, unless it names their event or they are asked for. */
static bool wants_waits(const struct page_content *content)
{
    const struct reader *reader = content->profile.reader;
    event_choice_all(reader);
    return profile_options_read_waits(&content->options->profile) ||
           reader_selection(reader)->events.count == 0 || waits_are_recorded(reader);
}

static void make_grids(const struct page_content *content, struct page_event *event,
                       const struct layout *layout, size_t most_cells)
{
    event->grid = grid_make(layout, content->window, most_cells);
    event->base = grid_make(layout, (struct grid_window){0}, most_cells);
}

/* Shares out the room. The clock, or without one each event, has first call on it. */
static bool lay_out(struct page_content *content, uint64_t max_memory)
{
    const struct reader *reader = content->profile.reader;
    const struct coverage *coverage = reader_coverage(reader);
    const uint64_t length = (uint64_t)coverage->wall_until - (uint64_t)coverage->wall_from;
    const uint64_t from = (uint64_t)coverage->wall_from % SECOND;
    content->window = (struct grid_window){(int64_t)((uint64_t)coverage->wall_from - from), from,
                                           from + MIN(length, INT64_MAX / 2)};
    size_t count, shown = 0;
    struct event *const *events = reader_events(reader, &count);
    content->clock = event_choice_find_clock(reader);
    event_choice_samples(reader);
    for (size_t i = 0; i < count; i++) {
        const bool is_shown = shows_samples(content, events[i]);
        shown += is_shown;
        if (!ARRAY_PUSH(&content->events,
                        (struct page_event){.event = is_shown ? events[i] : NULL}))
            return false;
    }
    if (content->clock && !content->events.items[content->clock->index].event)
        content->clock = NULL;

    /* Between merges a grid can take four times its room, and the reader needs its half. */
    const size_t main_cells = (size_t)MIN(MAIN_CELLS, (max_memory ? max_memory : UINT64_MAX) / 10 /
                                                          sizeof(struct grid_cell));
    const double scale = (double)main_cells / MAIN_CELLS;
    ARRAY_FOR_EACH(event, &content->events)
        if (event->event)
            make_grids(content, event, &content->samples_layout,
                       event->event == content->clock ? main_cells
                       : content->clock ? (size_t)(OTHER_CELLS * scale) / (MAX(shown, 2) - 1)
                                        : main_cells / MAX(shown, 1));
    make_grids(content, &content->waits, &content->waits_layout,
               (size_t)((shown ? 1 : 2) * WAIT_CELLS * scale));
    return true;
}

static void keep_totals(struct page_content *content, struct page_event *event)
{
    if (content->is_reading_base)
        event->base_recorded =
            comparison_recorded(&content->comparison, content->profile.reader, event->event);
    else
        event->totals = content->profile.totals[event->event->index];
}

static int read_waits(struct page_content *content, struct error *error)
{
    struct profile *profile = &content->profile;
    const struct profile_options *options = &content->options->profile;
    profile->options = (struct profile_options){.idle = options->idle, .off_cpu = true};
    profile->layout = content->waits_layout;
    const int result = profile_read(profile, error);
    if (result < 0)
        return thread_time_is_absent(result) && !profile_options_read_waits(options) ? 0 : result;
    content->evidence = profile->evidence;
    content->waits.event = profile->evidence.event;
    keep_totals(content, &content->waits);
    return 0;
}

/* The events of the waits stay selected, so that this last read finds the gaps of all. */
static int read_samples(struct page_content *content, bool follows_waits, struct error *error)
{
    struct profile *profile = &content->profile;
    size_t count;
    struct event *const *events = reader_events(profile->reader, &count);
    for (size_t i = 0; i < count; i++)
        events[i]->is_selected =
            content->events.items[i].event || (follows_waits && events[i]->is_selected);
    profile->options = content->options->profile;
    profile->options.wall = false;
    profile->layout = content->samples_layout;
    profile->see_sample = content->is_comparison ? see_sample : NULL;
    const int result = profile_read(profile, error);
    ARRAY_FOR_EACH(event, &content->events)
        if (result == 0 && event->event)
            keep_totals(content, event);
    return result;
}

static int read_side(struct page_content *content, struct error *error)
{
    const bool with_waits = wants_waits(content);
    content->profile.observe = observe;
    content->profile.context = content;
    int result = with_waits ? read_waits(content, error) : 0;
    if (result == 0 && !content->options->profile.off_cpu)
        result = read_samples(content, with_waits, error);
    return result == 0 && content->is_comparison
               ? comparison_check_side(content->profile.reader, error)
               : result;
}

static int read_base(struct page_content *content, struct error *error)
{
    struct reader *reader = content->profile.reader;
    content->is_reading_base = true;
    int result =
        comparison_begin_side(&content->comparison, reader, &content->options->base, true, error);
    if (result == 0)
        result = read_side(content, error);
    content->is_reading_base = false;
    if (result < 0)
        return error_prefix(error, result, "the base");
    if (page_content_is_empty(content))
        return error_set(error, -ENOENT, BASE_IS_EMPTY);
    size_t size;
    content->base.wall_from = reader_coverage(reader)->wall_from;
    content->base.wall_until = reader_coverage(reader)->wall_until;
    FILE *gaps = open_memstream(&content->base.gaps, &size);
    if (gaps)
        reader_print_gaps(reader, gaps);
    if (!gaps || fclose(gaps) != 0 || !content->base.gaps)
        return error_no_memory(error);
    return comparison_begin_side(&content->comparison, reader, &content->options->base, false,
                                 error);
}

/* Past MAX_NODES, the frames that count for least in all the grids together are left out. */
static bool finish_grids(struct page_content *content)
{
    ARRAY(struct grid *) grids = {0};
    bool is_listed =
        ARRAY_PUSH(&grids, &content->waits.grid) && ARRAY_PUSH(&grids, &content->waits.base);
    ARRAY_FOR_EACH(event, &content->events)
        is_listed &= ARRAY_PUSH(&grids, &event->grid) && ARRAY_PUSH(&grids, &event->base);
    const size_t first_precious = grids.count;
    for (size_t i = 0; i < content->findings.count; i++)
        is_listed &= ARRAY_PUSH(&grids, &content->findings.shown[i].running) &&
                     ARRAY_PUSH(&grids, &content->findings.shown[i].waits);

    const struct call_tree *tree = &content->profile.tree;
    CLEANUP(free_pointer) uint64_t *counts = calloc(tree->nodes.count + 1, sizeof *counts);
    if (is_listed && counts) {
        for (size_t i = 0; i < grids.count; i++)
            grid_count_nodes(grids.items[i], i >= first_precious, counts);
        content->least_samples = grid_find_least_count(tree, counts, MAX_NODES);
        ARRAY_FOR_EACH(grid, &grids)
            grid_finish(*grid, tree, counts, content->least_samples);
    }
    ARRAY_FREE(&grids);
    return is_listed && counts;
}

/* The reader holds more than the page shows: a base, or what is usual around the findings. */
static int select_window(struct page_content *content, struct error *error)
{
    struct reader *reader = content->profile.reader;
    struct selection *asked = &content->asked;
    int result = reader_find_spans(reader, error);
    /* The daemon's clock may differ from ours, so a relative window counts from what it sent. */
    if (result == 0 && content->findings.request.last && reader_coverage(reader)->spans.count > 0) {
        const uint64_t end = (uint64_t)reader_coverage(reader)->wall_until;
        asked->since = (struct time_option){
            .is_set = true, .wall = (int64_t)time_subtract(end, content->findings.request.last)};
    }
    if (result == 0)
        result =
            reader_select(reader, content->is_comparison ? &content->comparison.now : asked, error);
    return result < 0 ? result : reader_find_spans(reader, error);
}

int page_content_read(struct page_content *content, struct invocation *invocation,
                      struct error *error)
{
    struct reader *reader = content->profile.reader;
    int result = select_window(content, error);
    if (result < 0)
        return result;
    if (content->options->profile.wall && !event_choice_find_clock(reader))
        return error_set(error, -ENODATA, WALL_NEEDS_A_CLOCK);
    if (!lay_out(content, invocation->max_memory))
        return error_no_memory(error);
    if (content->is_comparison && (result = read_base(content, error)) < 0)
        return result;
    if (!content->is_comparison && wants_waits(content) &&
        (result = page_findings_read(&content->findings, &content->profile, invocation,
                                     content->window, error)) < 0)
        return result;
    if ((result = read_side(content, error)) < 0)
        return result;
    return finish_grids(content) ? 0 : error_no_memory(error);
}
