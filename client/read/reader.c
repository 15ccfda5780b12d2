#include "client/read/reader.h"

#include "client/cli/text.h"
#include "client/read/coverage.h"
#include "client/read/delivery.h"
#include "client/read/earlier.h"
#include "client/read/gap_output.h"
#include "client/read/merge.h"
#include "lib/base/cleanup.h"

struct reader {
    struct invocation *invocation;
    struct budget budget;
    struct inputs inputs;
    struct names names;
    struct symbol_files symbol_files;
    struct segment_catalog catalog;
    struct overlaps *overlaps;
    uint64_t lasting_bytes;

    const struct selection *selection;
    struct window window;
    struct filter *filter;
    struct coverage coverage; /* of the last read */
    struct error *opening_error;
};

static struct read_pass begin_pass(struct reader *reader, const struct consumer *consumer,
                                   struct error *error)
{
    return (struct read_pass){.catalog = &reader->catalog,
                              .budget = &reader->budget,
                              .symbol_files = &reader->symbol_files,
                              .overlaps = reader->overlaps,
                              .window = reader->window,
                              .filter = reader->filter,
                              .filters_samples = !filter_is_empty(reader->filter),
                              .consumer = consumer,
                              .error = error,
                              .coverage = &reader->coverage,
                              .lasting_bytes = &reader->lasting_bytes};
}

/* Whether a filter matched nothing is known only after its last pass, so it is said here. */
static void finish_filter(struct reader *reader)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    filter_explain(reader->filter, &text);
    if (text.size > 0 && !text.failed && !reader->invocation->has_explained_filter) {
        fflush(stdout);
        text_warn("%s", (const char *)text.data);
        reader->invocation->has_explained_filter = true;
    }
    filter_free(TAKE_POINTER(reader->filter));
}

void reader_free(struct reader *reader)
{
    if (!reader)
        return;
    coverage_release(&reader->coverage);
    finish_filter(reader);
    overlaps_free(reader->overlaps);
    segment_catalog_release(&reader->catalog);
    symbol_files_release(&reader->symbol_files);
    names_release(&reader->names);
    inputs_release(&reader->inputs);
    free(reader);
}

/* Gives a failure a message, if it has none. */
static int explain_failure(const struct reader *reader, int result, struct error *error)
{
    if (result >= 0 || error->message[0])
        return MIN(result, 0);
    if (result != ERROR_OVER_BUDGET)
        return error_set_errno(error, result, "cannot read the recordings");
    return error_set(error, result,
                     "reading this needs more than %s of memory: name fewer files or a shorter "
                     "window, or raise --max-memory",
                     quantity_size(reader->budget.limit).text);
}

/* A daemon has already cut a relative window by its own clock, which may differ from ours. */
static bool applies_here(const struct reader *reader, const struct time_option *time,
                         const struct time_option *fetched)
{
    return time->is_set && !(reader->invocation->arguments.count == 0 && time->is_relative &&
                             fetched->is_relative && time->wall == fetched->wall);
}

static struct window find_window(const struct reader *reader, const struct selection *selection)
{
    const struct selection *fetched = &reader->invocation->selection;
    struct window window = WHOLE_WINDOW;
    if (applies_here(reader, &selection->since, &fetched->since))
        window.since = selection->since.wall;
    if (applies_here(reader, &selection->until, &fetched->until))
        window.until = selection->until.wall;
    return window;
}

int reader_select(struct reader *reader, const struct selection *selection, struct error *error)
{
    reader->selection = selection;
    reader->window = find_window(reader, selection);
    finish_filter(reader);
    const struct origins *origins = &reader->catalog.origins;
    const int result = filter_new(&reader->filter, selection, origins->events.items,
                                  origins->events.count, reader->invocation->reads_waits, error);
    if (result < 0)
        return result;
    bool any = origins->all.count == 0;
    ARRAY_FOR_EACH(origin, &origins->all)
        any |= (*origin)->is_selected = filter_accepts_origin(reader->filter, *origin);
    if (any)
        return 0;
    CLEANUP(buffer_free) struct buffer hint = {0};
    filter_explain(reader->filter, &hint);
    filter_free(TAKE_POINTER(reader->filter));
    return error_set(error, -ENOENT, "no host matches: %s",
                     hint.data ? (const char *)hint.data
                               : "'perftape info' lists hosts and labels");
}

static int read_segment(struct read_pass *pass, const struct catalog_entry *entry,
                        struct placed_block *block)
{
    struct open_segment *segment;
    int result = open_segment_load(pass, entry, &segment);
    if (result == 0)
        result = delivery_begin_segment(segment);
    if (result == 0)
        result = delivery_all_samples(segment, block);
    if (result == 0)
        result = delivery_end_segment(segment);
    open_segment_free(segment);
    return result;
}

static int read_for_overlaps(struct reader *reader, const struct catalog_entry *entry,
                             const struct consumer *consumer)
{
    struct placed_block block = {0};
    struct read_pass pass = begin_pass(reader, consumer, reader->opening_error);
    const int result = read_segment(&pass, entry, &block);
    placed_block_release(&block, &reader->budget);
    return result;
}

/* What repeats must not depend on what is selected, so this comes before any selection. */
static int find_overlaps(struct reader *reader, struct window window, struct error *error)
{
    static const struct selection everything;
    const int result = reader_select(reader, &everything, error);
    reader->opening_error = error;
    return result < 0 ? result
                      : overlaps_find(reader, &reader->catalog, window, read_for_overlaps,
                                      &reader->overlaps);
}

