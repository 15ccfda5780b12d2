#include "client/stat/series_cells.h"
#include "lib/base/clock.h"

#define MAX_CELL_BYTES (384 * MIB)
#define CPU_BITS 16

static unsigned measure_of(const struct series *series, const struct source *source, size_t event)
{
    return series->catalog.sources.items[source->index].measures[event];
}

static bool add_column(struct series *series, const struct event *event)
{
    if (series->column_of[event->index] != NO_COLUMN)
        return true;
    series->column_of[event->index] = (uint32_t)series->columns.count;
    return ARRAY_PUSH(&series->columns, event);
}

static bool add_columns(struct series *series, const struct source *source, unsigned measures)
{
    const struct source_catalog *entry = &series->catalog.sources.items[source->index];
    const struct word_list *choices = series->options.catalog.choices;
    if (choices && choices->count > 0 && entry->bindings.count == 0)
        return true;
    for (size_t i = 0; i < source->stream->events.count; i++) {
        if (!(entry->measures[i] & measures))
            continue;
        series->is_wanted[source->index] = true;
        series->has_sampled |= entry->measures[i] == MEASURE_SAMPLED;
        if (!add_column(series, source->events[i]))
            return false;
    }
    ARRAY_FOR_EACH(binding, &entry->bindings) {
        series->is_wanted[source->index] = true;
        series->has_sampled |= binding->measures != MEASURE_READ;
        for (size_t i = 0; i < series->catalog.sets.items[binding->set]->events.count; i++)
            if (!add_column(series, binding->events[i]))
                return false;
    }
    return true;
}

static bool choose_columns(struct series *series)
{
    size_t event_count, count;
    reader_events(series->reader, &event_count);
    struct source *const *sources = reader_sources(series->reader, &count);
    series->is_wanted = calloc(count + 1, sizeof *series->is_wanted);
    series->column_of = calloc(event_count + 1, sizeof *series->column_of);
    if (!series->is_wanted || !series->column_of)
        return false;
    memset(series->column_of, 0xff, event_count * sizeof *series->column_of);

    bool is_made = true;
    for (size_t i = 0; is_made && i < count; i++)
        is_made = add_columns(series, sources[i], MEASURE_READ);
    if (series->columns.count == 0 || series->options.shows_all_events)
        for (size_t i = 0; is_made && i < count; i++)
            is_made = add_columns(series, sources[i], MEASURE_SAMPLED);
    return is_made;
}

int series_new(struct reader *reader, const struct series_options *options, struct series **series,
               struct error *error)
{
    CLEANUP(series_free_pointer) struct series *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->reader = reader;
    made->options = *options;
    const int result = catalog_build(&made->catalog, reader, &options->catalog, error);
    if (result < 0)
        return result;
    if (!choose_columns(made))
        return error_no_memory(error);
    made->row_counts = calloc(made->columns.count + 1, sizeof *made->row_counts);
    made->row_formulas = calloc(made->catalog.formulas.count + 1, sizeof *made->row_formulas);
    made->set_sums = calloc(made->catalog.sets.count + 1, sizeof *made->set_sums);
    if (!made->row_counts || !made->row_formulas || !made->set_sums)
        return error_no_memory(error);
    *series = TAKE_POINTER(made);
    return 0;
}

void series_free(struct series *series)
{
    if (!series)
        return;
    ARRAY_FOR_EACH(cell, &series->cells)
        free(*cell);
    ARRAY_FREE(&series->cells);
    map_free(&series->cell_numbers);
    ARRAY_FREE(&series->columns);
    catalog_release(&series->catalog);
    free(series->column_of);
    free(series->is_wanted);
    free(series->row_counts);
    free(series->row_formulas);
    free(series->set_sums);
    free(series);
}

const struct catalog *series_catalog(const struct series *series)
{
    return &series->catalog;
}

const struct event *const *series_columns(const struct series *series, size_t *count)
{
    *count = series->columns.count;
    return series->columns.items;
}

static int64_t interval_at(const struct series *series, int64_t wall)
{
    const uint64_t length = series->options.interval;
    return length ? (int64_t)((uint64_t)MAX(wall, 0) / length) : 0;
}

static uint64_t cell_key(int64_t interval, int32_t cpu)
{
    return (uint64_t)interval << CPU_BITS | (uint16_t)cpu;
}

/* NULL, with the error set, without memory or past the limit. */
static struct cell *find_cell(struct series *series, const struct segment *segment,
                              int64_t interval, int32_t cpu, struct error *error)
{
    const struct source *source = segment->source;
    cpu = series->options.per_cpu ? cpu : NO_CPU;
    const uint32_t known = map_get(&series->cell_numbers, cell_key(interval, cpu), source->index);
    if (known != MAP_MISSING)
        return series->cells.items[known];

    const size_t size = sizeof(struct cell) + series->columns.count * sizeof(struct series_count);
    if (series->cells.count > MAX_CELL_BYTES / size) {
        error_set(error, -ENOMEM,
                  "the series has over %zu rows; choose a longer --interval or a "
                  "shorter window",
                  series->cells.count - 1);
        return NULL;
    }
    struct cell *cell = calloc(1, size);
    if (!cell || !ARRAY_RESERVE(&series->cells, 1) ||
        !map_put(&series->cell_numbers, cell_key(interval, cpu), source->index,
                 (uint32_t)series->cells.count)) {
        free(cell);
        error_no_memory(error);
        return NULL;
    }
    *cell = (struct cell){.source = source,
                          .interval = interval,
                          .cpu = cpu,
                          .wall_from = INT64_MAX,
                          .wall_until = INT64_MIN,
                          .wall_offset = segment->wall_offset};
    for (size_t i = 0; i < source->stream->events.count; i++) {
        const uint32_t column = series->column_of[source->events[i]->index];
        if (column != NO_COLUMN && measure_of(series, source, i) == MEASURE_SAMPLED)
            cell->counts[column].measure = MEASURE_SAMPLED;
    }
    return series->cells.items[series->cells.count++] = cell;
}

