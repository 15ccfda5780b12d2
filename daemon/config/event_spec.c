#include "daemon/config/event_spec.h"

#include <errno.h>
#include <stdio.h>

#include "daemon/config/event_kinds.h"
#include "lib/base/cleanup.h"
#include "lib/base/dictionary.h"

void event_spec_release(struct event_spec *event)
{
    free(event->name);
    free(event->spelling);
    free(event->origin);
    free(event->filter);
    text_list_release(&event->dropped_fields);
    free(event->tracepoint_system);
    free(event->tracepoint_name);
    buffer_free(&event->format);
    free(event->pmu);
    free(event->pmu_cpus);
    free(event->scale);
    free(event->unit);
    free(event->modifiers);
    *event = (struct event_spec){0};
}

static bool copy_text(char **copy, const char *text)
{
    return !text || (*copy = strdup(text));
}

int event_spec_describe(const struct event_spec *event, struct event_description *description)
{
    description->type = event->attr.type;
    description->config = event->attr.config;
    const bool is_copied = copy_text(&description->name, event->name) &&
                           copy_text(&description->spelling, event->spelling) &&
                           copy_text(&description->scale, event->scale) &&
                           copy_text(&description->unit, event->unit);
    return is_copied ? 0 : -ENOMEM;
}

void event_list_release(struct event_list *list)
{
    ARRAY_FOR_EACH(event, list)
        event_spec_release(event);
    ARRAY_FREE(list);
}

struct named_event {
    struct event_spec *event;
    const struct event_spec *namesake; /* another with its name, or NULL */
};

struct naming {
    ARRAY(struct named_event) events;
};

static void naming_release(struct naming *naming)
{
    ARRAY_FREE(&naming->events);
}

static bool find_namesakes(struct naming *naming)
{
    CLEANUP(dictionary_free) struct dictionary names = {0};
    CLEANUP(map_free) struct map first_with_name = {0};
    ARRAY_FOR_EACH(named, &naming->events) {
        const char *name = named->event->name;
        const uint32_t number = dictionary_add(&names, name, strlen(name));
        const uint32_t first = map_get(&first_with_name, number, 0);
        named->namesake = NULL;
        if (first != MAP_MISSING) {
            named->namesake = naming->events.items[first].event;
            naming->events.items[first].namesake = named->event;
        } else if (number == MAP_MISSING || !map_put(&first_with_name, number, 0,
                                                     (uint32_t)(named - naming->events.items))) {
            return false;
        }
    }
    return true;
}

static bool keep_modifiers(struct event_spec *event)
{
    if (event->is_named || !*event->modifiers)
        return true;
    const bool ends_with_slash = event->name[strlen(event->name) - 1] == '/';
    char *name;
    if (asprintf(&name, "%s%s%s", event->name, ends_with_slash ? "" : ":", event->modifiers) < 0)
        return false;
    free(event->name);
    event->name = name;
    return true;
}

int event_list_name(struct event_list *list, struct event_list *other, struct error *error)
{
    CLEANUP(naming_release) struct naming naming = {0};
    struct event_list *const lists[] = {list, other};
    for (size_t i = 0; i < COUNT_OF(lists) && lists[i]; i++)
        ARRAY_FOR_EACH(event, lists[i])
            if (!ARRAY_PUSH(&naming.events, (struct named_event){.event = event}))
                return error_no_memory(error);

    if (!find_namesakes(&naming))
        return error_no_memory(error);
    ARRAY_FOR_EACH(named, &naming.events)
        if (named->namesake && !keep_modifiers(named->event))
            return error_no_memory(error);
    if (!find_namesakes(&naming))
        return error_no_memory(error);
    ARRAY_FOR_EACH(named, &naming.events)
        if (named->namesake)
            return error_set(error, -EINVAL,
                             "%s: two events are called '%s' (the other is at %s): remove one, or "
                             "give it a /name=NAME/",
                             named->namesake->origin, named->event->name, named->event->origin);
    return 0;
}

/* The spelling holds the terms and modifiers; the attributes hold what the host made of it. */
static bool event_spec_equal(const struct event_spec *left, const struct event_spec *right)
{
    return text_equal(left->spelling, right->spelling) && text_equal(left->name, right->name) &&
           left->attr.type == right->attr.type && left->attr.config == right->attr.config &&
           left->time_resolution == right->time_resolution &&
           left->is_reference == right->is_reference && left->is_counted == right->is_counted &&
           left->is_optional == right->is_optional && left->followers == right->followers;
}

bool event_list_equal(const struct event_list *left, const struct event_list *right)
{
    bool is_equal = left->count == right->count;
    for (size_t i = 0; is_equal && i < left->count; i++)
        is_equal = event_spec_equal(&left->items[i], &right->items[i]);
    return is_equal;
}

const struct event_roots *event_roots_or_host(const struct event_roots *roots)
{
    static const struct event_roots host = {"/sys/bus/event_source/devices", "/sys/kernel/tracing"};
    return roots ? roots : &host;
}

int event_catalog_visit(const struct event_roots *roots, event_visitor *visit, void *context,
                        struct error *warning)
{
    roots = event_roots_or_host(roots);
    int result = generic_event_visit(true, visit, context);
    if (result >= 0)
        result = pmu_event_visit(roots->pmus, visit, context);
    if (result >= 0 && pmu_exists(roots->pmus, "breakpoint"))
        result = visit(context, "mem:ADDRESS[/LENGTH][:ACCESS]", "breakpoint");

    CLEANUP(text_list_release) text_list tracepoints = {0};
    if (warning)
        warning->message[0] = '\0';
    if (result >= 0)
        tracefs_match(roots->tracefs, "*", "*", &tracepoints, warning);
    for (size_t i = 0; result >= 0 && i < tracepoints.count; i++)
        result = visit(context, tracepoints.items[i], "tracepoint");
    return MIN(result, 0);
}
