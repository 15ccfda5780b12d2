#include "daemon/counters/tally.h"

#include <errno.h>
#include <math.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/escape.h"
#include "lib/formula/binding.h"
#include "lib/formula/count.h"

DEFINE_CLEANUP(struct tally *, tally_free)

enum period_kind {
    PERIOD_OPEN,
    PERIOD_LAST,
    PERIOD_ALL,
    PERIOD_COUNT,
};

struct period {
    struct count *counts; /* by the stream's events */
    uint64_t *cpu_times;  /* likewise: the lengths of their readings */
    struct covered_time time;
};

struct bound_set {
    const struct formula_set *set;
    int events[FORMULA_MAX_EVENTS]; /* in the stream, or -1 */
};

struct tally {
    const struct stream *stream;
    size_t event_count; /* the stream's, at the start: later ones are not counters */
    uint8_t *is_read;   /* by the stream's events */
    bool is_only_context;
    struct formula_library library;
    ARRAY(struct bound_set) sets;
    struct period periods[PERIOD_COUNT];
    struct cgroup_tally *cgroups;
    uint8_t *context_counters; /* enum context_counter, by the stream's events */
    tally_listener *listener;
    void *listener_context;
};

static bool has_flag(const struct tally *tally, size_t event, enum event_flag flag)
{
    return tally->stream->events.items[event].flags & flag;
}

static int bind_sets(struct tally *tally, struct error *error)
{
    const int result = formula_library_add_recorded(
        &tally->library, stream_attribute(tally->stream, FORMULA_ATTRIBUTE), error);
    if (result < 0)
        return result;
    ARRAY_FOR_EACH(set, &tally->library.sets) {
        struct bound_set bound = {.set = *set};
        for (size_t i = 0; i < (*set)->events.count; i++)
            bound.events[i] = formula_bind(*set, i, tally->stream, tally->is_read);
        if (!ARRAY_PUSH(&tally->sets, bound))
            return error_no_memory(error);
    }
    return 0;
}

int tally_new(const struct stream *stream, struct tally **tally, struct error *error)
{
    CLEANUP(tally_free_pointer) struct tally *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory(error);
    const size_t events = stream->events.count;
    made->stream = stream;
    made->event_count = events;
    made->is_read = calloc(events + 1, sizeof *made->is_read);
    made->context_counters = calloc(events + 1, sizeof *made->context_counters);
    made->cgroups = cgroup_tally_new();
    if (!made->is_read || !made->context_counters || !made->cgroups)
        return error_no_memory(error);
    made->is_only_context = true;
    for (size_t i = 0; i < events; i++) {
        made->is_read[i] = stream_event_is_read(stream, i);
        made->context_counters[i] = (uint8_t)context_counter_of(&stream->events.items[i]);
        made->is_only_context &= !made->is_read[i] || has_flag(made, i, EVENT_IS_CONTEXT);
    }
    for (struct period *period = made->periods; period < made->periods + PERIOD_COUNT; period++) {
        period->counts = calloc(events + 1, sizeof *period->counts);
        period->cpu_times = calloc(events + 1, sizeof *period->cpu_times);
        if (!period->counts || !period->cpu_times)
            return error_no_memory(error);
    }
    const int result = bind_sets(made, error);
    if (result == 0)
        *tally = TAKE_POINTER(made);
    return result;
}

void tally_free(struct tally *tally)
{
    if (!tally)
        return;
    for (size_t i = 0; i < PERIOD_COUNT; i++) {
        free(tally->periods[i].counts);
        free(tally->periods[i].cpu_times);
    }
    ARRAY_FREE(&tally->sets);
    formula_library_release(&tally->library);
    cgroup_tally_free(tally->cgroups);
    free(tally->context_counters);
    free(tally->is_read);
    free(tally);
}

