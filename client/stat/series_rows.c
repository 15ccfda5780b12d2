#include <math.h>

#include "client/stat/series_cells.h"
#include "lib/base/clock.h"

static int compare_rows(const struct cell *left, const struct cell *right, bool merges_hosts)
{
    if (left->interval != right->interval)
        return COMPARE(left->interval, right->interval);
    int order = strcmp(left->source->stream->recorder, right->source->stream->recorder);
    if (order == 0 && !merges_hosts)
        order = strcmp(left->source->host_name, right->source->host_name);
    return order ? order : COMPARE(left->cpu, right->cpu);
}

static int compare_cells(const void *left_place, const void *right_place, void *context)
{
    const struct cell *left = *(struct cell *const *)left_place;
    const struct cell *right = *(struct cell *const *)right_place;
    const struct series *series = context;
    const int order = compare_rows(left, right, series->options.merges_hosts);
    if (order != 0)
        return order;
    if (left->source->host != right->source->host)
        return COMPARE(left->source->host, right->source->host);
    return COMPARE(left->source->index, right->source->index);
}

void series_sort_cells(struct series *series)
{
    if (series->cells.count > 1)
        qsort_r((void *)series->cells.items, series->cells.count, sizeof(struct cell *),
                compare_cells, series);
}

static void extend(struct extent *extent, const struct series *series, const struct cell *cell,
                   bool is_read)
{
    if (extent->hosts == 0 || extent->host != cell->source->host) {
        extent->hosts++;
        extent->host = cell->source->host;
        extent->host_time = 0;
    }
    extent->host_time += is_read ? cell->read_time.total : cell->sampled_time;
    extent->longest = MAX(extent->longest, extent->host_time);

    uint64_t read_on_cpus = 0;
    for (size_t i = 0; i < series->columns.count; i++)
        read_on_cpus = MAX(read_on_cpus, cell->counts[i].cpu_time);
    const double cpus = series->options.per_cpu ? 1 : cell->source->stream->cpu_count;
    extent->cpu_time += is_read ? (double)read_on_cpus : (double)cell->sampled_time * cpus;
}

static double extent_seconds(const struct series *series, const struct extent *extent)
{
    return reader_coverage(series->reader)->has_made_up_times
               ? NAN
               : (double)extent->longest / (double)SECOND;
}

static double extent_cpus(const struct extent *extent)
{
    return extent->longest ? round(extent->cpu_time / (double)extent->longest) : NAN;
}

/* A set sums only the cells that have all its events, so that its ratios stay true. */
static void add_to_set(struct series *series, const struct cell *cell,
                       const struct set_binding *binding)
{
    const size_t events = series->catalog.sets.items[binding->set]->events.count;
    for (size_t i = 0; i < events; i++)
        if (!cell->counts[series->column_of[binding->events[i]->index]].measure)
            return;
    struct set_sum *sum = &series->set_sums[binding->set];
    for (size_t i = 0; i < events; i++)
        count_add(&sum->counts[i],
                  &cell->counts[series->column_of[binding->events[i]->index]].count);
    extend(&sum->extent, series, cell, binding->measures & MEASURE_READ);
}

/* False if the cell has nothing to show. */
static bool add_to_row(struct series *series, const struct cell *cell)
{
    const struct source_catalog *entry = &series->catalog.sources.items[cell->source->index];
    bool has_counts = series->columns.count == 0;
    for (size_t i = 0; i < series->columns.count; i++)
        has_counts |= series->options.per_cpu && cell->cpu == NO_CPU
                          ? cell->counts[i].count.value > 0
                          : cell->counts[i].measure != 0;
    if (!has_counts)
        return false;
    for (size_t i = 0; i < series->columns.count; i++) {
        count_add(&series->row_counts[i].count, &cell->counts[i].count);
        series->row_counts[i].measure |= cell->counts[i].measure;
    }
    ARRAY_FOR_EACH(binding, &entry->bindings)
        add_to_set(series, cell, binding);
    series->row.wall_from = MIN(series->row.wall_from, cell->wall_from);
    series->row.wall_until = MAX(series->row.wall_until, cell->wall_until);
    return true;
}

static void evaluate_formulas(struct series *series)
{
    const struct catalog *catalog = &series->catalog;
    double values[FORMULA_MAX_FORMULAS];
    for (size_t i = 0; i < catalog->formulas.count; i++) {
        const struct shown_formula *formula = &catalog->formulas.items[i];
        const struct set_sum *sum = &series->set_sums[formula->set];
        if (i == 0 || formula[-1].set != formula->set) {
            const struct formula_set *set = catalog->sets.items[formula->set];
            double counts[FORMULA_MAX_EVENTS];
            for (size_t event = 0; event < set->events.count; event++)
                counts[event] = count_estimate(&sum->counts[event]);
            const struct formula_inputs inputs = {counts, extent_seconds(series, &sum->extent),
                                                  extent_cpus(&sum->extent)};
            formula_set_evaluate(set, &inputs, values);
        }
        series->row_formulas[i] =
            (struct series_value){sum->extent.hosts > 0, values[formula->index]};
    }
}

static bool sum_next_row(struct series *series)
{
    const struct cell *first = series->cells.items[series->next_cell];
    memset(series->row_counts, 0, series->columns.count * sizeof *series->row_counts);
    memset(series->set_sums, 0, series->catalog.sets.count * sizeof *series->set_sums);
    series->row = (struct series_row){.source = first->source,
                                      .cpu = first->cpu,
                                      .wall_from = INT64_MAX,
                                      .wall_until = INT64_MIN,
                                      .wall_offset = first->wall_offset,
                                      .counts = series->row_counts,
                                      .formulas = series->row_formulas};
    struct extent extent = {0};
    for (; series->next_cell < series->cells.count; series->next_cell++) {
        const struct cell *cell = series->cells.items[series->next_cell];
        if (compare_rows(first, cell, series->options.merges_hosts) != 0)
            break;
        if (add_to_row(series, cell))
            extend(&extent, series, cell, cell->read_time.total > 0);
    }
    series->row.hosts = extent.hosts;
    series->row.seconds = extent_seconds(series, &extent);
    series->row.cpus = extent_cpus(&extent);
    return extent.hosts > 0;
}

const struct series_row *series_next(struct series *series)
{
    while (series->next_cell < series->cells.count) {
        if (sum_next_row(series)) {
            evaluate_formulas(series);
            return &series->row;
        }
    }
    return NULL;
}
