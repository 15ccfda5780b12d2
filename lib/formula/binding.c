#include "lib/formula/binding.h"

#include <stdio.h>

#include "lib/formula/event_parser.h"

#define MODE_FLAGS (EVENT_EXCLUDES_USER | EVENT_EXCLUDES_KERNEL)

enum match {
    MATCH_NONE = FORMULA_NO_MATCH,
    MATCH_OTHER_MODE = FORMULA_MATCH_OTHER_MODE,
    MATCH_SPELLING,
    MATCH_NAME,
    MATCH_OWN, /* opened for this set, in its group */
};

uint32_t formula_event_mode(const struct formula_event *event)
{
    const bool user = strchr(event->modifiers, 'u'), kernel = strchr(event->modifiers, 'k');
    if (user == kernel)
        return 0;
    return user ? EVENT_EXCLUDES_KERNEL : EVENT_EXCLUDES_USER;
}

void formula_own_name(const struct formula_set *set, size_t index, char *name, size_t capacity)
{
    const struct formula_event *event = &set->events.items[index];
    const bool add_modifiers = !event->alias && event->modifiers[0];
    snprintf(name, capacity, "%s.%s%s%s", set->name, event->alias ? event->alias : event->name,
             add_modifiers ? ":" : "", add_modifiers ? event->modifiers : "");
}

/* Whether `text` is that event's name, with or without modifiers. */
static bool is_name_of(const char *text, const char *name)
{
    char bare[FORMULA_OWN_NAME_SIZE];
    snprintf(bare, sizeof bare, "%s", text);
    char *colon = strrchr(bare, ':');
    if (colon && colon[1 + strspn(colon + 1, EVENT_MODIFIERS)] == '\0')
        *colon = '\0';
    return event_names_agree(text, name) || event_names_agree(bare, name);
}

/* Whether a renamed event is the wanted one. A filter makes it another. */
static bool is_spelling_of(const char *spelling, const struct formula_event *wanted)
{
    char bare[FORMULA_OWN_NAME_SIZE];
    if (!spelling || strstr(spelling, "filter"))
        return false;
    snprintf(bare, sizeof bare, "%.*s", (int)strcspn(spelling, "/"), spelling);
    return is_name_of(bare, wanted->spelling);
}

/* Whether a term leaves the event what it is, and says only how to record it. */
static bool is_recording_term(const char *term)
{
    static const char *const names[] = {"name",      "period",     "freq",
                                        "time",      "call-graph", "stack-size",
                                        "max-stack", "addr",       "drop-fields"};
    const size_t size = strcspn(term, "=,/");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strlen(names[i]) == size && !strncmp(term, names[i], size))
            return true;
    return false;
}

/* Whether `spelling` is "pmu/terms/" as wanted, with at most such terms after them. */
static bool has_terms_of(const char *spelling, const char *wanted)
{
    const size_t size = strlen(wanted) - 1;
    if (!spelling || wanted[size] != '/' || strncmp(spelling, wanted, size) != 0)
        return false;
    const char *rest = spelling + size;
    while (*rest == ',' && is_recording_term(rest + 1))
        rest += 1 + strcspn(rest + 1, ",/");
    return *rest == '/';
}

static bool excludes_idle(const char *spelling)
{
    size_t start = spelling ? strlen(spelling) : 0;
    while (start > 0 && strchr(EVENT_MODIFIERS, spelling[start - 1]))
        start--;
    return start > 0 && strchr(":/", spelling[start - 1]) && strchr(spelling + start, 'I');
}

static bool has_mode_of(const struct event_description *event, const struct formula_event *wanted)
{
    return (event->flags & MODE_FLAGS) == formula_event_mode(wanted) &&
           excludes_idle(event->spelling) == (strchr(wanted->modifiers, 'I') != NULL);
}

unsigned formula_match(const struct formula_set *set, size_t index,
                       const struct event_description *event)
{
    const struct formula_event *wanted = &set->events.items[index];
    char own_name[FORMULA_OWN_NAME_SIZE];
    formula_own_name(set, index, own_name, sizeof own_name);
    /* An event with terms, and no name of its own, is only what its whole spelling says. */
    const size_t name_size = strlen(wanted->name);
    const bool needs_terms =
        !strncmp(wanted->spelling, wanted->name, name_size) && wanted->spelling[name_size] == '/';
    const bool has_terms = has_terms_of(event->spelling, wanted->spelling);

    enum match match = MATCH_NONE;
    if (!strcmp(event->name, own_name) && (has_terms || is_spelling_of(event->spelling, wanted)))
        match = MATCH_OWN;
    else if (needs_terms ? has_terms : is_name_of(event->name, wanted->name))
        match = MATCH_NAME;
    else if (is_spelling_of(event->spelling, wanted))
        match = MATCH_SPELLING;
    if (match != MATCH_NONE && !has_mode_of(event, wanted))
        return MATCH_OTHER_MODE;
    return match;
}

bool stream_event_is_read(const struct stream *stream, size_t index)
{
    if (!(stream->events.items[index].flags & EVENT_IS_COUNTER))
        return false;
    ARRAY_FOR_EACH(event, &stream->events)
        if (index >= event->first_counted && index - event->first_counted < event->counted)
            return false;
    return true;
}

int formula_bind(const struct formula_set *set, size_t index, const struct stream *stream,
                 const uint8_t *is_usable)
{
    int best = -1;
    unsigned best_rank = 0;
    for (size_t i = 0; i < stream->events.count; i++) {
        const unsigned match =
            is_usable[i] ? formula_match(set, index, &stream->events.items[i]) : MATCH_NONE;
        if (match == MATCH_NONE)
            continue;
        const unsigned rank = 2 * match + stream_event_is_read(stream, i);
        if (rank > best_rank) {
            best = (int)i;
            best_rank = rank;
        }
    }
    return best;
}