int reader_open(struct invocation *invocation, struct reader **reader, struct error *error)
{
    CLEANUP(reader_free_pointer) struct reader *new = calloc(1, sizeof *new);
    if (!new)
        return error_no_memory(error);
    const struct selection *selection = &invocation->selection;
    new->invocation = new->inputs.invocation = invocation;
    new->budget.limit = invocation->max_memory ? invocation->max_memory : BUDGET_DEFAULT;
    new->catalog = (struct segment_catalog){
        .inputs = &new->inputs, .names = &new->names, .budget = &new->budget};
    new->names.hides_inlined = selection->no_inline;
    int result = symbol_files_index(&new->symbol_files, selection, error);
    if (result < 0 || (result = inputs_find(&new->inputs, error)) < 0)
        return result;
    error->message[0] = '\0';
    const struct window window = find_window(new, selection);
    if ((result = segment_catalog_build(&new->catalog, window, error)) < 0 ||
        (result = find_overlaps(new, window, error)) < 0 ||
        (result = reader_select(new, selection, error)) < 0)
        return explain_failure(new, result, error);
    *reader = TAKE_POINTER(new);
    return 0;
}

static int read_unordered(struct read_pass *pass)
{
    struct placed_block block = {0};
    int result = 0;
    ARRAY_FOR_EACH(entry, &pass->catalog->entries)
        if (result == 0 && read_pass_selects_time(pass, entry, catalog_entry_reach(entry)))
            result = read_segment(pass, entry, &block);
    placed_block_release(&block, pass->budget);
    return result;
}

static int read_ordered(struct read_pass *pass, bool joins_boots)
{
    const struct catalog_entry *entries = pass->catalog->entries.items;
    const size_t count = pass->catalog->entries.count;
    int result = 0;
    for (size_t begin = 0, end; result == 0 && begin < count; begin = end) {
        for (end = begin + 1; end < count && (joins_boots || entries[end].origin->boot ==
                                                                 entries[begin].origin->boot);)
            end++;
        result = merge_read(pass, &entries[begin], end - begin);
    }
    return result;
}

int reader_read(struct reader *reader, const struct consumer *consumer, struct error *error)
{
    struct read_pass pass = begin_pass(reader, consumer, error);
    error->message[0] = '\0';
    int result = coverage_begin(&pass);
    if (result == 0)
        result = consumer->flags & (READ_ORDERED | READ_ORDERED_BY_BOOT)
                     ? read_ordered(&pass, consumer->flags & READ_ORDERED)
                     : read_unordered(&pass);
    const bool has_window = reader->selection->since.is_set || reader->selection->until.is_set;
    return explain_failure(reader, result < 0 ? result : coverage_finish(&pass, has_window), error);
}

int reader_read_earlier(struct reader *reader, const struct origin *origin, uint64_t time,
                        const struct consumer *consumer, struct error *error)
{
    const int result = earlier_read(begin_pass(reader, consumer, error), origin, time);
    return explain_failure(reader, result, error);
}

int reader_find_spans(struct reader *reader, struct error *error)
{
    struct read_pass pass = begin_pass(reader, NULL, error);
    return coverage_begin(&pass) < 0 ? error_no_memory(error) : 0;
}

bool reader_selects(const struct reader *reader, const struct sample *sample)
{
    return filter_accepts(reader->filter, sample) > 0;
}

bool reader_selects_all(const struct reader *reader)
{
    return filter_is_empty(reader->filter);
}

bool reader_selects_wait(const struct reader *reader, const char *state, const char *waker)
{
    return filter_accepts_wait(reader->filter, state, waker);
}

const char *reader_keep_text(struct reader *reader, const char *text)
{
    return names_text(&reader->names, text);
}

int reader_charge(struct reader *reader, uint64_t *charged, uint64_t weight, struct error *error)
{
    error->message[0] = '\0';
    return explain_failure(reader, budget_charge(&reader->budget, charged, weight), error);
}

uint64_t reader_memory_limit(const struct reader *reader)
{
    return reader->budget.limit;
}

const struct selection *reader_selection(const struct reader *reader)
{
    return reader->selection;
}

struct event *const *reader_events(const struct reader *reader, size_t *count)
{
    *count = reader->catalog.origins.events.count;
    return reader->catalog.origins.events.items;
}

struct origin *const *reader_origins(const struct reader *reader, size_t *count)
{
    *count = reader->catalog.origins.all.count;
    return reader->catalog.origins.all.items;
}

const struct input_file *reader_files(const struct reader *reader, size_t *count)
{
    *count = reader->inputs.files.count;
    return reader->inputs.files.items;
}

const struct coverage *reader_coverage(const struct reader *reader)
{
    return &reader->coverage;
}

void reader_keep_gaps(struct reader *reader, int64_t since, int64_t until)
{
    coverage_keep_gaps(&reader->coverage, since, until);
}

void reader_print_gaps(const struct reader *reader, FILE *out)
{
    gap_output_print(&reader->coverage, reader->invocation->utc, out);
}

void reader_put_gaps(const struct reader *reader, struct json_writer *writer)
{
    gap_output_put(&reader->coverage, writer);
}
