#include "client/stat/series.h"

#include <math.h>

#include "lib/base/clock.h"

#define MAX_CELL_BYTES (384 * MIB)
#define CPU_BITS 16
#define NO_COLUMN UINT32_MAX

/* One stream in one interval: on one CPU or on all, or for one cgroup or disk. */
struct cell {
    const struct origin *origin;
    int64_t interval;
    int32_t cpu;
    const char *subject;
    int64_t wall_from;
    int64_t wall_until;
    int64_t wall_offset;
    uint64_t sampled_time; /* for which its stream was recording */
    struct covered_time read_time;
    uint64_t watched_time; /* for which context was read */
    uint64_t segment;      /* of the last reading */
    struct series_count counts[];
};

/* The time of some cells: it adds up on a host, and hosts run side by side. */
struct extent {
    uint32_t host;
    size_t hosts;
    uint64_t host_time;
    uint64_t longest;
    double cpu_time;
};

struct set_sum {
    struct extent extent;
    struct count counts[FORMULA_MAX_EVENTS];
};

struct series {
    struct reader *reader;
    struct series_options options;
    struct formula_plan plan;
    ARRAY(const struct event *) columns;
    uint32_t *column_of; /* by event */
    bool has_sampled;
    bool *is_wanted; /* by origin */

    ARRAY(struct cell *) cells;
    struct map cell_numbers;
    struct map subject_numbers; /* by subject and origin; they follow the origins' own numbers */
    struct cell *recent;        /* that the last sample went to */

    size_t next_cell;
    struct series_row row;
    struct series_count *row_counts;
    struct series_value *row_formulas;
    struct set_sum *set_sums;
};

static unsigned measure_of(const struct series *series, const struct origin *origin, size_t event)
{
    return series->plan.origins.items[origin->index].measures[event];
}

static bool add_column(struct series *series, const struct event *event)
{
    if (series->column_of[event->index] != NO_COLUMN)
        return true;
    series->column_of[event->index] = (uint32_t)series->columns.count;
    return ARRAY_PUSH(&series->columns, event);
}

static bool add_columns(struct series *series, const struct origin *origin, unsigned measures)
{
    const struct stream_plan *entry = &series->plan.origins.items[origin->index];
    const struct word_list *choices = series->options.plan.choices;
    if (choices && choices->count > 0 && entry->bindings.count == 0)
        return true;
    for (size_t i = 0; i < origin->stream->events.count; i++) {
        const enum context_counter counter = context_counter_of(&origin->stream->events.items[i]);
        if (!(entry->measures[i] & measures) ||
            (counter != CONTEXT_NONE && series->options.hidden_context & COUNTER_BIT(counter)))
            continue;
        series->is_wanted[origin->index] = true;
        series->has_sampled |= entry->measures[i] == MEASURE_SAMPLED;
        if (!add_column(series, origin->events[i]))
            return false;
    }
    ARRAY_FOR_EACH(binding, &entry->bindings) {
        series->is_wanted[origin->index] = true;
        series->has_sampled |= binding->measures != MEASURE_READ;
        for (size_t i = 0; i < series->plan.sets.items[binding->set]->events.count; i++)
            if (!add_column(series, binding->events[i]))
                return false;
    }
    return true;
}

