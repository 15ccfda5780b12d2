#include "client/stat/row_counts.h"

#include <math.h>

#include "client/stat/formula_plan.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/formula/count.h"

#define NO_POSITION UINT32_MAX

DEFINE_CLEANUP(struct row_counts *, row_counts_free)

/* What is shown beside the samples of one event. */
struct layout {
    ARRAY(const struct event *) counted;
    ARRAY(const struct set_binding *) bindings;
};

struct row_counts {
    const struct reader *reader;
    struct formula_plan plan;
    ARRAY(struct layout) layouts; /* by event */
    uint32_t *positions;          /* by event: its place among a row's sums */
    size_t position_count;
    ARRAY(uint64_t) sums; /* row by row */
};

void row_counts_free(struct row_counts *counts)
{
    if (!counts)
        return;
    ARRAY_FOR_EACH(layout, &counts->layouts) {
        ARRAY_FREE(&layout->counted);
        ARRAY_FREE(&layout->bindings);
    }
    ARRAY_FREE(&counts->layouts);
    ARRAY_FREE(&counts->sums);
    free(counts->positions);
    formula_plan_release(&counts->plan);
    free(counts);
}

static bool show_count(struct row_counts *counts, struct layout *layout, const struct event *event)
{
    ARRAY_FOR_EACH(shown, &layout->counted)
        if (*shown == event)
            return true;
    if (counts->positions[event->index] == NO_POSITION)
        counts->positions[event->index] = (uint32_t)counts->position_count++;
    return ARRAY_PUSH(&layout->counted, event);
}

static bool show_set(struct row_counts *counts, struct layout *layout,
                     const struct set_binding *binding)
{
    ARRAY_FOR_EACH(shown, &layout->bindings)
        if ((*shown)->set == binding->set)
            return true;
    for (size_t i = 0; i < counts->plan.sets.items[binding->set]->events.count; i++)
        if (!show_count(counts, layout, binding->events[i]))
            return false;
    return ARRAY_PUSH(&layout->bindings, binding);
}

/* Whether the samples of the stream's event at `index` add to any event of the set. */
static bool adds_to(const struct row_counts *counts, const struct origin *origin, size_t index,
                    const struct set_binding *binding)
{
    const struct event_description *description = &origin->stream->events.items[index];
    for (size_t i = 0; i < counts->plan.sets.items[binding->set]->events.count; i++) {
        if (binding->events[i] == origin->events[index])
            return true;
        for (uint32_t member = 0; member < description->counted; member++)
            if (binding->events[i] == origin->events[description->first_counted + member])
                return true;
    }
    return false;
}

static bool lay_out(struct row_counts *counts, const struct origin *origin)
{
    const struct stream_plan *entry = &counts->plan.origins.items[origin->index];
    for (size_t i = 0; i < origin->stream->events.count; i++) {
        const struct event_description *description = &origin->stream->events.items[i];
        struct layout *layout = &counts->layouts.items[origin->events[i]->index];
        if (!entry->measures[i] || description->flags & EVENT_IS_COUNTER)
            continue;
        if (description->counted > 0 && !show_count(counts, layout, origin->events[i]))
            return false;
        for (uint32_t member = 0; member < description->counted; member++)
            if (!show_count(counts, layout, origin->events[description->first_counted + member]))
                return false;
        ARRAY_FOR_EACH(binding, &entry->bindings)
            if (adds_to(counts, origin, i, binding) && !show_set(counts, layout, binding))
                return false;
    }
    return true;
}

int row_counts_new(struct reader *reader, const struct word_list *choices,
                   struct row_counts **counts, struct error *error)
{
    CLEANUP(row_counts_free_pointer) struct row_counts *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    made->reader = reader;
    const struct plan_request request = {.choices = choices, .measures = MEASURE_SAMPLED};
    const int result = formula_plan_build(&made->plan, reader, &request, error);
    if (result < 0)
        return result;

    size_t event_count, origin_count;
    reader_events(reader, &event_count);
    made->positions = calloc(event_count + 1, sizeof *made->positions);
    if (!made->positions || !ARRAY_RESERVE(&made->layouts, event_count))
        return error_no_memory(error);
    for (size_t i = 0; i < event_count; i++) {
        made->positions[i] = NO_POSITION;
        made->layouts.items[made->layouts.count++] = (struct layout){0};
    }
    struct origin *const *origins = reader_origins(reader, &origin_count);
    for (size_t i = 0; i < origin_count; i++)
        if (!lay_out(made, origins[i]))
            return error_no_memory(error);
    *counts = made->position_count > 0 ? TAKE_POINTER(made) : NULL;
    return 0;
}

