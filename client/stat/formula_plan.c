#include "client/stat/formula_plan.h"

#include "client/cli/text.h"
#include "lib/base/cleanup.h"
#include "lib/formula/binding.h"

void formula_plan_release(struct formula_plan *plan)
{
    ARRAY_FOR_EACH(origin, &plan->origins) {
        free(origin->measures);
        ARRAY_FREE(&origin->bindings);
    }
    ARRAY_FREE(&plan->origins);
    ARRAY_FREE(&plan->formulas);
    ARRAY_FREE(&plan->sets);
    formula_library_release(&plan->library);
    dictionary_free(&plan->labels);
}

size_t sample_amounts(const struct sample *sample, struct amount *amounts)
{
    const struct event_description *description = sample->description;
    size_t count = 0;
    bool counts_itself = false;
    for (uint32_t i = 0; i < description->counted; i++) {
        const struct event *event = sample->origin->events[description->first_counted + i];
        amounts[count++] = (struct amount){event, sample->counts[i]};
        counts_itself |= event == sample->event;
    }
    if (!counts_itself)
        amounts[count++] = (struct amount){sample->event, sample->period};
    return count;
}

static uint8_t *find_measures(const struct origin *origin, const struct plan_request *request)
{
    const unsigned wanted = request->measures;
    const struct stream *stream = origin->stream;
    uint8_t *measures = calloc(stream->events.count + 1, 1);
    for (size_t i = 0; measures && i < stream->events.count; i++) {
        const struct event_description *event = &stream->events.items[i];
        if (!origin->events[i]->is_selected)
            continue;
        if (event->flags & EVENT_IS_CONTEXT) {
            measures[i] = request->takes_context ? MEASURE_READ : 0;
        } else if (stream_event_is_read(stream, i)) {
            measures[i] = wanted & MEASURE_READ;
        } else if (!(event->flags & EVENT_IS_COUNTER)) {
            measures[i] = wanted & MEASURE_SAMPLED;
            memset(measures + event->first_counted, measures[i], event->counted);
        }
    }
    return measures;
}

/* The best attempt so far to bind a set, for saying what is wrong with it. */
struct attempt {
    const struct origin *origin;
    size_t found;
    size_t missing; /* an event of the set, unless all were found */
    bool has_warned;
};

struct builder {
    struct formula_plan *plan;
    const struct plan_request *request;
    struct origin *const *origins;
    size_t origin_count;
    struct dictionary texts;        /* the distinct definitions that streams carry */
    ARRAY(size_t) text_ends;        /* for each: where its sets end in the library */
    ARRAY(struct attempt) attempts; /* for each set of the plan */
    struct error *error;
};

static const char *describe_mode(const struct event_description *event,
                                 const struct formula_event *wanted)
{
    const uint32_t mode = event->flags & (EVENT_EXCLUDES_USER | EVENT_EXCLUDES_KERNEL);
    if (mode == formula_event_mode(wanted))
        return strchr(wanted->modifiers, 'I') ? "idle time too, in system scope" : "no idle time";
    if (mode == 0)
        return "both user space and the kernel";
    return mode == EVENT_EXCLUDES_KERNEL ? "user space only" : "the kernel only";
}

static void warn_of_mode(struct builder *builder, uint32_t number, size_t index,
                         const struct event_description *event)
{
    const struct formula_set *set = builder->plan->sets.items[number];
    const struct formula_event *wanted = &set->events.items[index];
    struct attempt *attempt = &builder->attempts.items[number];
    if (builder->request->is_quiet || attempt->has_warned ||
        formula_match(set, index, event) != FORMULA_MATCH_OTHER_MODE)
        return;
    attempt->has_warned = true;
    text_warn("set %s asks for %s%s%s, but what was recorded counts %s", set->name, wanted->name,
              wanted->modifiers[0] ? ":" : "", wanted->modifiers, describe_mode(event, wanted));
}