static bool choose_columns(struct series *series)
{
    size_t event_count, count;
    reader_events(series->reader, &event_count);
    struct origin *const *origins = reader_origins(series->reader, &count);
    series->is_wanted = calloc(count + 1, sizeof *series->is_wanted);
    series->column_of = calloc(event_count + 1, sizeof *series->column_of);
    if (!series->is_wanted || !series->column_of)
        return false;
    memset(series->column_of, 0xff, event_count * sizeof *series->column_of);

    bool is_made = true;
    for (size_t i = 0; is_made && i < count; i++)
        is_made = add_columns(series, origins[i], MEASURE_READ);
    bool has_only_context = true;
    ARRAY_FOR_EACH(column, &series->columns)
        has_only_context &= ((*column)->description->flags & EVENT_IS_CONTEXT) != 0;
    const bool has_room = series->columns.count == 0 ||
                          (has_only_context && series->options.shows_samples_beside_context);
    if (has_room || series->options.shows_all_events)
        for (size_t i = 0; is_made && i < count; i++)
            is_made = add_columns(series, origins[i], MEASURE_SAMPLED);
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
    const int result = formula_plan_build(&made->plan, reader, &options->plan, error);
    if (result < 0)
        return result;
    if (!choose_columns(made))
        return error_no_memory(error);
    made->row_counts = calloc(made->columns.count + 1, sizeof *made->row_counts);
    made->row_formulas = calloc(made->plan.formulas.count + 1, sizeof *made->row_formulas);
    made->set_sums = calloc(made->plan.sets.count + 1, sizeof *made->set_sums);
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
    map_free(&series->subject_numbers);
    ARRAY_FREE(&series->columns);
    formula_plan_release(&series->plan);
    free(series->column_of);
    free(series->is_wanted);
    free(series->row_counts);
    free(series->row_formulas);
    free(series->set_sums);
    free(series);
}