int row_counts_add(struct row_counts *counts, uint32_t row, const struct sample *sample)
{
    const size_t first = (size_t)row * counts->position_count;
    while (counts->sums.count < first + counts->position_count)
        if (!ARRAY_PUSH(&counts->sums, 0))
            return -ENOMEM;
    struct amount amounts[SAMPLE_MAX_AMOUNTS];
    const size_t count = sample_amounts(sample, amounts);
    for (size_t i = 0; i < count; i++) {
        const uint32_t position = counts->positions[amounts[i].event->index];
        if (position != NO_POSITION)
            counts->sums.items[first + position] += amounts[i].value;
    }
    return 0;
}

static const struct layout *layout_of(const struct row_counts *counts, const struct event *event)
{
    return &counts->layouts.items[event->index];
}

bool row_counts_apply_to(const struct row_counts *counts, const struct event *event)
{
    return layout_of(counts, event)->counted.count > 0;
}

static uint64_t sum_of(const struct row_counts *counts, uint32_t row, const struct event *event)
{
    const size_t place = (size_t)row * counts->position_count + counts->positions[event->index];
    return place < counts->sums.count ? counts->sums.items[place] : 0;
}

static const struct set_binding *binding_of(const struct layout *layout,
                                            const struct shown_formula *formula)
{
    ARRAY_FOR_EACH(binding, &layout->bindings)
        if ((*binding)->set == formula->set)
            return *binding;
    return NULL;
}

/* Over several hosts, time and CPUs are those of one host on average. */
static double evaluate(const struct row_counts *counts, const struct event *event, uint32_t row,
                       const struct shown_formula *formula)
{
    const struct set_binding *binding = binding_of(layout_of(counts, event), formula);
    const struct formula_set *set = counts->plan.sets.items[formula->set];
    double sums[FORMULA_MAX_EVENTS], values[FORMULA_MAX_FORMULAS];
    for (size_t i = 0; i < set->events.count; i++)
        sums[i] = (double)sum_of(counts, row, binding->events[i]);
    double time = 0, cpu_time = 0;
    ARRAY_FOR_EACH(span, &reader_coverage(counts->reader)->spans) {
        if (strcmp(span->origin->stream->recorder, event->recorder) != 0)
            continue;
        time += (double)(span->until - span->from);
        cpu_time += (double)(span->until - span->from) * span->origin->stream->cpu_count;
    }
    const bool is_timed = !reader_coverage(counts->reader)->has_made_up_times;
    const struct formula_inputs inputs = {
        sums, is_timed ? (double)event->recorded / (double)SECOND : NAN, round(cpu_time / time)};
    formula_set_evaluate(set, &inputs, values);
    return values[formula->index];
}

size_t row_counts_width(const struct row_counts *counts, const struct event *event)
{
    const struct layout *layout = layout_of(counts, event);
    size_t width = layout->counted.count;
    ARRAY_FOR_EACH(formula, &counts->plan.formulas)
        width += binding_of(layout, formula) != NULL;
    return width;
}

void row_counts_add_headings(const struct row_counts *counts, const struct event *event,
                             struct table *table)
{
    const struct layout *layout = layout_of(counts, event);
    ARRAY_FOR_EACH(counted, &layout->counted)
        table_cell(table, "%s", (*counted)->name);
    ARRAY_FOR_EACH(formula, &counts->plan.formulas)
        if (binding_of(layout, formula))
            table_cell(table, "%s", formula->label);
}

void row_counts_add_cells(const struct row_counts *counts, const struct event *event, uint32_t row,
                          struct table *table)
{
    const struct layout *layout = layout_of(counts, event);
    ARRAY_FOR_EACH(counted, &layout->counted)
        table_cell(table, "%s", quantity_count(sum_of(counts, row, *counted)).text);
    ARRAY_FOR_EACH(formula, &counts->plan.formulas)
        if (binding_of(layout, formula))
            table_cell(table, "%s", formula_value_text(evaluate(counts, event, row, formula)).text);
}

void row_counts_put(const struct row_counts *counts, const struct event *event, uint32_t row,
                    struct json_writer *writer)
{
    const struct layout *layout = layout_of(counts, event);
    json_begin_object(writer, "counts");
    ARRAY_FOR_EACH(counted, &layout->counted)
        json_put_unsigned(writer, (*counted)->name, sum_of(counts, row, *counted));
    json_end_object(writer);
    if (layout->bindings.count == 0)
        return;
    json_begin_object(writer, "formulas");
    ARRAY_FOR_EACH(formula, &counts->plan.formulas)
        if (binding_of(layout, formula))
            json_put_real(writer, formula->label, evaluate(counts, event, row, formula));
    json_end_object(writer);
}