static int bind_set(struct builder *builder, const struct origin *origin, uint32_t number)
{
    const struct formula_set *set = builder->plan->sets.items[number];
    struct stream_plan *entry = &builder->plan->origins.items[origin->index];
    struct attempt attempt = {.origin = origin,
                              .has_warned = builder->attempts.items[number].has_warned};
    struct set_binding binding = {.set = number};
    int found[FORMULA_MAX_EVENTS];
    for (size_t i = set->events.count; i-- > 0;) {
        found[i] = formula_bind(set, i, origin->stream, entry->measures);
        if (found[i] < 0) {
            attempt.missing = i;
            continue;
        }
        attempt.found++;
        binding.events[i] = origin->events[found[i]];
        binding.measures |= entry->measures[found[i]];
    }
    if (!builder->attempts.items[number].origin ||
        attempt.found > builder->attempts.items[number].found)
        builder->attempts.items[number] = attempt;
    if (attempt.found < set->events.count)
        return 0;
    for (size_t i = 0; i < set->events.count; i++)
        warn_of_mode(builder, number, i, &origin->stream->events.items[found[i]]);
    return ARRAY_PUSH(&entry->bindings, binding) ? 0 : error_no_memory(builder->error);
}

static int check_bound(const struct builder *builder, uint32_t number)
{
    const struct formula_set *set = builder->plan->sets.items[number];
    const struct attempt *attempt = &builder->attempts.items[number];
    if (attempt->found == set->events.count)
        return 0;
    const char *name = set->events.items[attempt->missing].name;
    if (!(builder->request->measures & MEASURE_READ))
        return error_set(
            builder->error, -ENOENT,
            "set %s needs samples of %s, and none are selected; counters that are read "
            "at intervals cannot be split by process or function, so record it as an "
            "event or in a group with :S",
            set->name, name);
    return error_set(builder->error, -ENOENT,
                     "set %s needs the event %s, which is not among those recorded or selected; "
                     "record with 'formulas = %s' or -f",
                     set->name, name, set->name);
}

/* Sets that cannot be read must not keep anyone from the counts. */
static int load_recorded(struct builder *builder, const struct origin *origin)
{
    const char *text = stream_attribute(origin->stream, FORMULA_ATTRIBUTE);
    if (!text || dictionary_find(&builder->texts, text, strlen(text)) != MAP_MISSING)
        return 0;
    struct formula_library *library = &builder->plan->library;
    struct error problem;
    const int result = formula_library_add_recorded(library, text, &problem);
    if (result == -ENOMEM || dictionary_add(&builder->texts, text, strlen(text)) == MAP_MISSING ||
        !ARRAY_PUSH(&builder->text_ends, library->sets.count))
        return error_no_memory(builder->error);
    if (result < 0 && !builder->request->is_quiet)
        text_warn("leaving out the formulas of %s: %s", origin->host_name, problem.message);
    return 0;
}

static int bind_recorded(struct builder *builder, const struct origin *origin)
{
    struct formula_plan *plan = builder->plan;
    const char *text = stream_attribute(origin->stream, FORMULA_ATTRIBUTE);
    if (!text)
        return 0;
    const uint32_t which = dictionary_find(&builder->texts, text, strlen(text));
    const size_t *ends = builder->text_ends.items;
    int result = 0;
    for (size_t i = which ? ends[which - 1] : 0; result == 0 && i < ends[which]; i++) {
        const struct formula_set *set = plan->library.sets.items[i];
        uint32_t number = 0;
        while (number < plan->sets.count &&
               strcmp(plan->sets.items[number]->source, set->source) != 0)
            number++;
        if (number == plan->sets.count &&
            !(ARRAY_PUSH(&builder->attempts, (struct attempt){0}) && ARRAY_PUSH(&plan->sets, set)))
            return error_no_memory(builder->error);
        result = bind_set(builder, origin, number);
    }
    return result;
}