static void widen(struct cell *cell, int64_t from, int64_t until)
{
    cell->wall_from = MIN(cell->wall_from, from);
    cell->wall_until = MAX(cell->wall_until, until);
}

/* Intervals without samples are rows too. */
static int add_segment(void *context, const struct segment *segment, struct error *error)
{
    struct series *series = context;
    if (!series->is_wanted[segment->source->index])
        return 0;
    const uint64_t length = series->options.interval;
    const int64_t end = segment_wall(segment, segment->until);
    for (int64_t from = MAX(segment_wall(segment, segment->from), 0), until; from < end;
         from = until) {
        const uint64_t left = (uint64_t)(end - from);
        until = from + (int64_t)(length ? MIN(left, length - (uint64_t)from % length) : left);
        struct cell *cell = find_cell(series, segment, interval_at(series, from), NO_CPU, error);
        if (!cell)
            return -ENOMEM;
        cell->sampled_time += (uint64_t)(until - from);
        widen(cell, from, until);
    }
    return 0;
}

static int add_note(void *context, const struct segment *segment, const struct note *note,
                    struct error *error)
{
    struct series *series = context;
    const struct source *source = segment->source;
    const struct reading_note *reading = &note->reading;
    if (note->type != NOTE_READING || !series->is_wanted[source->index] ||
        (size_t)reading->event >= source->stream->events.count || reading->until < reading->from ||
        measure_of(series, source, reading->event) != MEASURE_READ)
        return 0;
    const uint64_t length = reading->until - reading->from;
    const int64_t middle = segment_wall(segment, reading->from + length / 2);
    struct cell *cell =
        find_cell(series, segment, interval_at(series, middle), reading->cpu, error);
    if (!cell)
        return -ENOMEM;
    struct series_count *count =
        &cell->counts[series->column_of[source->events[reading->event]->index]];
    count->measure = MEASURE_READ;
    count->cpu_time += length;
    count_add_reading(&count->count, reading);
    if (segment->number < cell->segment)
        cell->read_time.until = 0;
    cell->segment = segment->number;
    covered_time_add(&cell->read_time, reading);
    widen(cell, segment_wall(segment, reading->from), segment_wall(segment, reading->until));
    return 0;
}

static int add_sample(void *context, const struct sample *sample, struct error *error)
{
    struct series *series = context;
    if (!series->is_wanted[sample->source->index])
        return 0;
    const int64_t interval = interval_at(series, sample->wall);
    struct cell *cell = series->recent;
    if (!cell || cell->source != sample->source || cell->interval != interval ||
        (series->options.per_cpu && cell->cpu != sample->cpu))
        cell = series->recent = find_cell(series, sample->segment, interval, sample->cpu, error);
    if (!cell)
        return -ENOMEM;
    widen(cell, sample->wall, sample->wall);

    struct amount amounts[SAMPLE_MAX_AMOUNTS];
    const size_t count = sample_amounts(sample, amounts);
    for (size_t i = 0; i < count; i++) {
        const uint32_t column = series->column_of[amounts[i].event->index];
        const bool is_idle_time =
            sample_is_idle(sample) && event_is_clock(amounts[i].event->description);
        if (column != NO_COLUMN && (!is_idle_time || series->options.counts_idle))
            cell->counts[column].count.value += amounts[i].value;
    }
    return 0;
}

/* Each CPU was sampled for as long as its stream, whose time is in the cell for all CPUs. */
static void share_sampled_time(struct series *series)
{
    ARRAY_FOR_EACH(place, &series->cells) {
        struct cell *cell = *place;
        const uint32_t whole =
            map_get(&series->cell_numbers, cell_key(cell->interval, NO_CPU), cell->source->index);
        if (whole == MAP_MISSING)
            continue;
        const struct cell *all = series->cells.items[whole];
        cell->sampled_time = all->sampled_time;
        widen(cell, all->wall_from, all->wall_until);
    }
}

int series_read(struct series *series, struct error *error)
{
    const struct consumer consumer = {
        .context = series,
        .begin_segment = series->has_sampled ? add_segment : NULL,
        .note = add_note,
        .sample = series->has_sampled ? add_sample : NULL,
    };
    const int result = reader_read(series->reader, &consumer, error);
    if (result < 0)
        return result;
    if (series->options.per_cpu)
        share_sampled_time(series);
    series_sort_cells(series);
    return 0;
}