/* A round's gauge is its last level, which holds until the next is read. */
static void add_context(struct tally *tally, enum period_kind kind,
                        const struct reading_note *reading)
{
    struct period *period = &tally->periods[kind];
    struct count *count = &period->counts[reading->event];
    if (!has_flag(tally, (size_t)reading->event, EVENT_IS_GAUGE)) {
        count->value += reading->value;
    } else {
        count->value = kind == PERIOD_ALL ? count->value : 0;
        count_add_level(count, reading->value);
    }
    if (tally->is_only_context)
        covered_time_add(&period->time, reading);
}

static void period_add(struct tally *tally, enum period_kind kind,
                       const struct reading_note *reading)
{
    struct period *period = &tally->periods[kind];
    if (has_flag(tally, (size_t)reading->event, EVENT_IS_CONTEXT)) {
        add_context(tally, kind, reading);
        return;
    }
    count_add_reading(&period->counts[reading->event], reading);
    period->cpu_times[reading->event] += reading->until - reading->from;
    covered_time_add(&period->time, reading);
}

void tally_add(struct tally *tally, const struct reading_note *reading)
{
    if (reading->subject) {
        cgroup_tally_add(tally->cgroups, tally->context_counters[reading->event], reading);
        return;
    }
    period_add(tally, PERIOD_OPEN, reading);
    period_add(tally, PERIOD_ALL, reading);
}

static void end_round(struct tally *tally, bool is_of_context)
{
    struct period *open = &tally->periods[PERIOD_OPEN], *last = &tally->periods[PERIOD_LAST];
    for (size_t i = 0; i < tally->event_count; i++) {
        if (has_flag(tally, i, EVENT_IS_CONTEXT) != is_of_context)
            continue;
        last->counts[i] = open->counts[i];
        last->cpu_times[i] = open->cpu_times[i];
        open->cpu_times[i] = 0;
        if (!open->counts[i].is_level)
            open->counts[i] = (struct count){0};
    }
    if (is_of_context && !tally->is_only_context)
        return;
    last->time = open->time;
    open->time = (struct covered_time){0};
    if (tally->listener)
        tally->listener(tally->listener_context, tally);
    cgroup_tally_begin_round(tally->cgroups, last->time.until);
}

void tally_end_round(struct tally *tally)
{
    end_round(tally, false);
}

void tally_end_context_round(struct tally *tally)
{
    end_round(tally, true);
}

void tally_listen(struct tally *tally, tally_listener *listener, void *context)
{
    tally->listener = listener;
    tally->listener_context = context;
}

static struct tally_round describe(const struct tally *tally, const struct period *period)
{
    uint64_t cpu_time = 0;
    for (size_t i = 0; i < tally->event_count; i++)
        cpu_time = MAX(cpu_time, period->cpu_times[i]);
    const double length = period->time.total ? (double)period->time.total : NAN;
    return (struct tally_round){.from = period->time.until - period->time.total,
                                .until = period->time.until,
                                .seconds = length / (double)SECOND,
                                .cpus = cpu_time || !tally->is_only_context
                                            ? round((double)cpu_time / length)
                                            : (double)tally->stream->cpu_count};
}

struct tally_round tally_last_round(const struct tally *tally)
{
    return describe(tally, &tally->periods[PERIOD_LAST]);
}

/* A count of context has no reading while it is zero. */
static double estimate(const struct tally *tally, const struct period *period, int event)
{
    if (event < 0)
        return NAN;
    const struct count *count = &period->counts[event];
    const bool has_value = has_flag(tally, (size_t)event, EVENT_IS_GAUGE) ? count->is_level
                           : has_flag(tally, (size_t)event, EVENT_IS_CONTEXT)
                               ? period->time.total > 0
                               : period->cpu_times[event] > 0;
    return has_value ? count_estimate(count) : NAN;
}

static void evaluate(const struct tally *tally, const struct bound_set *bound,
                     enum period_kind kind, double *values)
{
    const struct period *period = &tally->periods[kind];
    const struct tally_round round = describe(tally, period);
    double counts[FORMULA_MAX_EVENTS];
    for (size_t i = 0; i < bound->set->events.count; i++)
        counts[i] = estimate(tally, period, bound->events[i]);
    formula_set_evaluate(bound->set, &(struct formula_inputs){counts, round.seconds, round.cpus},
                         values);
}