static int use_recorded(struct builder *builder)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < builder->origin_count; i++) {
        result = load_recorded(builder, builder->origins[i]);
        if (result == 0)
            result = bind_recorded(builder, builder->origins[i]);
    }
    return result;
}

static int use_chosen(struct builder *builder)
{
    struct formula_plan *plan = builder->plan;
    const struct word_list *choices = builder->request->choices;
    int result = formula_library_add_built_in(&plan->library, builder->error);
    for (size_t i = 0; result == 0 && i < builder->origin_count; i++)
        result = load_recorded(builder, builder->origins[i]);
    if (result == 0)
        result = formula_library_add_local(&plan->library, builder->error);
    for (size_t i = 0; result == 0 && i < choices->count; i++)
        result = formula_library_choose_all(&plan->library, choices->items[i], NULL, &plan->sets,
                                            builder->error);
    for (uint32_t number = 0; result == 0 && number < plan->sets.count; number++) {
        if (!ARRAY_PUSH(&builder->attempts, (struct attempt){0}))
            return error_no_memory(builder->error);
        for (size_t i = 0; result == 0 && i < builder->origin_count; i++)
            result = bind_set(builder, builder->origins[i], number);
        if (result == 0)
            result = check_bound(builder, number);
    }
    return result;
}

/* Streams from before and after a change of definitions can have two sets of one name. */
static const char *make_label(struct formula_plan *plan, uint32_t number, const char *name)
{
    const struct formula_set *set = plan->sets.items[number];
    unsigned version = 1;
    bool is_shared = false;
    for (uint32_t i = 0; i < plan->sets.count; i++) {
        const struct formula_set *other = plan->sets.items[i];
        if (i == number || formula_set_find(other, name) < 0)
            continue;
        if (strcmp(other->name, set->name) != 0)
            is_shared = true;
        else if (i < number)
            version++;
    }
    CLEANUP(buffer_free) struct buffer label = {0};
    buffer_printf(&label, "%s%s%s", is_shared ? set->name : "", is_shared ? "." : "", name);
    if (version > 1)
        buffer_printf(&label, "#%u", version);
    return label.failed ? NULL : dictionary_intern(&plan->labels, (const char *)label.data);
}

static int list_formulas(struct formula_plan *plan, struct error *error)
{
    for (uint32_t number = 0; number < plan->sets.count; number++) {
        const struct formula_set *set = plan->sets.items[number];
        for (uint32_t i = 0; i < set->formulas.count; i++) {
            const struct formula *formula = &set->formulas.items[i];
            if (!formula->is_printed)
                continue;
            const struct shown_formula shown = {number, i, make_label(plan, number, formula->name),
                                                formula->description};
            if (!shown.label || !ARRAY_PUSH(&plan->formulas, shown))
                return error_no_memory(error);
        }
    }
    return 0;
}

int formula_plan_build(struct formula_plan *plan, const struct reader *reader,
                       const struct plan_request *request, struct error *error)
{
    struct builder builder = {.plan = plan, .request = request, .error = error};
    builder.origins = reader_origins(reader, &builder.origin_count);
    if (!ARRAY_RESERVE(&plan->origins, builder.origin_count))
        return error_no_memory(error);
    for (size_t i = 0; i < builder.origin_count; i++) {
        uint8_t *measures = find_measures(builder.origins[i], request);
        if (!measures)
            return error_no_memory(error);
        plan->origins.items[plan->origins.count++] = (struct stream_plan){.measures = measures};
    }
    int result = 0;
    if (request->choices && request->choices->count > 0)
        result = use_chosen(&builder);
    else if (request->takes_recorded)
        result = use_recorded(&builder);
    dictionary_free(&builder.texts);
    ARRAY_FREE(&builder.text_ends);
    ARRAY_FREE(&builder.attempts);
    return result < 0 ? result : list_formulas(plan, error);
}