const struct formula_plan *series_plan(const struct series *series)
{
    return &series->plan;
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

/* Numbers each origin, and then each subject of each. MAP_MISSING without memory. */
static uint32_t owner_number(struct series *series, const struct origin *origin,
                             const char *subject)
{
    if (!subject)
        return origin->index;
    struct map *numbers = &series->subject_numbers;
    const uint32_t known = map_get(numbers, (uintptr_t)subject, origin->index);
    const uint32_t next = (uint32_t)(series->plan.origins.count + numbers->count);
    return known != MAP_MISSING || !map_put(numbers, (uintptr_t)subject, origin->index, next)
               ? known
               : next;
}

/* NULL, with the error set, without memory or past the limit. */
static struct cell *find_cell(struct series *series, const struct segment *segment,
                              int64_t interval, int32_t cpu, const char *subject,
                              struct error *error)
{
    const struct origin *origin = segment->origin;
    cpu = series->options.per_cpu ? cpu : NO_CPU;
    const uint32_t owner = owner_number(series, origin, subject);
    const uint32_t known = map_get(&series->cell_numbers, cell_key(interval, cpu), owner);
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
    if (!cell || owner == MAP_MISSING || !ARRAY_RESERVE(&series->cells, 1) ||
        !map_put(&series->cell_numbers, cell_key(interval, cpu), owner,
                 (uint32_t)series->cells.count)) {
        free(cell);
        error_no_memory(error);
        return NULL;
    }
    *cell = (struct cell){.origin = origin,
                          .interval = interval,
                          .cpu = cpu,
                          .subject = subject,
                          .wall_from = INT64_MAX,
                          .wall_until = INT64_MIN,
                          .wall_offset = segment->wall_offset};
    for (size_t i = 0; i < origin->stream->events.count; i++) {
        const uint32_t column = series->column_of[origin->events[i]->index];
        if (column != NO_COLUMN && !subject && measure_of(series, origin, i) == MEASURE_SAMPLED)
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
    if (!series->is_wanted[segment->origin->index])
        return 0;
    const uint64_t length = series->options.interval;
    const int64_t end = segment_wall(segment, segment->until);
    for (int64_t from = MAX(segment_wall(segment, segment->from), 0), until; from < end;
         from = until) {
        const uint64_t left = (uint64_t)(end - from);
        until = from + (int64_t)(length ? MIN(left, length - (uint64_t)from % length) : left);
        struct cell *cell =
            find_cell(series, segment, interval_at(series, from), NO_CPU, NULL, error);
        if (!cell)
            return -ENOMEM;
        cell->sampled_time += (uint64_t)(until - from);
        widen(cell, from, until);
    }
    return 0;
}

static bool is_context_count(const struct event *event)
{
    return (event->description->flags & (EVENT_IS_CONTEXT | EVENT_IS_GAUGE)) == EVENT_IS_CONTEXT;
}

/* Counts of zero are not stored, so the host has them all for as long as it was watched. */
static void add_watched_time(const struct series *series, struct cell *cell, uint64_t length)
{
    const struct origin *origin = cell->origin;
    if (cell->watched_time == 0 && series->options.subjects == SUBJECTS_HOST) {
        for (size_t i = 0; i < origin->stream->events.count; i++) {
            const uint32_t column = series->column_of[origin->events[i]->index];
            if (column != NO_COLUMN && is_context_count(origin->events[i]))
                cell->counts[column].measure = MEASURE_READ;
        }
    }
    cell->watched_time += length;
}

static enum series_subjects kind_of(const char *subject)
{
    return !subject                             ? SUBJECTS_HOST
           : context_subject_is_cgroup(subject) ? SUBJECTS_CGROUPS
                                                : SUBJECTS_DISKS;
}

static int add_context(struct series *series, const struct segment *segment,
                       const struct reading_note *reading, struct error *error)
{
    const struct event *event = segment->origin->events[reading->event];
    const uint32_t column = series->column_of[event->index];
    const bool is_round =
        !reading->subject && strcmp(event->name, context_definitions[CONTEXT_ROUNDS].name) == 0;
    const bool is_shown =
        column != NO_COLUMN && kind_of(reading->subject) == series->options.subjects;
    if (!series->options.plan.takes_context || (!is_round && !is_shown))
        return 0;
    const uint64_t length = reading->until - reading->from;
    const int64_t middle = segment_wall(segment, reading->from + length / 2);
    struct cell *cell =
        find_cell(series, segment, interval_at(series, middle), NO_CPU, reading->subject, error);
    if (!cell)
        return -ENOMEM;
    if (is_round)
        add_watched_time(series, cell, length);
    if (is_round || reading->subject || cell->wall_from > cell->wall_until)
        widen(cell, segment_wall(segment, reading->from), segment_wall(segment, reading->until));
    if (!is_shown)
        return 0;
    struct series_count *count = &cell->counts[column];
    count->measure = MEASURE_READ;
    if (event->description->flags & EVENT_IS_GAUGE)
        count_add_level(&count->count, reading->value);
    else
        count->count.value += reading->value;
    if (reading->subject)
        cell->watched_time = MAX(cell->watched_time, length);
    return 0;
}

static int add_note(void *context, const struct segment *segment, const struct note *note,
                    struct error *error)
{
    struct series *series = context;
    const struct origin *origin = segment->origin;
    const struct reading_note *reading = &note->reading;
    if (note->type != NOTE_READING || !series->is_wanted[origin->index] ||
        (size_t)reading->event >= origin->stream->events.count || reading->until < reading->from)
        return 0;
    if (origin->stream->events.items[reading->event].flags & EVENT_IS_CONTEXT)
        return add_context(series, segment, reading, error);
    if (measure_of(series, origin, reading->event) != MEASURE_READ)
        return 0;
    const uint64_t length = reading->until - reading->from;
    const int64_t middle = segment_wall(segment, reading->from + length / 2);
    struct cell *cell =
        find_cell(series, segment, interval_at(series, middle), reading->cpu, NULL, error);
    if (!cell)
        return -ENOMEM;
    struct series_count *count =
        &cell->counts[series->column_of[origin->events[reading->event]->index]];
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
    if (!series->is_wanted[sample->origin->index])
        return 0;
    const int64_t interval = interval_at(series, sample->wall);
    struct cell *cell = series->recent;
    if (!cell || cell->origin != sample->origin || cell->interval != interval ||
        (series->options.per_cpu && cell->cpu != sample->cpu))
        cell = series->recent =
            find_cell(series, sample->segment, interval, sample->cpu, NULL, error);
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
            map_get(&series->cell_numbers, cell_key(cell->interval, NO_CPU), cell->origin->index);
        if (whole == MAP_MISSING)
            continue;
        const struct cell *all = series->cells.items[whole];
        cell->sampled_time = all->sampled_time;
        widen(cell, all->wall_from, all->wall_until);
    }
}

/* A cgroup or disk was watched for as long as its host. */
static void share_watched_time(struct series *series)
{
    ARRAY_FOR_EACH(place, &series->cells) {
        struct cell *cell = *place;
        const uint32_t whole =
            map_get(&series->cell_numbers, cell_key(cell->interval, NO_CPU), cell->origin->index);
        if (!cell->subject || whole == MAP_MISSING)
            continue;
        const struct cell *host = series->cells.items[whole];
        cell->watched_time = MAX(cell->watched_time, host->watched_time);
        widen(cell, host->wall_from, host->wall_until);
    }
}

static int compare_rows(const struct cell *left, const struct cell *right, bool merges_hosts)
{
    if (left->interval != right->interval)
        return COMPARE(left->interval, right->interval);
    int order = strcmp(left->origin->stream->recorder, right->origin->stream->recorder);
    if (order == 0 && !merges_hosts)
        order = strcmp(left->origin->host_name, right->origin->host_name);
    if (order == 0)
        order = strcmp(left->subject ? left->subject : "", right->subject ? right->subject : "");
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
    if (left->origin->host != right->origin->host)
        return COMPARE(left->origin->host, right->origin->host);
    return COMPARE(left->origin->index, right->origin->index);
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
    share_watched_time(series);
    if (series->cells.count > 1)
        qsort_r((void *)series->cells.items, series->cells.count, sizeof(struct cell *),
                compare_cells, series);
    return 0;
}

static void extend(struct extent *extent, const struct series *series, const struct cell *cell,
                   bool is_read)
{
    if (extent->hosts == 0 || extent->host != cell->origin->host) {
        extent->hosts++;
        extent->host = cell->origin->host;
        extent->host_time = 0;
    }
    const bool is_of_cpus = is_read && cell->read_time.total > 0;
    const uint64_t time = is_of_cpus ? cell->read_time.total
                          : is_read  ? cell->watched_time
                                     : cell->sampled_time;
    extent->host_time += time;
    extent->longest = MAX(extent->longest, extent->host_time);

    uint64_t read_on_cpus = 0;
    for (size_t i = 0; i < series->columns.count; i++)
        read_on_cpus = MAX(read_on_cpus, cell->counts[i].cpu_time);
    const double cpus = series->options.per_cpu ? 1 : cell->origin->stream->cpu_count;
    extent->cpu_time += is_of_cpus ? (double)read_on_cpus : (double)time * cpus;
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
    const size_t events = series->plan.sets.items[binding->set]->events.count;
    for (size_t i = 0; i < events; i++)
        if (!cell->counts[series->column_of[binding->events[i]->index]].measure &&
            !(cell->subject && is_context_count(binding->events[i])))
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
    const struct stream_plan *entry = &series->plan.origins.items[cell->origin->index];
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
    const struct formula_plan *plan = &series->plan;
    double values[FORMULA_MAX_FORMULAS];
    for (size_t i = 0; i < plan->formulas.count; i++) {
        const struct shown_formula *formula = &plan->formulas.items[i];
        const struct set_sum *sum = &series->set_sums[formula->set];
        if (i == 0 || formula[-1].set != formula->set) {
            const struct formula_set *set = plan->sets.items[formula->set];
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
    memset(series->set_sums, 0, series->plan.sets.count * sizeof *series->set_sums);
    series->row = (struct series_row){.origin = first->origin,
                                      .cpu = first->cpu,
                                      .subject = first->subject,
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
            extend(&extent, series, cell, cell->read_time.total > 0 || cell->sampled_time == 0);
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