/* The set that has a formula of that name, or NULL. */
static const struct bound_set *find_formula(const struct tally *tally, const char *name,
                                            int *formula)
{
    ARRAY_FOR_EACH(bound, &tally->sets)
        if ((*formula = formula_set_find_qualified(bound->set, name)) >= 0)
            return bound;
    return NULL;
}

/* In the stream, or -1. */
static int find_counter(const struct tally *tally, const char *name)
{
    for (size_t i = 0; i < tally->event_count; i++)
        if (tally->is_read[i] && !strcmp(tally->stream->events.items[i].name, name))
            return (int)i;
    return -1;
}

double tally_last_value(const struct tally *tally, const char *name)
{
    int formula;
    const struct bound_set *bound = find_formula(tally, name, &formula);
    if (!bound)
        return estimate(tally, &tally->periods[PERIOD_LAST], find_counter(tally, name));
    double values[FORMULA_MAX_FORMULAS];
    evaluate(tally, bound, PERIOD_LAST, values);
    return values[formula];
}

const struct cgroup_counts *tally_cgroups(const struct tally *tally, size_t *count)
{
    return cgroup_tally_all(tally->cgroups, count);
}

static enum context_counter context_counter_at(const struct tally *tally, int event)
{
    return event < 0 ? CONTEXT_NONE : tally->context_counters[event];
}

counter_mask tally_context_of(const struct tally *tally, const char *name)
{
    int formula;
    const struct bound_set *bound = find_formula(tally, name, &formula);
    counter_mask counters =
        bound ? 0 : COUNTER_BIT(context_counter_at(tally, find_counter(tally, name)));
    for (size_t i = 0; bound && i < bound->set->events.count; i++)
        counters |= COUNTER_BIT(context_counter_at(tally, bound->events[i]));
    return counters;
}

static double estimate_for_cgroup(const struct tally *tally, const struct cgroup_counts *cgroup,
                                  const struct tally_round *round, int event)
{
    const enum context_counter counter = context_counter_at(tally, event);
    if (counter == CONTEXT_NONE)
        return NAN;
    const struct cgroup_counter *own = &cgroup->counters[counter];
    if (context_definitions[counter].is_gauge)
        return cgroup->known & COUNTER_BIT(counter) ? (double)own->total : NAN;
    if (!(cgroup->fresh & COUNTER_BIT(counter)))
        return 0;
    return (double)own->rise *
           ((double)(round->until - round->from) / (double)MAX(own->until - own->from, 1U));
}

double tally_cgroup_value(const struct tally *tally, const struct cgroup_counts *cgroup,
                          const struct tally_round *round, const char *name)
{
    int formula;
    const struct bound_set *bound = find_formula(tally, name, &formula);
    if (!bound)
        return estimate_for_cgroup(tally, cgroup, round, find_counter(tally, name));
    double counts[FORMULA_MAX_EVENTS], values[FORMULA_MAX_FORMULAS];
    for (size_t i = 0; i < bound->set->events.count; i++)
        counts[i] = estimate_for_cgroup(tally, cgroup, round, bound->events[i]);
    formula_set_evaluate(bound->set, &(struct formula_inputs){counts, round->seconds, round->cpus},
                         values);
    return values[formula];
}

static int add_counters(const struct tally *tally, json_t *list)
{
    CLEANUP(buffer_free) struct buffer name = {0};
    for (size_t i = 0; i < tally->event_count; i++) {
        if (!tally->is_read[i] || has_flag(tally, i, EVENT_IS_GAUGE))
            continue;
        buffer_clear(&name);
        escape_text(&name, tally->stream->events.items[i].name, ESCAPE_UTF8);
        /* Without a guess for readings that it missed, which could make the total step back. */
        const struct count *count = &tally->periods[PERIOD_ALL].counts[i];
        const double total = (double)count->value + count->missed;
        if (name.failed ||
            json_array_append_new(
                list, json_pack("{s:s,s:f}", "name", (const char *)name.data, "total", total)) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int add_gauges(const struct tally *tally, json_t *list)
{
    for (size_t i = 0; i < tally->event_count; i++) {
        const struct count *count = &tally->periods[PERIOD_OPEN].counts[i];
        if (count->is_level &&
            json_array_append_new(list, json_pack("{s:s,s:f}", "name",
                                                  tally->stream->events.items[i].name, "value",
                                                  (double)count->value)) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int add_formulas(const struct tally *tally, const struct bound_set *bound, json_t *list)
{
    double values[FORMULA_MAX_FORMULAS];
    evaluate(tally, bound, PERIOD_LAST, values);
    for (size_t i = 0; i < bound->set->formulas.count; i++) {
        const struct formula *formula = &bound->set->formulas.items[i];
        if (formula->is_printed &&
            json_array_append_new(
                list, json_pack("{s:s,s:s,s:o}", "set", bound->set->name, "name", formula->name,
                                "value", isnan(values[i]) ? json_null() : json_real(values[i]))) <
                0)
            return -ENOMEM;
    }
    return 0;
}

int tally_add_status(const struct tally *tally, json_t *recorder_status)
{
    if (json_object_set_new(recorder_status, "counters", json_array()) < 0 ||
        json_object_set_new(recorder_status, "formulas", json_array()) < 0 ||
        json_object_set_new(recorder_status, "gauges", json_array()) < 0 ||
        json_object_set_new(recorder_status, "cgroups", cgroup_tally_status(tally->cgroups)) < 0 ||
        add_gauges(tally, json_object_get(recorder_status, "gauges")) < 0)
        return -ENOMEM;
    int result = add_counters(tally, json_object_get(recorder_status, "counters"));
    for (size_t i = 0; result == 0 && i < tally->sets.count; i++)
        result = add_formulas(tally, &tally->sets.items[i],
                              json_object_get(recorder_status, "formulas"));
    return result;
}

static void print_line(FILE *out, const char *value, const char *name, const char *remark)
{
    enum {
        VALUE_WIDTH = 20,
        NAME_WIDTH = 26
    };
    fprintf(out, "%*s  ", VALUE_WIDTH, value);
    const size_t width = escape_print(out, name);
    if (remark && *remark) {
        fprintf(out, "%*s  ", width < NAME_WIDTH ? (int)(NAME_WIDTH - width) : 0, "");
        escape_print(out, remark);
    }
    fputc('\n', out);
}

int tally_print_totals(const struct tally *tally, FILE *out)
{
    const struct period *all = &tally->periods[PERIOD_ALL];
    if (tally->is_only_context && tally->sets.count == 0)
        return 0;
    fprintf(out, "\nCounted by recorder %s:\n", tally->stream->recorder);
    for (size_t i = 0; i < tally->event_count; i++)
        if (tally->is_read[i] && !has_flag(tally, i, EVENT_IS_CONTEXT))
            print_line(out, count_text(&all->counts[i], &tally->stream->events.items[i]).text,
                       tally->stream->events.items[i].name, count_remark(&all->counts[i]).text);
    print_line(out, formula_value_text(describe(tally, all).seconds).text, "duration_time",
               "seconds");
    ARRAY_FOR_EACH(bound, &tally->sets) {
        double values[FORMULA_MAX_FORMULAS];
        evaluate(tally, bound, PERIOD_ALL, values);
        fputc('\n', out);
        for (size_t i = 0; i < bound->set->formulas.count; i++) {
            const struct formula *formula = &bound->set->formulas.items[i];
            if (formula->is_printed)
                print_line(out, formula_value_text(values[i]).text, formula->name,
                           formula->description);
        }
    }
    return fflush(out) == 0 ? 0 : -errno;
}
